//! A checkpoint's attention settings: sliding windows, softcaps and the scale of queries.

use std::num::NonZeroU32;

use super::{json::Json, rope};
use crate::{
    convert::{
        Error,
        family::{Family, Window},
    },
    gguf::Value,
};

/// The most layers for which a window pattern is built. It is above any real model's count.
const MAX_LAYERS: u32 = 1 << 12;

pub(super) type Keys = Vec<(&'static str, Value)>;

/// The GGUF metadata for these settings, without the architecture's prefix on the keys.
pub(super) fn keys(
    json: &Json,
    family: &Family,
    layers: u32,
    head_dim: u32,
    hidden_per_head: u32,
) -> Result<Keys, Error> {
    let scalar = |at| {
        if at == layers {
            hidden_per_head
        } else {
            head_dim
        }
    };
    if let Some(implied) = family.scaled_by_hidden_size_at.map(scalar) {
        check_query_scale(json, implied)?;
    }
    let mut keys = Keys::new();
    for &field in family.softcaps {
        match json.get::<f32>(field)? {
            Some(cap) if cap.is_normal() && cap > 0.0 => keys.push((field, cap.into())),
            // llama.cpp uses the default softcap when the key is missing, so a file cannot turn off
            // one that the family has by default.
            None if !family.defaults().contains_key(field) => {}
            _ => return Err(json.refuse(format!("{field} must be a positive number"))),
        }
    }
    match family.window {
        Window::Nowhere => {}
        Window::Everywhere { .. } => {
            let len: u32 = json.get("sliding_window")?.unwrap_or(0);
            keys.push(("attention.sliding_window", len.into()));
        }
        Window::Alternating { period, own_rope } => {
            let len: NonZeroU32 = json.require("sliding_window")?;
            keys.push(("attention.sliding_window", len.get().into()));
            let slides = sliding_layers(json, layers, period)?;
            if slides != every(period, layers) {
                keys.push(("attention.sliding_window_pattern", slides.into()));
            }
            if own_rope {
                keys.push(("rope.freq_base_swa", rope::sliding_base(json)?.into()));
            }
        }
    }
    Ok(keys)
}

/// The default window pattern: every layer slides except the last of each `period`.
fn every(period: u32, layers: u32) -> Vec<bool> {
    (1..=layers)
        .map(|nth| !nth.is_multiple_of(period))
        .collect()
}

fn sliding_layers(json: &Json, layers: u32, period: u32) -> Result<Vec<bool>, Error> {
    if layers > MAX_LAYERS {
        return Err(json.refuse(format!("num_hidden_layers is over {MAX_LAYERS}")));
    }
    let Some(kinds) = json.get::<Vec<&str>>("layer_types")? else {
        let period = json.get("sliding_window_pattern")?.unwrap_or(period);
        return Ok(every(period, layers));
    };
    if kinds.len() != layers as usize {
        let reason = format!("layer_types lists {} layers of {layers}", kinds.len());
        return Err(json.refuse(reason));
    }
    let slides = |kind| match kind {
        "sliding_attention" => Ok(true),
        "full_attention" => Ok(false),
        other => Err(json.refuse(format!(
            "the layer type {other:?} is not supported; sliding_attention and full_attention are"
        ))),
    };
    kinds.into_iter().map(slides).collect()
}

/// Refuses a query scale other than the one that GGUF readers assume, since no key can state it.
fn check_query_scale(json: &Json, implied: u32) -> Result<(), Error> {
    match json.require::<f64>("query_pre_attn_scalar")? {
        scalar if scalar == f64::from(implied) => Ok(()),
        scalar => Err(json.refuse(format!(
            "a query_pre_attn_scalar of {scalar} is not supported; GGUF implies {implied} for a \
             model of this shape"
        ))),
    }
}
