//! BERT and DistilBERT, for embeddings, reranking and classification.

use super::spec::*;

pub(super) const BERT: Architecture = Architecture {
    name: "bert",
    kind: Kind::Encoder,
    positions: Positions::Learned,
    norm: NormKind::Layer,
    activation: Activation::Gelu,
    gate: Gate::None,
    ..PLAIN
};
