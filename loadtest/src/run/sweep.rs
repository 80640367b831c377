//! The search for the highest rate that holds: double or halve, then bisect.

/// The search ends when a rate that held and one that did not are this close.
const CLOSE_ENOUGH: f64 = 1.1;
const MOST_STAGES: usize = 14;
const MOST_HALVINGS: usize = 4;

pub(super) struct Sweep {
    start: f64,
    stages: usize,
    pub held: Option<f64>,
    pub failed: Option<f64>,
}

impl Sweep {
    pub(super) fn new(start: f64) -> Self {
        Self {
            start,
            stages: 0,
            held: None,
            failed: None,
        }
    }

    pub(super) fn next_rate(&self) -> Option<f64> {
        match (self.held, self.failed) {
            _ if self.stages == MOST_STAGES => None,
            (None, None) => Some(self.start),
            (Some(held), None) => Some(held * 2.0),
            (None, Some(failed)) => (self.stages <= MOST_HALVINGS).then_some(failed / 2.0),
            (Some(held), Some(failed)) => {
                (failed / held > CLOSE_ENOUGH).then(|| (held * failed).sqrt())
            }
        }
    }

    pub(super) fn learn(&mut self, rate: f64, held: bool) {
        self.stages += 1;
        match held {
            true => self.held = Some(rate),
            false => self.failed = Some(rate),
        }
    }
}
