//! Notices an engine that has stopped computing while the rest of the process lives on.

use std::time::Duration;

use tokio::time::{self, MissedTickBehavior};

use crate::Error;

const TICK: Duration = Duration::from_millis(250);
/// After this many ticks without progress the engine is stalled. The heartbeat rises with every
/// task of every layer, so even a very long step is never silent for this long.
const STALLED_TICKS: u32 = 12;
const FATAL_TICKS: u32 = 240;

/// Calls `report` with whether the engine is stalled. Returns once it is time to restart the
/// process.
///
/// It counts its own ticks rather than time, so that a pause of the whole process is not a stall.
pub(crate) async fn watch(progress: impl Fn() -> Option<u64>, report: impl Fn(bool)) -> Error {
    let mut ticks = time::interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut last, mut silent) = (None, 0);
    while silent < FATAL_TICKS {
        ticks.tick().await;
        let now = progress();
        silent = if now.is_some() && now == last {
            silent + 1
        } else {
            0
        };
        last = now;
        report(silent >= STALLED_TICKS);
    }
    Error::Stalled(TICK * FATAL_TICKS)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_silent_step_is_a_stall() {
        let (start, first_stall) = (Instant::now(), Cell::new(None));
        // Idle for 100 seconds, then a step that shows life each second for 100 more, then silence.
        let progress = || Some(start.elapsed().as_secs().min(200)).filter(|&second| second >= 100);
        let report =
            |stalled: bool| first_stall.set(first_stall.get().or(stalled.then(|| start.elapsed())));
        assert!(matches!(watch(progress, report).await, Error::Stalled(_)));
        assert_eq!(
            (
                first_stall.get().unwrap().as_secs(),
                start.elapsed().as_secs()
            ),
            (203, 260)
        );
    }
}
