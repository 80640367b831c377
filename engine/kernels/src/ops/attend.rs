//! Attending over the cache.
//!
//! Tasks are ordered head by head. A thread so keeps a head's pages in its own cache, and a prefix
//! that several sequences share comes from memory once.

use std::cell::RefCell;
use std::num::NonZeroUsize;
use std::ops::Range;

use crate::attention::Attention;
use crate::kv_store::{KvStore, KvType, PAGE_TOKENS, PageId};
use crate::pool::Disjoint;
use crate::{Compute, Technique};

/// Consecutive positions of one sequence, whose queries, keys and values are consecutive rows.
#[derive(Clone)]
pub struct Span<'a> {
    /// The row of the span's first position.
    pub first_row: usize,
    /// The positions in the sequence.
    pub positions: Range<usize>,
    /// The sequence's page table.
    pub pages: &'a [PageId],
}

/// One layer's projections for a step.
pub struct Heads<'a, F> {
    /// The layer's index in the KV cache.
    pub layer: usize,
    /// The number of query heads.
    pub query_heads: usize,
    /// For each row its queries, keys and values, side by side.
    pub rows: &'a [f32],
    /// Applies RoPE, for a row's position, to one of its query or key heads.
    pub rotate: F,
    /// Whether a position attends only to itself and earlier ones. If not, it sees its whole span.
    pub causal: bool,
    /// The layer's scale, softcap and sliding window.
    pub scoring: Scoring,
}

/// How a layer departs from plain scaled dot products over all earlier positions.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scoring {
    /// The factor on scores, if it is not `1 / sqrt(head_dim)`.
    pub scale: Option<f32>,
    /// The softcap: scores become `cap * tanh(score / cap)`.
    pub cap: Option<f32>,
    /// The sliding window: how many positions a query attends to, its own included.
    pub window: Option<NonZeroUsize>,
}

#[derive(Default)]
struct Scratch {
    vectors: Vec<f32>,
    visible: Vec<Range<usize>>,
    scores: Vec<f32>,
    outputs: Vec<f32>,
}

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

const MAX_TILE_QUERIES: usize = 8;

/// One of the queries that read a key head.
#[derive(Clone, Copy)]
struct Query<'a> {
    span: &'a Span<'a>,
    /// Its position's place in the span.
    token: usize,
    /// Its place among the query heads that share the key head.
    member: usize,
    output_row: usize,
}

struct QueryTile {
    queries: Range<usize>,
    /// See [`Attention::shared`].
    shared: usize,
}

impl Compute {
    /// Writes a row of `output` for each position of `spans`, in their order.
    pub fn attend<F: Fn(usize, &mut [f32]) + Sync>(
        &self,
        store: &mut KvStore,
        heads: &Heads<F>,
        spans: &[Span],
        output: &mut [f32],
    ) {
        spans
            .iter()
            .for_each(|span| store.check(span.pages, span.positions.clone()));
        let (store, kernels) = (store.access(), self.table.floats.attend);
        let (shape, len) = (store.shape, store.shape.head_dim);
        let group = heads.query_heads / shape.heads;
        let row_len = (heads.query_heads + 2 * shape.heads) * len;
        let scale = heads.scoring.scale.unwrap_or(1.0 / (len as f32).sqrt());
        let window = heads.scoring.window.map_or(usize::MAX, NonZeroUsize::get);
        let (queries, tiles) = query_tiles(spans, group, kernels.len(), window);
        let output = Disjoint::new(output);
        self.pool.run(shape.heads * tiles.len(), |task| {
            let (head, tile) = (task / tiles.len(), &tiles[task % tiles.len()]);
            let queries = &queries[tile.queries.clone()];
            let offset = |query: &Query| (head * group + query.member) * len;
            let cache = |index: usize| store.head(heads.layer, head, queries[index].span.pages);
            let mut caches = [cache(0); MAX_TILE_QUERIES];
            SCRATCH.with_borrow_mut(|scratch| {
                scratch.vectors.clear();
                scratch.visible.clear();
                for (index, query) in queries.iter().enumerate() {
                    let (row, positions) =
                        (query.span.first_row + query.token, &query.span.positions);
                    let vector = &heads.rows[row * row_len + offset(query)..][..len];
                    scratch.vectors.extend(vector.iter().map(|x| x * scale));
                    let vector = &mut scratch.vectors[index * len..];
                    (heads.rotate)(row, vector);
                    if shape.kv_type == KvType::Q8 {
                        let shrink = 1.0 / hadamard(vector);
                        vector.iter_mut().for_each(|x| *x *= shrink);
                    }
                    let own_end = positions.start + query.token + 1;
                    let end = if heads.causal { own_end } else { positions.end };
                    scratch.visible.push(own_end.saturating_sub(window)..end);
                    caches[index] = cache(index);
                }
                scratch
                    .outputs
                    .resize(queries.len() * shape.value_len(), 0.0);
                let attention = Attention {
                    caches: &caches[..queries.len()],
                    shared: tile.shared,
                    queries: &scratch.vectors,
                    visible: &scratch.visible,
                    cap: heads.scoring.cap,
                    scores: &mut scratch.scores,
                    outputs: &mut scratch.outputs,
                };
                // SAFETY: the table is an available one, the kernel is for this many queries and this
                // store, the pages were checked above, and nothing writes the store during this job.
                unsafe { kernels[queries.len() - 1][shape.kv_type as usize](attention) };
                for (query, values) in queries
                    .iter()
                    .zip(scratch.outputs.chunks(shape.value_len()))
                {
                    let start = query.output_row * heads.query_heads * len + offset(query);
                    // SAFETY: each query belongs to one task.
                    unsafe { output.slice(start, len) }.copy_from_slice(&values[..len]);
                }
            });
        });
    }
}

/// Splits each span's queries evenly into the fewest tiles. A span with only a few joins the tile
/// before it, if most of what it reads is a prefix that they share.
fn query_tiles<'a>(
    spans: &'a [Span],
    group: usize,
    most: usize,
    window: usize,
) -> (Vec<Query<'a>>, Vec<QueryTile>) {
    let first_rows = spans.iter().scan(0, |next, span| {
        Some(std::mem::replace(next, *next + span.positions.len()))
    });
    let mut spans: Vec<_> = spans.iter().zip(first_rows).collect();
    spans.retain(|(span, _)| !span.positions.is_empty());
    spans.sort_unstable_by_key(|(span, _)| span.pages);
    let (mut queries, mut tiles) = (Vec::<Query>::new(), Vec::<QueryTile>::new());
    for (span, first_row) in spans {
        let (first, len) = (queries.len(), span.positions.len() * group);
        queries.extend((0..len).map(|query| Query {
            span,
            token: query / group,
            member: query % group,
            output_row: first_row + query / group,
        }));
        if let Some(tile) = tiles
            .last_mut()
            .filter(|tile| tile.queries.len() + len <= most && Technique::SharedReads.is_on())
        {
            let shared = shared_positions(queries[first - 1].span, span).min(tile.shared);
            let end = (span.positions.end).max(queries[first - 1].span.positions.end);
            if 2 * shared > end + end.saturating_sub(window) {
                (tile.queries.end, tile.shared) = (queries.len(), shared);
                continue;
            }
        }
        let count = len.div_ceil(most);
        tiles.extend((0..count).map(|tile| QueryTile {
            queries: first + len * tile / count..first + len * (tile + 1) / count,
            shared: usize::MAX,
        }));
    }
    (queries, tiles)
}

/// How many positions the two spans read from the same pages. It counts only whole pages that come
/// before both spans.
fn shared_positions(a: &Span, b: &Span) -> usize {
    let before = a.positions.start.min(b.positions.start) / PAGE_TOKENS;
    let pairs = a.pages.iter().zip(b.pages).take(before);
    pairs.take_while(|(a, b)| a == b).count() * PAGE_TOKENS
}

/// A Hadamard transform, which spreads a key's few large dimensions over the rest before it is
/// rounded to bytes. Queries get it too. Returns the factor by which their products then grow.
pub(super) fn hadamard(x: &mut [f32]) -> f32 {
    let levels = x.len().trailing_zeros();
    for half in (0..levels).map(|level| 1 << level) {
        for pair in x.chunks_exact_mut(2 * half) {
            let (low, high) = pair.split_at_mut(half);
            (low.iter_mut().zip(high)).for_each(|(a, b)| (*a, *b) = (*a + *b, *a - *b));
        }
    }
    (1 << levels) as f32
}
