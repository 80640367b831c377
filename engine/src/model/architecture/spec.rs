//! The ways in which architectures can differ.

pub(super) use drover_kernels::Activation;

/// The defaults. Each architecture lists only the fields in which it differs.
pub(super) const PLAIN: Architecture = Architecture {
    name: "",
    kind: Kind::Decoder,
    positions: Positions::Rotary(Pairing::Halves),
    norm: NormKind::Rms,
    block: Block::Sequential,
    activation: Activation::Silu,
    gate: Gate::Separate,
    scales_embeddings: false,
    normalizes_heads: false,
    windows: None,
    attention_softcap: None,
    logit_softcap: None,
    scaled_by_hidden_size_at: None,
};

#[derive(Debug)]
pub(in crate::model) struct Architecture {
    /// `general.architecture`, and the prefix of the family's metadata keys.
    pub name: &'static str,
    pub kind: Kind,
    pub positions: Positions,
    pub norm: NormKind,
    pub block: Block,
    pub activation: Activation,
    pub gate: Gate,
    /// Whether embeddings are multiplied by the square root of the hidden size.
    pub scales_embeddings: bool,
    /// Whether each query and key head is normalized before RoPE.
    pub normalizes_heads: bool,
    pub windows: Option<Windows>,
    /// The softcap on attention scores, used when the file gives none.
    pub attention_softcap: Option<f32>,
    /// The softcap on the final logits, used when the file gives none.
    pub logit_softcap: Option<f32>,
    /// The layer count of the family's one model (the 27B) that scales queries by `hidden_size /
    /// heads` in place of the head dim. GGUF files have no key for this.
    pub scaled_by_hidden_size_at: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::model) enum Kind {
    /// Causal attention, with a norm before each sublayer (pre-norm). Predicts the next token.
    Decoder,
    /// Bidirectional attention, with a norm after each sublayer (post-norm).
    Encoder,
}

#[derive(Clone, Copy, Debug)]
pub(in crate::model) enum Positions {
    Rotary(Pairing),
    Learned,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::model) enum NormKind {
    Rms,
    Layer,
}

/// How attention and the feed-forward network add to the residual stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::model) enum Block {
    Sequential,
    /// Like `Sequential`, but each sublayer's output is also normalized before it is added.
    Sandwiched,
    /// Attention and the feed-forward network both read the layer's input.
    Parallel,
}

/// Where the gate of a gated feed-forward network (SwiGLU, GeGLU) is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::model) enum Gate {
    None,
    Separate,
    /// The gate is the first half of the `ffn_up` tensor.
    Fused,
}

/// An architecture's defaults for sliding-window attention. A file's keys override them.
#[derive(Clone, Copy, Debug)]
pub(in crate::model) struct Windows {
    /// The window's length in tokens, or zero for no window.
    pub len: usize,
    /// Every `period`-th layer has full attention. Zero means that all layers slide.
    pub period: usize,
    /// The sliding layers' own RoPE base, to which no scaling applies.
    pub rope_base: Option<f32>,
}

impl Windows {
    /// Every layer slides, but only if the file gives a window length.
    pub(super) const OPTIONAL: Self = Self {
        len: 0,
        period: 0,
        rope_base: None,
    };
}

/// Which two dimensions of a head rotate together.
#[derive(Clone, Copy, Debug)]
pub(in crate::model) enum Pairing {
    Adjacent,
    Halves,
}
