//! What follows a tile: its bias, and storing its sums. With a few hundred columns a tile is so
//! short that these need the full vector width too.

use crate::Combine;
use crate::simd::Floats;
use crate::tile::{STRIP_ROWS, StripSums};

/// How many tokens ahead the destination is prefetched. No tile has more.
pub(crate) const PREFETCH_TOKENS: usize = 8;

/// Where a tile's sums go: a whole strip for each token, `row_len` floats apart.
#[derive(Clone, Copy)]
pub(crate) struct Destination {
    pub first: *mut f32,
    pub row_len: usize,
    pub combine: Combine,
}

#[inline(always)]
pub(crate) unsafe fn add_bias<S: Floats>(sums: &mut [StripSums], bias: &StripSums) {
    for sums in sums {
        for at in (0..STRIP_ROWS).step_by(S::LANES) {
            // SAFETY: a vector's width divides the strip's, and the caller vouches for the
            // instruction set.
            unsafe {
                let sums = sums.as_mut_ptr().add(at);
                S::store(sums, S::add(S::load(sums), S::load(bias.as_ptr().add(at))));
            }
        }
    }
}

/// Stores a tile's sums, and prefetches where later tokens' will go. The rows lie too far apart for
/// the hardware prefetcher.
#[inline(always)]
pub(crate) unsafe fn store<S: Floats>(sums: &[StripSums], to: Destination) {
    for (token, sums) in sums.iter().enumerate() {
        // SAFETY: the caller vouches for the instruction set and the destination.
        unsafe {
            let row = to.first.add(token * to.row_len);
            for at in [0, STRIP_ROWS / 2, STRIP_ROWS - 1] {
                S::prefetch(row.wrapping_add(PREFETCH_TOKENS * to.row_len + at));
            }
            for at in (0..STRIP_ROWS).step_by(S::LANES) {
                let sum = S::load(sums.as_ptr().add(at));
                let value = match to.combine {
                    Combine::Replace => sum,
                    Combine::Add => S::add(S::load(row.add(at)), sum),
                };
                S::store(row.add(at), value);
            }
        }
    }
}
