//! Random inputs, for the start-up check and for tests.

use half::{bf16, f16};
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::Rng;

use crate::{Arena, Compute, Error, Format, Matrix};

/// Random values between -1 and 1.
pub fn random_values(rng: &mut ChaCha8Rng, len: usize) -> Vec<f32> {
    (0..len)
        .map(|_| rng.next_u32() as i32 as f32 / i32::MAX as f32)
        .collect()
}

/// Random tensor data in `format`. Its float scales are small enough that products stay finite.
pub fn random_weights(rng: &mut ChaCha8Rng, format: Format, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; format.bytes_for(len)];
    rng.fill_bytes(&mut bytes);
    let scales = random_values(rng, len / format.block().0);
    for (block, value) in bytes.chunks_mut(format.block().1).zip(scales) {
        let half = |divisor: f32| f16::from_f32(value / divisor).to_le_bytes();
        match format {
            Format::F32 => block.copy_from_slice(&value.to_le_bytes()),
            Format::BF16 => block.copy_from_slice(&bf16::from_f32(value).to_le_bytes()),
            Format::F16 => block.copy_from_slice(&half(1.0)),
            Format::Q4K | Format::Q5K => {
                block[..4].copy_from_slice([half(1000.0), half(100.0)].as_flattened());
            }
            Format::Q4_1 | Format::Q5_1 => {
                block[..4].copy_from_slice([half(100.0), half(-7.0)].as_flattened());
            }
            Format::Q2K => block[80..].copy_from_slice([half(50.0), half(30.0)].as_flattened()),
            Format::Q3K => block[108..].copy_from_slice(&half(100.0)),
            Format::IQ4XS => block[..2].copy_from_slice(&half(4000.0)),
            Format::IQ2XXS | Format::IQ2XS | Format::IQ2S | Format::IQ3XXS => {
                block[..2].copy_from_slice(&half(400.0));
            }
            // This is the top of its unit's exponent.
            Format::IQ1M => block[55] = block[55] & 0x8f | 0x10,
            Format::MXFP4 => block[0] = 118 + block[0] % 6,
            Format::Q8_0 => {
                stop_at_minus_127(block);
                block[..2].copy_from_slice(&half(100.0));
            }
            Format::Q6K => block[208..].copy_from_slice(&half(4000.0)),
            _ => block[..2].copy_from_slice(&half(100.0)),
        }
    }
    bytes
}

/// Raises each weight of -128 in some blocks of Q8_0 to -127, the least that quantizers write.
pub fn stop_at_minus_127(blocks: &mut [u8]) {
    for block in blocks.chunks_mut(Format::Q8_0.block().1) {
        for weight in &mut block[2..] {
            *weight = weight.cast_signed().max(-127).cast_unsigned();
        }
    }
}

/// A quantized matrix of 16 rows by 256 columns, whose integers are as large and as small as can be.
pub fn extreme_weights(rng: &mut ChaCha8Rng, format: Format) -> Vec<u8> {
    let (floats, scales) = match format {
        Format::Q6K => (208..210, 192..208),
        Format::Q3K => (108..110, 96..108),
        Format::Q2K => (80..84, 0..16),
        Format::IQ4XS => (0..2, 2..8),
        Format::IQ1M => (55..56, 48..55),
        Format::MXFP4 => (0..1, 0..0),
        Format::Q4K | Format::Q5K | Format::Q4_1 | Format::Q5_1 => (0..4, 0..0),
        _ => (0..2, 0..0),
    };
    let mut bytes = random_weights(rng, format, 16 * 256);
    let extremes = [0x00, 0x7f, 0x80, 0xff];
    let fills = extremes.map(|quant| extremes.map(|scale| [quant, scale]));
    let fills = fills.as_flattened();
    for (block, [quant, scale]) in bytes.chunks_mut(format.block().1).zip(fills.iter().cycle()) {
        for at in (0..block.len()).filter(|at| !floats.contains(at)) {
            block[at] = if scales.contains(&at) { *scale } else { *quant };
        }
    }
    bytes
}

/// Rows of 256 whole numbers, with a row of each sign for every magnitude. One value in 32 is ±127,
/// so quantizing changes none. The rows pass each limit up to which a kernel sums in 16 bits.
pub fn values_of_every_magnitude() -> Vec<f32> {
    let row = |value: i8| {
        let largest = 127f32.copysign(value.into());
        (0..256).map(move |at| if at % 32 == 0 { largest } else { value.into() })
    };
    (-127..=127).flat_map(row).collect()
}

/// Packs `bytes` into a matrix that has memory of its own.
pub fn pack(
    compute: &Compute,
    format: Format,
    columns: usize,
    bytes: &[u8],
) -> Result<Matrix, Error> {
    let rows = bytes.len() / format.bytes_for(columns);
    let mut arena = Arena::new(Matrix::packed_lines(format, rows, columns))?;
    Ok(Matrix::pack(
        compute,
        &mut arena,
        (format, columns),
        bytes,
        |_| (),
    ))
}
