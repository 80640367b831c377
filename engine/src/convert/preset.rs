//! The quantizations that a model can be converted to.

use std::fmt;

use crate::gguf::TensorType;
use crate::gguf::TensorType::{BF16, F16, F32, Q3K, Q4_0, Q4K, Q5K, Q6K, Q8_0};

/// A named mix of tensor types.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Preset {
    /// `Q4_K_M`: mostly Q4_K, with more bits for the sensitive tensors.
    #[default]
    Q4KM,
    /// `Q5_K_M`: mostly Q5_K, with more bits for the sensitive tensors.
    Q5KM,
    /// `Q6_K`: 6-bit K-quants.
    Q6K,
    /// `Q8_0`: 8 bits, with a scale for each 32 weights.
    Q8_0,
    /// `Q4_0`: 4 bits, with a scale for each 32 weights.
    Q4_0,
    /// `F16`: half-precision floats.
    F16,
    /// `BF16`: bfloat16 floats.
    BF16,
    /// `F32`: single-precision floats.
    F32,
    /// `Q3_K_M`: mostly Q3_K, with more bits for the sensitive tensors.
    Q3KM,
}

impl Preset {
    pub(super) const ALL: [Self; 9] = [
        Self::Q3KM,
        Self::Q4KM,
        Self::Q5KM,
        Self::Q6K,
        Self::Q8_0,
        Self::Q4_0,
        Self::F16,
        Self::BF16,
        Self::F32,
    ];

    /// The name, the `general.file_type`, and the type of most tensors.
    pub(super) fn facts(self) -> (&'static str, u32, TensorType) {
        match self {
            Self::Q3KM => ("Q3_K_M", 12, Q3K),
            Self::Q4KM => ("Q4_K_M", 15, Q4K),
            Self::Q5KM => ("Q5_K_M", 17, Q5K),
            Self::Q6K => ("Q6_K", 18, Q6K),
            Self::Q8_0 => ("Q8_0", 7, Q8_0),
            Self::Q4_0 => ("Q4_0", 2, Q4_0),
            Self::F16 => ("F16", 1, F16),
            Self::BF16 => ("BF16", 32, BF16),
            Self::F32 => ("F32", 0, F32),
        }
    }

    pub(super) fn names() -> String {
        Self::ALL.map(|preset| preset.facts().0).join(", ")
    }

    pub(super) fn file_type(self) -> u32 {
        self.facts().1
    }
}

impl fmt::Display for Preset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.facts().0)
    }
}
