//! OpenAI's input and instructions, as the text that a model is to judge.

use std::collections::HashMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::json_text;
use crate::api::{
    error::Result,
    request::{Field, Lazy, Shape},
};

/// A text, or a conversation. The model reads a conversation as a transcript.
#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "a string or a list of items")]
#[schemars(untagged)]
pub(super) enum DecisionInput<'a> {
    String(String),
    #[serde(borrow)]
    List(Vec<Lazy<'a, DecisionItem<'a>>>),
}

/// A message, a call to a tool, or a call's output.
#[derive(Deserialize, JsonSchema)]
pub(super) struct DecisionItem<'a> {
    /// By default, `message`.
    #[serde(rename = "type")]
    kind: Option<ItemKind>,
    /// A message's author.
    role: Option<Role>,
    /// A message's text.
    #[serde(borrow)]
    content: Option<DecisionText<'a>>,
    /// Whether an assistant's message is commentary or its final answer.
    phase: Option<String>,
    /// Ties a call to its output.
    call_id: Option<Lazy<'a, String>>,
    /// The tool that is called.
    name: Option<String>,
    /// The namespace of that tool.
    namespace: Option<String>,
    /// A function call's arguments.
    arguments: Option<String>,
    /// A custom tool call's input.
    input: Option<String>,
    /// What a call returned.
    output: Option<DecisionText<'a>>,
    /// How far a call or its output has come.
    status: Option<String>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(
    rename_all = "snake_case",
    expecting = "message, function_call, custom_tool_call or either call's output"
)]
#[schemars(inline)]
enum ItemKind {
    Message,
    FunctionCall,
    FunctionCallOutput,
    CustomToolCall,
    CustomToolCallOutput,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(
    rename_all = "snake_case",
    expecting = "user, assistant, system or developer"
)]
#[schemars(inline)]
enum Role {
    User,
    Assistant,
    System,
    Developer,
}

/// A text, or parts that become its lines.
#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "a string or a list of parts")]
#[schemars(untagged)]
pub(super) enum DecisionText<'a> {
    String(String),
    #[serde(borrow)]
    List(Vec<Lazy<'a, DecisionPart<'a>>>),
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct DecisionPart<'a> {
    /// `input_text`, `output_text`, `refusal` or `input_json`. Images are refused.
    #[serde(rename = "type", borrow)]
    kind: Lazy<'a, String>,
    /// With `input_text` and `output_text`.
    text: Option<String>,
    /// With `refusal`.
    refusal: Option<String>,
    /// With `input_json`: an object or a list.
    data: Option<Field<'a>>,
}

impl DecisionText<'_> {
    pub(super) fn into_text(self) -> Result<String> {
        match self {
            Self::String(text) => Ok(text),
            Self::List(parts) => {
                let lines: Result<Vec<_>> = parts.into_iter().map(part_text).collect();
                Ok(lines?.join("\n"))
            }
        }
    }
}

fn part_text<'a>(field: Lazy<'a, DecisionPart<'a>>) -> Result<String> {
    let (part, object) = (field.read()?, field.object()?);
    match &*part.kind.read()? {
        "input_text" | "output_text" => object.required("text", part.text),
        "refusal" => object.required("refusal", part.refusal),
        "input_json" => match object.required("data", part.data)? {
            data if matches!(data.shape(), Shape::Object | Shape::List) => json_text(data),
            data => Err(data.invalid("must be an object or a list")),
        },
        "input_image" => Err(field.unsupported("Drover reads only text, and this is an image")),
        _ => Err((part.kind).invalid("must be input_text, output_text, refusal or input_json")),
    }
}

impl<'a> Lazy<'a, DecisionInput<'a>> {
    /// A lone message from the user is the same input as its text.
    pub(super) fn into_text(self) -> Result<String> {
        let items = match self.read()? {
            DecisionInput::String(text) => return Ok(text),
            DecisionInput::List(items) => items,
        };
        self.not_empty()?;
        let mut tools = HashMap::new();
        let entries: Result<Vec<_>> = items.into_iter().map(|it| entry(it, &mut tools)).collect();
        Ok(match &entries?[..] {
            [(heading, text)] if heading == "User" => text.clone(),
            entries => {
                let line = |(heading, text): &(String, String)| format!("{heading}: {text}");
                Vec::from_iter(entries.iter().map(line)).join("\n")
            }
        })
    }
}

/// An item's heading and text in the transcript. `tools` has each earlier call's name, by its id.
fn entry<'a>(
    field: Lazy<'a, DecisionItem<'a>>,
    tools: &mut HashMap<String, String>,
) -> Result<(String, String)> {
    let (item, object) = (field.read()?, field.object()?);
    let (heading, text) = match item.kind.unwrap_or(ItemKind::Message) {
        ItemKind::Message => {
            let heading = match object.required("role", item.role)? {
                Role::User => "User",
                Role::Assistant => "Assistant",
                Role::System => "System",
                Role::Developer => "Developer",
            };
            let text = object.required("content", item.content)?.into_text()?;
            (heading.to_owned(), text)
        }
        kind @ (ItemKind::FunctionCall | ItemKind::CustomToolCall) => {
            let namespace = item.namespace.map(|it| it + ".").unwrap_or_default();
            let name = namespace + &object.required("name", item.name)?;
            let heading = format!("Call to {name}");
            tools.insert(object.required("call_id", item.call_id)?.read()?, name);
            match kind {
                ItemKind::FunctionCall => (heading, object.required("arguments", item.arguments)?),
                _ => (heading, object.required("input", item.input)?),
            }
        }
        ItemKind::FunctionCallOutput | ItemKind::CustomToolCallOutput => {
            let id = object.required("call_id", item.call_id)?;
            let name = tools.get(&id.read()?);
            let name = name.ok_or_else(|| id.invalid("is not the id of an earlier call"))?;
            let text = object.required("output", item.output)?.into_text()?;
            (format!("Output of {name}"), text)
        }
    };
    let note = item.phase.or(item.status);
    Ok(
        match note.filter(|it| it != "completed" && it != "final_answer") {
            Some(note) => (format!("{heading} ({note})"), text),
            None => (heading, text),
        },
    )
}
