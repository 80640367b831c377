//! Qwen 2, 2.5 and 3.

use super::spec::*;

pub(super) const QWEN2: Architecture = Architecture {
    name: "qwen2",
    ..PLAIN
};

pub(super) const QWEN3: Architecture = Architecture {
    name: "qwen3",
    normalizes_heads: true,
    ..QWEN2
};
