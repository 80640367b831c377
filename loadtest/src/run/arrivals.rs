//! When the requests of a stage with a rate are due.

use rand::{RngExt, rngs::StdRng};
use serde::{Deserialize, Serialize};

/// How requests are spaced in time at a given rate.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Arrivals {
    /// At random, as independent users send them.
    Poisson,
    /// At equal intervals.
    Constant,
}

impl Arrivals {
    /// When each request is due, in seconds from the start. Given their number, Poisson arrivals
    /// fall uniformly at random. Drawing them so keeps the bursts, and makes the mean rate exact.
    pub(super) fn times(self, count: usize, rate: f64, rng: &mut StdRng) -> Vec<f64> {
        let time = |index| match self {
            Self::Constant => index as f64 / rate,
            Self::Poisson => rng.random::<f64>() * count as f64 / rate,
        };
        let mut times: Vec<f64> = (0..count).map(time).collect();
        times.sort_by(f64::total_cmp);
        times
    }
}
