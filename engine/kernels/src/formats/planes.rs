//! A group: 32 columns of 16 rows of `BITS`-bit unsigned weights, in `BITS` lines.
//!
//! Its eight quads are four columns each, and [`fields`] says where their bits lie. An expanded
//! group has a line for each quad, whatever its bits.

use crate::memory::Line;
use crate::panel::Rows;
use crate::simd::{Ints, Quads, unroll};

pub(super) const GROUP_COLUMNS: usize = 32;
pub(crate) const QUADS: usize = 8;
pub(super) const EACH_BYTE: u32 = 0x0101_0101;
const NIBBLES: u32 = 0x0f * EACH_BYTE;

/// A bit field that is at the same place in each byte of a line.
#[derive(Clone, Copy)]
struct Field {
    line: usize,
    shift: u32,
    width: u32,
}

impl Field {
    #[inline(always)]
    const fn new(line: usize, shift: usize, width: usize) -> Self {
        let (shift, width) = (shift as u32, width as u32);
        Self { line, shift, width }
    }

    #[inline(always)]
    const fn mask(self) -> u32 {
        ((1 << self.width) - 1) * EACH_BYTE
    }

    /// Its bits, moved to begin at bit `to` of each byte.
    #[inline(always)]
    unsafe fn load<S: Ints>(self, group: Rows, to: u32) -> S::I {
        // SAFETY: the line is within the group, and the caller vouches for the instruction set.
        unsafe {
            let line = group.line::<S>(self.line);
            let moved = match self.shift {
                4 if (self.width, to) == (4, 0) => return S::high_nibbles(line),
                shift if shift < to => S::shift_left(line, to - shift),
                shift if shift > to => S::shift_right(line, shift - to),
                _ => line,
            };
            S::and(moved, S::splat_int(self.mask() << to))
        }
    }
}

/// Where a quad's low bits are, and its high bits if those lie elsewhere. Few quads are split,
/// because joining the two costs instructions.
#[inline(always)]
const fn fields(bits: usize, quad: usize) -> (Field, Option<Field>) {
    match bits {
        3 if quad < 6 => (Field::new(quad / 2, quad % 2 * 3, 3), None),
        3 => (Field::new(quad - 6, 6, 2), Some(Field::new(2, quad, 1))),
        5 | 6 => {
            let before = quad * (bits - 4);
            let high = Field::new(4 + before / 8, before % 8, bits - 4);
            (Field::new(quad / 2, quad % 2 * 4, 4), Some(high))
        }
        _ => (Field::new(quad * bits / 8, quad * bits % 8, bits), None),
    }
}

#[inline(always)]
pub(super) fn pack<const BITS: usize>(
    quants: &[u8; GROUP_COLUMNS],
    group: &mut [Line],
    row: usize,
) {
    let mut words = [0; BITS];
    for (quad, bytes) in quants.as_chunks::<4>().0.iter().enumerate() {
        let (word, (low, high)) = (u32::from_le_bytes(*bytes), fields(BITS, quad));
        words[low.line] |= (word & low.mask()) << low.shift;
        if let Some(high) = high {
            words[high.line] |= (word >> low.width & high.mask()) << high.shift;
        }
    }
    for (line, word) in group[..BITS].iter_mut().zip(words) {
        line.0[row] = word;
    }
}

/// Fills `quants` from consecutive groups.
#[inline(always)]
pub(super) fn unpack<const BITS: usize, const N: usize>(groups: &[Line], row: usize) -> [u8; N] {
    let mut quants = [0; N];
    for (index, bytes) in quants.as_chunks_mut::<4>().0.iter_mut().enumerate() {
        let (group, (low, high)) = (&groups[index / 8 * BITS..], fields(BITS, index % 8));
        let read = |field: Field| group[field.line].0[row] >> field.shift & field.mask();
        *bytes = (read(low) | high.map_or(0, read) << low.width).to_le_bytes();
    }
    quants
}

/// A group of GGUF's two-bit quants. Each run of 32 bytes holds four groups, the first lowest.
#[inline(always)]
pub(super) fn two_bit_quants(source: &[u8], group: usize) -> [u8; GROUP_COLUMNS] {
    let run = &source[group / 4 * 32..][..32];
    std::array::from_fn(|i| run[i] >> (group % 4 * 2) & 3)
}

/// A group of GGUF's nibbles from 16 bytes, the low ones first.
#[inline(always)]
pub(super) fn nibble_quants(source: &[u8]) -> [u8; GROUP_COLUMNS] {
    let source = &source[..16];
    std::array::from_fn(|i| source[i % 16] >> (i / 16 * 4) & 15)
}

/// Which bits of 8-bit weights a run takes: 16-bit sums only have room for a nibble at a time.
#[derive(Clone, Copy)]
pub(super) enum Part {
    Whole,
    LowNibble,
    HighNibble,
}

#[inline(always)]
unsafe fn load<S: Ints, const BITS: usize>(group: Rows, quad: usize, part: Part) -> S::I {
    // SAFETY: the lines are within the group, and the caller vouches for the instruction set.
    unsafe {
        if BITS == 8 {
            let bytes = group.line::<S>(quad);
            return match part {
                Part::Whole => S::center_bytes(bytes),
                Part::LowNibble => S::and(bytes, S::splat_int(NIBBLES)),
                Part::HighNibble => S::high_nibbles(bytes),
            };
        }
        match fields(BITS, quad) {
            (low, None) => low.load::<S>(group, 0),
            (low, Some(high)) => S::or(low.load::<S>(group, 0), high.load::<S>(group, low.width)),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Group<const BITS: usize, const EXPANDED: bool, const R: usize> {
    rows: [Rows; R],
    pub part: Part,
}

impl<const BITS: usize, const EXPANDED: bool, const R: usize> Group<BITS, EXPANDED, R> {
    /// The `index`th group after a block's header. It also prefetches the lines further on.
    #[inline(always)]
    pub(super) unsafe fn enter<S: Ints>(
        mut rows: [Rows; R],
        header_lines: usize,
        index: usize,
    ) -> Self {
        for r in 0..R {
            // SAFETY: the caller vouches for the instruction set.
            unsafe {
                rows[r] = rows[r].skip(header_lines + index * if EXPANDED { QUADS } else { BITS });
                if !EXPANDED {
                    rows[r].prefetch::<S>(BITS);
                }
            }
        }
        Self {
            rows,
            part: Part::Whole,
        }
    }
}

impl<const BITS: usize> Group<BITS, false, 1> {
    /// The `index`th of consecutive packed groups, for expanding.
    #[inline(always)]
    pub(super) unsafe fn packed(first: Rows, index: usize) -> Self {
        Self {
            // SAFETY: the caller vouches for the group.
            rows: [unsafe { first.skip(index * BITS) }],
            part: Part::Whole,
        }
    }
}

impl<const BITS: usize, const EXPANDED: bool, const R: usize> Quads for Group<BITS, EXPANDED, R> {
    #[inline(always)]
    unsafe fn quad<S: Ints>(self, vector: usize, quad: usize) -> S::I {
        // SAFETY: the caller vouches for the instruction set and the group.
        unsafe {
            match EXPANDED {
                true => self.rows[vector].line::<S>(quad),
                false => load::<S, BITS>(self.rows[vector], quad, self.part),
            }
        }
    }

    #[inline(always)]
    unsafe fn arranged<S: Ints>(self, vector: usize, quad: usize) -> [S::I; 2] {
        // SAFETY: as in `quad`.
        unsafe {
            let quads = [
                self.quad::<S>(vector, quad),
                self.quad::<S>(vector, quad + 1),
            ];
            if EXPANDED { quads } else { S::arrange(quads) }
        }
    }
}

/// Expands `groups` consecutive groups.
#[inline(always)]
pub(super) unsafe fn expand<S: Ints, const BITS: usize>(from: Rows, to: Rows, groups: usize) {
    for index in 0..groups {
        // SAFETY: the caller vouches for the instruction set and for both blocks.
        unsafe { store_expanded::<S>(Group::<BITS, false, 1>::packed(from, index), to, index) };
    }
}

/// Writes a vector of `group` as the `index`th of consecutive expanded groups.
#[inline(always)]
pub(super) unsafe fn store_expanded<S: Ints>(group: impl Quads, to: Rows, index: usize) {
    unroll!(quad in [0, 2, 4, 6] {
        // SAFETY: the caller vouches for the instruction set and for both groups.
        unsafe {
            let [first, second] = group.arranged::<S>(0, quad);
            to.set_line::<S>(index * QUADS + quad, first);
            to.set_line::<S>(index * QUADS + quad + 1, second);
        }
    });
}
