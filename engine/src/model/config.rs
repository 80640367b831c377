//! A model's dimensions, from its metadata.

use super::architecture::{Architecture, Kind, NormKind};
use crate::Error;
use crate::gguf::{FromValue, Metadata};

/// How one vector is made from a text's hidden states.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pooling {
    /// The mean over all positions.
    Mean,
    /// The hidden state of the first token.
    Cls,
    /// The hidden state of the last token.
    Last,
}

pub(super) struct Config {
    pub architecture: &'static Architecture,
    pub layers: usize,
    pub hidden_size: usize,
    pub feed_forward: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_dim: usize,
    pub context: usize,
    pub norm_epsilon: f32,
    pub logit_softcap: Option<f32>,
    pub pooling: Option<Pooling>,
}

/// The metadata under an architecture's prefix.
#[derive(Clone, Copy)]
pub(super) struct MetadataKeys<'a> {
    pub metadata: &'a Metadata,
    pub prefix: &'static str,
}

impl<'a> MetadataKeys<'a> {
    pub(super) fn get<T: FromValue<'a>>(self, key: &str) -> Result<Option<T>, Error> {
        Ok(self.metadata.get(&format!("{}.{key}", self.prefix))?)
    }

    /// Reads a dimension, which must be positive and so small that a product of two cannot
    /// overflow.
    pub(super) fn size(self, key: &str, default: Option<usize>) -> Result<usize, Error> {
        let key = format!("{}.{key}", self.prefix);
        let size = match default {
            Some(default) => self.metadata.get(&key)?.unwrap_or(default),
            None => self.metadata.require(&key)?,
        };
        require((1..1 << 30).contains(&size), || format!("{key} is {size}"))?;
        Ok(size)
    }

    /// Reads a softcap. A value of zero in the file turns it off.
    pub(super) fn cap(self, key: &str, default: Option<f32>) -> Result<Option<f32>, Error> {
        let Some(cap) = self.get(key)?.or(default).filter(|&cap| cap != 0.0) else {
            return Ok(None);
        };
        require(cap.is_normal() && cap > 0.0, || format!("{key} is {cap}"))?;
        Ok(Some(cap))
    }
}

pub(super) fn require(holds: bool, problem: impl FnOnce() -> String) -> Result<(), Error> {
    if holds {
        Ok(())
    } else {
        Err(Error::Hyperparameters(problem()))
    }
}

impl Config {
    pub(super) fn read(metadata: &Metadata) -> Result<Self, Error> {
        let architecture = Architecture::named(metadata.require("general.architecture")?)?;
        let keys = MetadataKeys {
            metadata,
            prefix: architecture.name,
        };
        refuse_unsupported(keys, architecture.kind)?;
        let hidden_size = keys.size("embedding_length", None)?;
        let heads = keys.size("attention.head_count", None)?;
        let kv_heads = keys.size("attention.head_count_kv", Some(heads))?;
        let head_dim = keys.size("attention.key_length", Some(hidden_size / heads))?;
        let value_len = keys.size("attention.value_length", Some(head_dim))?;
        require(heads.is_multiple_of(kv_heads), || {
            format!("{heads} heads cannot share {kv_heads} key heads")
        })?;
        require(
            head_dim == value_len && head_dim.is_multiple_of(2) && head_dim <= 4096,
            || {
                format!(
                    "heads have keys of {head_dim} and values of {value_len}, not one even length"
                )
            },
        )?;
        let epsilon_key = match architecture.norm {
            NormKind::Rms => "attention.layer_norm_rms_epsilon",
            NormKind::Layer => "attention.layer_norm_epsilon",
        };
        let norm_epsilon = metadata.require(&format!("{}.{epsilon_key}", keys.prefix))?;
        require((0.0..1.0).contains(&norm_epsilon), || {
            format!("{epsilon_key} is {norm_epsilon}")
        })?;
        Ok(Self {
            architecture,
            layers: keys.size("block_count", None)?,
            hidden_size,
            feed_forward: keys.size("feed_forward_length", None)?,
            heads,
            kv_heads,
            head_dim,
            context: keys.size("context_length", None)?,
            norm_epsilon,
            logit_softcap: keys.cap("final_logit_softcapping", architecture.logit_softcap)?,
            pooling: match keys.get::<i32>("pooling_type")? {
                Some(1) => Some(Pooling::Mean),
                Some(2) => Some(Pooling::Cls),
                Some(3) => Some(Pooling::Last),
                _ => None,
            },
        })
    }
}

/// Refuses unsupported features that show only in the metadata. Other unsupported features show as
/// unused tensors, which `Tensors::finish` refuses.
fn refuse_unsupported(keys: MetadataKeys, kind: Kind) -> Result<(), Error> {
    let is_set = |key| Ok::<_, Error>(keys.get::<f32>(key)?.is_some_and(|value| value != 0.0));
    let (what, supported) = if let Some(experts @ 1..) = keys.get::<u32>("expert_count")? {
        (format!("a mixture of {experts} experts"), "dense models")
    } else if is_set("attention.max_alibi_bias")? {
        ("ALiBi".into(), "rotary and learned positions")
    } else if is_set("attention.clamp_kqv")? {
        ("attention.clamp_kqv".into(), "attention without clamps")
    } else if kind == Kind::Decoder && keys.get("attention.causal")? == Some(false) {
        let what = format!("a {} model that attends both ways", keys.prefix);
        (what, "causal attention")
    } else {
        return Ok(());
    };
    Err(Error::unsupported(what, [supported]))
}
