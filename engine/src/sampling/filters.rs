//! The samplers that drop candidates by their probability.
//!
//! Each takes and leaves at least one candidate, in the order of their ids. Sums go in that order,
//! which no way of finding the candidates can change.

use super::candidates::{Candidate, by_rank, keep_mass};

/// The candidates' probabilities, up to a common factor.
#[derive(Clone, Copy)]
pub(super) struct Weights {
    top: f32,
    temperature: f32,
}

impl Weights {
    pub(super) fn new(candidates: &[Candidate], temperature: f32) -> Self {
        let logits = candidates.iter().map(|candidate| candidate.logit);
        let top = logits.fold(f32::NEG_INFINITY, f32::max);
        Self { top, temperature }
    }

    pub(super) fn of(self, candidate: &Candidate) -> f64 {
        // The top token's weight is set to exactly one, which avoids NaN if its logit is infinite.
        match candidate.logit == self.top {
            true => 1.0,
            false => f64::from(libm::expf((candidate.logit - self.top) / self.temperature)),
        }
    }

    pub(super) fn total(self, candidates: &[Candidate]) -> f64 {
        candidates.iter().map(|candidate| self.of(candidate)).sum()
    }
}

pub(super) fn sort_by_id(candidates: &mut [Candidate]) {
    candidates.sort_unstable_by_key(|candidate| candidate.token);
}

/// Typical-p: keeps the candidates whose surprise is nearest to the entropy, until their
/// probability exceeds `typical_p`.
pub(super) fn typical(candidates: &mut Vec<Candidate>, typical_p: f32) {
    let weights = Weights::new(candidates, 1.0);
    let total = weights.total(candidates);
    // Surprise minus entropy is the mean logit minus the candidate's own.
    let share_of_mean = |candidate: &Candidate| weights.of(candidate) * f64::from(candidate.logit);
    let mean_logit = candidates.iter().map(share_of_mean).sum::<f64>() / total;
    let distance = |candidate: &Candidate| (f64::from(candidate.logit) - mean_logit).abs();
    candidates.sort_by(|a, b| distance(a).total_cmp(&distance(b)));
    let mut mass = 0.0;
    let last = candidates.iter().position(|candidate| {
        mass += weights.of(candidate);
        mass > f64::from(typical_p) * total
    });
    candidates.truncate(last.map_or(usize::MAX, |last| last + 1));
    sort_by_id(candidates);
}

/// Applies top-p and min-p together, since min-p leaves top-p far fewer candidates to sort.
pub(super) fn top_p_and_min_p(candidates: &mut Vec<Candidate>, top_p: f32, min_p: f32) {
    let weights = Weights::new(candidates, 1.0);
    let mass = (top_p < 1.0).then(|| f64::from(top_p) * weights.total(candidates));
    if min_p > 0.0 {
        let least = weights.top + libm::logf(min_p.min(1.0));
        candidates.retain(|candidate| candidate.logit >= least);
    }
    if let Some(mass) = mass {
        keep_mass(candidates, mass, |candidate| weights.of(candidate));
        sort_by_id(candidates);
    }
}

/// XTC: of the candidates with a probability of `threshold` or more, keeps only the least likely.
pub(super) fn exclude_top_choices(candidates: &mut Vec<Candidate>, threshold: f32) {
    let weights = Weights::new(candidates, 1.0);
    let least = f64::from(threshold) * weights.total(candidates);
    let likely = candidates.iter().filter(|it| weights.of(it) >= least);
    if let Some(last) = likely.copied().max_by(by_rank) {
        candidates.retain(|candidate| by_rank(candidate, &last).is_ge());
    }
}
