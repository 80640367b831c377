//! The events of one answer that its client has yet to read.
//!
//! A worker's stream is always read at once. Left unread, it would use up the flow-control window
//! of the HTTP/2 connection, and stall the other answers on it.

use std::sync::Arc;

use drover_proto::v1::generate_event::Kind;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::fleet::FleetError;

/// The most that may wait for one client: about twenty thousand tokens of plain text.
const LIMIT_BYTES: u32 = 4 << 20;

/// An event, and its share of the limit, which is given back when the entry is dropped.
type Entry = (Result<Kind, FleetError>, Option<OwnedSemaphorePermit>);
pub(crate) type Receiver = mpsc::UnboundedReceiver<Entry>;

pub(crate) fn channel() -> (Sender, Receiver) {
    // The semaphore is the bound: it counts bytes, as events differ greatly in size.
    let (events, receiver) = mpsc::unbounded_channel();
    let room = Arc::new(Semaphore::new(LIMIT_BYTES as usize));
    (Sender { events, room }, receiver)
}

pub(crate) struct Sender {
    events: mpsc::UnboundedSender<Entry>,
    room: Arc<Semaphore>,
}

impl Sender {
    /// Adds the event, and returns whether it fitted. If not, the next must wait for `emptied`.
    pub(crate) fn push(&self, event: Kind) -> bool {
        let bytes = u32::try_from(size_of::<Entry>() + event.encoded_len()).unwrap_or(u32::MAX);
        let permit = self
            .room
            .clone()
            .try_acquire_many_owned(bytes.min(LIMIT_BYTES / 2))
            .ok();
        let fitted = permit.is_some();
        // An error can be ignored: dropping the receiver also aborts the sending task.
        let _ = self.events.send((Ok(event), permit));
        fitted
    }

    pub(crate) async fn emptied(&self) {
        let _ = self.room.acquire_many(LIMIT_BYTES).await;
    }

    pub(crate) fn fail(self, error: FleetError) {
        let _ = self.events.send((Err(error), None));
    }
}
