//! How inputs to embed or rank are cut, in the spellings of TEI, vLLM, Cohere, Jina and Voyage.

use drover_proto::v1::Truncation;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Count, Lazy};
use crate::api::error::Result;

/// The value of [`Truncation::max_tokens`] that means the model's context length.
const TO_THE_CONTEXT: u32 = 0;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Fields<'a> {
    /// Whether an input that exceeds the context is truncated: a boolean, or Cohere's `NONE`,
    /// `START` or `END`. By default the model's setting decides.
    #[serde(borrow)]
    truncate: Option<Lazy<'a, Switch>>,
    /// The same as `truncate`.
    truncation: Option<Lazy<'a, Switch>>,
    /// The side that is truncated: `left` or `right`.
    truncation_direction: Option<Lazy<'a, String>>,
    /// The same as `truncation_direction`.
    truncation_side: Option<Lazy<'a, String>>,
    /// Truncates each input to this many tokens; -1 stands for the model's context.
    truncate_prompt_tokens: Option<Lazy<'a, Count>>,
    /// Truncates the query to this many tokens; 0 sets no limit.
    max_tokens_per_query: Option<u32>,
    /// Truncates each document to this many tokens; 0 sets no limit.
    max_tokens_per_doc: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "true, false, NONE, START or END")]
#[schemars(untagged, inline)]
enum Switch {
    Bool(bool),
    String(String),
}

/// A request's truncation settings.
#[derive(Clone, Copy)]
pub(crate) struct Options {
    /// Whether inputs that exceed the context are cut. Absent, the model's setting decides.
    truncate: Option<bool>,
    limits: Truncation,
}

impl Fields<'_> {
    pub(crate) fn options(self) -> Result<Options> {
        let switch = self.truncate.or(self.truncation).map(switch).transpose()?;
        let (truncate, drop_start) = switch.unzip();
        let side = self.truncation_direction.or(self.truncation_side);
        let drop_start = side.map(drops_start).transpose()?.or(drop_start);
        let limits = Truncation {
            max_tokens: self.truncate_prompt_tokens.map(max_tokens).transpose()?,
            max_query_tokens: self.max_tokens_per_query.filter(|&it| it > 0),
            max_document_tokens: self.max_tokens_per_doc.filter(|&it| it > 0),
            drop_start: drop_start.unwrap_or(false),
        };
        Ok(Options { truncate, limits })
    }
}

impl Options {
    /// `None` if nothing is to be cut.
    pub(crate) fn resolve(self, model_truncates: bool) -> Option<Truncation> {
        let mut limits = self.limits;
        let cuts_parts = limits
            .max_query_tokens
            .or(limits.max_document_tokens)
            .is_some();
        // As with Cohere, a limit on documents also turns truncation on.
        if self.truncate.unwrap_or(model_truncates || cuts_parts) {
            limits.max_tokens.get_or_insert(TO_THE_CONTEXT);
        }
        (limits.max_tokens.is_some() || cuts_parts).then_some(limits)
    }
}

/// Whether inputs are cut, and whether at their start.
fn switch(field: Lazy<Switch>) -> Result<(bool, bool)> {
    let word = match field.read()? {
        Switch::Bool(is_on) => return Ok((is_on, false)),
        Switch::String(word) => word.to_ascii_lowercase(),
    };
    match word.as_str() {
        "false" | "none" => Ok((false, false)),
        "true" | "end" => Ok((true, false)),
        "start" => Ok((true, true)),
        _ => Err(field.invalid("must be true, false, NONE, START or END")),
    }
}

fn drops_start(field: Lazy<String>) -> Result<bool> {
    match field.read()?.to_ascii_lowercase().as_str() {
        "left" => Ok(true),
        "right" => Ok(false),
        _ => Err(field.invalid("must be left or right")),
    }
}

fn max_tokens(field: Lazy<Count>) -> Result<u32> {
    match field.read()?.0 {
        -1 => Ok(TO_THE_CONTEXT),
        0 => Err(field.invalid("must be a number of tokens, or -1 for the model's context")),
        tokens => Ok(tokens.cast_unsigned()),
    }
}
