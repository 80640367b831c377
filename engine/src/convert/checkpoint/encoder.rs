//! What sets a BERT checkpoint apart: its head, its pooling, and the names of its tensors.

use std::{num::NonZeroU32, path::Path};

use serde::Deserialize;
use serde_json::Value;

use super::{
    head::Head,
    json::{Json, read_text},
};
use crate::{convert::Error, gguf::Metadata};

/// Each pooling's flag and name in sentence-transformers, and its number in GGUF.
const POOLINGS: [(&str, &str, u32); 3] = [
    ("pooling_mode_mean_tokens", "mean", 1),
    ("pooling_mode_cls_token", "cls", 2),
    ("pooling_mode_lasttoken", "lasttoken", 3),
];
const RANK_POOLING: u32 = 4;

pub(super) struct Encoder {
    pub text_types: u32,
    /// Present in a classifier or a cross-encoder.
    pub head: Option<Head>,
    norm_epsilon: f32,
}

/// An entry of sentence-transformers' modules.json.
#[derive(Deserialize)]
struct PipelineModule {
    r#type: String,
    path: String,
}

impl Encoder {
    pub(super) fn read(config: &Json) -> Result<Self, Error> {
        let positions = config.get("position_embedding_type")?.unwrap_or("absolute");
        if positions != "absolute" {
            return Err(config.refuse(format!(
                "position_embedding_type {positions:?} is not supported; absolute is"
            )));
        }
        if config.get("is_decoder")? == Some(true) {
            return Err(config.refuse("BERT as a decoder is not supported"));
        }
        let classes: Vec<&str> = config.get("architectures")?.unwrap_or_default();
        let class = classes.first().copied().unwrap_or("BertModel");
        let head = match class.strip_prefix("Distil").unwrap_or(class) {
            "BertModel" | "BertForMaskedLM" | "BertForPreTraining" => None,
            "BertForSequenceClassification" => Some(Head::read(config)?),
            _ => {
                return Err(config.refuse(format!(
                    "{class:?} is not supported; BERT models that embed, rerank or classify whole \
                     texts are"
                )));
            }
        };
        Ok(Self {
            text_types: config.get("type_vocab_size")?.map_or(2, NonZeroU32::get),
            head,
            norm_epsilon: config.get("layer_norm_eps")?.unwrap_or(1e-12),
        })
    }

    pub(super) fn describe(&self, metadata: &mut Metadata) {
        metadata.set("bert.attention.layer_norm_epsilon", self.norm_epsilon);
        metadata.set("bert.attention.causal", false);
        metadata.set("tokenizer.ggml.token_type_count", self.text_types);
        if let Some(head) = &self.head {
            head.describe(metadata);
        }
    }

    pub(super) fn describe_pooling(
        &self,
        folder: &Path,
        metadata: &mut Metadata,
    ) -> Result<(), Error> {
        let pooling = match self.head {
            Some(_) => Some(RANK_POOLING),
            None => pooling(folder)?,
        };
        match pooling {
            Some(pooling) => metadata.set("bert.pooling_type", pooling),
            None => tracing::warn!(
                "no modules.json says how this model pools, so it is served with the mean unless \
                 --pooling says otherwise"
            ),
        }
        Ok(())
    }

    /// A tensor's name as `BertModel` has it today, or none if it serves only in training.
    pub(super) fn plain_name(&self, name: &str) -> Option<String> {
        let is_unused =
            name == "embeddings.position_ids" || name.starts_with("pooler.") && self.head.is_none();
        (!is_unused).then(|| match name.rsplit_once('.') {
            Some((module, "gamma")) => format!("{module}.weight"),
            Some((module, "beta")) => format!("{module}.bias"),
            _ => name.into(),
        })
    }
}

/// The GGUF pooling type that modules.json asks for. Refuses any further module, such as a dense
/// layer, that would change the direction of the vectors.
fn pooling(folder: &Path) -> Result<Option<u32>, Error> {
    let path = folder.join("modules.json");
    let Some(text) = read_text(&path)? else {
        return Ok(None);
    };
    let stages: Vec<PipelineModule> = serde_json::from_str(&text)
        .map_err(|error| Error::input(&path, format!("it is not a list of modules: {error}")))?;
    let mut found = None;
    for PipelineModule { r#type, path: name } in stages {
        let is_plain = Path::new(&name)
            .file_name()
            .is_some_and(|own| *own == *name);
        match r#type.rsplit('.').next() {
            Some("Transformer" | "Normalize") => {}
            Some("Pooling") if is_plain => {
                found = Some(mode(&Json::read(&folder.join(name).join("config.json"))?)?);
            }
            _ => {
                let reason = format!(
                    "the module {type:?} in {name:?} is not supported; Transformer, Pooling and \
                     Normalize are"
                );
                return Err(Error::input(&path, reason));
            }
        }
    }
    Ok(found)
}

fn mode(config: &Json) -> Result<u32, Error> {
    let mut chosen: Vec<&str> = match config.value("pooling_mode") {
        Some(Value::String(name)) => vec![name],
        _ => config.get("pooling_mode")?.unwrap_or_default(),
    };
    if chosen.is_empty() {
        let flags = config.fields();
        let flags = flags.filter(|(key, on)| key.starts_with("pooling_mode_") && **on == true);
        chosen.extend(flags.map(|(key, _)| key.as_str()));
    }
    let known = (POOLINGS.iter()).find(|(flag, name, _)| chosen == [*flag] || chosen == [*name]);
    known.map(|&(.., number)| number).ok_or_else(|| {
        config.refuse(format!(
            "the pooling {chosen:?} is not supported; one of mean, cls and lasttoken is"
        ))
    })
}
