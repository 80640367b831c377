//! A token's activations in the form that each family of weights multiplies with.
//!
//! Each token is quantized on its own, so its neighbours in a batch cannot change it.

use crate::memory::Line;
use crate::pool::Strided;
use crate::simd::Floats;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum InputKind {
    Float,
    Short,
    Long,
    ShortPair,
    LongPair,
}

pub(crate) trait InputBlock: Clone + Send {
    const KIND: InputKind;
    const COLUMNS: usize;
    const TOKENS: usize = 1;
    const ZERO: Self;
}

/// Activations as floats, for F32, F16 and BF16 weights.
#[derive(Clone)]
#[repr(C, align(64))]
pub(crate) struct FloatBlock(pub [f32; 16]);

/// Activations as bytes with a scale for each 32 columns, as in ggml's Q8_0.
#[derive(Clone)]
#[repr(C, align(16))]
pub(crate) struct ShortBlock {
    pub values: [i8; 64],
    pub scales: [f32; 2],
    /// The [`negated_sum`] of each 32 values.
    pub negated_sums: [u32; 2],
}

/// Activations as bytes with one scale for 256 columns, as in ggml's Q8_K. K-quants use these.
#[derive(Clone)]
#[repr(C, align(16))]
pub(crate) struct LongBlock {
    pub values: [i8; 256],
    /// The [`negated_sum`] of each 16 values.
    pub negated_sums: [u32; 16],
    /// The same times 32, which is Q6_K's offset, so that its tiles need not shift them.
    pub negated_sums_by_32: [u32; 16],
    /// The sum of each 32 values.
    pub sums: [i16; 8],
    /// The sum of all the values, negated.
    pub negated_total: i32,
    /// The largest sum of the magnitudes of 16 values, or `u16::MAX` where short runs gain nothing.
    pub peak: u16,
    pub scale: f32,
}

impl InputBlock for FloatBlock {
    const KIND: InputKind = InputKind::Float;
    const COLUMNS: usize = 16;
    const ZERO: Self = Self([0.0; 16]);
}

impl InputBlock for ShortBlock {
    const KIND: InputKind = InputKind::Short;
    const COLUMNS: usize = 64;
    const ZERO: Self = Self {
        values: [0; 64],
        scales: [0.0; 2],
        negated_sums: [0; 2],
    };
}

impl InputBlock for LongBlock {
    const KIND: InputKind = InputKind::Long;
    const COLUMNS: usize = 256;
    const ZERO: Self = Self {
        values: [0; 256],
        negated_sums: [0; 16],
        negated_sums_by_32: [0; 16],
        sums: [0; 8],
        negated_total: 0,
        peak: 0,
        scale: 0.0,
    };
}

impl FloatBlock {
    /// Copies a row, and pads its last block with zeros.
    #[inline(always)]
    pub(crate) fn fill(mut blocks: Strided<Self>, row: &[f32]) {
        let (whole, rest) = row.as_chunks();
        for (index, &values) in whole.iter().enumerate() {
            blocks.at(index).0 = values;
        }
        if !rest.is_empty() {
            *blocks.at(whole.len()) = Self::ZERO;
            blocks.at(whole.len()).0[..rest.len()].copy_from_slice(rest);
        }
    }
}

impl ShortBlock {
    /// Quantizes a row. Each step passes over all of it, so that none waits for the step before.
    #[inline(always)]
    pub(crate) unsafe fn fill<S: Floats>(mut blocks: Strided<Self>, row: &[f32], wide: bool) {
        let groups = row.as_chunks::<32>().0;
        if groups.len() % 2 == 1 {
            *blocks.at(groups.len() / 2) = Self::ZERO;
        }
        for (index, x) in groups.iter().enumerate() {
            // SAFETY: the caller vouches for the instruction set.
            blocks.at(index / 2).scales[index % 2] = unsafe { largest_magnitude::<S, 32>(x) };
        }
        for (index, x) in groups.iter().enumerate() {
            let (block, half) = (blocks.at(index / 2), index % 2);
            let values = &mut block.values.as_chunks_mut().0[half];
            // SAFETY: the caller vouches for the instruction set.
            block.scales[half] = unsafe { quantize::<S, 32>(x, block.scales[half], values) };
        }
        for index in 0..groups.len() {
            let (block, half) = (blocks.at(index / 2), index % 2);
            let values = &block.values.as_chunks::<32>().0[half];
            block.negated_sums[half] = negated_sum(pair_sums(values), wide);
        }
    }
}

impl LongBlock {
    /// Two neighbouring `sums`, for `Ints::dot_halves`.
    #[inline(always)]
    pub(crate) fn pair_of_sums(&self, pair: usize) -> u32 {
        let both: &[i16; 2] = &self.sums.as_chunks().0[pair];
        // SAFETY: any four bytes are a `u32`.
        unsafe { both.as_ptr().cast::<u32>().read_unaligned() }
    }

    /// Quantizes a row of whole blocks, in passes as [`ShortBlock::fill`] does.
    #[inline(always)]
    pub(crate) unsafe fn fill<S: Floats>(
        mut blocks: Strided<Self>,
        row: &[f32],
        wide: bool,
        short_runs: bool,
    ) {
        for (index, x) in row.as_chunks().0.iter().enumerate() {
            let block = blocks.at(index);
            // SAFETY: the caller vouches for the instruction set.
            unsafe {
                block.scale =
                    quantize::<S, 256>(x, largest_magnitude::<S, 256>(x), &mut block.values);
            }
        }
        for index in 0..blocks.len() {
            let block = blocks.at(index);
            block.set_sums(wide);
            block.peak = if short_runs {
                peak(&block.values)
            } else {
                u16::MAX
            };
        }
    }

    #[inline(always)]
    fn set_sums(&mut self, wide: bool) {
        self.sums = [0; 8];
        for (index, values) in self.values.as_chunks::<16>().0.iter().enumerate() {
            let sums = pair_sums(values);
            self.negated_sums[index] = negated_sum(sums, wide);
            self.negated_sums_by_32[index] = negated_sum([32 * sums[0], 32 * sums[1]], wide);
            self.sums[index / 2] += (sums[0] + sums[1]) as i16;
        }
        self.negated_total = self.sums.iter().map(|&sum| -i32::from(sum)).sum();
    }
}

/// What AMX's kernels need of a block besides its values.
#[derive(Clone, Copy, Default)]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "AMX is x86's"))]
pub(crate) struct Fields {
    /// A long block has only the first.
    pub scales: [f32; 2],
    /// Only a long block has these.
    pub pairs_of_sums: [u32; 4],
}

/// A block whose values can be copied to lines of their own, which AMX loads fastest.
pub(crate) trait SplitBlock: InputBlock + Sync {
    const LINES: usize = Self::COLUMNS / size_of::<Line>();

    fn split(&self, lines: &mut [Line]) -> Fields;
}

impl SplitBlock for ShortBlock {
    fn split(&self, lines: &mut [Line]) -> Fields {
        copy_values(&self.values, lines);
        Fields {
            scales: self.scales,
            pairs_of_sums: [0; 4],
        }
    }
}

impl SplitBlock for LongBlock {
    fn split(&self, lines: &mut [Line]) -> Fields {
        copy_values(&self.values, lines);
        Fields {
            scales: [self.scale, 0.0],
            pairs_of_sums: std::array::from_fn(|pair| self.pair_of_sums(pair)),
        }
    }
}

#[inline(always)]
fn copy_values(values: &[i8], lines: &mut [Line]) {
    for (line, &values) in lines.iter_mut().zip(values.as_chunks().0) {
        // SAFETY: any 64 bytes are a `Line`.
        *line = unsafe { std::mem::transmute::<[i8; 64], Line>(values) };
    }
}

/// Whether every run of so many `columns` fits in 16 signed bits, with weights of at most this
/// `magnitude`. Real activations are mostly far smaller than their block's largest, so it usually does.
#[inline(always)]
pub(crate) fn runs_are_short(inputs: &[LongBlock], columns: usize, magnitude: usize) -> bool {
    let most = i16::MAX as usize / (columns / 16 * magnitude);
    inputs.iter().all(|input| usize::from(input.peak) <= most)
}

/// Where each token's values for a block's `index`th 32 columns begin.
#[inline(always)]
pub(crate) fn group_values<const T: usize>(
    inputs: &[LongBlock; T],
    index: usize,
) -> [*const i8; T] {
    let mut values = [std::ptr::null(); T];
    for t in 0..T {
        values[t] = inputs[t].values.as_ptr().wrapping_add(index * 32);
    }
    values
}

#[inline(always)]
unsafe fn largest_magnitude<S: Floats, const N: usize>(x: &[f32; N]) -> f32 {
    // SAFETY: N is a multiple of every vector width; the caller vouches for the instruction set.
    unsafe {
        let mut largest = S::splat(0.0);
        for at in (0..N).step_by(S::LANES) {
            largest = S::max(largest, S::abs(S::load(x.as_ptr().add(at))));
        }
        S::largest(largest)
    }
}

/// Rounds to multiples of the returned scale, so that the `largest` magnitude becomes 127.
#[inline(always)]
unsafe fn quantize<S: Floats, const N: usize>(
    x: &[f32; N],
    largest: f32,
    values: &mut [i8; N],
) -> f32 {
    // SAFETY: N is a multiple of every vector width; the caller vouches for the instruction set.
    unsafe {
        let inverse = 127.0 / largest;
        let inverse = S::splat(if inverse.is_finite() { inverse } else { 0.0 });
        for at in (0..N).step_by(S::LANES) {
            S::store_i8(
                values.as_mut_ptr().add(at),
                S::mul(S::load(x.as_ptr().add(at)), inverse),
            );
        }
        largest / 127.0
    }
}

/// See [`LongBlock::peak`].
#[inline(always)]
fn peak(values: &[i8; 256]) -> u16 {
    let mut magnitudes = [0; 256];
    for at in 0..256 {
        magnitudes[at] = values[at].wrapping_abs();
    }
    let mut peak = 0;
    for part in magnitudes.as_chunks::<16>().0 {
        let [first, last] = pair_sums(part);
        peak = peak.max(first + last);
    }
    peak as u16
}

/// The sums of the first two and of the last two of every four values.
#[inline(always)]
fn pair_sums<const N: usize>(values: &[i8; N]) -> [i32; 2] {
    // Offset by 128 the bytes are unsigned, so both sums fit side by side in a word. The compiler
    // vectorizes this, and would add signed bytes one at a time.
    let mut both = 0;
    for quad in values.as_chunks::<4>().0 {
        let word = u32::from_le_bytes(quad.map(i8::cast_unsigned)) ^ 0x8080_8080;
        both += (word & 0x00ff_00ff) + (word >> 8 & 0x00ff_00ff);
    }
    [both & 0xffff, both >> 16].map(|sum| sum as i32 - 64 * N as i32)
}

/// The negated sum of some inputs, in the form of an `Ints::dot` result.
///
/// Weights are stored with an offset that makes them unsigned. Starting a run at this value times
/// the offset cancels the offset at no cost. It also centres the run on zero, so that 16-bit sums
/// can be twice as long.
#[inline(always)]
fn negated_sum([first, last]: [i32; 2], wide: bool) -> u32 {
    match wide {
        true => -(first + last) as u32,
        false => (-first as u32 & 0xffff) | (-last as u32) << 16,
    }
}
