//! Phi 3, 3.5, 4 and 4-mini.

use super::spec::*;

pub(super) const PHI3: Architecture = Architecture {
    name: "phi3",
    gate: Gate::Fused,
    windows: Some(Windows::OPTIONAL),
    ..PLAIN
};
