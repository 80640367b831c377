//! A checkpoint's safetensors files.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use safetensors::{Dtype, SafeTensorError, SafeTensors};

use super::json::{Json, refuse_lfs_pointer};
use crate::{
    convert::Error,
    gguf::{Mapping, TensorType},
};

const SINGLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";

pub(super) struct Shards {
    pub paths: Vec<PathBuf>,
    mappings: Vec<Mapping>,
}

pub(super) struct StoredTensor<'a> {
    pub dtype: Dtype,
    /// Columns first, as in GGUF.
    pub dims: Vec<usize>,
    pub data: &'a [u8],
}

impl StoredTensor<'_> {
    pub(super) fn float_type(&self) -> Option<TensorType> {
        match self.dtype {
            Dtype::F32 => Some(TensorType::F32),
            Dtype::F16 => Some(TensorType::F16),
            Dtype::BF16 => Some(TensorType::BF16),
            _ => None,
        }
    }
}

impl Shards {
    /// Opens the model in `folder`. If a `file` is named, that is the model or one of its shards.
    pub(super) fn open(folder: &Path, file: Option<&Path>) -> Result<Self, Error> {
        let indexed = indexed(folder)?;
        let single = folder.join(SINGLE);
        let paths = match file {
            Some(file) if indexed.iter().any(|shard| shard == file) => indexed,
            Some(file) => vec![file.into()],
            None if single.exists() => vec![single],
            None if !indexed.is_empty() => indexed,
            None => {
                let reason = format!("it holds neither {SINGLE} nor {INDEX}");
                return Err(Error::input(folder, reason));
            }
        };
        let map = |path: &PathBuf| Mapping::open(path).map_err(|cause| Error::read(path, cause));
        let mappings = paths.iter().map(map).collect::<Result<_, _>>()?;
        Ok(Self { paths, mappings })
    }

    pub(super) fn tensors(&self) -> Result<BTreeMap<String, StoredTensor<'_>>, Error> {
        let mut tensors = BTreeMap::new();
        for (path, bytes) in self.paths.iter().zip(&self.mappings) {
            refuse_lfs_pointer(path, bytes)?;
            let file = SafeTensors::deserialize(bytes).map_err(|error| match error {
                SafeTensorError::MetadataIncompleteBuffer => Error::input(
                    path,
                    format!(
                        "its {} bytes are not what its header describes, so it is probably cut \
                         short; download or copy it again",
                        bytes.len()
                    ),
                ),
                other => Error::input(path, format!("it is not a safetensors file: {other}")),
            })?;
            for (name, view) in file.tensors() {
                if tensors.contains_key(&name) {
                    let reason = format!("tensor {name} is also in another shard");
                    return Err(Error::input(path, reason));
                }
                let stored = StoredTensor {
                    dtype: view.dtype(),
                    dims: view.shape().iter().rev().copied().collect(),
                    data: view.data(),
                };
                tensors.insert(name, stored);
            }
        }
        Ok(tensors)
    }

    pub(super) fn release(&self, bytes: &[u8]) {
        for mapping in &self.mappings {
            mapping.release(bytes);
        }
    }
}

/// The shards that the folder's index names, if it has one.
fn indexed(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let index = Json::read_optional(&folder.join(INDEX))?;
    let places: BTreeMap<&str, &str> = index.get("weight_map")?.unwrap_or_default();
    let names: BTreeSet<_> = places.into_values().collect();
    let locate = |name: &str| match Path::new(name).file_name() {
        Some(plain) if plain == name => Ok(folder.join(name)),
        _ => Err(index.refuse(format!("the shard {name:?} is not a plain file name"))),
    };
    names.into_iter().map(locate).collect()
}
