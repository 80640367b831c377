//! x86's integer instructions in plain arithmetic, so that any processor can test the shared
//! kernels at the widths, and with the sums, of the sets that it lacks.

use std::array::from_fn;

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::SeedableRng;

use super::table::{Table, table};
use crate::samples::{extreme_weights, pack, stop_at_minus_127, values_of_every_magnitude};
use crate::simd::{Bytes, Floats, Ints, Scalar};
use crate::{Combine, Compute, Format, KernelSet, Operand, self_check};

pub(super) struct Software<const LANES: usize, const VNNI: bool>;

/// Writes methods lane by lane. They stay calls, which keeps the tiles quick to compile.
macro_rules! lanewise {
    ($lane:ident; $(fn $name:ident($($arg:ident: $type:ty),*) -> $result:ty = $body:expr;)*) => {$(
        #[inline(never)]
        #[allow(unused_unsafe, unused_variables, reason = "some bodies are plain constants")]
        unsafe fn $name($($arg: $type),*) -> $result {
            // SAFETY: the caller vouches for the pointers.
            from_fn(|$lane| unsafe { $body })
        }
    )*};
}

macro_rules! stores {
    ($($name:ident: $type:ty),*) => {$(
        unsafe fn $name(to: *mut $type, value: Self::F) {
            // SAFETY: the caller vouches for the pointer.
            (0..LANES).for_each(|i| unsafe { Scalar::$name(to.add(i), value[i]) });
        }
    )*};
}

impl<const LANES: usize, const VNNI: bool> Floats for Software<LANES, VNNI> {
    const LANES: usize = LANES;
    type F = [f32; LANES];

    lanewise! { i;
        fn splat(value: f32) -> Self::F = value;
        fn load(from: *const f32) -> Self::F = *from.add(i);
        fn load_f16(from: *const u16) -> Self::F = Scalar::load_f16(from.add(i));
        fn load_bf16(from: *const u16) -> Self::F = Scalar::load_bf16(from.add(i));
        fn load_i8(from: *const i8) -> Self::F = Scalar::load_i8(from.add(i));
        fn add(a: Self::F, b: Self::F) -> Self::F = a[i] + b[i];
        fn sub(a: Self::F, b: Self::F) -> Self::F = a[i] - b[i];
        fn mul(a: Self::F, b: Self::F) -> Self::F = a[i] * b[i];
        fn div(a: Self::F, b: Self::F) -> Self::F = a[i] / b[i];
        fn fma(a: Self::F, b: Self::F, c: Self::F) -> Self::F = Scalar::fma(a[i], b[i], c[i]);
        fn fms(a: Self::F, b: Self::F, c: Self::F) -> Self::F = Scalar::fms(a[i], b[i], c[i]);
        fn max(a: Self::F, b: Self::F) -> Self::F = Scalar::max(a[i], b[i]);
        fn min(a: Self::F, b: Self::F) -> Self::F = Scalar::min(a[i], b[i]);
        fn abs(a: Self::F) -> Self::F = a[i].abs();
        fn low_bits_to_exponent(a: Self::F) -> Self::F = Scalar::low_bits_to_exponent(a[i]);
    }
    stores!(store: f32, store_f16: u16, store_i8: i8);

    unsafe fn largest(a: Self::F) -> f32 {
        a.into_iter().fold(f32::NEG_INFINITY, f32::max)
    }
}

fn halves(lane: i32) -> [i32; 2] {
    [lane << 16 >> 16, lane >> 16]
}

/// Wraps each half to 16 bits.
fn join([low, high]: [i32; 2]) -> i32 {
    low & 0xffff | high << 16
}

/// `vpmaddwd`.
fn multiply_halves(a: i32, b: i32) -> i32 {
    halves(a)[0] * halves(b)[0] + halves(a)[1] * halves(b)[1]
}

/// `vpdpbusd`, or `vpmaddubsw` and `vpaddw`.
fn dot<const VNNI: bool>(run: i32, weights: i32, inputs: i32) -> i32 {
    let (weights, inputs) = (weights.to_le_bytes(), inputs.to_le_bytes());
    let product = |byte: usize| i32::from(weights[byte]) * i32::from(inputs[byte] as i8);
    let pairs = [product(0) + product(1), product(2) + product(3)];
    match VNNI {
        true => run + pairs[0] + pairs[1],
        false => join(from_fn(|half| {
            halves(run)[half] + pairs[half].clamp(-32768, 32767)
        })),
    }
}

impl<const LANES: usize, const VNNI: bool> Ints for Software<LANES, VNNI> {
    const WIDE: bool = VNNI;
    type I = [i32; LANES];

    fn narrow_runs_pay() -> bool {
        VNNI
    }

    lanewise! { i;
        fn splat_int(value: u32) -> Self::I = value as i32;
        fn load_int(from: *const u32) -> Self::I = *from.add(i) as i32;
        fn and(a: Self::I, b: Self::I) -> Self::I = a[i] & b[i];
        fn or(a: Self::I, b: Self::I) -> Self::I = a[i] | b[i];
        fn xor(a: Self::I, b: Self::I) -> Self::I = a[i] ^ b[i];
        fn subtract(a: Self::I, b: Self::I) -> Self::I = a[i].wrapping_sub(b[i]);
        fn look_up(table: &[u8; 16], a: Self::I) -> Self::I =
            i32::from_le_bytes(a[i].to_le_bytes().map(|index| table[usize::from(index)]));
        fn shift_left(a: Self::I, bits: u32) -> Self::I = a[i] << bits;
        fn shift_right(a: Self::I, bits: u32) -> Self::I = (a[i] as u32 >> bits) as i32;
        fn shift_right_signed(a: Self::I, bits: u32) -> Self::I = a[i] >> bits;
        fn to_float(a: Self::I) -> Self::F = a[i] as f32;
        fn dot(run: Self::I, weights: Self::I, inputs: Self::I) -> Self::I =
            dot::<VNNI>(run[i], weights[i], inputs[i]);
        fn shift_run(run: Self::I, bits: u32) -> Self::I = match VNNI {
            true => run[i] << bits,
            false => join(halves(run[i]).map(|half| half << bits)),
        };
        fn add_scaled(total: Self::I, run: Self::I, scale: Self::I) -> Self::I = match VNNI {
            true => total[i].wrapping_add(run[i].wrapping_mul(scale[i])),
            false => total[i] + multiply_halves(run[i], scale[i]),
        };
        fn add_scaled_narrow(total: Self::I, run: Self::I, scale: Self::I) -> Self::I =
            total[i] + multiply_halves(run[i], if VNNI { scale[i] & 0xffff } else { scale[i] });
        fn dot_halves(total: Self::I, a: Self::I, pair: u32) -> Self::I =
            total[i] + multiply_halves(a[i], pair as i32);
    }

    unsafe fn store_int(to: *mut u32, value: Self::I) {
        // SAFETY: the caller vouches for the pointer.
        unsafe { to.cast::<Self::I>().write(value) }
    }
}

impl Bytes for Software<16, true> {
    lanewise! { i;
        fn add_ints(a: Self::I, b: Self::I) -> Self::I = a[i].wrapping_add(b[i]);
        fn subtract_bytes(a: Self::I, value: u8) -> Self::I =
            i32::from_le_bytes(a[i].to_le_bytes().map(|byte| byte.wrapping_sub(value)));
        fn subtract_halves(a: Self::I, b: Self::I) -> Self::I =
            join(from_fn(|half| halves(a[i])[half] - halves(b[i])[half]));
        fn multiply_halves(a: Self::I, b: Self::I) -> Self::I =
            join(from_fn(|half| halves(a[i])[half] * halves(b[i])[half]));
        fn multiply_bytes(unsigned: Self::I, signed: Self::I) -> Self::I =
            dot::<false>(0, unsigned[i], signed[i]);
    }
}

static TABLES: [Table; 3] = [
    table!(Software<8, true>, [], tokens: [1 by 4, 2 by 2], queries: [1 by 8, 2 by 4]),
    table!(Software<16, false>, [], tokens: [1 by 2, 2 by 2], queries: [1 by 4, 2 by 4]),
    table!(Software<16, true>, [], tokens: [1 by 2, 2 by 2], queries: [1 by 4, 2 by 4]),
];

fn agrees_with_the_reference(work: impl Fn(&Compute) -> Vec<u32>) {
    #[cfg(target_arch = "x86_64")]
    assert!(
        is_x86_feature_detected!("avx2"),
        "filling for the sign table has no twin"
    );
    let mut compute = Compute::new(1, Some(KernelSet::Scalar)).unwrap();
    let expected = work(&compute);
    for (index, table) in TABLES.iter().enumerate() {
        compute.table = table;
        assert!(work(&compute) == expected, "table {index}");
    }
}

#[test]
fn the_kernels_are_exact_with_vnni_and_with_sixteen_lanes() {
    agrees_with_the_reference(|compute| self_check::exercise(compute).unwrap());
}

#[test]
fn no_run_is_taken_for_narrow_that_is_not() {
    let x = values_of_every_magnitude();
    let extremes = |format| extreme_weights(&mut ChaCha8Rng::seed_from_u64(0), format);
    let formats = [
        Format::Q3K,
        Format::Q4K,
        Format::Q5K,
        Format::Q6K,
        Format::Q8_0,
    ];
    let cases = formats.map(|format| (format, extremes(format)));
    // With -128 among its weights Q8_0 takes the tiles, and without it the sign table.
    let mut negatable = extremes(Format::Q8_0);
    stop_at_minus_127(&mut negatable);
    for (format, weights) in cases.into_iter().chain([(Format::Q8_0, negatable)]) {
        agrees_with_the_reference(|compute| {
            let matrix = pack(compute, format, 256, &weights).unwrap();
            let (mut operand, mut output) = (Operand::default(), vec![0.0; x.len() / 256 * 16]);
            operand.fill(compute, &x, &[&matrix]);
            compute.project(&[&matrix], &operand, &mut output, Combine::Replace);
            output.into_iter().map(f32::to_bits).collect()
        });
    }
}
