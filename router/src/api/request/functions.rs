//! How clients write functions. The chat API nests a function's fields under `function`; the
//! Responses API does not.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Field, Lazy, List, Text, format};
use crate::api::{error::Result, limits, openapi::Either};

pub(crate) type Tools<'a> = Lazy<'a, List<Tool<'a>, { limits::TOOLS }>>;
pub(crate) type Tool<'a> = Lazy<'a, Either<Function<'a, Definition<'a>>, Namespace<'a>>>;
/// A function's fields, nested or not.
pub(crate) type Function<'a, T> = Either<Nested<'a, T>, T>;
pub(crate) type Name<'a> = Lazy<'a, Text<{ limits::TOOL_NAME_BYTES }, 1>>;

#[derive(Deserialize, JsonSchema)]
#[serde(bound = "")]
#[schemars(inline)]
pub(crate) struct Nested<'a, T> {
    #[serde(rename = "type", borrow)]
    #[schemars(extend("enum" = ["function", null]))]
    kind: Option<Lazy<'a, String>>,
    #[schemars(required)]
    function: Option<Lazy<'a, T>>,
}

/// A function that the model may call.
#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "FunctionDefinition")]
pub(crate) struct Definition<'a> {
    /// Letters, digits and `_-.:/`.
    #[serde(borrow)]
    pub name: Name<'a>,
    pub description: Option<String>,
    /// The JSON schema of its arguments.
    pub parameters: Option<format::Schema<'a>>,
    pub strict: Option<bool>,
}

/// A group of functions, with the `type` `namespace`. Only the Responses API takes it.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Namespace<'a> {
    #[serde(borrow)]
    pub name: Name<'a>,
    pub tools: List<Lazy<'a, Function<'a, Definition<'a>>>, { limits::TOOLS }>,
    pub description: Option<String>,
}

/// Whether the model must call a tool, and which tools it may call.
#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "an object")]
#[schemars(untagged)]
pub(crate) enum ToolChoice<'a> {
    String(#[serde(borrow)] Lazy<'a, Mode>),
    Object(Lazy<'a, Either<Function<'a, Reference<'a>>, Allowance<'a>>>),
}

#[derive(Deserialize, JsonSchema)]
#[serde(
    rename_all = "snake_case",
    expecting = "auto, none, required or a function"
)]
#[schemars(rename = "ToolMode")]
pub(crate) enum Mode {
    Auto,
    None,
    Required,
    /// The same as `required`.
    Any,
}

/// One of the request's functions or, with the `type` `namespace`, one of its namespaces.
#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "FunctionReference")]
pub(crate) struct Reference<'a> {
    #[serde(borrow)]
    pub name: Name<'a>,
    /// Needed only if several namespaces have a function of that name.
    pub namespace: Option<Name<'a>>,
}

type Allowance<'a> = Either<NestedAllowed<'a>, AllowedTools<'a>>;

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
pub(crate) struct NestedAllowed<'a> {
    #[serde(borrow)]
    #[schemars(required)]
    pub allowed_tools: Option<Lazy<'a, AllowedTools<'a>>>,
}

/// Keeps only some of the request's tools. The `type` of the choice is `allowed_tools`.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct AllowedTools<'a> {
    #[serde(borrow)]
    pub tools: List<Lazy<'a, Function<'a, Reference<'a>>>, { limits::TOOLS }>,
    pub mode: Lazy<'a, Mode>,
}

impl<'a, T> Nested<'a, T> {
    /// The function's fields: those under `function`, or else `flat`.
    pub(crate) fn or(self, flat: Lazy<'a, T>) -> Result<Lazy<'a, T>> {
        if let Some(kind) = self.kind
            && kind.read()? != "function"
        {
            return Err(kind.unsupported("the only type of tool is function"));
        }
        Ok(self.function.unwrap_or(flat))
    }
}

pub(crate) fn function<'a, T: Deserialize<'a>>(field: Lazy<'a, Function<'a, T>>) -> Result<T> {
    let (nested, flat) = field.split();
    nested.read()?.or(flat)?.read()
}

pub(crate) fn has_type(field: Field, wanted: &str) -> Result<bool> {
    let kind = field.parse::<Nested<()>>()?.kind;
    Ok(super::optional(kind)?.is_some_and(|kind| kind == wanted))
}

/// Checks a function's name, which is written into prompts and grammars unquoted.
pub(crate) fn name(field: Name) -> Result<String> {
    let name = field.read()?.0;
    let is_allowed = |c: char| c.is_alphanumeric() || "_-.:/".contains(c);
    if !name.chars().all(is_allowed) {
        return Err(field.invalid("may hold only letters, digits and _ - . : /"));
    }
    Ok(name)
}
