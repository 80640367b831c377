//! Contextual calibration: what a model answers about an input that says nothing is its bias, and
//! is divided out of its answers about real inputs.

use crate::sampling::normalize;

/// Inputs that say nothing.
pub(super) const PROBES: [&str; 3] = ["N/A", "", "[MASK]"];

/// What to add to each option's log probability, given each probe's log probabilities.
pub(super) fn correction(probes: &[Vec<f32>]) -> Vec<f32> {
    let probes = Vec::from_iter(probes.iter().map(|logprobs| normalize(logprobs, &[])));
    let options = probes.first().map_or(0, Vec::len);
    let correction = |option: usize| {
        let mean = probes.iter().map(|it| it[option]).sum::<f64>() / probes.len() as f64;
        -libm::log(0.9 * mean + 0.1 / options as f64) as f32
    };
    (0..options).map(correction).collect()
}
