//! Attention of a few queries over one head's paged keys and values.
//!
//! A score is one chain of multiply-adds over the head's dimensions, and an output one chain over
//! the positions, in order. Positions that a query cannot see add exact zeros. So the result does
//! not depend on which queries share a tile.

use std::ops::Range;

use crate::kv_store::{HeadPages, PAGE_TOKENS, Scale};
use crate::memory::Line;
use crate::simd::Floats;
use crate::vector::{self, ExpBelow, Same, Softcap};

/// One call of the attention kernel, for `Q` queries. Each query's visible range must be non-empty,
/// and lie within its cache.
pub(crate) struct Attention<'a> {
    /// Each query's keys and values.
    pub caches: &'a [HeadPages<'a>],
    /// Positions below this are in the same pages for every query, and are read once for all.
    /// It is a whole number of pages, or past every visible range.
    pub shared: usize,
    /// `Q` rows of `head_dim` values, already scaled.
    pub queries: &'a [f32],
    /// The positions that each query attends to.
    pub visible: &'a [Range<usize>],
    /// The softcap on scores, if any.
    pub cap: Option<f32>,
    /// Scratch space.
    pub scores: &'a mut Vec<f32>,
    /// Receives `Q` rows of `value_len` values.
    pub outputs: &'a mut [f32],
}

/// The type of a number in the KV cache: the bits of an F16, or a scaled byte.
pub(crate) trait Element: Copy {
    const SCALED: bool;
    unsafe fn load<S: Floats>(from: *const Self) -> S::F;
}

impl Element for u16 {
    const SCALED: bool = false;

    #[inline(always)]
    unsafe fn load<S: Floats>(from: *const u16) -> S::F {
        // SAFETY: the caller vouches for the instruction set and the pointer.
        unsafe { S::load_f16(from) }
    }
}

impl Element for i8 {
    const SCALED: bool = true;

    #[inline(always)]
    unsafe fn load<S: Floats>(from: *const i8) -> S::F {
        // SAFETY: the caller vouches for the instruction set and the pointer.
        unsafe { S::load_i8(from) }
    }
}

/// `N` vectors, each repeated every `stride` elements.
struct Columns<E, const N: usize> {
    first: [*const E; N],
    /// What will be read next, for prefetching. Pages lie too far apart for the hardware
    /// prefetcher.
    next: [*const E; N],
    stride: usize,
    /// How many neighbouring vectors lie in one cache line, and so share one prefetch.
    together: usize,
}

impl<E: Element, const N: usize> Columns<E, N> {
    #[inline(always)]
    fn new(stride: usize, together: usize) -> Self {
        Self {
            first: [std::ptr::null(); N],
            next: [std::ptr::null(); N],
            stride,
            together,
        }
    }

    /// `sums[q][n] += Σ factors[q][k] * self[n][k]`, for `k` below `depth`.
    #[inline(always)]
    unsafe fn accumulate<S: Floats, const Q: usize>(
        &self,
        sums: &mut [[S::F; N]; Q],
        (factors, factor_stride): (*const f32, usize),
        depth: usize,
    ) {
        // SAFETY: the caller vouches for the instruction set and for `depth` of each operand.
        unsafe {
            for k in 0..depth {
                let mut splats = [S::splat(0.0); Q];
                for q in 0..Q {
                    splats[q] = S::splat(*factors.add(q * factor_stride + k));
                }
                for n in 0..N {
                    let vector = E::load::<S>(self.first[n].add(k * self.stride));
                    if n.is_multiple_of(self.together) {
                        S::prefetch(self.next[n].wrapping_add(k * self.stride));
                    }
                    for q in 0..Q {
                        sums[q][n] = S::fma(splats[q], vector, sums[q][n]);
                    }
                }
            }
        }
    }
}

/// Computes attention for `Q` queries. Over shared pages a tile is `Q` queries by `N` vectors, and
/// over a query's own pages it is one query by `ALONE` vectors.
#[inline(always)]
pub(crate) unsafe fn attend<
    S: Floats,
    E: Element,
    const Q: usize,
    const N: usize,
    const ALONE: usize,
>(
    task: Attention,
) {
    let Attention {
        caches,
        shared,
        queries,
        visible,
        cap,
        scores,
        outputs,
    } = task;
    let (head_dim, value_len) = (caches[0].head_dim, caches[0].value_len);
    let start = visible
        .iter()
        .fold(usize::MAX, |start, seen| start.min(seen.start));
    let start = start / PAGE_TOKENS * PAGE_TOKENS;
    let end = visible.iter().fold(0, |end, seen| end.max(seen.end));
    let common = start..if Q == 1 {
        end
    } else {
        shared.clamp(start, end)
    };
    let row_len = end.next_multiple_of(PAGE_TOKENS) - start;
    if scores.len() < Q * row_len {
        scores.resize(Q * row_len, 0.0);
    }
    outputs.fill(0.0);

    // SAFETY: every range of positions is within its cache, and within a row of the scores.
    unsafe {
        score::<S, E, Q, N>(caches[0], queries, common.clone(), (scores, row_len));
        let mut totals = [0.0; Q];
        for q in 0..Q {
            let own = common.end..visible[q].end.max(common.end);
            let row = &mut scores[q * row_len..][..own.end.next_multiple_of(PAGE_TOKENS) - start];
            if Q > 1 && !own.is_empty() {
                let scores = (&mut row[own.start - start..], 0);
                score::<S, E, 1, ALONE>(caches[q], &queries[q * head_dim..], own, scores);
            }
            rescale::<E>(caches[q], Scale::Key, start, row);
            if let Some(cap) = cap {
                vector::map::<S>(row, Softcap(cap));
            }
            totals[q] = softmax::<S>(row, visible[q].start - start..visible[q].end - start);
            rescale::<E>(caches[q], Scale::Value, start, row);
        }

        mix::<S, E, Q, N>(caches[0], (scores, row_len), common.clone(), outputs);
        for (q, output) in outputs.chunks_mut(value_len).enumerate() {
            let own = common.end..visible[q].end;
            if Q > 1 && !own.is_empty() {
                let weights = (&scores[q * row_len + own.start - start..], 0);
                mix::<S, E, 1, ALONE>(caches[q], weights, own, output);
            }
            output.iter_mut().for_each(|value| *value /= totals[q]);
        }
    }
}

/// Writes each query's scores for whole pages, from the one that begins `positions`.
#[inline(always)]
unsafe fn score<S: Floats, E: Element, const Q: usize, const N: usize>(
    cache: HeadPages,
    queries: &[f32],
    positions: Range<usize>,
    (scores, row_len): (&mut [f32], usize),
) {
    for first in positions.clone().step_by(N * S::LANES) {
        // A vector past the end repeats the last one, and stores the same result again.
        let last = positions.end.next_multiple_of(PAGE_TOKENS) - S::LANES;
        let position = |n: usize| last.min(first + n * S::LANES);
        let mut keys = Columns::<E, N>::new(PAGE_TOKENS, PAGE_TOKENS / S::LANES);
        for n in 0..N {
            (keys.first[n], keys.next[n]) = (cache.key(position(n)), cache.key(position(N + n)));
        }
        // SAFETY: the caller vouches for the instruction set, the pages and the rows.
        unsafe {
            let mut sums = [[S::splat(0.0); N]; Q];
            keys.accumulate::<S, Q>(
                &mut sums,
                (queries.as_ptr(), cache.head_dim),
                cache.head_dim,
            );
            for q in 0..Q {
                for n in 0..N {
                    let at = q * row_len + position(n) - positions.start;
                    S::store(scores.as_mut_ptr().add(at), sums[q][n]);
                }
            }
        }
    }
}

/// Adds the values at `positions`, which begin a page, to `outputs` by each query's weights.
#[inline(always)]
unsafe fn mix<S: Floats, E: Element, const Q: usize, const N: usize>(
    cache: HeadPages,
    (weights, row_len): (&[f32], usize),
    positions: Range<usize>,
    outputs: &mut [f32],
) {
    let (len, per_line) = (
        cache.value_len,
        size_of::<Line>() / size_of::<E>() / S::LANES,
    );
    for first in (0..len).step_by(N * S::LANES) {
        // As in `score`, a vector past the end repeats the last one.
        let dimension = |n: usize| (len - S::LANES).min(first + n * S::LANES);
        // SAFETY: the caller vouches for the instruction set, the pages and the rows.
        unsafe {
            let mut sums = [[S::splat(0.0); N]; Q];
            for q in 0..Q {
                for n in 0..N {
                    sums[q][n] = S::load(outputs.as_ptr().add(q * len + dimension(n)));
                }
            }
            for position in positions.clone().step_by(PAGE_TOKENS) {
                let last_page = (positions.end - 1) / PAGE_TOKENS * PAGE_TOKENS;
                let page = cache.value::<E>(position);
                let ahead = cache.value::<E>(last_page.min(position + 2 * PAGE_TOKENS));
                let mut values = Columns::<E, N>::new(len, per_line);
                for n in 0..N {
                    values.first[n] = page.add(dimension(n));
                    values.next[n] = ahead.add(dimension(n));
                }
                let weights = (weights.as_ptr().add(position - positions.start), row_len);
                let depth = PAGE_TOKENS.min(positions.end - position);
                values.accumulate::<S, Q>(&mut sums, weights, depth);
            }
            for q in 0..Q {
                for n in 0..N {
                    S::store(outputs.as_mut_ptr().add(q * len + dimension(n)), sums[q][n]);
                }
            }
        }
    }
}

/// Multiplies whole pages of a row, from position `start`, by an 8-bit cache's scales.
#[inline(always)]
unsafe fn rescale<E: Element>(cache: HeadPages, by: Scale, start: usize, row: &mut [f32]) {
    if E::SCALED {
        for (index, page) in row.as_chunks_mut::<PAGE_TOKENS>().0.iter_mut().enumerate() {
            let scales = cache.scale(by, start + index * PAGE_TOKENS);
            // SAFETY: the caller vouches for the pages, each of which has this many scales.
            let scales = unsafe { scales.cast::<[f32; PAGE_TOKENS]>().read() };
            (page.iter_mut().zip(scales)).for_each(|(value, scale)| *value *= scale);
        }
    }
}

/// Turns the `seen` scores into weights, and the rest into zeros. Returns the weights' sum.
#[inline(always)]
unsafe fn softmax<S: Floats>(scores: &mut [f32], seen: Range<usize>) -> f32 {
    // The hidden scores are masked, not left out, so that the loops take whole vectors.
    let mask = |scores: &mut [f32], value| {
        scores[..seen.start].fill(value);
        scores[seen.end..].fill(value);
    };
    // SAFETY: the caller vouches for the instruction set.
    unsafe {
        mask(scores, f32::NEG_INFINITY);
        let top = vector::largest::<S>(scores);
        vector::map::<S>(scores, ExpBelow(top));
        mask(scores, 0.0);
        vector::sum::<S>(scores, Same)
    }
}
