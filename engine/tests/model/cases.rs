//! A small checkpoint for each family, made from a recipe by scripts/reference/families.py.

use std::collections::BTreeMap;
use std::fs;

use safetensors::{Dtype, tensor::TensorView};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::*;

/// Each reference has the logits of so many tokens at a position.
pub(crate) const PICKED: usize = 2;

#[derive(serde::Deserialize)]
pub(crate) struct Case {
    pub config: Value,
    layers: usize,
    /// Each one's shape, the middle of its values and their reach. `#` is a layer's number.
    tensors: BTreeMap<String, (Vec<usize>, f32, f32)>,
    /// The metadata and the tensors of the file that llama.cpp ran.
    pub keys: Map<String, Value>,
    pub digest: String,
    pub transformers: Vec<f32>,
    pub llama_cpp: Vec<f32>,
}

/// Whole numbers below 256.
pub(crate) fn noise(name: &str, count: usize) -> Vec<u32> {
    let seed = u32::from_le_bytes(Sha256::digest(name)[..4].try_into().unwrap());
    let mix = |x: u32| (x ^ (x >> 16)).wrapping_mul(0x45d_9f3b);
    let numbers = (0..count as u32).map(|index| mix(mix(index.wrapping_add(seed))) >> 24);
    numbers.collect()
}

impl Case {
    pub(crate) fn named(name: &str) -> Self {
        let json = fs::read(reference(&format!("families/{name}.json"))).unwrap();
        serde_json::from_slice(&json).unwrap()
    }

    pub(crate) fn all() -> Vec<(String, Self)> {
        let files = fs::read_dir(reference("families")).unwrap();
        let mut names: Vec<String> = files
            .map(|file| {
                file.unwrap()
                    .path()
                    .file_stem()
                    .unwrap()
                    .display()
                    .to_string()
            })
            .collect();
        names.sort();
        assert_eq!(names.len(), 21);
        let load = |name: String| (name.clone(), Self::named(&name));
        names.into_iter().map(load).collect()
    }

    pub(crate) fn saved(&self) -> tempfile::TempDir {
        let mut tensors = BTreeMap::new();
        for (name, (shape, middle, reach)) in &self.tensors {
            for layer in 0..if name.contains('#') { self.layers } else { 1 } {
                let name = name.replace('#', &layer.to_string());
                let bytes: Vec<u8> = noise(&name, shape.iter().product())
                    .into_iter()
                    .flat_map(|n| (middle + reach * (n as f32 / 128.0 - 1.0)).to_le_bytes())
                    .collect();
                tensors.insert(name, (shape, bytes));
            }
        }
        let views = tensors.iter().map(|(name, (shape, bytes))| {
            (
                name,
                TensorView::new(Dtype::F32, shape.to_vec(), bytes).unwrap(),
            )
        });
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        safetensors::serialize_to_file(views, None, &path("model.safetensors")).unwrap();
        fs::write(path("config.json"), self.config.to_string()).unwrap();
        fs::copy(reference("qwen2/tokenizer.json"), path("tokenizer.json")).unwrap();
        folder
    }

    pub(crate) fn to(&self, preset: Preset) -> Gguf {
        converted(self.saved().path(), preset)
    }
}
