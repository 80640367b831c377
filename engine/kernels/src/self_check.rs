//! At start-up, checks each kernel against the scalar reference. A faulty processor or emulator
//! would otherwise give wrong answers, and quietly break failover for the whole fleet.

use std::num::NonZeroUsize;

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::SeedableRng;

use crate::Error;
use crate::samples::{pack, random_values, random_weights};
use crate::{
    Activation, Compute, Format, Heads, KernelSet, KvShape, KvStore, KvType, Operand, Scoring, Span,
};

impl Compute {
    /// Starts `threads` threads, the caller included. If `kernels` is `None`, it uses the fastest
    /// set that this processor supports and that passes the self-check.
    pub fn new(threads: usize, kernels: Option<KernelSet>) -> Result<Self, Error> {
        Self::with_set(threads, kernels.map_or_else(best_set, Ok)?)
    }
}

fn best_set() -> Result<KernelSet, Error> {
    let results = |set| exercise(&Compute::with_set(1, set)?);
    let expected = results(KernelSet::Scalar)?;
    for set in KernelSet::available().into_iter().skip(1).rev() {
        if results(set)? == expected {
            return Ok(set);
        }
        tracing::error!(
            "the {set} kernels give wrong results on this processor: using slower ones"
        );
    }
    Ok(KernelSet::Scalar)
}

/// The bits of a fixed computation that reaches every kind of kernel.
pub(crate) fn exercise(compute: &Compute) -> Result<Vec<u32>, Error> {
    const ROWS: usize = 32;
    const COLUMNS: usize = 256;
    // Enough for every set to expand its weights, and to end on a short tile.
    const TOKENS: usize = 33;
    let rng = &mut ChaCha8Rng::seed_from_u64(0);
    let (x, weights) = (
        random_values(rng, TOKENS * COLUMNS),
        random_values(rng, COLUMNS),
    );
    let mut results = weights.clone();
    compute.functions().softcap(&mut results, 0.5);
    results.push(compute.functions().log_sum_exp(&x));

    let mut operand = Operand::default();
    let activations = [Activation::Silu, Activation::Gelu, Activation::GeluTanh];
    let activations = activations.into_iter().cycle();
    for (format, activation) in Format::ALL.into_iter().zip(activations) {
        let matrix = pack(
            compute,
            format,
            COLUMNS,
            &random_weights(rng, format, ROWS * COLUMNS),
        )?;
        operand.fill(compute, &x, &[&matrix], |functions, row| {
            functions.center(row);
            functions.normalize(row, &weights, 1e-5);
        });
        let mut output = [0.0; TOKENS * ROWS];
        compute.project_activated((&matrix, Some(&matrix)), activation, &operand, &mut output);
        results.extend(output);
    }

    let heads = Heads {
        layer: 0,
        query_heads: 2,
        rows: &x,
        rotate: |_, _: &mut _| (),
        causal: true,
        scoring: Scoring {
            scale: None,
            cap: Some(2.0),
            window: NonZeroUsize::new(TOKENS - 3),
        },
    };
    let spans = [Span {
        first_row: 0,
        positions: 0..TOKENS,
        pages: &[0, 1, 2],
    }];
    for kv_type in [KvType::F16, KvType::Q8] {
        let shape = KvShape {
            layers: 1,
            heads: 1,
            head_dim: COLUMNS / 4,
            kv_type,
        };
        let (mut store, mut output) = (KvStore::new(shape, 3)?, [0.0; TOKENS * COLUMNS / 2]);
        compute.store_keys_and_values(&mut store, &heads, &spans);
        compute.attend(&mut store, &heads, &spans, &mut output);
        results.extend(output);
    }
    Ok(results.into_iter().map(f32::to_bits).collect())
}
