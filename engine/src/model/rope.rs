//! Rotary position embeddings (RoPE). Sines and powers come from `libm`, so that they have the same
//! bits on every platform.

use super::architecture::Pairing;
use super::config::{Config, MetadataKeys, require};
use super::tensors::Tensors;
use crate::Error;

pub(super) struct Rope {
    pairing: Pairing,
    /// A factor on the sines and cosines (`rope.scaling.attn_factor`).
    magnitude: f32,
    /// The RoPE frequency of each pair of dimensions, in radians for each position.
    frequencies: Vec<f32>,
    /// LongRoPE: the original context length, and the frequencies for longer contexts.
    long: Option<(usize, Vec<f32>)>,
    /// The frequencies of the sliding-window layers, if those have their own base.
    sliding: Option<Vec<f32>>,
}

impl Rope {
    pub(super) fn load(
        pairing: Pairing,
        config: &Config,
        keys: MetadataKeys,
        tensors: &mut Tensors,
    ) -> Result<Self, Error> {
        let head_dim = config.head_dim;
        let len = keys.size("rope.dimension_count", Some(head_dim))?;
        require(len <= head_dim && len.is_multiple_of(2), || {
            format!("RoPE cannot pair {len} dimensions of a head of {head_dim}")
        })?;
        let base = keys.get("rope.freq_base")?.unwrap_or(10_000.0);
        let factor = keys
            .get("rope.scaling.factor")?
            .or(keys.get("rope.scale_linear")?);
        let scaling = keys.get("rope.scaling.type")?.unwrap_or("linear");
        let scaling_factor = match scaling {
            "none" => 1.0,
            // Files without scaling often say so with a factor of zero.
            "linear" | "longrope" => factor.filter(|&factor: &f32| factor != 0.0).unwrap_or(1.0),
            other => {
                return Err(Error::unsupported(
                    format!("RoPE scaling {other:?}"),
                    ["none", "linear", "longrope"],
                ));
            }
        };
        let magnitude: f32 = keys.get("rope.scaling.attn_factor")?.unwrap_or(1.0);
        require(magnitude.is_finite() && magnitude > 0.0, || {
            format!("rope.scaling.attn_factor is {magnitude}")
        })?;

        // Phi's files show LongRoPE by its tensors alone.
        let (divisors, long) = if scaling == "longrope" || tensors.has("rope_factors_long") {
            let original = keys.size("rope.scaling.original_context_length", None)?;
            let long = tensors.vector("rope_factors_long.weight", len / 2)?;
            let long = frequencies(len, base, scaling_factor, Some(long))?;
            let short = tensors.vector("rope_factors_short.weight", len / 2)?;
            (Some(short), Some((original, long)))
        } else {
            let divisors = tensors.optional_vector("rope_freqs.weight", len / 2)?;
            (divisors, None)
        };
        let own_base = (config.architecture.windows).and_then(|windows| windows.rope_base);
        let sliding_factor = if own_base.is_some() {
            1.0
        } else {
            scaling_factor
        };
        let sliding_base = keys.get("rope.freq_base_swa")?.or(own_base);
        Ok(Self {
            pairing,
            magnitude,
            frequencies: frequencies(len, base, scaling_factor, divisors)?,
            long,
            sliding: sliding_base
                .map(|base| frequencies(len, base, sliding_factor, None))
                .transpose()?,
        })
    }

    /// How many sines and cosines a position has, for all kinds of layer.
    pub(super) fn sin_cos_len(&self) -> usize {
        self.frequencies.len() + self.sliding.as_ref().map_or(0, Vec::len)
    }

    /// Writes each pair's sine and cosine at a position.
    ///
    /// LongRoPE's factors are chosen by `context`, the longest that a sequence may become. Choosing
    /// by its current length would invalidate the keys that are already cached.
    pub(super) fn sin_cos(&self, position: usize, context: usize, sin_cos: &mut [(f32, f32)]) {
        let frequencies = match &self.long {
            Some((original, long)) if context > *original => long,
            _ => &self.frequencies,
        };
        let frequencies = frequencies.iter().chain(self.sliding.iter().flatten());
        for (pair, frequency) in sin_cos.iter_mut().zip(frequencies) {
            let (sin, cos) = libm::sincosf(position as f32 * frequency);
            *pair = (sin * self.magnitude, cos * self.magnitude);
        }
    }

    /// Rotates one head by a position's `sin_cos`. `slides` is true in a sliding-window layer.
    pub(super) fn rotate(&self, sin_cos: &[(f32, f32)], slides: bool, head: &mut [f32]) {
        let pairs = self.frequencies.len();
        let first = if slides { sin_cos.len() - pairs } else { 0 };
        let sin_cos = &sin_cos[first..][..pairs];
        let rotate = |a: &mut f32, b: &mut f32, &(sin, cos): &(f32, f32)| {
            (*a, *b) = (*a * cos - *b * sin, *a * sin + *b * cos);
        };
        match self.pairing {
            Pairing::Adjacent => {
                let pairs = head.as_chunks_mut().0.iter_mut();
                pairs
                    .zip(sin_cos)
                    .for_each(|([a, b], pair)| rotate(a, b, pair));
            }
            Pairing::Halves => {
                let (first, second) = head.split_at_mut(sin_cos.len());
                first
                    .iter_mut()
                    .zip(second)
                    .zip(sin_cos)
                    .for_each(|((a, b), pair)| rotate(a, b, pair));
            }
        }
    }
}

fn frequencies(
    len: usize,
    base: f32,
    scaling_factor: f32,
    divisors: Option<Vec<f32>>,
) -> Result<Vec<f32>, Error> {
    let frequency = |pair: usize| {
        let divisor = divisors.as_ref().map_or(1.0, |divisors| divisors[pair]);
        1.0 / libm::powf(base, (2 * pair) as f32 / len as f32) / divisor / scaling_factor
    };
    let frequencies: Vec<_> = (0..len / 2).map(frequency).collect();
    require(frequencies.iter().all(|each| each.is_finite()), || {
        format!(
            "RoPE base {base}, scaling {scaling_factor} or its factors give no finite frequencies"
        )
    })?;
    Ok(frequencies)
}
