//! Encoders for the block formats that `dequantize.rs` describes.
//!
//! Any change to their output needs a new `convert::QUANTIZER_VERSION`.

mod search;
#[cfg(test)]
mod tests;

use std::array::from_fn;

use half::{bf16, f16};

use self::search::{Grid, Groups, Levels, TILE, inverse, nearest, peak};
use super::{Error, TensorType, packing::pack};

/// Appends `values` to `out` as whole blocks of `dtype`. The values must be finite, and within
/// F16's range for any type but F32 and BF16.
pub(crate) fn quantize(dtype: TensorType, values: &[f32], out: &mut Vec<u8>) -> Result<(), Error> {
    let bytes = dtype.bytes_for(values.len());
    if !values.len().is_multiple_of(dtype.block_len()) {
        let values = values.len();
        return Err(Error::WrongLength {
            dtype,
            bytes,
            values,
        });
    }
    out.reserve(bytes);
    let each = values.iter().copied();
    let tiles = values.as_chunks::<TILE>().0.iter();
    match dtype {
        TensorType::F32 => out.extend(each.flat_map(f32::to_le_bytes)),
        TensorType::F16 => out.extend(each.flat_map(|v| f16::from_f32(v).to_le_bytes())),
        TensorType::BF16 => out.extend(each.flat_map(|v| bf16::from_f32(v).to_le_bytes())),
        TensorType::Q8_0 => values.chunks(32).for_each(|block| q8_0(block, out)),
        TensorType::Q4_0 => values
            .chunks(TILE)
            .for_each(|run| small_blocks(4, run, out)),
        TensorType::Q5_0 => values
            .chunks(TILE)
            .for_each(|run| small_blocks(5, run, out)),
        TensorType::Q5_1 => values.chunks(TILE).for_each(|run| q5_1(run, out)),
        TensorType::Q3K => tiles.for_each(|tile| q3_k(tile, out)),
        TensorType::Q4K => tiles.for_each(|tile| with_minimums(4, tile, out)),
        TensorType::Q5K => tiles.for_each(|tile| with_minimums(5, tile, out)),
        TensorType::Q6K => tiles.for_each(|tile| q6_k(tile, out)),
        _ => return Err(Error::UnsupportedType(dtype)),
    }
    Ok(())
}

/// `value` as it will be read back from an F16 field.
fn stored(value: f32) -> f32 {
    f16::from_f32(value).to_f32()
}

fn push_half(value: f32, out: &mut Vec<u8>) {
    out.extend(f16::from_f32(value).to_le_bytes());
}

/// Encodes a Q8_0 block, with no search since the error at eight bits is too small to matter.
/// Levels stay within ±127, because some kernels negate them.
fn q8_0(block: &[f32], out: &mut Vec<u8>) {
    let step = stored(peak(block.iter().copied()).abs() / 127.0);
    let per_step = inverse(step);
    push_half(step, out);
    let level = |value: &f32| nearest((value * per_step).clamp(-127.0, 127.0)) as i8 as u8;
    out.extend(block.iter().map(level));
}

/// Encodes up to `TILE` values as Q4_0 or Q5_0 blocks.
fn small_blocks(bits: u32, values: &[f32], out: &mut Vec<u8>) {
    let mut tile = [0.0; TILE];
    tile[..values.len()].copy_from_slice(values);
    let groups = Groups::<32, 8>::new(&tile, Levels::signed(bits));
    let steps = groups.fit_symmetric().map(stored);
    let levels = groups.encode(&Grid::symmetric(steps));
    for (levels, step) in levels[..values.len()].chunks(32).zip(steps) {
        push_half(step, out);
        if bits == 5 {
            pack::<1, 1>(levels, 4, out);
        }
        pack::<4, 16>(levels, 0, out);
    }
}

/// Encodes up to `TILE` values as Q5_1 blocks.
fn q5_1(values: &[f32], out: &mut Vec<u8>) {
    let mut tile = [0.0; TILE];
    tile[..values.len()].copy_from_slice(values);
    let groups = Groups::<32, 8>::new(&tile, Levels::unsigned(5));
    let mut grid = groups.fit_affine();
    (grid.step, grid.offset) = (grid.step.map(stored), grid.offset.map(stored));
    for (lane, levels) in groups.encode(&grid)[..values.len()].chunks(32).enumerate() {
        push_half(grid.step[lane], out);
        push_half(grid.offset[lane], out);
        pack::<1, 1>(levels, 4, out);
        pack::<4, 16>(levels, 0, out);
    }
}

/// For each group, whichever of the `candidates` has the least error on its `grid`.
fn least_error<T: Copy, const LEN: usize, const LANES: usize>(
    groups: &Groups<LEN, LANES>,
    candidates: &[[T; LANES]],
    grid: impl Fn(&[T; LANES]) -> Grid<LANES>,
) -> [T; LANES] {
    let mut best = candidates[0];
    let mut least = [f32::INFINITY; LANES];
    for candidate in candidates {
        let errors = groups.errors(&grid(candidate));
        for lane in 0..LANES {
            if errors[lane] < least[lane] {
                (best[lane], least[lane]) = (candidate[lane], errors[lane]);
            }
        }
    }
    best
}

/// One Q4_K or Q5_K block.
fn with_minimums(bits: u32, tile: &[f32; TILE], out: &mut Vec<u8>) {
    const MULTIPLES: Levels = Levels::unsigned(6);
    let levels = Levels::unsigned(bits);
    let groups = Groups::<32, 8>::new(tile, levels);
    let ideal = groups.fit_affine();
    let step_unit = stored(peak(ideal.step) / MULTIPLES.highest);
    let min_unit = stored(peak(ideal.offset).abs() / MULTIPLES.highest);

    // Steps and minimums are stored as multiples of those units. Try both roundings of each,
    // moving the minimum so that a rounded step leaves the middle of the grid in place.
    let candidates = [(false, false), (false, true), (true, false), (true, true)].map(|above| {
        from_fn(|lane| {
            let step = MULTIPLES.around(ideal.step[lane] * inverse(step_unit), above.0);
            let drift = (step * step_unit - ideal.step[lane]) * levels.highest / 2.0;
            let min = (drift - ideal.offset[lane]) * inverse(min_unit);
            (step, MULTIPLES.around(min, above.1))
        })
    });
    let grid = |multiples: &[(f32, f32); 8]| Grid {
        step: multiples.map(|(step, _)| step * step_unit),
        offset: multiples.map(|(_, min)| -min * min_unit),
    };
    let multiples = least_error(&groups, &candidates, grid);
    let encoded = groups.encode(&grid(&multiples));

    push_half(step_unit, out);
    push_half(min_unit, out);
    let steps = multiples.map(|(step, _)| step as u8);
    let mins = multiples.map(|(_, min)| min as u8);
    for field in [steps, mins] {
        out.extend((0..4).map(|i| field[i] | field[i + 4] >> 4 << 6));
    }
    out.extend((4..8).map(|i| steps[i] & 15 | mins[i] << 4));
    if bits == 5 {
        pack::<1, 32>(&encoded, 4, out);
    }
    pack::<4, 32>(&encoded, 0, out);
}

/// Quantizes a Q3_K or Q6_K block. Returns its F16 unit, each group's step as a signed multiple of
/// that unit, and the levels.
fn with_signed_steps(bits: u32, step_bits: u32, tile: &[f32; TILE]) -> (f32, [i8; 16], [u8; TILE]) {
    let steps = Levels::signed(step_bits);
    let groups = Groups::<16, 16>::new(tile, Levels::signed(bits));
    let ideal = groups.fit_symmetric();
    let unit = stored(peak(ideal) / steps.lowest);

    let candidates =
        [false, true].map(|above| ideal.map(|step| steps.around(step * inverse(unit), above)));
    let grid = |multiples: &[f32; 16]| Grid::symmetric(multiples.map(|step| step * unit));
    let multiples = least_error(&groups, &candidates, grid);
    let encoded = groups.encode(&grid(&multiples));
    (unit, multiples.map(|step| step as i8), encoded)
}

fn q3_k(tile: &[f32; TILE], out: &mut Vec<u8>) {
    let (unit, steps, encoded) = with_signed_steps(3, 6, tile);
    let steps = steps.map(|step| (step + 32) as u8);
    pack::<1, 32>(&encoded, 2, out);
    pack::<2, 32>(&encoded, 0, out);
    pack::<4, 8>(&steps, 0, out);
    pack::<2, 4>(&steps, 4, out);
    push_half(unit, out);
}

fn q6_k(tile: &[f32; TILE], out: &mut Vec<u8>) {
    let (unit, steps, encoded) = with_signed_steps(6, 8, tile);
    pack::<4, 64>(&encoded, 0, out);
    pack::<2, 32>(&encoded, 4, out);
    out.extend(steps.map(|step| step as u8));
    push_half(unit, out);
}
