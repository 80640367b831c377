//! Each layer's attention settings: sliding window, scale and softcap.

use std::num::NonZeroUsize;

use super::architecture::Windows;
use super::config::{Config, MetadataKeys, require};
use crate::Error;
use crate::gguf::{Array, FromValue, Value};
use drover_kernels::Scoring;

/// Which layers use a sliding window: a period, or a flag for each layer.
enum Pattern<'a> {
    Period(usize),
    Listed(&'a [bool]),
}

impl<'a> FromValue<'a> for Pattern<'a> {
    const EXPECTED: &'static str = "an integer or an array of bool";

    fn from_value(value: &'a Value) -> Option<Self> {
        match value {
            Value::Array(Array::Bool(slides)) => Some(Self::Listed(slides)),
            other => usize::from_value(other).map(Self::Period),
        }
    }
}

pub(super) fn scoring(layer: usize, config: &Config, keys: MetadataKeys) -> Result<Scoring, Error> {
    let architecture = config.architecture;
    let by_hidden_size = architecture.scaled_by_hidden_size_at == Some(config.layers);
    Ok(Scoring {
        scale: by_hidden_size
            .then(|| 1.0 / (config.hidden_size as f32 / config.heads as f32).sqrt()),
        cap: keys.cap("attn_logit_softcapping", architecture.attention_softcap)?,
        window: match architecture.windows {
            Some(defaults) if slides(layer, defaults, config, keys)? => {
                let len = keys.get("attention.sliding_window")?;
                NonZeroUsize::new(len.unwrap_or(defaults.len))
            }
            _ => None,
        },
    })
}

fn slides(
    layer: usize,
    defaults: Windows,
    config: &Config,
    keys: MetadataKeys,
) -> Result<bool, Error> {
    let pattern = keys.get("attention.sliding_window_pattern")?;
    match pattern.unwrap_or(Pattern::Period(defaults.period)) {
        Pattern::Period(period) => Ok(!(layer + 1).is_multiple_of(period)),
        Pattern::Listed(slides) => {
            let (listed, layers) = (slides.len(), config.layers);
            require(listed == layers, || {
                format!("sliding_window_pattern lists {listed} layers of {layers}")
            })?;
            Ok(slides[layer])
        }
    }
}
