//! Fields of other servers that would change the result, and that Drover cannot honour.
//!
//! Many clients send them all with their defaults, so the value that turns each one off passes.

use schemars::Schema;
use serde_json::json;

use super::{Field, Object};
use crate::api::error::Result;
use Off::{Absent, AtLeast, AtMost, Because, Empty, Is, Word};

/// The values with which a field has no effect.
pub(crate) enum Off {
    Absent,
    /// The same, with the reason to give.
    Because(&'static str),
    Empty,
    /// This JSON, or a number equal to it.
    Is(&'static str),
    AtMost(f64),
    AtLeast(f64),
    /// One of these strings, or a list of them.
    Word(&'static [&'static str]),
}

pub(crate) type Table = &'static [(&'static str, Off)];

pub(crate) const GENERATION: Table = &[
    // OpenAI
    ("audio", Absent),
    ("modalities", Word(&["text"])),
    ("moderation", Absent),
    ("suffix", Empty),
    ("verbosity", Word(&["medium"])),
    ("web_search_options", Absent),
    // llama-server
    ("adaptive_target", AtMost(-f64::MIN_POSITIVE)),
    ("dynatemp_range", AtMost(0.0)),
    ("generation_prompt", Empty),
    ("grammar_lazy", Is("false")),
    ("grammar_triggers", Empty),
    ("image_data", Empty),
    ("lora", Empty),
    ("min_keep", AtMost(1.0)),
    ("mirostat", Is("0")),
    ("mirostat_mode", Is("0")),
    ("n_indent", Is("0")),
    ("post_sampling_probs", Is("false")),
    ("preserved_tokens", Empty),
    ("reasoning_budget_tokens", Is("-1")),
    ("reasoning_control", Is("false")),
    ("reasoning_format", Word(&["auto", "deepseek"])),
    ("response_fields", Empty),
    ("t_max_predict_ms", AtMost(0.0)),
    ("tfs_z", AtLeast(1.0)),
    ("thinking_budget_tokens", Is("-1")),
    ("top_a", Is("0")),
    ("top_n_sigma", AtMost(0.0)),
    // vLLM
    ("allowed_token_ids", Empty),
    ("bad_words", Empty),
    ("chat_template", Empty),
    ("documents", Empty),
    ("guided_whitespace_pattern", Absent),
    ("include_reasoning", Is("true")),
    ("length_penalty", Is("1")),
    ("logits_processors", Empty),
    ("logprob_token_ids", Empty),
    ("prompt_embeds", Absent),
    ("prompt_logprobs", Absent),
    ("repetition_detection", Empty),
    ("return_token_ids", Is("false")),
    ("return_tokens_as_token_ids", Is("false")),
    ("structural_tag", Absent),
    ("thinking_token_budget", Is("-1")),
    ("truncate_prompt_tokens", Absent),
    ("use_beam_search", Is("false")),
    ("vllm_xargs", Empty),
];

/// For routes whose prompt is a plain text.
pub(crate) const PLAIN_PROMPT: Table = &[
    ("add_special_tokens", Is("true")),
    ("continue_final_message", Is("false")),
    ("function_call", Word(&["none", "auto"])),
    ("functions", Empty),
    ("tools", Empty),
];

/// For routes that embed or rank.
pub(crate) const POOLING: Table = &[
    // Jina
    ("late_chunking", Is("false")),
    // TEI
    ("prompt_name", Empty),
    // vLLM
    ("add_special_tokens", Is("true")),
    ("chat_template", Empty),
    ("chat_template_kwargs", Empty),
    ("instruction", Empty),
    ("messages", Empty),
];

pub(crate) fn check(object: &Object, tables: &[Table]) -> Result<()> {
    let mut fields = tables.iter().copied().flatten();
    fields.try_for_each(|(key, off)| off.check(object.get(key)))
}

/// Adds the fields of `tables` to a request's schema, so that the document says what is refused.
pub(crate) fn describe(tables: &[Table]) -> impl FnMut(&mut Schema) {
    move |schema| {
        let fields = &mut schema.ensure_object()["properties"];
        for (key, off) in tables.iter().copied().flatten() {
            fields[key] = json!({"description": format!("Not supported: {}.", off.advice())});
        }
    }
}

impl Off {
    pub(crate) fn check(&self, field: Option<Field>) -> Result<()> {
        match field.filter(|&field| !self.matches(field)) {
            Some(field) => Err(field.unsupported(self.advice())),
            None => Ok(()),
        }
    }

    fn matches(&self, field: Field) -> bool {
        let number = field.raw().parse::<f64>().ok();
        match *self {
            Absent | Because(_) => false,
            Empty => field.is_empty(),
            Is(json) => field.raw() == json || number.is_some() && number == json.parse().ok(),
            AtMost(most) => number.is_some_and(|number| number <= most),
            AtLeast(least) => number.is_some_and(|number| number >= least),
            Word(words) => {
                let items = field.list(words.len()).unwrap_or_else(|_| vec![field]);
                items
                    .iter()
                    .all(|item| item.string().is_ok_and(|word| words.contains(&&*word)))
            }
        }
    }

    fn advice(&self) -> String {
        let value = match *self {
            Absent | Empty => return "leave it out".into(),
            Because(reason) => return reason.into(),
            Is(json) => json.into(),
            AtMost(number) | AtLeast(number) => number.floor().to_string(),
            Word(words) => words.join(" or "),
        };
        format!("leave it out, or set it to {value}")
    }
}
