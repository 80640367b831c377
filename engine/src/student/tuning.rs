//! Chooses a head's settings by how well it predicts each training example from the others.

use super::head::Settings;

const NEIGHBOR_WEIGHTS: [f32; 4] = [0.0, 0.25, 0.5, 1.0];
/// The logit scale is sought between these. Much more would round every confidence to 1.
const LOGIT_SCALES: [f64; 2] = [0.5, 16.0];
/// The loss is measured on no more examples than make this many scores.
const MOST_SCORES: usize = 200_000;

/// For each example, what the other examples say of each label.
pub(super) struct HeldOut<'a> {
    pub labels: &'a [u32],
    pub label_count: usize,
    pub regression: &'a [f32],
    pub nearest: &'a [f32],
}

impl HeldOut<'_> {
    pub(super) fn probabilities(&self, settings: &Settings, example: usize) -> Vec<f32> {
        let row = example * self.label_count..(example + 1) * self.label_count;
        settings.probabilities(&self.regression[row.clone()], &self.nearest[row])
    }

    /// `settings` with the best neighbor weight and logit scale, and their loss.
    pub(super) fn tune(&self, settings: Settings) -> (Settings, f64) {
        let tuned = NEIGHBOR_WEIGHTS.map(|neighbor_weight| {
            let mut unscaled = settings;
            unscaled.neighbor_weight = neighbor_weight;
            let scaled = |log_scale: f64| {
                let mut scaled = unscaled;
                scaled.logit_scale = libm::exp(log_scale) as f32;
                scaled
            };
            let range = LOGIT_SCALES.map(libm::log);
            let best = scaled(minimize(range, |log_scale| self.loss(&scaled(log_scale))));
            (best, self.loss(&best))
        });
        let lower = |a: (_, f64), b: (_, f64)| if b.1 < a.1 { b } else { a };
        tuned.into_iter().fold(tuned[0], lower)
    }

    /// The log loss, with a floor under each probability, so that a few wrong labels in the data
    /// do not decide it. As in Platt scaling, each label is doubted a little, so that a few examples
    /// with no error among them do not make the head certain.
    fn loss(&self, settings: &Settings) -> f64 {
        let examples = self.labels.iter().take(MOST_SCORES / self.label_count);
        let doubt = 1.0 / (self.labels.len() + 2) as f64;
        let loss = |(example, &label): (usize, &u32)| {
            let right = f64::from(self.probabilities(settings, example)[label as usize]);
            -libm::log(right + 1e-3) - doubt * libm::log(1.0 - right + 1e-12)
        };
        examples.enumerate().map(loss).sum()
    }
}

/// Ternary search for the lowest point of a function with one valley.
fn minimize([mut low, mut high]: [f64; 2], function: impl Fn(f64) -> f64) -> f64 {
    for _ in 0..8 {
        let (left, right) = (low + (high - low) * 0.45, low + (high - low) * 0.55);
        match function(left) < function(right) {
            true => high = right,
            false => low = left,
        }
    }
    (low + high) / 2.0
}
