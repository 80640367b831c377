//! Which type each tensor takes. The mixes are llama-quantize's, so that a preset's name means the
//! same size and speed whichever tool made the file.

use super::preset::Preset;
use super::source::{InputModel, SourceTensor};
use crate::gguf::TensorType;
use crate::gguf::TensorType::{F16, F32, Q3K, Q4_0, Q4K, Q5_0, Q5_1, Q5K, Q6K, Q8_0};

/// An encoder's small matrices, which stay in F32 because their error would reach every position or
/// the score itself.
const UNROUNDED: [&str; 4] = [
    "position_embd.weight",
    "token_types.weight",
    "cls.weight",
    "cls.output.weight",
];

impl Preset {
    pub(super) fn tensor_type(self, tensor: &SourceTensor, source: &InputModel) -> TensorType {
        let bulk = self.facts().2;
        if tensor.dims.len() == 1 || UNROUNDED.contains(&tensor.name.as_str()) {
            return F32;
        }
        if bulk.block_len() == 1 {
            return bulk;
        }
        let is_falcon = matches!(
            source.metadata.get("general.architecture"),
            Ok(Some("falcon"))
        );
        let wanted = match in_layer(&tensor.name) {
            Some((layer, part)) => self.layer_type(part, (layer, source.layers), is_falcon),
            None if tensor.name != source.head_name() => bulk,
            None if bulk == Q8_0 || is_falcon => Q8_0,
            None => Q6K,
        };
        fitting(wanted, tensor.dims[0])
    }

    /// The tensors most sensitive to error get more bits, in some layers more than in others.
    fn layer_type(
        self,
        part: &str,
        (layer, layers): (usize, usize),
        is_falcon: bool,
    ) -> TensorType {
        use Preset::{Q3KM, Q4KM, Q5KM};
        let earliest = layer < layers / 16;
        // The first and last eighth of the layers, and every third between.
        let boosted = layer < layers / 8
            || layer >= layers.saturating_mul(7) / 8
            || (layer - layers / 8) % 3 == 2;
        match (self, part) {
            (Q3KM, "attn_v" | "attn_qkv") if layer < 2 => Q5K,
            (Q3KM, "attn_v" | "attn_qkv") => Q4K,
            (Q3KM, "attn_output") if !is_falcon => Q4K,
            (Q3KM, "ffn_down") if earliest => Q5K,
            (Q3KM, "ffn_down") if boosted || !is_falcon => Q4K,
            (Q4KM, "ffn_down") if boosted && is_falcon && !earliest => Q5K,
            (Q4KM | Q5KM, "attn_v" | "attn_qkv" | "ffn_down") if boosted => Q6K,
            _ => self.facts().2,
        }
    }
}

/// The layer and the part that `blk.LAYER.PART.weight` names.
fn in_layer(name: &str) -> Option<(usize, &str)> {
    let middle = name.strip_prefix("blk.")?.strip_suffix(".weight")?;
    let (layer, part) = middle.split_once('.')?;
    Some((layer.parse().ok()?, part))
}

/// `wanted`, or a more precise type with smaller blocks if its own do not divide a row.
fn fitting(wanted: TensorType, columns: usize) -> TensorType {
    let fallback = match wanted {
        Q3K => Q4_0,
        Q4K => Q5_0,
        Q5K => Q5_1,
        Q6K => Q8_0,
        other => other,
    };
    let fits = |dtype: &TensorType| columns.is_multiple_of(dtype.block_len());
    [wanted, fallback].into_iter().find(fits).unwrap_or(F16)
}
