//! Falcon's config.json, which has its own names for sizes, and one or two norms in a layer.

use super::json::Json;
use crate::convert::{
    Error,
    family::{FALCON_WITH_TWO_NORMS, Family},
};

/// Gives the sizes their usual names, and returns the family with the right norms.
pub(super) fn translate(
    json: &mut Json,
    family: &'static Family,
) -> Result<&'static Family, Error> {
    let is_grouped = json.get("new_decoder_architecture")?.unwrap_or(false);
    let heads: u32 = json.require("num_attention_heads")?;
    let kv_heads = match (is_grouped, json.get("multi_query")?.unwrap_or(true)) {
        (true, _) => json.get("num_kv_heads")?.unwrap_or(heads),
        (false, true) => 1,
        (false, false) => heads,
    };
    let usual = json.require::<u32>("hidden_size")?.saturating_mul(4);
    let feed_forward = json.get("ffn_hidden_size")?.unwrap_or(usual);
    json.set("num_key_value_heads", kv_heads);
    json.set("intermediate_size", feed_forward);
    let norms: u32 = json.get("num_ln_in_parallel_attn")?.unwrap_or(2);
    Ok(match is_grouped && norms == 2 {
        true => &FALCON_WITH_TWO_NORMS,
        false => family,
    })
}
