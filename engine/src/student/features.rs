//! What the head knows of a text. It has three views: the mean of the encoder's final states, their
//! maximum, and the text's tokens and pairs of tokens, hashed.
//!
//! A window's vector is its token count, the sum of its states, their maximum and the hashed
//! n-grams. Those of several windows merge into one of the same form.

use super::windows::SPECIAL_TOKENS;

pub(super) const VIEWS: usize = 3;
const NGRAM_BUCKETS: usize = 1024;
/// Views are padded to whole Q8_0 blocks.
const BLOCK: usize = 32;

/// The length of each view, for an encoder with this hidden size.
pub(super) fn view_lens(hidden_size: usize) -> [usize; VIEWS] {
    let padded = hidden_size.next_multiple_of(BLOCK);
    [padded, padded, NGRAM_BUCKETS]
}

/// Makes a window's vector from its final hidden states.
#[derive(Default)]
pub(crate) struct Reader {
    sum: Vec<f32>,
    max: Vec<f32>,
}

impl Reader {
    /// Takes the next position's state.
    pub(crate) fn read(&mut self, state: &[f32]) {
        self.sum.resize(state.len(), 0.0);
        self.max.resize(state.len(), f32::MIN);
        add(&mut self.sum, state);
        raise(&mut self.max, state);
    }

    /// The vector of the window with these tokens, once all their states have been read.
    pub(crate) fn finish(&self, tokens: &[u32]) -> Vec<f32> {
        let count = [tokens.len() as f32];
        [&count[..], &self.sum, &self.max, &hashed_ngrams(tokens)].concat()
    }
}

/// Each distinct n-gram adds 1 or -1 to a bucket, so that collisions cancel on average.
fn hashed_ngrams(tokens: &[u32]) -> Vec<f32> {
    let singles = tokens.iter().map(|&token| u64::from(token));
    let pairs = (tokens.windows(2)).map(|pair| (u64::from(pair[0]) + 1) << 32 | u64::from(pair[1]));
    let mut ngrams: Vec<u64> = singles.chain(pairs).collect();
    ngrams.sort_unstable();
    ngrams.dedup();
    let mut buckets = vec![0.0; NGRAM_BUCKETS];
    for hash in ngrams.into_iter().map(split_mix) {
        buckets[(hash % NGRAM_BUCKETS as u64) as usize] += if hash >> 63 == 0 { 1.0 } else { -1.0 };
    }
    buckets
}

/// SplitMix64. The hash is part of the file's format, so it cannot come from a library that may
/// change it.
fn split_mix(value: u64) -> u64 {
    let x = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ x >> 31
}

fn hidden_size(vector: &[f32]) -> usize {
    (vector.len() - 1 - NGRAM_BUCKETS) / 2
}

/// Adds a later window to the vector of the text so far, which starts empty.
pub(super) fn merge(text: &mut Vec<f32>, window: &[f32]) {
    if text.is_empty() {
        return text.extend(window);
    }
    let (max, ngrams) = (1 + hidden_size(window), 1 + 2 * hidden_size(window));
    add(&mut text[..max], &window[..max]);
    raise(&mut text[max..ngrams], &window[max..ngrams]);
    add(&mut text[ngrams..], &window[ngrams..]);
}

/// Whether the text has no token of its own.
pub(super) fn is_blank(text: &[f32]) -> bool {
    text[0] <= SPECIAL_TOKENS as f32
}

/// One view of a text, scaled to length 1.
pub(super) fn view(text: &[f32], index: usize) -> Vec<f32> {
    let hidden_size = hidden_size(text);
    let len = [hidden_size, hidden_size, NGRAM_BUCKETS][index];
    let values = &text[1 + index * hidden_size..][..len];
    let length = length(values);
    let mut view: Vec<f32> = values.iter().map(|value| value / length).collect();
    view.resize(view_lens(hidden_size)[index], 0.0);
    view
}

/// A vector's Euclidean length, kept above zero so that it can divide.
pub(super) fn length(values: &[f32]) -> f32 {
    let squares = values.iter().map(|&x| f64::from(x) * f64::from(x));
    (squares.sum::<f64>().sqrt() as f32).max(1e-4)
}

fn add(sums: &mut [f32], values: &[f32]) {
    (sums.iter_mut().zip(values)).for_each(|(sum, value)| *sum += value);
}

fn raise(tops: &mut [f32], values: &[f32]) {
    (tops.iter_mut().zip(values)).for_each(|(top, &value)| *top = top.max(value));
}
