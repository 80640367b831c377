//! Reads a chat request as the router does, so that a student knows the request when it comes.

use std::collections::BTreeSet;

use drover_engine::student::split_chat;
use drover_schema::Enumeration;
use serde_json::{Map, Value};

use crate::labels::scalar;

/// Where a request may list its labels.
const CHOICES: [&str; 3] = ["/choice", "/guided_choice", "/structured_outputs/choice"];
/// Where it may have a schema.
const SCHEMAS: [&str; 5] = [
    "/response_format/json_schema/schema",
    "/response_format/schema",
    "/json_schema",
    "/guided_json",
    "/structured_outputs/json",
];

/// What a request asks for, apart from its text.
#[derive(Clone)]
pub(super) struct Task {
    /// The digest of its other messages.
    pub instructions: String,
    /// The labels that it allows, if it says.
    pub labels: Option<Vec<String>>,
}

pub(super) struct Chat {
    pub task: Task,
    /// The last user message.
    pub text: String,
    /// An assistant's message that ended the chat, as in a file for fine-tuning.
    pub answer: Option<String>,
    /// The request, without that answer.
    pub body: Map<String, Value>,
}

impl Task {
    /// Names what is not the same in the two.
    pub(super) fn difference(&self, other: &Self) -> Option<&'static str> {
        let set = |task: &Self| task.labels.clone().map(BTreeSet::from_iter);
        match self.instructions == other.instructions {
            false => Some("instructions (all but the last user message)"),
            true => (set(self) != set(other)).then_some("labels"),
        }
    }
}

impl Chat {
    /// Takes a row in batch form, or a bare request.
    pub(super) fn read(mut fields: Map<String, Value>) -> Result<Self, String> {
        let mut body = match fields.shift_remove("body") {
            Some(Value::Object(body)) => body,
            _ => {
                let own = ["expect", "label", "custom_id", "id", "output_tokens"];
                fields.retain(|name, _| !own.contains(&name.as_str()));
                fields
            }
        };
        let messages = body.get_mut("messages").and_then(Value::as_array_mut);
        let messages = messages.ok_or("only chat requests, with `messages`, can be distilled")?;
        let answer = messages.pop_if(|message| message["role"] == "assistant");
        let answer = answer
            .map(|message| text(&message["content"]))
            .transpose()?;
        let texts = messages.iter().map(|message| text(&message["content"]));
        let texts: Vec<String> = texts.collect::<Result<_, _>>()?;
        let roles = (messages.iter()).map(|message| match message["role"].as_str() {
            Some("function") => "tool",
            role => role.unwrap_or_default(),
        });
        let turns: Vec<_> = roles.zip(texts.iter().map(String::as_str)).collect();
        let (text, instructions) = split_chat(&turns).ok_or("the request has no user message")?;
        let labels = allowed_labels(&Value::Object(body.clone()));
        Ok(Self {
            task: Task {
                instructions,
                labels,
            },
            text: text.into(),
            answer,
            body,
        })
    }
}

/// A message's content: a string, or text parts, which become its lines.
fn text(content: &Value) -> Result<String, String> {
    match content {
        Value::Null => Ok(String::new()),
        Value::String(text) => Ok(text.clone()),
        Value::Array(parts) => {
            let texts = (parts.iter()).map(|part| part.as_str().or(part["text"].as_str()));
            let texts: Option<Vec<&str>> = texts.collect();
            Ok(texts
                .ok_or("a student reads only text, not images, audio or files")?
                .join("\n"))
        }
        _ => Err("a message's `content` must be a text or a list of text parts".into()),
    }
}

fn allowed_labels(body: &Value) -> Option<Vec<String>> {
    let label = |value: &Value| value.as_str().map(String::from).or_else(|| scalar(value));
    let listed = |place: &&str| body.pointer(place)?.as_array()?.iter().map(label).collect();
    let in_schema = |place: &&str| Some(Enumeration::of(body.pointer(place)?)?.labels());
    (CHOICES.iter().find_map(listed)).or_else(|| SCHEMAS.iter().find_map(in_schema))
}
