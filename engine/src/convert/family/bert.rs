//! BERT and DistilBERT, for embeddings, reranking and classification.

use super::*;

#[rustfmt::skip]
pub(super) const BERT: Family = Family {
    model_type: "bert",
    architecture: "bert",
    is_encoder: true,
    activation: ("hidden_act", &["gelu"]),
    rotates_pairs: false,
    renames: &[("bert.", Some("")), ("cls.", None)],
    outer: &[
        module("embeddings.word_embeddings", "token_embd", &[Hidden, Vocabulary]),
        module("embeddings.position_embeddings", "position_embd", &[Hidden, Positions]),
        module("embeddings.token_type_embeddings", "token_types", &[Hidden, TextTypes]),
        module("embeddings.LayerNorm", "token_embd_norm", &[Hidden]),
    ],
    layers: "encoder.layer",
    layer: &[&[
        module("attention.self.query", "attn_q", &[Hidden, Queries]),
        module("attention.self.key", "attn_k", &[Hidden, Keys]),
        module("attention.self.value", "attn_v", &[Hidden, Keys]),
        module("attention.output.dense", "attn_output", &[Queries, Hidden]),
        module("attention.output.LayerNorm", "attn_output_norm", &[Hidden]),
        module("intermediate.dense", "ffn_up", &[Hidden, FeedForward]),
        module("output.dense", "ffn_down", &[FeedForward, Hidden]),
        module("output.LayerNorm", "layer_output_norm", &[Hidden]),
    ]],
    classifier: &[
        module("pooler.dense", "cls", &[Hidden, Hidden]),
        module("classifier", "cls.output", &[Hidden, Labels]),
    ],
    ..llama::LLAMA
};

#[rustfmt::skip]
pub(super) const DISTILBERT: Family = Family {
    model_type: "distilbert",
    synonyms: &[
        ("dim", "hidden_size"),
        ("hidden_dim", "intermediate_size"),
        ("n_heads", "num_attention_heads"),
        ("n_layers", "num_hidden_layers"),
    ],
    activation: ("activation", &["gelu"]),
    renames: &[("distilbert.", Some("")), ("vocab_", None)],
    outer: &[
        module("embeddings.word_embeddings", "token_embd", &[Hidden, Vocabulary]),
        module("embeddings.position_embeddings", "position_embd", &[Hidden, Positions]),
        module("embeddings.LayerNorm", "token_embd_norm", &[Hidden]),
    ],
    layers: "transformer.layer",
    layer: &[&[
        module("attention.q_lin", "attn_q", &[Hidden, Queries]),
        module("attention.k_lin", "attn_k", &[Hidden, Keys]),
        module("attention.v_lin", "attn_v", &[Hidden, Keys]),
        module("attention.out_lin", "attn_output", &[Queries, Hidden]),
        module("sa_layer_norm", "attn_output_norm", &[Hidden]),
        module("ffn.lin1", "ffn_up", &[Hidden, FeedForward]),
        module("ffn.lin2", "ffn_down", &[FeedForward, Hidden]),
        module("output_layer_norm", "layer_output_norm", &[Hidden]),
    ]],
    classifier: &[
        module("pre_classifier", "cls", &[Hidden, Hidden]),
        module("classifier", "cls.output", &[Hidden, Labels]),
    ],
    ..BERT
};
