//! Writing a step's keys and values into the cache.

use std::cell::RefCell;

use super::attend::hadamard;
use super::{Heads, Span};
use crate::Compute;
use crate::kv_store::{HeadPages, KvStore, KvType, PAGE_TOKENS, Scale};

thread_local! {
    static SCRATCH: RefCell<(Vec<f32>, Vec<u16>)> = RefCell::default();
}

impl Compute {
    /// Applies RoPE to the keys of `spans`, and writes them and the values into their pages.
    pub fn store_keys_and_values<F: Fn(usize, &mut [f32]) + Sync>(
        &self,
        store: &mut KvStore,
        heads: &Heads<F>,
        spans: &[Span],
    ) {
        let mut written = Vec::new();
        for span in spans {
            store.check(span.pages, span.positions.clone());
            let pages =
                span.positions.start / PAGE_TOKENS..span.positions.end.div_ceil(PAGE_TOKENS);
            written.extend_from_slice(&span.pages[pages]);
        }
        written.sort_unstable();
        assert!(
            written.is_sorted_by(|a, b| a < b),
            "two spans write one page"
        );

        let (store, to_f16) = (store.access(), self.table.floats.to_f16);
        let (kv_heads, len) = (store.shape.heads, store.shape.head_dim);
        let row_len = (heads.query_heads + 2 * kv_heads) * len;
        self.pool.run(kv_heads * spans.len(), |task| {
            let (head, span) = (task / spans.len(), &spans[task % spans.len()]);
            let cache = store.head(heads.layer, head, span.pages);
            SCRATCH.with_borrow_mut(|(key, halves)| {
                halves.resize(len, 0);
                for (row, position) in (span.first_row..).zip(span.positions.clone()) {
                    let from_key = &heads.rows[row * row_len + (heads.query_heads + head) * len..];
                    let value = &from_key[kv_heads * len..][..len];
                    key.clear();
                    key.extend_from_slice(&from_key[..len]);
                    (heads.rotate)(row, key);
                    // SAFETY: the table is an available one. The pages were checked above: they
                    // exist, and only this task writes this head of them.
                    unsafe {
                        match store.shape.kv_type {
                            KvType::F16 => {
                                to_f16(key, halves);
                                write(cache.key(position), PAGE_TOKENS, halves.iter().copied());
                                to_f16(
                                    value,
                                    std::slice::from_raw_parts_mut(cache.value(position), len),
                                );
                            }
                            KvType::Q8 => store_bytes(cache, position, key, value),
                        }
                    }
                }
            });
        });
    }
}

unsafe fn write<E>(to: *mut E, stride: usize, numbers: impl Iterator<Item = E>) {
    for (index, number) in numbers.enumerate() {
        // SAFETY: the caller vouches for the room.
        unsafe { to.add(index * stride).write(number) };
    }
}

/// Quantizes a key and a value to bytes, and stores them.
///
/// # Safety
///
/// The cache is an 8-bit one that has this position, and nobody else is using it.
unsafe fn store_bytes(cache: HeadPages, position: usize, key: &mut [f32], value: &[f32]) {
    hadamard(key);
    for (x, to, stride, of) in [
        (&*key, cache.key::<i8>(position), PAGE_TOKENS, Scale::Key),
        (value, cache.value(position), 1, Scale::Value),
    ] {
        // The scale must be finite, or a masked position's zero weight would become NaN.
        let largest = x.iter().fold(0.0, |largest, x| x.abs().max(largest));
        let largest = largest.clamp(1e-9, 1e9);
        let bytes = x
            .iter()
            .map(|x| (x * (127.0 / largest)).round_ties_even() as i8);
        // SAFETY: the caller vouches for the position.
        unsafe {
            write(to, stride, bytes);
            cache.scale(of, position).write(largest / 127.0);
        }
    }
}
