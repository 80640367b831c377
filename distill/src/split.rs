//! Makes one example of each distinct text, and divides them between training and calibration.
//!
//! The division depends only on the texts and the seed: not on the labels, the target or the order
//! of the rows.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};
use unicode_normalization::UnicodeNormalization;

use crate::examples::Row;

/// Fitting takes time with the cube of this, and serving in proportion to it.
const MOST_TRAINING: usize = 10_000;
const MOST_CALIBRATION: usize = 10_000;
pub(crate) const MOST_ROWS: usize = MOST_TRAINING + MOST_CALIBRATION;
/// Half of a small dataset goes to calibration, until that has this many rows. They can show 95%
/// with nine errors.
const USEFUL_CALIBRATION: usize = 320;

/// The rows that have the same text.
pub(crate) struct Group {
    /// The first is one of them at random, and stands for them all.
    pub rows: Vec<Row>,
}

/// How many of so many distinct texts, at most [`MOST_ROWS`], go to calibration.
pub(crate) fn calibration_rows(distinct: usize) -> usize {
    let wanted = (distinct / 5).max((distinct / 2).min(USEFUL_CALIBRATION));
    wanted.max(distinct.saturating_sub(MOST_TRAINING))
}

/// The fewest distinct texts that give calibration so many rows, if any number does.
pub(crate) fn rows_for(calibration: usize) -> Option<usize> {
    (0..=MOST_ROWS).find(|&rows| calibration_rows(rows) >= calibration)
}

/// The distinct texts, in an order that is random but for the seed.
pub(crate) fn shuffled_groups(rows: Vec<Row>, seed: u64) -> Vec<Group> {
    let mut groups: BTreeMap<[u8; 32], Vec<Row>> = BTreeMap::new();
    for row in rows {
        let hasher = Sha256::new().chain_update(seed.to_le_bytes());
        let hash = hasher.chain_update(normalized(&row.text)).finalize();
        groups.entry(hash.into()).or_default().push(row);
    }
    let group = |(hash, mut rows): ([u8; 32], Vec<Row>)| {
        rows.sort_by(|a, b| (&a.text, &a.label).cmp(&(&b.text, &b.label)));
        let chosen = u32::from_le_bytes([hash[28], hash[29], hash[30], hash[31]]) as usize;
        let chosen = chosen % rows.len();
        rows.rotate_left(chosen);
        Group { rows }
    };
    groups.into_iter().map(group).collect()
}

/// Equal for texts that differ only in case, accents, spacing, or the punctuation around words.
pub(crate) fn normalized(text: &str) -> String {
    let is_ignored = |c: &char| {
        matches!(
            c,
            '\u{300}'..='\u{36f}' | '\u{200b}' | '\u{feff}' | '\'' | '’'
        )
    };
    let plain: String = text.nfkd().filter(|c| !is_ignored(c)).collect();
    let plain = plain.to_lowercase();
    let words = plain.split_whitespace();
    let words = words.map(|word| word.trim_matches(|c| ".,;:!?\"“”。、¿¡".contains(c)));
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    words.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn texts_that_only_look_different_are_one() {
        for text in [
            "Where's my café card?",
            " wheres  my CAFE\u{301}\u{a0}card ! ",
            "“Where’s my cafe card…”",
        ] {
            assert_eq!(normalized(text), "wheres my cafe card");
        }
        for [a, b] in [
            ["1.5", "15"],
            ["ok 👍", "ok 👎"],
            ["-1", "1"],
            ["काम", "कम"],
        ] {
            assert_ne!(normalized(a), normalized(b));
        }
    }

    #[test]
    fn calibration_takes_half_of_a_little_and_a_fifth_of_much() {
        let rows = [1, 300, 1000, 10_000, 15_000, 20_000].map(calibration_rows);
        assert_eq!(rows, [0, 150, 320, 2000, 5000, 10_000]);
        assert_eq!([rows_for(59), rows_for(10_001)], [Some(118), None]);
    }
}
