//! One request, with what its answer should be.

use std::num::NonZeroU32;

use serde_json::{Map, Value, json};

use super::endpoint::Endpoint;
use crate::score::Check;

/// The field or column in which a row asks for an answer of some length, as in vLLM's datasets.
pub(super) const OUTPUT_TOKENS: &str = "output_tokens";

#[derive(Clone, Debug)]
pub(crate) struct Row {
    pub id: String,
    pub endpoint: Endpoint,
    pub body: Map<String, Value>,
    /// What is particular to this row: its cells, or the last thing that the user says.
    pub input: String,
    pub checks: Vec<Check>,
}

impl Row {
    pub(super) fn new(index: usize, endpoint: Endpoint, body: Map<String, Value>) -> Self {
        Self {
            id: format!("row-{}", index + 1),
            input: body
                .get(endpoint.input_field())
                .map(last_text)
                .unwrap_or_default(),
            endpoint,
            body,
            checks: Vec::new(),
        }
    }

    pub(super) fn messages(&self) -> Option<&Vec<Value>> {
        self.body.get("messages")?.as_array()
    }

    /// Reads a row's `output_tokens`. Call it once the row has its checks.
    pub(super) fn read_output_tokens(&mut self, text: &str) -> Result<(), String> {
        // pandas writes 12 as `12.0`, but `1.000` is a thousand in much of the world.
        let digits = text.trim().strip_suffix(".0").unwrap_or(text.trim());
        let tokens = digits.parse().map(NonZeroU32::get).map_err(|_| {
            format!("`{OUTPUT_TOKENS}` must be a whole number above 0, in digits alone")
        })?;
        let differs = |name: &&str| {
            let limit = self.body.get(*name).and_then(Value::as_f64);
            limit.is_some_and(|limit| limit != f64::from(tokens))
        };
        let limits = ["max_tokens", "max_completion_tokens", "max_output_tokens"];
        if let Some(name) = limits.into_iter().find(differs) {
            return Err(format!("`{OUTPUT_TOKENS}` and `{name}` differ: keep one"));
        }
        self.ask_for_length(tokens);
        Ok(())
    }

    /// Asks for an answer of `tokens` tokens. An answer that is scored may end sooner, since what a
    /// model adds after its end is noise.
    pub(super) fn ask_for_length(&mut self, tokens: u32) {
        self.limit_output(tokens);
        if self.checks.is_empty() && self.endpoint.generates() {
            self.body.entry("ignore_eos").or_insert(true.into());
        }
    }

    pub(super) fn limit_output(&mut self, tokens: u32) {
        let field = match self.endpoint {
            endpoint if !endpoint.generates() => return,
            Endpoint::Responses => "max_output_tokens",
            _ if self.body.contains_key("max_completion_tokens") => "max_completion_tokens",
            _ => "max_tokens",
        };
        self.body.insert(field.into(), tokens.into());
    }

    /// Whether the answer is scored as a JSON object.
    pub(crate) fn expects_json(&self) -> bool {
        (self.checks.iter()).any(|check| matches!(check, Check::Json(_) | Check::Field(..)))
    }

    /// Whether the row sets `ignore_eos`, so that reaching its token limit is not being cut.
    pub(crate) fn runs_to_length(&self) -> bool {
        self.body.get("ignore_eos") == Some(&Value::Bool(true))
    }

    /// The request as text, which is equal for rows that ask any model for the same work.
    pub(crate) fn identity(&self) -> String {
        let mut body = self.body.clone();
        body.retain(|name, _| !matches!(name.as_str(), "model" | "stream" | "stream_options"));
        let mut identity = json!([self.endpoint.path(), body]);
        identity.sort_all_objects();
        identity.to_string()
    }
}

/// The text of a prompt, or of the user's last message in a list of them.
fn last_text(input: &Value) -> String {
    match input {
        Value::String(text) => text.clone(),
        Value::Array(items) => match items.iter().rfind(|item| item["role"] == "user") {
            Some(message) => last_text(&message["content"]),
            None => items.iter().map(last_text).collect::<Vec<_>>().join("\n"),
        },
        Value::Object(part) if part.contains_key("text") => last_text(&part["text"]),
        other => other.to_string(),
    }
}
