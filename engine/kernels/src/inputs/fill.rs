//! Quantizes a token's row of activations into blocks.

use super::{FloatBlock, InputBlock, LongBlock, ShortBlock};
use crate::pool::Strided;
use crate::simd::Floats;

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

/// Some groups of activations as bytes, with a scale for each.
pub(crate) struct Groups {
    pub scales: [f32; Self::MOST],
    pub values: [[i8; 32]; Self::MOST],
}

impl Groups {
    pub(crate) const MOST: usize = 16;
    pub(crate) const ZERO: Self = Self {
        scales: [0.0; Self::MOST],
        values: [[0; 32]; Self::MOST],
    };

    /// Each step passes over all of the `groups`, so that none waits for the step before.
    #[inline(always)]
    pub(crate) unsafe fn quantize<S: Floats>(&mut self, groups: &[[f32; 32]]) {
        let (mut largest, mut factors) = ([0.0; Self::MOST], [0.0; Self::MOST]);
        for (largest, x) in largest.iter_mut().zip(groups) {
            // SAFETY: the caller vouches for the instruction set.
            *largest = unsafe { largest_magnitude::<S, 32>(x) };
        }
        for index in 0..Self::MOST {
            (self.scales[index], factors[index]) = scale_and_factor(largest[index]);
        }
        for ((values, x), factor) in self.values.iter_mut().zip(groups).zip(factors) {
            // SAFETY: the caller vouches for the instruction set.
            unsafe { S::round_group(x, factor, values) };
        }
    }
}

impl ShortBlock {
    /// Quantizes a row.
    #[inline(always)]
    pub(crate) unsafe fn fill<S: Floats>(mut blocks: Strided<Self>, row: &[f32], wide: bool) {
        let (groups, mut quantized) = (row.as_chunks().0, Groups::ZERO);
        if groups.len() % 2 == 1 {
            *blocks.at(groups.len() / 2) = Self::ZERO;
        }
        for (batch, groups) in groups.chunks(Groups::MOST).enumerate() {
            // SAFETY: the caller vouches for the instruction set.
            unsafe { quantized.quantize::<S>(groups) };
            for index in 0..groups.len() {
                let (block, half) = (blocks.at((batch * Groups::MOST + index) / 2), index % 2);
                block.values.as_chunks_mut().0[half] = quantized.values[index];
                block.scales[half] = quantized.scales[index];
            }
        }
        // In the loop above, the compiler would not vectorize this.
        for index in 0..groups.len() {
            let (block, half) = (blocks.at(index / 2), index % 2);
            let values = &block.values.as_chunks::<32>().0[half];
            block.negated_sums[half] = negated_sum(pair_sums(values), wide);
        }
    }
}

impl LongBlock {
    /// Quantizes a row of whole blocks, in passes as [`Groups::quantize`] does.
    #[inline(always)]
    pub(crate) unsafe fn fill<S: Floats>(
        mut blocks: Strided<Self>,
        row: &[f32],
        wide: bool,
        narrow_runs: bool,
    ) {
        let (whole, rest) = row.as_chunks();
        assert!(rest.is_empty(), "K-quant rows are whole blocks");
        for (index, x) in whole.iter().enumerate() {
            let block = blocks.at(index);
            // SAFETY: the caller vouches for the instruction set.
            unsafe {
                let (scale, factor) = scale_and_factor(largest_magnitude::<S, 256>(x));
                block.scale = scale;
                for (x, values) in x.as_chunks().0.iter().zip(block.values.as_chunks_mut().0) {
                    S::round_group(x, factor, values);
                }
            }
        }
        for index in 0..blocks.len() {
            let block = blocks.at(index);
            block.set_sums(wide);
            block.peak = if narrow_runs {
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
            self.sums[index / 2] += (sums[0] + sums[1]) as i16;
        }
        self.negated_total = self.sums.iter().map(|&sum| -i32::from(sum)).sum();
    }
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

/// The scale at which the `largest` magnitude is 127, and the factor that takes values to it.
#[inline(always)]
fn scale_and_factor(largest: f32) -> (f32, f32) {
    let factor = 127.0 / largest;
    (
        largest / 127.0,
        if factor.is_finite() { factor } else { 0.0 },
    )
}

/// The largest sum of the magnitudes of 16 values.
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
