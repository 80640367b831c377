//! The first Falcons. Falcon 3 is a Llama.

use super::spec::*;

pub(super) const FALCON: Architecture = Architecture {
    name: "falcon",
    norm: NormKind::Layer,
    block: Block::Parallel,
    activation: Activation::Gelu,
    gate: Gate::None,
    ..PLAIN
};
