//! Model families, as data: how a checkpoint's tensors become a GGUF architecture's.
//!
//! To add a family, describe it in a file here and list it in `FAMILIES`.

mod bert;
mod falcon;
mod gemma;
mod llama;
mod phi;
mod qwen;

pub(super) use falcon::FALCON_WITH_TWO_NORMS;

use Size::*;
use serde_json::{Map, Value};

const FAMILIES: &[Family] = &[
    llama::LLAMA,
    llama::MISTRAL,
    qwen::QWEN2,
    qwen::QWEN3,
    gemma::GEMMA,
    gemma::GEMMA2,
    gemma::GEMMA3,
    gemma::GEMMA3_WITH_VISION,
    phi::PHI3,
    falcon::FALCON,
    bert::BERT,
    bert::DISTILBERT,
];

pub(super) struct Family {
    /// The `model_type` in config.json.
    pub model_type: &'static str,
    /// The `general.architecture` in GGUF.
    pub architecture: &'static str,
    /// Whether it is an encoder, which has learned positions and gives vectors or scores.
    pub is_encoder: bool,
    /// A JSON object of what transformers assumes for fields that published files leave out.
    defaults: &'static str,
    /// Its own names for fields of config.json, each with the usual name.
    pub synonyms: &'static [(&'static str, &'static str)],
    /// Boolean fields of config.json, each with the only value that is supported.
    pub fixed: &'static [(&'static str, bool)],
    /// The field that names its activation, and that activation's spellings.
    pub activation: (&'static str, &'static [&'static str]),
    /// The config.json field of its norms' epsilon, and the GGUF key for it.
    pub norm_epsilon: (&'static str, &'static str),
    /// Whether a checkpoint's norms multiply by one more than their weights.
    pub norms_add_one: bool,
    /// Whether the architecture rotates adjacent pairs, where checkpoints rotate a head's halves.
    pub rotates_pairs: bool,
    /// Whether it supports a `partial_rotary_factor`, which rotates only part of each head.
    pub rotates_part: bool,
    /// The kinds of RoPE scaling that llama.cpp also applies to the architecture.
    pub rope_scalings: &'static [&'static str],
    pub window: Window,
    /// The config.json fields of its softcaps. The GGUF keys have the same names.
    pub softcaps: &'static [&'static str],
    /// For a family with a `query_pre_attn_scalar`: the layer count at which GGUF readers assume
    /// that it is `hidden_size / heads`. At any other they assume the head dim.
    pub scaled_by_hidden_size_at: Option<u32>,
    /// Prefixes of tensor names, each with its replacement, or `None` to leave those tensors out.
    renames: &'static [(&'static str, Option<&'static str>)],
    /// The modules outside the layers: embeddings, the outer norm and the output head.
    pub outer: &'static [Module],
    /// The prefix of the layers' tensors in a checkpoint.
    pub layers: &'static str,
    /// One layer's modules, in groups so that families can share them. Their names follow
    /// `LAYERS.N.` in the checkpoint and `blk.N.` in GGUF.
    pub layer: &'static [&'static [Module]],
    /// What a checkpoint for sequence classification adds.
    pub classifier: &'static [Module],
}

/// Which layers use the config's `sliding_window`.
#[derive(Clone, Copy)]
pub(super) enum Window {
    /// None, because GGUF cannot express it. If `use_sliding_window` is set, the context is limited
    /// to the window.
    Nowhere,
    /// All layers. `bounds_context` also limits the context to the window, for readers that ignore
    /// it.
    Everywhere { bounds_context: bool },
    /// The layers that `layer_types` lists, or else all but the last of every `period`.
    Alternating { period: u32, own_rope: bool },
}

/// A weight, and its bias if the checkpoint has one.
pub(super) struct Module {
    pub source: &'static str,
    pub target: &'static str,
    /// Columns first.
    pub shape: &'static [Size],
    pub rows: Rows,
}

/// What a module's rows are, where GGUF may store them in another order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rows {
    Plain,
    /// Query or key heads, which go through RoPE.
    Rotated,
    /// A fused QKV matrix in which each key head and value head follow their own query heads.
    Grouped,
}

#[derive(Clone, Copy)]
pub(super) enum Size {
    Hidden,
    FeedForward,
    GateAndUp,
    Head,
    Queries,
    Keys,
    QueriesKeysAndValues,
    Vocabulary,
    Positions,
    TextTypes,
    Labels,
}

const fn module(source: &'static str, target: &'static str, shape: &'static [Size]) -> Module {
    Module {
        source,
        target,
        shape,
        rows: Rows::Plain,
    }
}

impl Family {
    pub(super) fn defaults(&self) -> Map<String, Value> {
        serde_json::from_str(self.defaults).expect("a family's defaults are a JSON object")
    }

    /// The name under which a checkpoint's tensor is read, if it is read.
    pub(super) fn plain_name(&self, name: String) -> Option<String> {
        for (from, to) in self.renames {
            if let Some(rest) = name.strip_prefix(from) {
                return to.map(|to| format!("{to}{rest}"));
            }
        }
        Some(name)
    }
}

impl Module {
    const fn with(self, rows: Rows) -> Self {
        Self { rows, ..self }
    }
}

pub(super) fn by_model_type(name: &str) -> Result<&'static Family, String> {
    find("model type", name, |family| family.model_type)
}

pub(super) fn by_architecture(name: &str) -> Result<&'static Family, String> {
    find("architecture", name, |family| family.architecture)
}

fn find(kind: &str, name: &str, key: fn(&Family) -> &str) -> Result<&'static Family, String> {
    FAMILIES.iter().find(|f| key(f) == name).ok_or_else(|| {
        let mut known: Vec<_> = FAMILIES.iter().map(key).collect();
        known.dedup();
        let known = known.join(", ");
        format!("the {kind} {name:?} is not supported; these are: {known}")
    })
}
