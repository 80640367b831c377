//! One choice's sampler. It keeps no state, so an answer can be resumed at any position.

use std::sync::Arc;

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

use super::Sampling;
use super::candidates::{Candidate, by_rank, likeliest};
use super::filters::{self, Weights};

pub(crate) struct Sampler {
    pub settings: Arc<Sampling>,
    pub choice: u32,
}

/// What a random number is used for. Each use has its own stream of numbers.
#[derive(Clone, Copy)]
enum RandomUse {
    Token = 0,
    Xtc = 1,
}

impl Sampler {
    /// Samples the token that follows `history`. `biases` apply to this token only, after the
    /// penalties. It reads only the `allowed` logits, and restores any that it changes.
    pub(crate) fn pick(
        &self,
        logits: &mut [f32],
        allowed: Option<&[u32]>,
        history: &[u32],
        biases: &[(u32, f32)],
    ) -> u32 {
        let settings = &*self.settings;
        let mut originals = Vec::new();
        add_biases(logits, &settings.logit_bias, &mut originals);
        self.penalize(logits, history, &mut originals);
        add_biases(logits, biases, &mut originals);
        let may_drop_the_best = settings.typical_p < 1.0 || settings.xtc_probability > 0.0;
        let count = match settings.top_k {
            _ if settings.temperature <= 0.0 && !may_drop_the_best => 1,
            0 => usize::MAX,
            top_k => top_k,
        };
        let mut candidates = likeliest(logits, allowed, count);
        for (token, logit) in originals.into_iter().rev() {
            logits[token as usize] = logit;
        }
        match candidates[..] {
            // Every token is banned, or the model is broken. Pick one that the grammar allows.
            [] => allowed.map_or(0, |tokens| tokens[0]),
            [only] => only.token,
            _ => {
                self.filter(&mut candidates, history.len());
                self.draw(&candidates, history.len())
            }
        }
    }

    fn penalize(&self, logits: &mut [f32], history: &[u32], originals: &mut Vec<(u32, f32)>) {
        let Sampling {
            repeat_penalty,
            frequency_penalty,
            presence_penalty,
            penalty_window,
            ..
        } = *self.settings;
        if repeat_penalty == 1.0 && frequency_penalty == 0.0 && presence_penalty == 0.0 {
            return;
        }
        let mut recent = history[history.len().saturating_sub(penalty_window)..].to_vec();
        recent.sort_unstable();
        for repeats in recent.chunk_by(u32::eq) {
            let logit = &mut logits[repeats[0] as usize];
            originals.push((repeats[0], *logit));
            *logit = if *logit > 0.0 {
                *logit / repeat_penalty
            } else {
                *logit * repeat_penalty
            };
            *logit -= repeats.len() as f32 * frequency_penalty + presence_penalty;
        }
    }

    fn filter(&self, candidates: &mut Vec<Candidate>, position: usize) {
        let settings = &*self.settings;
        filters::sort_by_id(candidates);
        if settings.typical_p < 1.0 {
            filters::typical(candidates, settings.typical_p);
        }
        filters::top_p_and_min_p(candidates, settings.top_p, settings.min_p);
        let chance = f64::from(settings.xtc_probability);
        if chance > 0.0 && self.uniform(RandomUse::Xtc, position) < chance {
            filters::exclude_top_choices(candidates, settings.xtc_threshold);
        }
    }

    fn draw(&self, candidates: &[Candidate], position: usize) -> u32 {
        let temperature = self.settings.temperature;
        let drawn = if temperature <= 0.0 {
            candidates.iter().min_by(|a, b| by_rank(a, b))
        } else {
            let weights = Weights::new(candidates, temperature);
            let mut left = self.uniform(RandomUse::Token, position) * weights.total(candidates);
            candidates.iter().find(|candidate| {
                left -= weights.of(candidate);
                left < 0.0
            })
        };
        drawn.unwrap_or(&candidates[candidates.len() - 1]).token
    }

    /// A random number in `[0, 1)` that depends only on the seed, choice, use and position.
    fn uniform(&self, purpose: RandomUse, position: usize) -> f64 {
        let mut key = [0; 32];
        key[..8].copy_from_slice(&self.settings.seed.to_le_bytes());
        key[8] = purpose as u8;
        let mut rng = ChaCha8Rng::from_seed(key);
        rng.set_stream(self.choice.into());
        rng.set_word_pos(2 * position as u128);
        (rng.next_u64() >> 11) as f64 / (1u64 << 53) as f64
    }
}

fn add_biases(logits: &mut [f32], biases: &[(u32, f32)], originals: &mut Vec<(u32, f32)>) {
    for &(token, bias) in biases {
        originals.push((token, logits[token as usize]));
        logits[token as usize] += bias;
    }
}

#[cfg(test)]
mod tests;
