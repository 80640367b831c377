//! Finding the likeliest tokens without sorting the vocabulary.

use std::cmp::Ordering;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Candidate {
    pub token: u32,
    pub logit: f32,
}

/// Orders candidates likeliest first, with the lower id first on a tie.
pub(super) fn by_rank(a: &Candidate, b: &Candidate) -> Ordering {
    b.logit
        .partial_cmp(&a.logit)
        .unwrap_or(Ordering::Equal)
        .then(a.token.cmp(&b.token))
}

/// The `count` likeliest of the `allowed` tokens, or of all, in no order. Leaves out tokens whose
/// logit is NaN or negative infinity.
pub(super) fn likeliest(logits: &[f32], allowed: Option<&[u32]>, count: usize) -> Vec<Candidate> {
    if count == 0 {
        return Vec::new();
    }
    let mut best = Best {
        kept: Vec::new(),
        count,
        threshold: f32::NEG_INFINITY,
    };
    match allowed {
        Some(tokens) => tokens
            .iter()
            .for_each(|&token| best.offer(token, logits[token as usize])),
        None => {
            const RUN: usize = 32;
            for (first, run) in (0..).step_by(RUN).zip(logits.chunks(RUN)) {
                // Without an early exit this is a few vector comparisons, and it is rarely true.
                if run
                    .iter()
                    .fold(false, |any, &logit| any | (logit > best.threshold))
                {
                    (first..)
                        .zip(run)
                        .for_each(|(token, &logit)| best.offer(token, logit));
                }
            }
        }
    }
    best.prune();
    best.kept
}

struct Best {
    kept: Vec<Candidate>,
    count: usize,
    /// The logit that a token must exceed to be kept. A tie loses, because ids come in ascending
    /// order and the lower one wins.
    threshold: f32,
}

impl Best {
    fn offer(&mut self, token: u32, logit: f32) {
        if logit > self.threshold {
            self.kept.push(Candidate { token, logit });
            if self.kept.len() / 2 > self.count {
                self.prune();
            }
        }
    }

    fn prune(&mut self) {
        if self.kept.len() > self.count {
            self.threshold = self
                .kept
                .select_nth_unstable_by(self.count - 1, by_rank)
                .1
                .logit;
            self.kept.truncate(self.count);
        }
    }
}

/// Top-p: keeps the fewest likeliest candidates whose weights add up to `mass`. It sorts only about
/// as many as it keeps.
pub(super) fn keep_mass(
    candidates: &mut Vec<Candidate>,
    mass: f64,
    weight: impl Fn(&Candidate) -> f64,
) {
    let (mut sorted, mut sum) = (0, 0.0);
    while sorted < candidates.len() {
        let rest = &mut candidates[sorted..];
        let count = rest.len().min(64 + 3 * sorted);
        rest.select_nth_unstable_by(count - 1, by_rank);
        rest[..count].sort_unstable_by(by_rank);
        let enough = rest[..count].iter().position(|candidate| {
            sum += weight(candidate);
            sum >= mass
        });
        if let Some(last) = enough {
            return candidates.truncate(sorted + last + 1);
        }
        sorted += count;
    }
}
