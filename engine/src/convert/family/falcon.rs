//! The first Falcons. Falcon 3 is a Llama.

use super::*;

#[rustfmt::skip]
pub(super) const FALCON: Family = Family {
    model_type: "falcon",
    architecture: "falcon",
    defaults: r#"{
        "max_position_embeddings": 2048, "layer_norm_epsilon": 1e-5, "tie_word_embeddings": true
    }"#,
    fixed: &[("alibi", false), ("bias", false), ("parallel_attn", true)],
    activation: ("activation", &["gelu"]),
    norm_epsilon: ("layer_norm_epsilon", "attention.layer_norm_epsilon"),
    rotates_pairs: false,
    rope_scalings: &["linear"],
    outer: &[
        module("transformer.word_embeddings", "token_embd", &[Hidden, Vocabulary]),
        module("transformer.ln_f", "output_norm", &[Hidden]),
        module("lm_head", "output", &[Hidden, Vocabulary]),
    ],
    layers: "transformer.h",
    layer: &[&[module("input_layernorm", "attn_norm", &[Hidden])], MATRICES],
    ..llama::LLAMA
};

/// A Falcon with separate norms for attention and the feed-forward network, such as the 40B.
pub(in crate::convert) const FALCON_WITH_TWO_NORMS: Family = Family {
    layer: &[
        &[
            module("ln_mlp", "attn_norm", &[Hidden]),
            module("ln_attn", "attn_norm_2", &[Hidden]),
        ],
        MATRICES,
    ],
    ..FALCON
};

#[rustfmt::skip]
const MATRICES: &[Module] = &[
    module("self_attention.query_key_value", "attn_qkv", &[Hidden, QueriesKeysAndValues])
        .with(Rows::Grouped),
    module("self_attention.dense", "attn_output", &[Queries, Hidden]),
    module("mlp.dense_h_to_4h", "ffn_up", &[Hidden, FeedForward]),
    module("mlp.dense_4h_to_h", "ffn_down", &[FeedForward, Hidden]),
];
