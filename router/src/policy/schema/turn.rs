//! Large schemas compile one at a time, so that their memory does not add up, and clients take turns.
//!
//! Only compiling a schema shows that it is large. So a request is first read [`unless_large`], and
//! if that gives up, it is read again in its client's [`CompileTurn`].

use std::{
    cell::Cell,
    sync::{LazyLock, LockResult, Mutex, MutexGuard},
};

use drover_common::{FairPermit, FairSemaphore};

const SMALL_BYTES: usize = 4 << 20;

/// Held during a large compile. Checking an answer may have to compile too, and it takes this lock
/// without waiting for a [`CompileTurn`].
static LARGE_COMPILE: Mutex<()> = Mutex::new(());
static TURNS: LazyLock<FairSemaphore> = LazyLock::new(|| FairSemaphore::new(1, 1));

tokio::task_local! {
    /// Whether a large schema was met. It is set only within [`unless_large`].
    static GAVE_UP: Cell<bool>;
}

/// Runs `work`. Returns `None` if it met a large schema that is not compiled yet.
pub(crate) fn unless_large<T>(work: impl FnOnce() -> T) -> Option<T> {
    GAVE_UP.sync_scope(Cell::new(false), || {
        let outcome = work();
        (!GAVE_UP.with(Cell::get)).then_some(outcome)
    })
}

/// A permit to compile one request's large schemas.
pub(crate) struct CompileTurn {
    _permit: FairPermit,
}

impl CompileTurn {
    /// Waits for the permit, which is shared fairly among clients. Dropping the future leaves the
    /// queue.
    pub(crate) async fn take(client: u64) -> Self {
        Self {
            _permit: TURNS.acquire(client).await,
        }
    }
}

/// One compile's reservation of memory. It holds [`LARGE_COMPILE`] once the compile is large.
#[derive(Default)]
pub(crate) struct MemoryReservation(Option<LockResult<MutexGuard<'static, ()>>>);

impl MemoryReservation {
    /// Call it before a compile's memory grows to `bytes`. It fails only within [`unless_large`].
    pub(crate) fn grow_to(&mut self, bytes: usize) -> Result<(), String> {
        if bytes > SMALL_BYTES {
            if GAVE_UP.try_with(|it| it.set(true)).is_ok() {
                return Err("it must wait for its turn".into());
            }
            self.0.get_or_insert_with(|| LARGE_COMPILE.lock());
        }
        Ok(())
    }
}
