//! NEON: plain, with `sdot` (Graviton2), and with `smmla` (Graviton3 and later).
//!
//! With `sdot` or `smmla`, the commonest formats have their own order in memory and their own tiles,
//! in this folder. The rest use the shared kernels, through the traits here.
//!
//! Instructions whose intrinsics are not stable are written as assembly.

mod band;
mod multiplier;
mod products;
mod tiles;

use std::arch::aarch64::*;
use std::arch::asm;
use std::ops::Range;

use self::tiles::{dotprod, i8mm};
use super::table::{Table, table};
use crate::simd::{Floats, Ints, Quads, instructions, unroll};

/// Like `unroll!`, but each value is a `const`, which a generic argument or an offset can use.
macro_rules! constants {
    ($name:ident in ..16 $body:block) => {
        constants!($name in [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15] $body)
    };
    ($name:ident in [$($value:literal),*] $body:block) => {
        $({ const $name: usize = $value; $body })*
    };
}
use constants;

const PLAIN: u8 = 0;
const DOTPROD: u8 = 1;
const I8MM: u8 = 2;

struct Neon<const LEVEL: u8>;

impl<const LEVEL: u8> Floats for Neon<LEVEL> {
    const LANES: usize = 4;
    type F = float32x4_t;

    instructions! {
        fn splat(value: f32) -> float32x4_t = vdupq_n_f32(value);
        fn load(from: *const f32) -> float32x4_t = vld1q_f32(from);
        fn load_f16(from: *const u16) -> float32x4_t = widen(vld1_u16(from));
        fn load_bf16(from: *const u16) -> float32x4_t =
            vreinterpretq_f32_u32(vshll_n_u16::<16>(vld1_u16(from)));
        fn load_i8(from: *const i8) -> float32x4_t = {
            let bytes = vreinterpret_s8_u32(vdup_n_u32(from.cast::<u32>().read_unaligned()));
            vcvtq_f32_s32(vmovl_s16(vget_low_s16(vmovl_s8(bytes))))
        };
        fn store(to: *mut f32, value: float32x4_t) = vst1q_f32(to, value);
        fn store_f16(to: *mut u16, value: float32x4_t) = {
            let halves;
            asm!("fcvtn {:v}.4h, {:v}.4s", lateout(vreg) halves, in(vreg) value,
                options(pure, nomem, nostack));
            vst1_u16(to, halves);
        };
        fn store_i8(to: *mut i8, value: float32x4_t) = {
            let halves = vqmovn_s32(vcvtnq_s32_f32(value));
            let bytes = vreinterpret_u32_s8(vqmovn_s16(vcombine_s16(halves, halves)));
            to.cast::<u32>().write_unaligned(vget_lane_u32::<0>(bytes));
        };
        fn add(a: float32x4_t, b: float32x4_t) -> float32x4_t = vaddq_f32(a, b);
        fn sub(a: float32x4_t, b: float32x4_t) -> float32x4_t = vsubq_f32(a, b);
        fn mul(a: float32x4_t, b: float32x4_t) -> float32x4_t = vmulq_f32(a, b);
        fn div(a: float32x4_t, b: float32x4_t) -> float32x4_t = vdivq_f32(a, b);
        fn fma(a: float32x4_t, b: float32x4_t, c: float32x4_t) -> float32x4_t = vfmaq_f32(c, a, b);
        fn fms(a: float32x4_t, b: float32x4_t, c: float32x4_t) -> float32x4_t = vfmsq_f32(c, a, b);
        fn max(a: float32x4_t, b: float32x4_t) -> float32x4_t = vmaxq_f32(a, b);
        fn min(a: float32x4_t, b: float32x4_t) -> float32x4_t = vminq_f32(a, b);
        fn abs(a: float32x4_t) -> float32x4_t = vabsq_f32(a);
        fn low_bits_to_exponent(a: float32x4_t) -> float32x4_t =
            vreinterpretq_f32_u32(vshlq_n_u32::<23>(vreinterpretq_u32_f32(a)));
        fn largest(a: float32x4_t) -> f32 = vmaxvq_f32(a);
    }

    #[inline(always)]
    unsafe fn prefetch<T>(address: *const T) {
        // SAFETY: a prefetch never faults.
        unsafe {
            asm!("prfm pldl1keep, [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags));
        }
    }

    #[inline(always)]
    unsafe fn prefetch_stream<T>(address: *const T) {
        // SAFETY: a prefetch never faults.
        unsafe {
            asm!("prfm pldl2keep, [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags));
        }
    }
}

/// Converts four F16 values.
#[inline]
#[target_feature(enable = "neon")]
fn widen(halves: uint16x4_t) -> float32x4_t {
    let floats;
    // SAFETY: it touches only these registers.
    unsafe {
        asm!("fcvtl {:v}.4s, {:v}.4h", lateout(vreg) floats, in(vreg) halves,
            options(pure, nomem, nostack, preserves_flags));
    }
    floats
}

/// Adds each row's four weights times the `LANE`th four of `inputs`.
#[inline]
#[target_feature(enable = "dotprod")]
fn sdot<const LANE: usize>(mut run: int32x4_t, weights: int32x4_t, inputs: int32x4_t) -> int32x4_t {
    // SAFETY: it touches only these registers.
    unsafe {
        asm!("sdot {:v}.4s, {:v}.16b, {:v}.4b[{}]", inout(vreg) run, in(vreg) weights,
            in(vreg) inputs, const LANE, options(pure, nomem, nostack, preserves_flags));
    }
    run
}

/// Adds eight columns of two tokens times two rows. A token's two sums lie side by side.
#[inline]
#[target_feature(enable = "i8mm")]
fn smmla(mut square: int32x4_t, tokens: int32x4_t, rows: int32x4_t) -> int32x4_t {
    // SAFETY: it touches only these registers.
    unsafe {
        asm!("smmla {:v}.4s, {:v}.16b, {:v}.16b", inout(vreg) square, in(vreg) tokens,
            in(vreg) rows, options(pure, nomem, nostack, preserves_flags));
    }
    square
}

/// The low halves of both vectors, and then their high halves. It is its own inverse.
#[inline]
#[target_feature(enable = "neon")]
fn transpose([a, b]: [int32x4_t; 2]) -> [int32x4_t; 2] {
    [
        vcombine_s32(vget_low_s32(a), vget_low_s32(b)),
        vcombine_s32(vget_high_s32(a), vget_high_s32(b)),
    ]
}

impl<const LEVEL: u8> Ints for Neon<LEVEL> {
    const WIDE: bool = true;
    const SIGNED: bool = true;
    type I = int32x4_t;

    instructions! {
        fn splat_int(value: u32) -> int32x4_t = vdupq_n_s32(value as i32);
        fn load_int(from: *const u32) -> int32x4_t = vld1q_s32(from.cast());
        fn store_int(to: *mut u32, value: int32x4_t) = vst1q_s32(to.cast(), value);
        fn and(a: int32x4_t, b: int32x4_t) -> int32x4_t = vandq_s32(a, b);
        fn or(a: int32x4_t, b: int32x4_t) -> int32x4_t = vorrq_s32(a, b);
        fn xor(a: int32x4_t, b: int32x4_t) -> int32x4_t = veorq_s32(a, b);
        fn subtract(a: int32x4_t, b: int32x4_t) -> int32x4_t = vsubq_s32(a, b);
        fn look_up(table: &[u8; 16], a: int32x4_t) -> int32x4_t =
            vreinterpretq_s32_u8(vqtbl1q_u8(vld1q_u8(table.as_ptr()), vreinterpretq_u8_s32(a)));
        fn shift_left(a: int32x4_t, bits: u32) -> int32x4_t = vshlq_s32(a, Self::splat_int(bits));
        fn shift_right(a: int32x4_t, bits: u32) -> int32x4_t = {
            let by = Self::splat_int(bits.wrapping_neg());
            vreinterpretq_s32_u32(vshlq_u32(vreinterpretq_u32_s32(a), by))
        };
        fn shift_right_signed(a: int32x4_t, bits: u32) -> int32x4_t =
            Self::shift_left(a, bits.wrapping_neg());
        fn to_float(a: int32x4_t) -> float32x4_t = vcvtq_f32_s32(a);
        fn high_nibbles(a: int32x4_t) -> int32x4_t =
            vreinterpretq_s32_u8(vshrq_n_u8::<4>(vreinterpretq_u8_s32(a)));
        fn center_bytes(a: int32x4_t) -> int32x4_t = veorq_s32(a, Self::splat_int(0x8080_8080));
        fn dot(run: int32x4_t, weights: int32x4_t, inputs: int32x4_t) -> int32x4_t = {
            let (weights, inputs) = (vreinterpretq_s8_s32(weights), vreinterpretq_s8_s32(inputs));
            let low = vmull_s8(vget_low_s8(weights), vget_low_s8(inputs));
            vpadalq_s16(run, vpaddq_s16(low, vmull_high_s8(weights, inputs)))
        };
        fn shift_run(run: int32x4_t, bits: u32) -> int32x4_t = Self::shift_left(run, bits);
        fn add_scaled(total: int32x4_t, run: int32x4_t, scale: int32x4_t) -> int32x4_t =
            vmlaq_s32(total, run, scale);
        fn dot_halves(total: int32x4_t, a: int32x4_t, pair: u32) -> int32x4_t = {
            let pair = vreinterpret_s16_u32(vdup_n_u32(pair));
            let total = vmlal_lane_s16::<0>(total, vmovn_s32(a), pair);
            vmlal_lane_s16::<1>(total, vshrn_n_s32::<16>(a), pair)
        };
        fn arrange(quads: [int32x4_t; 2]) -> [int32x4_t; 2] = match LEVEL {
            I8MM => [vzip1q_s32(quads[0], quads[1]), vzip2q_s32(quads[0], quads[1])],
            _ => quads,
        };
    }

    #[inline(always)]
    unsafe fn dot_group<const R: usize, const T: usize>(
        runs: &mut [[int32x4_t; R]; T],
        group: impl Quads,
        inputs: [*const i8; T],
        quads: Range<usize>,
    ) {
        // SAFETY: the caller vouches for the instruction set, the group and the inputs.
        unsafe {
            if LEVEL == I8MM && T.is_multiple_of(2) {
                Self::by_squares(runs, group, inputs, quads);
            } else {
                Self::by_lanes(runs, group, inputs, quads);
            }
        }
    }
}

// Both methods have `dot_group`'s safety conditions, and read each token's inputs 16 at a time.
impl<const LEVEL: u8> Neon<LEVEL> {
    #[inline(always)]
    unsafe fn by_lanes<const R: usize, const T: usize>(
        runs: &mut [[int32x4_t; R]; T],
        group: impl Quads,
        inputs: [*const i8; T],
        quads: Range<usize>,
    ) {
        macro_rules! lanes {
            ($first:ident, $sixteen:ident, $($lane:literal)*) => {$(
                for r in 0..R {
                    let weights = group.quad::<Self>(r, $first + $lane);
                    for t in 0..T {
                        runs[t][r] = match LEVEL {
                            PLAIN => Self::dot(runs[t][r], weights, vdupq_laneq_s32::<$lane>($sixteen[t])),
                            _ => sdot::<$lane>(runs[t][r], weights, $sixteen[t]),
                        };
                    }
                }
            )*};
        }
        unroll!(first in [0, 4] {
            if quads.contains(&first) {
                // SAFETY: the caller vouches for the instruction set, the group and the inputs.
                unsafe {
                    let mut sixteen = [Self::splat_int(0); T];
                    for t in 0..T {
                        sixteen[t] = Self::load_int(inputs[t].add(4 * first).cast());
                    }
                    lanes!(first, sixteen, 0 1 2 3);
                }
            }
        });
    }

    /// `dot_group` with `smmla`, which holds two tokens' sums for four rows as two 2x2 squares.
    #[inline(always)]
    unsafe fn by_squares<const R: usize, const T: usize>(
        runs: &mut [[int32x4_t; R]; T],
        group: impl Quads,
        inputs: [*const i8; T],
        quads: Range<usize>,
    ) {
        // SAFETY: the caller vouches for the instruction set, the group and the inputs.
        unsafe {
            transpose_pairs(runs);
            unroll!(quad in [0, 2, 4, 6] {
                if quads.contains(&quad) {
                    let mut tokens = [Self::splat_int(0); T];
                    for pair in 0..T / 2 {
                        let first = Self::load_int(inputs[2 * pair].add(quad / 4 * 16).cast());
                        let second = Self::load_int(inputs[2 * pair + 1].add(quad / 4 * 16).cast());
                        tokens[pair] = transpose([first, second])[quad / 2 % 2];
                    }
                    for r in 0..R {
                        let rows = group.arranged::<Self>(r, quad);
                        for t in 0..T {
                            runs[t][r] = smmla(runs[t][r], tokens[t / 2], rows[t % 2]);
                        }
                    }
                }
            });
            transpose_pairs(runs);
        }
    }
}

#[inline(always)]
unsafe fn transpose_pairs<const R: usize, const T: usize>(runs: &mut [[int32x4_t; R]; T]) {
    for pair in 0..T / 2 {
        for r in 0..R {
            // SAFETY: the caller vouches for the instruction set.
            let both = unsafe { transpose([runs[2 * pair][r], runs[2 * pair + 1][r]]) };
            [runs[2 * pair][r], runs[2 * pair + 1][r]] = both;
        }
    }
}

pub(super) static TABLE: Table = table!(
    Neon<PLAIN>, ["neon"],
    tokens: [1 by 4, 2 by 4, 3 by 4], queries: [1 by 8, 2 by 8, 3 by 4, 4 by 4]
);

pub(super) static DOTPROD_TABLE: Table = table!(
    Neon<DOTPROD>, ["neon,dotprod"],
    tokens: [1 by 8, 2 by 4, 3 by 4, 4 by 4], queries: [1 by 8, 2 by 8, 3 by 4, 4 by 4],
    bands: dotprod
);

// The full tile must have an even number of tokens: only `by_squares` reads arranged weights.
pub(super) static I8MM_TABLE: Table = table!(
    Neon<I8MM>, ["neon,dotprod,i8mm"],
    tokens: [1 by 8, 2 by 4, 3 by 4, 4 by 4], queries: [1 by 8, 2 by 8, 3 by 4, 4 by 4],
    bands: i8mm
);
