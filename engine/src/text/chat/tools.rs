//! The tools of a request, checked.

use foldhash::HashSet;
use serde_json::{Value, json};

use crate::text::{Chat, Error, Tool, ToolChoice};

const MAX_TOOLS: usize = 512;
pub(crate) const MAX_NAME_BYTES: usize = 256;

pub(crate) struct Function<'a> {
    pub tool: &'a Tool,
    pub parameters: Value,
}

impl Function<'_> {
    /// The function's definition, in the form of OpenAI's API, which templates expect.
    pub(crate) fn definition(&self) -> Value {
        let description = self.tool.description.as_deref().unwrap_or_default();
        json!({"type": "function", "function": {
            "name": self.tool.name, "description": description, "parameters": self.parameters,
        }})
    }
}

/// The functions that the model is told about.
pub(crate) fn offered(chat: &Chat) -> Result<Vec<Function<'_>>, Error> {
    let refuse = |message| Err(Error::request("tools", message));
    if chat.tools.len() > MAX_TOOLS {
        let count = chat.tools.len();
        return refuse(format!("there are {count} tools; the limit is {MAX_TOOLS}"));
    }
    let (mut functions, mut names) = (Vec::new(), HashSet::default());
    for tool in &chat.tools {
        let name = tool.name.as_str();
        let is_awkward = |c: char| c.is_control() || "\"\\[".contains(c);
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) || name.contains(is_awkward) {
            return refuse(format!(
                "the function name {name:?} must have 1 to {MAX_NAME_BYTES} bytes, and no quote, \
                 backslash, opening bracket or control character"
            ));
        }
        if !names.insert(name) {
            return refuse(format!("two functions are named {name:?}"));
        }
        let parameters = match tool.parameters_json.trim() {
            "" | "{}" => Ok(json!({"type": "object", "properties": {}})),
            text => serde_json::from_str(text),
        };
        match parameters {
            Ok(parameters @ Value::Object(_)) => functions.push(Function { tool, parameters }),
            Ok(_) => return refuse(format!("the parameters of {name:?} must be a JSON object")),
            Err(why) => return refuse(format!("the parameters of {name:?} cannot be read: {why}")),
        }
    }
    let missing = match &chat.tool_choice {
        ToolChoice::None => return Ok(Vec::new()),
        ToolChoice::Required if names.is_empty() => "a call, but there are no tools".to_owned(),
        ToolChoice::Named(name) if !names.contains(name.as_str()) => {
            format!("{name:?}, which is not among the tools")
        }
        _ => return Ok(functions),
    };
    let message = format!("tool_choice asks for {missing}");
    Err(Error::request("tool_choice", message))
}
