//! Contextual calibration: what a model answers about an input that says nothing is its bias, and
//! is divided out of its answers about real inputs.

use super::QuestionKind;
use crate::sampling::normalize;

/// The input that says nothing.
pub(super) const PROBE: &str = "N/A";
/// This share of the bias is spread evenly. That bounds the correction, so an option which the
/// probe all but rules out does not win everywhere else.
const SMOOTHING: f64 = 0.05;

/// What to add to each option's log probability, given the probe's log probabilities.
pub(super) fn correction(kind: QuestionKind, probe: &[f32]) -> Vec<f32> {
    // "No" and the lowest level are partly the right answer about an empty input, and not only bias.
    let strength = match kind {
        QuestionKind::Choice => 1.0,
        QuestionKind::Predicate | QuestionKind::Score => 0.5,
    };
    let floor = SMOOTHING / probe.len() as f64;
    let correct = |share: f64| -strength * libm::log((1.0 - SMOOTHING) * share + floor);
    let shares = normalize(probe, &[]).into_iter();
    shares.map(|share| correct(share) as f32).collect()
}

#[test]
fn a_choices_bias_is_divided_out_up_to_a_bound() {
    let corrected = |probe: [f32; 2]| {
        let probe = probe.map(f32::ln);
        normalize(
            &[0.9f32.ln(), 0.1f32.ln()],
            &correction(QuestionKind::Choice, &probe),
        )[0]
    };
    assert!((corrected([0.5, 0.5]) - 0.9).abs() < 1e-6);
    // Smoothed, the bias is 0.88 to 0.12.
    assert!((corrected([0.9, 0.1]) - 0.5510).abs() < 1e-4);
    // At most, the odds move by 0.975 to 0.025.
    assert!((corrected([1.0, 1e-30]) - 0.1875).abs() < 1e-4);
}
