//! config.json: a model's sizes.

use std::{num::NonZeroU32, path::Path};

use super::{attention, encoder::Encoder, falcon, json::Json, rope::Rope};
use crate::{
    convert::{
        Error,
        family::{self, Family, Size, Window},
    },
    gguf::Metadata,
};

const MAX_HEAD_DIM: u32 = 1 << 12;

pub(in crate::convert) struct Config {
    pub(super) json: Json,
    pub(super) family: &'static Family,
    pub(super) layers: u32,
    pub(super) head_dim: u32,
    pub(super) tied_embeddings: bool,
    pub(super) kind: Kind,
    pub(super) hidden_size: u32,
    pub(super) heads: u32,
    pub(super) kv_heads: u32,
    context: u32,
    feed_forward: u32,
    vocabulary: u32,
}

pub(super) enum Kind {
    Decoder { rope: Rope, norm_epsilon: f32 },
    Encoder(Encoder),
}

impl Config {
    pub(crate) fn read(path: &Path) -> Result<Self, Error> {
        let mut json = Json::read(path)?;
        let mut family =
            family::by_model_type(json.require("model_type")?).map_err(|why| json.refuse(why))?;
        // A multimodal model keeps its language model's fields under `text_config`.
        json.fill(json.get("text_config")?.unwrap_or_default());
        json.fill(family.defaults());
        for (own, usual) in family.synonyms {
            if let Some(value) = json.value(own).cloned() {
                json.set(usual, value);
            }
        }
        refuse_unsupported(&json, family)?;
        if family.architecture == "falcon" {
            family = falcon::translate(&mut json, family)?;
        }

        let required = |field| json.require(field).map(NonZeroU32::get);
        let optional = |field| Ok::<_, Error>(json.get(field)?.map(NonZeroU32::get));
        let hidden_size = required("hidden_size")?;
        let heads = required("num_attention_heads")?;
        let kv_heads = optional("num_key_value_heads")?.unwrap_or(heads);
        let head_dim = optional("head_dim")?.unwrap_or(hidden_size / heads);
        if !(2..=MAX_HEAD_DIM).contains(&head_dim) || !head_dim.is_multiple_of(2) {
            let reason = format!("the head size {head_dim} is not even, or over {MAX_HEAD_DIM}");
            return Err(json.refuse(reason));
        }
        if !heads.is_multiple_of(kv_heads) {
            let reason = format!("{heads} heads cannot share {kv_heads} key-value heads evenly");
            return Err(json.refuse(reason));
        }
        let kind = if family.is_encoder {
            Kind::Encoder(Encoder::read(&json)?)
        } else {
            Kind::Decoder {
                rope: Rope::read(&json, family, head_dim)?,
                norm_epsilon: json.get(family.norm_epsilon.0)?.unwrap_or(1e-6),
            }
        };
        let config = Self {
            family,
            layers: required("num_hidden_layers")?,
            head_dim,
            tied_embeddings: json.get("tie_word_embeddings")?.unwrap_or(false),
            kind,
            context: required("max_position_embeddings")?,
            hidden_size,
            feed_forward: required("intermediate_size")?,
            heads,
            kv_heads,
            vocabulary: required("vocab_size")?,
            json,
        };
        // So that what would be refused later is refused before the weights are downloaded.
        config.attention_keys()?;
        Ok(config)
    }

    fn attention_keys(&self) -> Result<attention::Keys, Error> {
        let per_head = self.hidden_size / self.heads;
        attention::keys(
            &self.json,
            self.family,
            self.layers,
            self.head_dim,
            per_head,
        )
    }

    pub(super) fn size(&self, size: Size) -> usize {
        let heads = |count: u32| (count as usize).saturating_mul(self.head_dim as usize);
        match size {
            Size::Hidden => self.hidden_size as usize,
            Size::FeedForward => self.feed_forward as usize,
            Size::GateAndUp => (self.feed_forward as usize).saturating_mul(2),
            Size::Head => heads(1),
            Size::Queries => heads(self.heads),
            Size::Keys => heads(self.kv_heads),
            Size::QueriesKeysAndValues => {
                heads(self.heads.saturating_add(self.kv_heads.saturating_mul(2)))
            }
            Size::Vocabulary => self.vocabulary as usize,
            Size::Positions => self.context as usize,
            Size::TextTypes => match &self.kind {
                Kind::Encoder(encoder) => encoder.text_types as usize,
                Kind::Decoder { .. } => 0,
            },
            Size::Labels => match &self.kind {
                Kind::Encoder(encoder) => encoder.head.as_ref().map_or(0, |head| head.labels.len()),
                Kind::Decoder { .. } => 0,
            },
        }
    }

    pub(super) fn describe(&self, metadata: &mut Metadata) -> Result<(), Error> {
        let architecture = self.family.architecture;
        metadata.set("general.architecture", architecture);
        metadata.set("general.type", "model");
        for (key, value) in [
            ("block_count", self.layers),
            ("context_length", self.usable_context()?),
            ("embedding_length", self.hidden_size),
            ("feed_forward_length", self.feed_forward),
            ("vocab_size", self.vocabulary),
            ("attention.head_count", self.heads),
            ("attention.head_count_kv", self.kv_heads),
            ("attention.key_length", self.head_dim),
            ("attention.value_length", self.head_dim),
        ] {
            metadata.set(format!("{architecture}.{key}"), value);
        }
        match &self.kind {
            Kind::Decoder { rope, norm_epsilon } => {
                let key = |key| format!("{architecture}.{key}");
                metadata.set(key(self.family.norm_epsilon.1), *norm_epsilon);
                for (name, value) in self.attention_keys()? {
                    metadata.set(key(name), value);
                }
                rope.describe(architecture, metadata);
            }
            Kind::Encoder(encoder) => encoder.describe(metadata),
        }
        Ok(())
    }

    /// The context length to write. Where readers may not apply the sliding window, it is limited
    /// to the window, because beyond that the results would differ from the checkpoint's.
    fn usable_context(&self) -> Result<u32, Error> {
        let is_bounded = match self.family.window {
            Window::Nowhere => self.json.get("use_sliding_window")?.unwrap_or(false),
            Window::Everywhere { bounds_context } => bounds_context,
            Window::Alternating { .. } => false,
        };
        match self.json.get("sliding_window")? {
            Some(window) if is_bounded && (1..self.context).contains(&window) => {
                tracing::warn!("the context is limited to the model's sliding window of {window}");
                Ok(window)
            }
            _ => Ok(self.context),
        }
    }
}

fn refuse_unsupported(json: &Json, family: &Family) -> Result<(), Error> {
    if json.value("quantization_config").is_some() {
        let method = json.get("quantization_config.quant_method")?;
        return Err(json.refuse(format!(
            "the weights are already quantized ({}); start from the original model",
            method.unwrap_or("by an unnamed method")
        )));
    }
    for &(field, fixed) in family.fixed {
        if json.get(field)? == Some(!fixed) {
            let reason = format!(
                "{field} = {} is not supported for {}",
                !fixed, family.model_type
            );
            return Err(json.refuse(reason));
        }
    }
    let (field, spellings) = family.activation;
    match json.get::<&str>(field)? {
        Some(other) if !spellings.contains(&other) => Err(json.refuse(format!(
            "{field} {other:?} is not supported; {} is",
            spellings[0]
        ))),
        _ => Ok(()),
    }
}
