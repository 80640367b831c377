//! Memory that the tasks of one job share, each using its own part.

use std::marker::PhantomData;
use std::slice;

/// A mutable slice that tasks write in parts that do not overlap.
pub(crate) struct Disjoint<'a, T> {
    first: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: it only hands out `&mut [T]`, each part to one thread.
unsafe impl<T: Send> Sync for Disjoint<'_, T> {}

impl<'a, T> Disjoint<'a, T> {
    pub(crate) fn new(items: &'a mut [T]) -> Self {
        Self {
            first: items.as_mut_ptr(),
            len: items.len(),
            borrow: PhantomData,
        }
    }

    /// A pointer to the `len` items from `start`, for a task that writes only some of them.
    pub(crate) fn pointer(&self, start: usize, len: usize) -> *mut T {
        assert!(start <= self.len && len <= self.len - start);
        self.first.wrapping_add(start)
    }

    /// The `len` items from `start`.
    ///
    /// # Safety
    ///
    /// No other live slice from this value overlaps the range.
    #[expect(clippy::mut_from_ref, reason = "the caller vouches for exclusive use")]
    pub(crate) unsafe fn slice(&self, start: usize, len: usize) -> &mut [T] {
        // SAFETY: `pointer` checks the bounds, and the caller promises exclusive use.
        unsafe { slice::from_raw_parts_mut(self.pointer(start, len), len) }
    }

    /// So many items from `start`, each `stride` after the one before.
    ///
    /// # Safety
    ///
    /// Nobody else is using those items.
    pub(crate) unsafe fn strided(&self, start: usize, stride: usize, len: usize) -> Strided<'_, T> {
        let span = len.checked_sub(1).map_or(0, |last| last * stride + 1);
        Strided {
            first: self.pointer(start, span),
            stride,
            len,
            borrow: PhantomData,
        }
    }
}

/// Evenly spaced items, between which lie those of other tasks.
pub(crate) struct Strided<'a, T> {
    first: *mut T,
    stride: usize,
    len: usize,
    borrow: PhantomData<&'a mut T>,
}

impl<'a, T> Strided<'a, T> {
    pub(crate) fn adjacent(items: &'a mut [T]) -> Self {
        Self {
            first: items.as_mut_ptr(),
            stride: 1,
            len: items.len(),
            borrow: PhantomData,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub(crate) fn at(&mut self, index: usize) -> &mut T {
        assert!(index < self.len);
        // SAFETY: the item is in bounds, and this value's alone.
        unsafe { &mut *self.first.add(index * self.stride) }
    }
}
