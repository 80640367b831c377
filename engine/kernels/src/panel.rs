//! Pointers into a panel: 16 rows of packed weights.

use crate::memory::Line;
use crate::simd::Ints;

/// Rows whose weights are interleaved, one to a 32-bit lane.
pub(crate) const PANEL_ROWS: usize = 16;

/// The rows of one vector, within one block of a panel.
#[derive(Clone, Copy)]
pub(crate) struct Rows {
    pub block: *const Line,
    pub lane: usize,
    /// How many lines to look ahead.
    pub ahead: usize,
}

// Each method needs the instruction set, and a line that lies within the block.
impl Rows {
    #[inline(always)]
    pub(crate) unsafe fn skip(self, lines: usize) -> Self {
        Self {
            block: self.block.wrapping_add(lines),
            ..self
        }
    }

    /// The rows' `index`th element, where a block is seen as elements of `T`, 16 rows at a time.
    #[inline(always)]
    pub(crate) unsafe fn element<T>(self, index: usize) -> *const T {
        self.block
            .cast::<T>()
            .wrapping_add(index * PANEL_ROWS + self.lane)
    }

    #[inline(always)]
    pub(crate) unsafe fn line<S: Ints>(self, line: usize) -> S::I {
        // SAFETY: the caller vouches for the line.
        unsafe { S::load_int(self.element(line)) }
    }

    /// Writes a line. The block's pointer must have come from a mutable borrow.
    #[inline(always)]
    pub(crate) unsafe fn set_line<S: Ints>(self, line: usize, value: S::I) {
        // SAFETY: the caller vouches for the line.
        unsafe { S::store_int(self.element::<u32>(line).cast_mut(), value) }
    }

    /// Prefetches `lines` lines, from `ahead` lines further on.
    #[inline(always)]
    pub(crate) unsafe fn prefetch<S: Ints>(self, lines: usize) {
        if self.lane == 0 {
            for line in 0..lines {
                // SAFETY: the caller vouches for the instruction set.
                unsafe { S::prefetch_stream(self.block.wrapping_add(line + self.ahead)) };
            }
        }
    }
}
