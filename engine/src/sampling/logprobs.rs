//! Log probabilities under the model's own distribution, before any sampling setting.

use super::candidates::{by_rank, likeliest};
use drover_kernels::Functions;

/// A token and its log probability.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Logprob {
    /// The token's id.
    pub token: u32,
    /// The natural log of its probability.
    pub logprob: f32,
}

/// The log probabilities at one position.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Logprobs {
    /// The token that was sampled, or that the prompt has there.
    pub chosen: Logprob,
    /// The likeliest tokens, in descending order.
    pub top: Vec<Logprob>,
}

pub(crate) struct Distribution<'a> {
    logits: &'a [f32],
    log_total: f32,
}

impl<'a> Distribution<'a> {
    pub(crate) fn new(functions: Functions, logits: &'a [f32]) -> Self {
        Self {
            logits,
            log_total: functions.log_sum_exp(logits),
        }
    }

    pub(crate) fn logprob(&self, token: u32) -> f32 {
        self.logits[token as usize] - self.log_total
    }

    pub(crate) fn report(&self, chosen: u32, top: usize) -> Logprobs {
        let of = |token: u32| Logprob {
            token,
            logprob: self.logprob(token),
        };
        let mut best = likeliest(self.logits, None, top);
        best.sort_unstable_by(by_rank);
        Logprobs {
            chosen: of(chosen),
            top: best.iter().map(|candidate| of(candidate.token)).collect(),
        }
    }
}

/// The log probability of `chosen` among the `allowed` tokens, or among all.
pub(crate) fn log_confidence(
    functions: Functions,
    logits: &[f32],
    allowed: Option<&[u32]>,
    chosen: u32,
) -> f32 {
    let log_total = match allowed {
        None => functions.log_sum_exp(logits),
        Some([_]) => return 0.0,
        Some(tokens) => {
            let rivals: Vec<_> = tokens.iter().map(|&token| logits[token as usize]).collect();
            functions.log_sum_exp(&rivals)
        }
    };
    match logits[chosen as usize] - log_total {
        broken if broken.is_nan() => f32::NEG_INFINITY,
        log_share => log_share.min(0.0),
    }
}

/// The log of the probability that the `allowed` tokens hold together.
pub(crate) fn log_mass(functions: Functions, logits: &[f32], allowed: &[u32]) -> f32 {
    let allowed: Vec<_> = allowed
        .iter()
        .map(|&token| logits[token as usize])
        .collect();
    (functions.log_sum_exp(&allowed) - functions.log_sum_exp(logits)).min(0.0)
}

/// Probabilities that sum to 1, from `logprobs` plus `bias`. Missing entries of `bias` are 0.
pub(crate) fn normalize(logprobs: &[f32], bias: &[f32]) -> Vec<f64> {
    let scores = logprobs
        .iter()
        .zip(bias.iter().chain(std::iter::repeat(&0.0)));
    let scores = Vec::from_iter(scores.map(|(&it, &bias)| f64::from(it) + f64::from(bias)));
    let highest = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let weights = Vec::from_iter(scores.iter().map(|score| libm::exp(score - highest)));
    let total: f64 = weights.iter().sum();
    weights.iter().map(|weight| weight / total).collect()
}
