//! A model to be written, whatever it was read from.

use std::{borrow::Cow, path::Path};

use super::{Error, family};
use crate::gguf::{Gguf, Metadata, TensorType};

/// Drops bytes from resident memory once they have been converted.
type Release<'a> = Box<dyn Fn(&[u8]) + 'a>;

pub(super) struct InputModel<'a> {
    pub metadata: Metadata,
    pub tensors: Vec<SourceTensor<'a>>,
    pub layers: usize,
    pub release: Release<'a>,
}

/// An unquantized tensor, under its GGUF name and shape.
pub(super) struct SourceTensor<'a> {
    pub name: String,
    pub dtype: TensorType,
    pub dims: Vec<usize>,
    pub data: Cow<'a, [u8]>,
    pub order: RowOrder,
}

/// How a tensor is rearranged along its last dimension.
#[derive(Clone, Copy)]
pub(super) enum RowOrder {
    Same,
    /// Each head's two halves are interleaved.
    Interleaved {
        head: usize,
    },
    /// From groups of so many query heads, a key head and a value head, to all the queries, then
    /// the keys, and then the values.
    Ungrouped {
        head: usize,
        queries: usize,
        groups: usize,
    },
}

impl RowOrder {
    /// The stored row that becomes `row`.
    pub(super) fn source_of(self, row: usize) -> usize {
        match self {
            Self::Same => row,
            Self::Interleaved { head } => {
                let within = row % head;
                row - within + within / 2 + within % 2 * (head / 2)
            }
            Self::Ungrouped {
                head,
                queries,
                groups,
            } => {
                let index = row / head;
                let (group, place) = match index.checked_sub(groups * queries) {
                    None => (index / queries, index % queries),
                    Some(rest) => (rest % groups, queries + rest / groups),
                };
                (group * (queries + 2) + place) * head + row % head
            }
        }
    }
}

impl<'a> InputModel<'a> {
    pub(super) fn from_gguf(path: &Path, gguf: &'a Gguf) -> Result<Self, Error> {
        let mut metadata = gguf.metadata().clone();
        for key in ["split.no", "split.count", "split.tensors.count"] {
            metadata.remove(key);
        }
        let architecture: &str = metadata.require("general.architecture")?;
        family::by_architecture(architecture).map_err(|why| Error::input(path, why))?;
        if metadata.get(&format!("{architecture}.expert_count"))? > Some(0u32) {
            return Err(Error::input(path, "mixtures of experts are not supported"));
        }
        let layers = metadata.require(&format!("{architecture}.block_count"))?;

        let tensors = gguf.tensors().map(|tensor| match tensor.dtype {
            TensorType::F32 | TensorType::F16 | TensorType::BF16 => Ok(SourceTensor {
                name: tensor.name.into(),
                dtype: tensor.dtype,
                dims: tensor.dims.into(),
                data: tensor.data.into(),
                order: RowOrder::Same,
            }),
            dtype => Err(Error::input(
                path,
                format!(
                    "tensor {} is already {dtype}, and quantizing twice loses quality; \
                     start from safetensors or an F16, BF16 or F32 file",
                    tensor.name
                ),
            )),
        });
        Ok(Self {
            metadata,
            tensors: tensors.collect::<Result<_, _>>()?,
            layers,
            release: Box::new(|bytes| gguf.release(bytes)),
        })
    }

    /// The tensor that gives the logits: the embeddings, in a model that ties the two.
    pub(super) fn head_name(&self) -> &'static str {
        if self.tensors.iter().any(|t| t.name == "output.weight") {
            "output.weight"
        } else {
            "token_embd.weight"
        }
    }
}
