//! A lower bound on a text's token count, in a hundredth of the time that tokenizing takes.
//!
//! A byte in a token of `n` bytes is `1/n` of a token. That token also holds one of the byte's
//! neighbours, unless `n` is 1. So the longest token with each pair of bytes bounds every share.

use super::vocabulary::Vocabulary;

/// Shares are whole numbers of this fraction of a token, rounded down.
const WHOLE: u16 = 1 << 15;

pub(super) struct LowerBound {
    /// For each pair of bytes, a byte's share of the longest token that holds the pair.
    pairs: Vec<u16>,
    /// For each byte, its share when it stands alone.
    singles: [u16; 256],
}

fn index(first: u8, second: u8) -> usize {
    u16::from_be_bytes([first, second]).into()
}

impl LowerBound {
    /// Builds the tables. `is_kept` is false for a byte that may produce no token at all.
    pub(super) fn new(vocabulary: &Vocabulary, is_kept: impl Fn(u8) -> bool) -> Self {
        let mut pairs = vec![WHOLE; 1 << 16];
        for piece in (0..vocabulary.len() as u32).map(|token| vocabulary.piece(token)) {
            for pair in piece.windows(2) {
                let share = &mut pairs[index(pair[0], pair[1])];
                *share = (*share).min((usize::from(WHOLE) / piece.len()) as u16);
            }
        }
        let singles = std::array::from_fn(|byte| WHOLE * u16::from(is_kept(byte as u8)));
        Self { pairs, singles }
    }

    /// True only if `text` surely has more than `limit` tokens.
    pub(super) fn exceeds(&self, text: &str, limit: usize) -> bool {
        let mut room = (limit as u64).saturating_mul(WHOLE.into());
        text.as_bytes().windows(3).any(|bytes| {
            let (before, after) = (index(bytes[0], bytes[1]), index(bytes[1], bytes[2]));
            let share = self.singles[usize::from(bytes[1])]
                .min(self.pairs[before])
                .min(self.pairs[after]);
            let is_over;
            (room, is_over) = room.overflowing_sub(share.into());
            is_over
        })
    }
}
