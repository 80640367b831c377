//! What a client asks for.

/// A conversation to be answered.
#[derive(Clone, Debug)]
pub struct Chat {
    /// The conversation so far.
    pub messages: Vec<Message>,
    /// The functions that the model may call.
    pub tools: Vec<Tool>,
    /// Whether it may or must call one.
    pub tool_choice: ToolChoice,
    /// Lets one answer hold several calls. On by default.
    pub parallel_calls: bool,
    /// Further variables for the template.
    pub template_kwargs: serde_json::Map<String, serde_json::Value>,
    /// What the template's `strftime_now` sees, in UTC.
    pub unix_seconds: i64,
    /// Opens the assistant's turn, or continues a final assistant message. On by default.
    pub add_generation_prompt: bool,
}

impl Default for Chat {
    fn default() -> Self {
        Self {
            messages: Vec::new(),
            tools: Vec::new(),
            tool_choice: ToolChoice::Auto,
            parallel_calls: true,
            template_kwargs: serde_json::Map::new(),
            unix_seconds: 0,
            add_generation_prompt: true,
        }
    }
}

/// One message of a conversation, as in OpenAI's chat API.
#[derive(Clone, Debug, Default)]
pub struct Message {
    /// `system`, `user`, `assistant` or `tool`.
    pub role: String,
    /// Its text. An assistant's message with tool calls may have none.
    pub content: Option<String>,
    /// The name of its author, if the client gave one.
    pub name: Option<String>,
    /// The reasoning that came before an assistant's answer.
    pub reasoning_content: Option<String>,
    /// The calls that an assistant's message made.
    pub tool_calls: Vec<ToolCall>,
    /// In a tool's message, the id of the call that it answers.
    pub tool_call_id: Option<String>,
}

impl Message {
    /// A message with only text.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self {
            role: role.into(),
            content: Some(content.into()),
            ..Self::default()
        }
    }

    pub(super) fn text(&self) -> &str {
        self.content.as_deref().unwrap_or_default()
    }
}

/// A call that the assistant made earlier.
#[derive(Clone, Debug, Default)]
pub struct ToolCall {
    /// The id by which the call's result refers to it.
    pub id: String,
    /// The function's name.
    pub name: String,
    /// Its arguments, as JSON text.
    pub arguments_json: String,
}

/// A function that the model may call.
#[derive(Clone, Debug, Default)]
pub struct Tool {
    /// The name by which the model calls it.
    pub name: String,
    /// What it does, for the model to read.
    pub description: Option<String>,
    /// A JSON schema, or empty for a function without arguments.
    pub parameters_json: String,
    /// Whether to refuse a schema that cannot be enforced in full.
    pub strict: bool,
}

/// Whether the model calls a tool, as in OpenAI's `tool_choice`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ToolChoice {
    /// The model decides.
    #[default]
    Auto,
    /// The model is not told of the tools.
    None,
    /// The model must call at least one.
    Required,
    /// The model must call this function, once.
    Named(String),
}

/// The shape that an answer must have.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// JSON that meets this JSON schema.
    JsonSchema(String),
    /// Exactly one of these labels.
    Choice(Vec<String>),
    /// Text that this regular expression matches in full.
    Regex(String),
    /// A grammar in llama.cpp's notation.
    Gbnf(String),
}
