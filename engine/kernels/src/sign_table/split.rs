//! Splits a token's activations into magnitudes and signs. Every processor that uses the sign table
//! has AVX2, whose vector is one group.

use std::arch::x86_64::*;
use std::hint::select_unpredictable;
use std::mem::transmute;

use super::{Entry, PATTERNS, QUADS, SignedGroup};
use crate::inputs::ShortBlock;
use crate::pool::Strided;

/// Orders of the quads. In the `k`th, quad `i` is paired with quad `i ^ k`, so any two quads meet in
/// one of them. The first is for quads that cannot be paired.
const PAIRINGS: [[u32; QUADS]; QUADS] = [
    [0, 1, 2, 3, 4, 5, 6, 7],
    [0, 1, 2, 3, 4, 5, 6, 7],
    [0, 2, 1, 3, 4, 6, 5, 7],
    [0, 3, 1, 2, 4, 7, 5, 6],
    [0, 4, 1, 5, 2, 6, 3, 7],
    [0, 5, 1, 4, 2, 7, 3, 6],
    [0, 6, 1, 7, 2, 4, 3, 5],
    [0, 7, 1, 6, 2, 5, 3, 4],
];

/// Writes two `groups` for each of a token's `blocks`.
#[target_feature(enable = "avx2")]
pub(crate) fn split_signs(mut blocks: Strided<ShortBlock>, mut groups: Strided<SignedGroup>) {
    for index in 0..groups.len() {
        let (block, half) = (blocks.at(index / 2), index % 2);
        // SAFETY: the vector is one half of the values.
        let values = unsafe { _mm256_loadu_si256(block.values[32 * half..].as_ptr().cast()) };
        *groups.at(index) = split(values, block.scales[half]);
    }
}

#[inline]
#[target_feature(enable = "avx2")]
fn split(values: __m256i, scale: f32) -> SignedGroup {
    let zero = _mm256_setzero_si256();
    let (magnitudes, is_negative) = (_mm256_abs_epi8(values), _mm256_cmpgt_epi8(zero, values));

    // A quad's pattern has a bit for each negative value.
    let bits = _mm256_and_si256(is_negative, _mm256_set1_epi32(0x0804_0201));
    let entry_bytes = size_of::<Entry>() as i16;
    let offsets = _mm256_add_epi32(
        _mm256_madd_epi16(half_sums(bits), _mm256_set1_epi16(entry_bytes)),
        _mm256_mullo_epi32(
            order(0),
            _mm256_set1_epi32(PATTERNS as i32 * i32::from(entry_bytes)),
        ),
    );

    let pairing = pairing(magnitudes);
    let offsets = _mm256_permutevar8x32_epi32(offsets, order(pairing));
    let offsets = _mm_packus_epi32(
        _mm256_castsi256_si128(offsets),
        _mm256_extracti128_si256::<1>(offsets),
    );
    let negatives = _mm256_sad_epu8(_mm256_and_si256(magnitudes, is_negative), zero);
    // SAFETY: each of these vectors is as large as its array, and any bits are integers.
    unsafe {
        SignedGroup {
            magnitudes: transmute::<__m256i, [u32; QUADS]>(_mm256_permutevar8x32_epi32(
                magnitudes,
                order(pairing),
            )),
            offsets: transmute::<__m128i, [u16; QUADS]>(offsets),
            correction: transmute::<__m256i, [u64; 4]>(negatives)
                .iter()
                .sum::<u64>() as u32,
            scale,
            is_paired: pairing > 0,
        }
    }
}

/// The index of a pairing in which no 16-bit sum can overflow, or zero if there is none.
///
/// Each half of a lane takes two values of a quad, and so four of a pair. If their magnitudes add up
/// to 255 at most, their products with any weights add up to 255 * 128 at most.
#[inline]
#[target_feature(enable = "avx2")]
fn pairing(magnitudes: __m256i) -> usize {
    let (own, mut found) = (half_sums(magnitudes), 0);
    for pairing in 1..QUADS {
        let partners = _mm256_xor_si256(order(0), _mm256_set1_epi32(pairing as i32));
        let both = _mm256_add_epi16(own, _mm256_permutevar8x32_epi32(own, partners));
        let fits = _mm256_testz_si256(both, _mm256_set1_epi16(!255)) == 1;
        found = select_unpredictable(fits, pairing, found);
    }
    found
}

/// The sum of each two neighbouring bytes.
#[inline]
#[target_feature(enable = "avx2")]
fn half_sums(bytes: __m256i) -> __m256i {
    _mm256_maddubs_epi16(bytes, _mm256_set1_epi8(1))
}

#[inline]
#[target_feature(enable = "avx2")]
fn order(pairing: usize) -> __m256i {
    // SAFETY: a row is as large as a vector.
    unsafe { _mm256_loadu_si256(PAIRINGS[pairing].as_ptr().cast()) }
}
