//! Gemma 1, 2 and 3. Conversion to GGUF has already added one to their norms' weights.

use super::spec::*;

pub(super) const GEMMA: Architecture = Architecture {
    name: "gemma",
    activation: Activation::GeluTanh,
    scales_embeddings: true,
    ..PLAIN
};

pub(super) const GEMMA2: Architecture = Architecture {
    name: "gemma2",
    block: Block::Sandwiched,
    windows: Some(Windows {
        len: 4096,
        period: 2,
        rope_base: None,
    }),
    attention_softcap: Some(50.0),
    logit_softcap: Some(30.0),
    scaled_by_hidden_size_at: Some(46),
    ..GEMMA
};

pub(super) const GEMMA3: Architecture = Architecture {
    name: "gemma3",
    block: Block::Sandwiched,
    normalizes_heads: true,
    windows: Some(Windows {
        len: 0,
        period: 6,
        rope_base: Some(10_000.0),
    }),
    scaled_by_hidden_size_at: Some(62),
    ..GEMMA
};
