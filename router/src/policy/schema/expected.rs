//! The form that a request asks its answer to have: a format, and the schemas of its tools.

use std::collections::HashMap;

use drover_proto::v1::{GenerateRequest, generate_request::Prompt, output_format::Kind};
use regex::{Regex, RegexBuilder};
use serde::de::IgnoredAny;

use super::{admits, blocking};

const LARGEST_REGEX_BYTES: usize = 16 << 20;

#[derive(Default)]
pub(crate) struct Expected {
    /// The format to check, or `None` where the worker's grammar guarantees it.
    format: Option<Kind>,
    /// The final assistant message, which the answer continues.
    prefill: String,
    /// The schema of each tool that has one, by its name.
    tools: HashMap<String, String>,
}

impl Expected {
    /// Reads the request. `is_upstream` is for an upstream's answer, which no grammar of ours
    /// constrained.
    pub(crate) fn new(request: &GenerateRequest, is_upstream: bool) -> Self {
        let (messages, tools) = match &request.prompt {
            Some(Prompt::Chat(chat)) => (&chat.messages[..], &chat.tools[..]),
            _ => Default::default(),
        };
        let prefill = messages.last().filter(|last| last.role == "assistant");
        let may_stop = !request.stop.is_empty() || !request.stop_token_ids.is_empty();
        let may_break = is_upstream || may_stop;
        let format = request.format.as_ref().and_then(|it| it.kind.as_ref());
        let format = format.filter(|kind| may_break || matches!(kind, Kind::JsonSchema(_)));
        let prefill = format.and(prefill).and_then(|last| last.content.clone());
        let tools = (tools.iter())
            .filter(|tool| !tool.parameters_json.is_empty())
            .map(|tool| (tool.name.clone(), tool.parameters_json.clone()));
        Self {
            format: format.cloned(),
            prefill: prefill.unwrap_or_default(),
            tools: tools.collect(),
        }
    }

    /// Whether an answer's text must be kept for [`Self::admits_text`].
    pub(crate) fn checks_text(&self) -> bool {
        self.format.is_some()
    }

    pub(crate) fn admits_text(&self, text: &str) -> bool {
        match &self.format {
            // A worker completes JSON that the client began, and starts afresh after other text.
            Some(Kind::JsonSchema(schema)) => {
                let prefill = after_reasoning(&self.prefill);
                admits(schema, text)
                    || !prefill.is_empty() && admits(schema, &[prefill, text].concat())
            }
            Some(Kind::Choice(choice)) => choice.labels.iter().any(|label| label == text),
            Some(Kind::Regex(pattern)) => {
                blocking(|| whole_match(pattern).is_some_and(|regex| regex.is_match(text)))
            }
            Some(Kind::Grammar(_)) | None => true,
        }
    }

    pub(crate) fn admits_call(&self, name: &str, arguments: &str) -> bool {
        match self.tools.get(name) {
            Some(schema) => admits(schema, arguments),
            None => serde_json::from_str::<IgnoredAny>(arguments).is_ok(),
        }
    }
}

fn after_reasoning(text: &str) -> &str {
    let thoughts = text.trim_start().strip_prefix("<think>");
    thoughts.map_or(text, |rest| {
        rest.split_once("</think>").map_or("", |(_, answer)| answer)
    })
}

/// Compiles a request's `regex`. As in workers, `\d` and `\w` are ASCII.
fn whole_match(pattern: &str) -> Option<Regex> {
    let (mut ascii, mut characters) = (String::new(), pattern.chars());
    while let Some(character) = characters.next() {
        match (character == '\\').then(|| characters.next()).flatten() {
            Some('d') => ascii += "[0-9]",
            Some('D') => ascii += "[^0-9]",
            Some('w') => ascii += "[0-9A-Za-z_]",
            Some('W') => ascii += "[^0-9A-Za-z_]",
            escaped => ascii.extend([character].into_iter().chain(escaped)),
        }
    }
    let mut builder = RegexBuilder::new(&format!("^(?:{ascii})$"));
    builder.size_limit(LARGEST_REGEX_BYTES).build().ok()
}
