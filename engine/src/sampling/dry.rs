//! DRY ("don't repeat yourself"): a penalty on tokens that would extend a repetition.

use std::collections::BTreeMap;

/// The settings of the DRY penalty. The defaults are llama-server's, and turn it off.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Dry {
    /// A token that follows `n` repeated ones loses `multiplier * base ^ (n - allowed_length)`.
    pub multiplier: f32,
    /// How fast the penalty grows with the repetition's length.
    pub base: f32,
    /// Repetitions shorter than this are not penalized.
    pub allowed_length: usize,
    /// How many of the latest tokens, the prompt's included, are searched.
    pub window: usize,
    /// Strings that end a repetition. A token that contains one is never penalized.
    pub sequence_breakers: Vec<String>,
}

impl Default for Dry {
    fn default() -> Self {
        Self {
            multiplier: 0.0,
            base: 1.75,
            allowed_length: 2,
            window: 64,
            sequence_breakers: ["\n", ":", "\"", "*"].map(String::from).into(),
        }
    }
}

impl Dry {
    /// The DRY penalty of each token that would extend a repetition in `history`, as a logit bias.
    /// `piece` gives a token's bytes.
    pub(crate) fn biases<'a>(
        &self,
        history: &[u32],
        piece: impl Fn(u32) -> &'a [u8],
    ) -> Vec<(u32, f32)> {
        if self.multiplier == 0.0 {
            return Vec::new();
        }
        let latest_first: Vec<_> = history.iter().rev().take(self.window).copied().collect();
        let repeats = z_array(&latest_first);
        let longest = repeats.iter().copied().max().unwrap_or(0);
        let unbroken = self.tokens_since_breaker(&latest_first, longest, &piece);

        let mut lengths = BTreeMap::<u32, usize>::new();
        for (&follower, &repeat) in latest_first.iter().zip(repeats.iter().skip(1)) {
            let repeat = repeat.min(unbroken);
            if repeat >= self.allowed_length {
                let length = lengths.entry(follower).or_default();
                *length = repeat.max(*length);
            }
        }
        lengths.retain(|&token, _| self.end_of_last_breaker(piece(token)).is_none());
        let bias = |(token, length): (u32, usize)| {
            let growth = libm::powf(self.base, (length - self.allowed_length) as f32);
            (token, -(self.multiplier * growth).min(f32::MAX))
        };
        lengths.into_iter().map(bias).collect()
    }

    /// How many of the latest tokens come wholly after the last breaker, counting up to `most`.
    fn tokens_since_breaker<'a>(
        &self,
        latest_first: &[u32],
        most: usize,
        piece: impl Fn(u32) -> &'a [u8],
    ) -> usize {
        // A breaker that ends within those tokens may begin before them.
        let overhang = self.sequence_breakers.iter().map(String::len).max();
        let tokens = latest_first.iter().take(most + overhang.unwrap_or(0));
        let pieces: Vec<_> = tokens.rev().map(|&token| piece(token)).collect();
        let text = pieces.concat();
        let mut bytes_after = text.len() - self.end_of_last_breaker(&text).unwrap_or(0);
        let is_after = |piece: &&&[u8]| {
            let left = bytes_after.checked_sub(piece.len());
            left.inspect(|&left| bytes_after = left).is_some()
        };
        pieces.iter().rev().take(most).take_while(is_after).count()
    }

    fn end_of_last_breaker(&self, text: &[u8]) -> Option<usize> {
        let breakers = self.sequence_breakers.iter().filter(|it| !it.is_empty());
        let end = |breaker: &String| {
            Some(memchr::memmem::rfind(text, breaker.as_bytes())? + breaker.len())
        };
        breakers.filter_map(end).max()
    }
}

/// For each position but the first, how long a prefix of `tokens` starts there. Takes linear time.
fn z_array(tokens: &[u32]) -> Vec<usize> {
    let mut z = vec![0; tokens.len()];
    // The match that reaches furthest so far.
    let mut known = 0..0;
    for start in 1..tokens.len() {
        let mut length = match known.contains(&start) {
            true => z[start - known.start].min(known.end - start),
            false => 0,
        };
        while tokens.get(start + length) == Some(&tokens[length]) {
            length += 1;
        }
        z[start] = length;
        if start + length > known.end {
            known = start..start + length;
        }
    }
    z
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// Each letter of `history` is a token.
    fn biases(history: &str, breakers: &[&str], window: usize) -> Vec<(char, f32)> {
        let letters: Vec<u8> = (0..128).collect();
        let dry = Dry {
            multiplier: 0.5,
            base: 2.0,
            window,
            sequence_breakers: breakers.iter().map(|&it| it.into()).collect(),
            ..Dry::default()
        };
        let history: Vec<_> = history.bytes().map(u32::from).collect();
        let biases = dry.biases(&history, |token| &letters[token as usize..][..1]);
        let spelled = |(token, bias)| (char::from(token as u8), bias);
        biases.into_iter().map(spelled).collect()
    }

    #[test]
    fn the_penalty_grows_with_the_repetition_that_a_token_would_extend() {
        let history = "abcdXbcdYcdZdWabcd";
        assert_eq!(
            biases(history, &[], 99),
            [('X', -2.0), ('Y', -1.0), ('Z', -0.5)]
        );
        assert_eq!(biases(history, &[], 9), [('Z', -0.5)]);
        assert_eq!(biases(history, &[], 0), []);
    }

    #[test]
    fn a_breaker_ends_a_repetition_and_is_never_punished() {
        assert_eq!(biases("a:bcXa:bc", &[":"], 99), [('X', -0.5)]);
        assert_eq!(biases("abcdXabcd", &["bc"], 99), []);
        assert_eq!(biases("abc:abc", &[":"], 99), []);
    }

    #[test]
    fn an_endless_loop_gives_a_finite_penalty() {
        assert_eq!(biases(&"a".repeat(5000), &[], 9999), [('a', -f32::MAX)]);
    }

    #[test]
    fn the_z_array_agrees_with_plain_comparison() {
        let rng = &mut StdRng::seed_from_u64(1);
        for length in 0..200 {
            let tokens: Vec<u32> = (0..length).map(|_| rng.random_bool(0.2).into()).collect();
            for (start, &z) in z_array(&tokens).iter().enumerate().skip(1) {
                let alike = tokens
                    .iter()
                    .zip(&tokens[start..])
                    .take_while(|(a, b)| a == b);
                assert_eq!(z, alike.count());
            }
        }
    }
}
