//! The events of one admitted request, as the fleet's callers read them.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use drover_proto::v1::{self, generate_event::Kind};
use futures::Stream;
use tokio_util::task::AbortOnDropHandle;

use super::{backlog, relay::Relay};
use crate::fleet::{Fleet, FleetError};

/// An admitted request's events: `Started` once, then `Echo`, `Delta` and `Finished`. It ends after
/// the last choice's `Finished`, or after an error. A lost worker is replaced without a trace in
/// the events. Dropping it cancels the work.
pub struct GenerateStream {
    worker_id: String,
    fingerprint: String,
    prompt_tokens: u32,
    pub(crate) is_from_classifier: bool,
    events: backlog::Receiver,
    _relay: AbortOnDropHandle<()>,
}

/// The earlier name of [`GenerateStream`].
#[deprecated(note = "renamed to `GenerateStream`")]
pub type Answer = GenerateStream;

impl Fleet {
    /// Resolves once a worker has admitted the request, whose envelope names a resolved model.
    /// Dropping the future cancels the work.
    pub async fn generate(
        &self,
        request: v1::GenerateRequest,
    ) -> Result<GenerateStream, FleetError> {
        let mut relay = Relay::new(self, request);
        let stream = relay.open().await?;
        let (sender, events) = backlog::channel();
        Ok(GenerateStream {
            worker_id: stream.attempt.ticket.worker_id.clone(),
            fingerprint: stream.attempt.ticket.fingerprint.clone(),
            prompt_tokens: stream.prompt_tokens,
            is_from_classifier: stream.attempt.ticket.is_classifier,
            events,
            _relay: AbortOnDropHandle::new(tokio::spawn(Box::pin(relay.run(stream, sender)))),
        })
    }
}

impl GenerateStream {
    /// The worker that began the answer.
    pub fn worker_id(&self) -> &str {
        &self.worker_id
    }

    /// The model's fingerprint, which is the same on every worker that has a part in the answer.
    pub fn fingerprint(&self) -> &str {
        &self.fingerprint
    }

    /// The prompt's length, as the worker counted it.
    pub fn prompt_tokens(&self) -> u32 {
        self.prompt_tokens
    }
}

impl Stream for GenerateStream {
    type Item = Result<Kind, FleetError>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.events.poll_recv(cx).map(|entry| Some(entry?.0))
    }
}

impl fmt::Debug for GenerateStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GenerateStream")
            .field("worker_id", &self.worker_id)
            .finish_non_exhaustive()
    }
}
