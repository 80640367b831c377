//! Hugging Face checkpoints: a folder of safetensors, configuration and tokenizer files.

mod attention;
mod config;
mod encoder;
mod falcon;
mod head;
mod json;
mod rope;
mod shards;
mod tokenizer;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

pub(super) use self::config::Config;
use self::{
    config::Kind,
    json::Json,
    shards::{Shards, StoredTensor},
};
use super::{
    Error,
    family::{self, Family, Module, Rows, Size},
    source::{InputModel, RowOrder, SourceTensor},
};
use crate::gguf::{Metadata, TensorType};

pub(super) struct Checkpoint {
    folder: PathBuf,
    config: Config,
    shards: Shards,
}

impl Checkpoint {
    /// Opens a folder, or the folder of a safetensors file.
    pub(super) fn open(input: &Path) -> Result<Self, Error> {
        let (folder, file) = folder_and_file(input);
        Ok(Self {
            folder: folder.into(),
            shards: Shards::open(folder, file)?,
            config: Config::read(&folder.join("config.json"))?,
        })
    }

    /// The model's family, from config.json alone, or `None` if that cannot be read.
    pub(super) fn family(input: &Path) -> Option<&'static Family> {
        let config = Json::read(&folder_and_file(input).0.join("config.json")).ok()?;
        family::by_model_type(config.require("model_type").ok()?).ok()
    }

    pub(super) fn paths(&self) -> &[PathBuf] {
        &self.shards.paths
    }

    pub(super) fn source(&self) -> Result<InputModel<'_>, Error> {
        // Tensors are checked first, so that a false size in the configuration is refused before
        // anything is allocated by it.
        let mut tensors = self.tensors()?;
        if let Kind::Decoder { rope, .. } = &self.config.kind {
            let divisors = rope.divisors().into_iter();
            tensors.extend(divisors.map(|(name, values)| vector(name.into(), values)));
        }

        let mut metadata = Metadata::default();
        let generation = Json::read_optional(&self.folder.join("generation_config.json"))?;
        self.config.describe(&mut metadata)?;
        match &self.config.kind {
            Kind::Decoder { .. } => describe_sampling(&generation, &mut metadata)?,
            Kind::Encoder(encoder) => encoder.describe_pooling(&self.folder, &mut metadata)?,
        }
        tokenizer::describe(&self.folder, &self.config, &generation, &mut metadata)?;
        Ok(InputModel {
            metadata,
            tensors,
            layers: self.config.layers as usize,
            release: Box::new(|bytes| self.shards.release(bytes)),
        })
    }

    fn tensors(&self) -> Result<Vec<SourceTensor<'_>>, Error> {
        let family = self.config.family;
        let mut stored: BTreeMap<_, _> = (self.shards.tensors()?.into_iter())
            .filter_map(|(name, tensor)| Some((family.plain_name(name)?, tensor)))
            .collect();
        let mut head: &[Module] = &[];
        if let Kind::Encoder(encoder) = &self.config.kind {
            stored = (stored.into_iter())
                .filter_map(|(name, tensor)| Some((encoder.plain_name(&name)?, tensor)))
                .collect();
            if encoder.head.is_some() {
                head = family.classifier;
            }
        }
        let mut tensors = Vec::new();
        for module in family.outer.iter().chain(head) {
            tensors.extend(self.take(&mut stored, module, "", "")?);
        }
        for layer in 0..self.config.layers {
            let (from, to) = (
                format!("{}.{layer}.", family.layers),
                format!("blk.{layer}."),
            );
            for module in family.layer.iter().copied().flatten() {
                tensors.extend(self.take(&mut stored, module, &from, &to)?);
            }
        }
        // Older checkpoints save RoPE's frequencies, which follow from the configuration.
        match stored.keys().find(|name| !name.ends_with(".inv_freq")) {
            Some(name) => Err(self.mismatch(format!("tensor {name} has no place in the model"))),
            None => Ok(tensors),
        }
    }

    /// Takes a module's weight and bias out of `stored`, renaming the prefix `from` to `to`.
    fn take<'a>(
        &self,
        stored: &mut BTreeMap<String, StoredTensor<'a>>,
        module: &Module,
        from: &str,
        to: &str,
    ) -> Result<Vec<SourceTensor<'a>>, Error> {
        let config = &self.config;
        let weight = stored.get(&format!("{from}{}.weight", module.source));
        let rows = weight.and_then(|weight| weight.dims.last().copied());
        let size = |&size: &Size| match (size, config.size(size)) {
            // Labels that have no names are counted by the weights.
            (Size::Labels, 0) => rows.unwrap_or(0).max(1),
            (_, size) => size,
        };
        let shape: Vec<_> = module.shape.iter().map(size).collect();
        let tied = config.tied_embeddings && module.target == "output";
        let (head, groups) = (config.head_dim as usize, config.kv_heads as usize);
        let order = match module.rows {
            Rows::Rotated if config.family.rotates_pairs => RowOrder::Interleaved { head },
            Rows::Grouped => RowOrder::Ungrouped {
                head,
                queries: config.heads as usize / groups,
                groups,
            },
            Rows::Plain | Rows::Rotated => RowOrder::Same,
        };

        let mut taken = Vec::new();
        for (part, dims, required) in [
            ("weight", &shape[..], !tied),
            ("bias", &shape[shape.len() - 1..], false),
        ] {
            let name = format!("{from}{}.{part}", module.source);
            let tensor = match stored.remove(&name) {
                Some(tensor) => tensor,
                None if required => return Err(self.mismatch(format!("tensor {name} is missing"))),
                None => continue,
            };
            let dtype = tensor.float_type().ok_or_else(|| {
                let reason = format!("tensor {name} is {}, not F32, F16 or BF16", tensor.dtype);
                Error::input(&self.shards.paths[0], reason)
            })?;
            if tensor.dims != dims {
                return Err(self.mismatch(format!(
                    "tensor {name} has the shape {:?}, not {dims:?} (columns first)",
                    tensor.dims
                )));
            }
            let name = format!("{to}{}.{part}", module.target);
            if config.family.norms_add_one && module.target.ends_with("_norm") && part == "weight" {
                let mut values = vec![0.0; dims[0]];
                dtype.dequantize(tensor.data, &mut values)?;
                values.iter_mut().for_each(|value| *value += 1.0);
                taken.push(vector(name, values));
                continue;
            }
            taken.push(SourceTensor {
                name,
                dtype,
                dims: tensor.dims,
                data: tensor.data.into(),
                order,
            });
        }
        Ok(taken)
    }

    fn mismatch(&self, problem: String) -> Error {
        let reason = format!("the weights do not match it: {problem}");
        self.config.json.refuse(reason)
    }
}

fn vector(name: String, values: Vec<f32>) -> SourceTensor<'static> {
    SourceTensor {
        name,
        dtype: TensorType::F32,
        dims: vec![values.len()],
        data: values.into_iter().flat_map(f32::to_le_bytes).collect(),
        order: RowOrder::Same,
    }
}

fn folder_and_file(input: &Path) -> (&Path, Option<&Path>) {
    match input.parent() {
        Some(folder) if !input.is_dir() => (folder, Some(input)),
        _ => (input, None),
    }
}

/// Takes the defaults that llama.cpp's converter takes, so that both tools' files sample alike.
fn describe_sampling(generation: &Json, metadata: &mut Metadata) -> Result<(), Error> {
    for field in ["top_k", "penalty_last_n"] {
        if let Some(value) = generation.get::<i32>(field)? {
            metadata.set(format!("general.sampling.{field}"), value);
        }
    }
    for (field, key) in [
        ("temperature", "temp"),
        ("top_p", "top_p"),
        ("min_p", "min_p"),
        ("penalty_repeat", "penalty_repeat"),
    ] {
        if let Some(value) = generation.get::<f32>(field)? {
            metadata.set(format!("general.sampling.{key}"), value);
        }
    }
    Ok(())
}
