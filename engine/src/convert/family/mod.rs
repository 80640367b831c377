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
    /// An encoder learns its positions, and gives vectors or scores instead of tokens.
    pub is_encoder: bool,
    /// A JSON object of what transformers assumes for fields that published files leave out.
    defaults: &'static str,
    /// Its own names for fields of config.json, each with the usual name.
    pub synonyms: &'static [(&'static str, &'static str)],
    /// Switches that the architecture has in only one position.
    pub fixed: &'static [(&'static str, bool)],
    /// The field that names its activation, and that activation's spellings.
    pub activation: (&'static str, &'static [&'static str]),
    /// The field that has its norms' epsilon, and the key for that.
    pub norm_epsilon: (&'static str, &'static str),
    /// Whether a checkpoint's norms multiply by one more than their weights.
    pub norms_add_one: bool,
    /// Whether the architecture rotates adjacent pairs, where checkpoints rotate a head's halves.
    pub rotates_pairs: bool,
    /// Whether RoPE may leave a part of each head as it is.
    pub rotates_part: bool,
    /// The kinds of RoPE scaling that llama.cpp also applies to the architecture.
    pub rope_scalings: &'static [&'static str],
    pub window: Window,
    /// The fields of its soft caps, which are also their keys.
    pub caps: &'static [&'static str],
    /// If it has a `query_pre_attn_scalar`: the number of layers at which GGUF implies the hidden size
    /// over the heads for that, and not the head size.
    pub scaled_by_hidden_size_at: Option<u32>,
    /// Beginnings of tensors' names, and what they are read as. With none, they are left out.
    renames: &'static [(&'static str, Option<&'static str>)],
    pub outer: &'static [Module],
    /// Where a checkpoint keeps its layers.
    pub layers: &'static str,
    /// In groups that families share. Repeated for each layer, under `LAYERS.N.` and `blk.N.`.
    pub layer: &'static [&'static [Module]],
    /// What a checkpoint for sequence classification adds.
    pub classifier: &'static [Module],
}

/// Which layers keep to the `sliding_window`.
#[derive(Clone, Copy)]
pub(super) enum Window {
    /// None can in GGUF, so if `use_sliding_window` is set, the window bounds the context.
    Nowhere,
    /// All. With `bounds_context`, readers that apply no window are kept within it too.
    Everywhere { bounds_context: bool },
    /// Unless they are listed, all but the last of every `period`.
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

/// What about a module's rows may call for another order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rows {
    Plain,
    /// They go through RoPE.
    Rotated,
    /// Each key head and its value head follow their own query heads.
    Grouped,
}

#[derive(Clone, Copy)]
pub(super) enum Size {
    Embedding,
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
    pub fn defaults(&self) -> Map<String, Value> {
        serde_json::from_str(self.defaults).expect("a family's defaults are a JSON object")
    }

    /// The name under which a checkpoint's tensor is read, if it is read.
    pub fn plain_name(&self, name: String) -> Option<String> {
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
