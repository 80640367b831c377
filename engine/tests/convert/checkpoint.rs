//! A tiny Hugging Face checkpoint, which tests alter before they save it.

use std::{collections::BTreeMap, fs, path::Path};

use serde_json::{Map, Value, json};

pub(crate) struct Checkpoint {
    /// JSON files, by name without the extension.
    pub files: BTreeMap<&'static str, Value>,
    /// Each tensor's shape, rows first, and its values.
    pub tensors: BTreeMap<String, (Vec<usize>, Vec<f32>)>,
}

impl Checkpoint {
    /// A Llama with four heads, two key-value heads, and tied embeddings for eight tokens.
    pub(crate) fn llama(width: usize, layers: usize) -> Self {
        let config = json!({
            "model_type": "llama", "hidden_size": width, "intermediate_size": 256,
            "num_hidden_layers": layers, "num_attention_heads": 4, "num_key_value_heads": 2,
            "max_position_embeddings": 128, "vocab_size": 8, "tie_word_embeddings": true,
        });
        let tokenizer = json!({
            "added_tokens": [{"id": 3, "content": "<end>", "special": true}],
            "pre_tokenizer": {"type": "ByteLevel"},
            "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]},
        });
        let mut checkpoint = Self {
            files: [("config", config), ("tokenizer", tokenizer)].into(),
            tensors: BTreeMap::new(),
        };
        checkpoint.add("model.embed_tokens.weight", &[8, width]);
        checkpoint.add("model.norm.weight", &[width]);
        for layer in 0..layers {
            for (name, shape) in [
                ("input_layernorm", &[width][..]),
                ("post_attention_layernorm", &[width]),
                ("self_attn.q_proj", &[width, width]),
                ("self_attn.k_proj", &[width / 2, width]),
                ("self_attn.v_proj", &[width / 2, width]),
                ("self_attn.o_proj", &[width, width]),
                ("mlp.gate_proj", &[256, width]),
                ("mlp.up_proj", &[256, width]),
                ("mlp.down_proj", &[width, 256]),
            ] {
                checkpoint.add(&format!("model.layers.{layer}.{name}.weight"), shape);
            }
        }
        checkpoint
    }

    /// A BERT of one layer for eight tokens, as sentence-transformers saves it, with CLS pooling.
    pub(crate) fn bert() -> Self {
        let config = json!({
            "model_type": "bert", "hidden_size": 32, "intermediate_size": 64, "vocab_size": 8,
            "num_hidden_layers": 1, "num_attention_heads": 4, "max_position_embeddings": 16,
        });
        let added = (["[UNK]", "[CLS]", "[SEP]"].iter().zip(0..))
            .map(|(content, id)| json!({"id": id, "content": content, "special": true}));
        let tokenizer = json!({
            "added_tokens": added.collect::<Value>(),
            "normalizer": {"type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true},
            "pre_tokenizer": {"type": "BertPreTokenizer"},
            "model": {
                "continuing_subword_prefix": "##", "max_input_chars_per_word": 100,
                "vocab": {"a": 3, "##a": 4, "A": 5, "#": 6},
            },
        });
        let modules =
            json!([{"type": "sentence_transformers.models.Pooling", "path": "1_Pooling"}]);
        let pooling = json!({"pooling_mode_cls_token": true, "pooling_mode_mean_tokens": false});
        let mut checkpoint = Self {
            files: BTreeMap::from([
                ("config", config),
                ("tokenizer", tokenizer),
                ("modules", modules),
                ("1_Pooling/config", pooling),
            ]),
            tensors: BTreeMap::new(),
        };
        for (name, shape) in [
            ("embeddings.word_embeddings", &[8, 32][..]),
            ("embeddings.position_embeddings", &[16, 32]),
            ("embeddings.token_type_embeddings", &[2, 32]),
            ("embeddings.LayerNorm", &[32]),
            ("encoder.layer.0.attention.self.query", &[32, 32]),
            ("encoder.layer.0.attention.self.key", &[32, 32]),
            ("encoder.layer.0.attention.self.value", &[32, 32]),
            ("encoder.layer.0.attention.output.dense", &[32, 32]),
            ("encoder.layer.0.attention.output.LayerNorm", &[32]),
            ("encoder.layer.0.intermediate.dense", &[64, 32]),
            ("encoder.layer.0.output.dense", &[32, 64]),
            ("encoder.layer.0.output.LayerNorm", &[32]),
            ("pooler.dense", &[32, 32]),
        ] {
            checkpoint.add(&format!("{name}.weight"), shape);
        }
        checkpoint
    }

    /// Adds a tensor of noise that is the same on every machine.
    pub(crate) fn add(&mut self, name: &str, shape: &[usize]) {
        let mut state = self.tensors.len() as u32;
        let noise = (0..shape.iter().product()).map(|_: usize| {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            (state as i32 >> 21) as f32 / 4096.0
        });
        let tensor = (shape.to_vec(), noise.collect());
        self.tensors.insert(name.into(), tensor);
    }

    pub(crate) fn save(&self, folder: &Path, shards: usize) {
        for (name, json) in &self.files {
            let path = folder.join(format!("{name}.json"));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{json:#}")).unwrap();
        }
        let mut places = Map::new();
        for shard in 0..shards {
            let file = match shards {
                1 => "model.safetensors".into(),
                _ => format!("model-{:05}-of-{shards:05}.safetensors", shard + 1),
            };
            let (mut header, mut data) = (Map::new(), Vec::new());
            for (name, (shape, values)) in self.tensors.iter().skip(shard).step_by(shards) {
                let offsets = [data.len(), data.len() + 4 * values.len()];
                data.extend(values.iter().flat_map(|value| value.to_le_bytes()));
                let entry = json!({"dtype": "F32", "shape": shape, "data_offsets": offsets});
                header.insert(name.clone(), entry);
                places.insert(name.clone(), json!(file));
            }
            let header = Value::Object(header).to_string().into_bytes();
            let size = (header.len() as u64).to_le_bytes().to_vec();
            fs::write(folder.join(file), [size, header, data].concat()).unwrap();
        }
        if shards > 1 {
            let index = json!({"weight_map": places}).to_string();
            fs::write(folder.join("model.safetensors.index.json"), index).unwrap();
        }
    }
}
