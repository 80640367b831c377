//! Llama and Mistral. Yi, Solar, SmolLM and Falcon 3 call themselves Llama.

use super::*;

pub(super) const LLAMA: Family = Family {
    model_type: "llama",
    architecture: "llama",
    is_encoder: false,
    defaults: "{}",
    synonyms: &[],
    fixed: &[],
    activation: ("hidden_act", &["silu", "swish"]),
    norm_epsilon: ("rms_norm_eps", "attention.layer_norm_rms_epsilon"),
    norms_add_one: false,
    rotates_pairs: true,
    rotates_part: false,
    rope_scalings: &["linear", "llama3"],
    window: Window::Nowhere,
    softcaps: &[],
    scaled_by_hidden_size_at: None,
    renames: &[],
    outer: &[
        module("model.embed_tokens", "token_embd", &[Hidden, Vocabulary]),
        module("model.norm", "output_norm", &[Hidden]),
        module("lm_head", "output", &[Hidden, Vocabulary]),
    ],
    layers: "model.layers",
    layer: &[ATTENTION, FEED_FORWARD_NORM, FEED_FORWARD],
    classifier: &[],
};

pub(super) const MISTRAL: Family = Family {
    model_type: "mistral",
    window: Window::Everywhere {
        bounds_context: true,
    },
    ..LLAMA
};

pub(super) const ATTENTION: &[Module] = &[
    module("input_layernorm", "attn_norm", &[Hidden]),
    module("self_attn.q_proj", "attn_q", &[Hidden, Queries]).with(Rows::Rotated),
    module("self_attn.k_proj", "attn_k", &[Hidden, Keys]).with(Rows::Rotated),
    module("self_attn.v_proj", "attn_v", &[Hidden, Keys]),
    module("self_attn.o_proj", "attn_output", &[Queries, Hidden]),
];

pub(super) const FEED_FORWARD_NORM: &[Module] =
    &[module("post_attention_layernorm", "ffn_norm", &[Hidden])];

pub(super) const FEED_FORWARD: &[Module] = &[
    module("mlp.gate_proj", "ffn_gate", &[Hidden, FeedForward]),
    module("mlp.up_proj", "ffn_up", &[Hidden, FeedForward]),
    module("mlp.down_proj", "ffn_down", &[FeedForward, Hidden]),
];
