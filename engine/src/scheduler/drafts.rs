//! Speculative decoding by prompt lookup: drafts the tokens that followed the last time that the
//! sequence's latest tokens occurred.
//!
//! A draft is computed in the same step, and a token of it counts only if the sampler then picks
//! that very token, so the answer is the same with or without it. Lookups are scored even when no
//! draft is made from them, so drafting turns itself up and down with the traffic.

const LONGEST_MATCH: usize = 8;

/// An earlier occurrence of a sequence's latest tokens.
pub(super) struct PromptLookup {
    /// Where the tokens that followed it begin.
    from: usize,
    /// How many matching tokens the model chose itself. Text that a grammar forced matches every
    /// earlier answer, and says nothing about what follows.
    evidence: usize,
}

impl PromptLookup {
    /// Takes the longest earlier match of the sequence's end, and the latest among equals.
    pub(super) fn find(tokens: &[u32], sampled_run: usize) -> Option<Self> {
        let matched = |from: usize| {
            let pairs = tokens[..from].iter().rev().zip(tokens.iter().rev());
            pairs
                .take(LONGEST_MATCH)
                .take_while(|(a, b)| a == b)
                .count()
        };
        let (len, from) = (1..tokens.len()).map(|from| (matched(from), from)).max()?;
        (len > 0).then_some(Self {
            from,
            evidence: len.min(sampled_run),
        })
    }

    pub(super) fn first(&self, tokens: &[u32]) -> u32 {
        tokens[self.from]
    }
}

/// How often a lookup's first token has lately been right, for each amount of evidence.
pub(super) struct AcceptanceRates([f64; LONGEST_MATCH + 1]);

impl Default for AcceptanceRates {
    fn default() -> Self {
        Self([0.2, 0.3, 0.45, 0.6, 0.7, 0.75, 0.8, 0.8, 0.85])
    }
}

impl AcceptanceRates {
    pub(super) fn observe(&mut self, lookup: &PromptLookup, right: bool) {
        let rate = &mut self.0[lookup.evidence];
        *rate += 0.05 * (f64::from(u8::from(right)) - *rate);
    }

    /// The looked-up tokens whose chance of being accepted is above `break_even`.
    pub(super) fn draft<'a>(
        &self,
        lookup: &PromptLookup,
        tokens: &'a [u32],
        break_even: f64,
        most: usize,
    ) -> &'a [u32] {
        let chances = (lookup.evidence..).scan(1.0, |chance, evidence| {
            *chance *= self.0[evidence.min(LONGEST_MATCH)];
            Some(*chance)
        });
        let following = &tokens[lookup.from..];
        &following[..chances
            .take(most.min(following.len()))
            .take_while(|&chance| chance > break_even)
            .count()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_match_is_continued_until_drafts_stop_paying() {
        let tokens = [1, 2, 3, 4, 5, 9, 3, 7, 1, 2, 3];
        let (lookup, mut rates) = (
            PromptLookup::find(&tokens, 10).unwrap(),
            AcceptanceRates::default(),
        );
        assert_eq!(rates.draft(&lookup, &tokens, 0.4, 7), [4, 5]);
        (0..20).for_each(|_| rates.observe(&lookup, false));
        assert!(rates.draft(&lookup, &tokens, 0.4, 7).is_empty());
        assert!(PromptLookup::find(&[1, 2, 3], 3).is_none());
    }
}
