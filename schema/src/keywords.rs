//! Reads one subschema's keywords as people and generators write them.
//!
//! Real schemas mix drafts, and break their meta-schemas in ways that leave no doubt about what
//! they mean. Those are put right here.

use std::collections::HashSet;

use referencing::Draft;
use serde_json::{Map, Value};

/// What a keyword's value is.
#[derive(Clone, Copy)]
pub(crate) enum Holds {
    Data,
    Reference,
    One,
    List,
    Named,
}

/// A keyword that can make a value invalid, under its name in draft 2020-12.
pub(crate) struct Written<'a> {
    pub(crate) name: &'a str,
    pub(crate) holds: Holds,
    pub(crate) value: &'a Value,
}

/// The keywords that have an effect, in their order.
pub(crate) fn effective(given: &Map<String, Value>, draft: Draft) -> Vec<Written<'_>> {
    let hides_siblings = draft <= Draft::Draft7 && given.contains_key("$ref");
    let own_type = match given.get("type").and_then(Value::as_str) {
        Some("integer") => Some("number"),
        other => other,
    };
    let is_tuple = given.get("items").is_some_and(Value::is_array);
    let mut keywords = Vec::new();
    for (key, mut value) in given {
        let name = match key.as_str() {
            "items" if is_tuple => "prefixItems",
            "additionalItems" if is_tuple => "items",
            name => name,
        };
        let Some((about, holds)) = describe(name) else {
            continue;
        };
        let is_idle = match (name, value) {
            _ if hides_siblings => name != "$ref",
            ("const", _) => false,
            // zod writes these formats together with a pattern that says what it really means.
            ("format", _) if value == "time" || value == "regex" => given.contains_key("pattern"),
            // Draft 3 marked a property itself as required.
            ("required", Value::Bool(_)) | ("uniqueItems", Value::Bool(false)) => true,
            ("allOf" | "prefixItems", Value::Array(items)) if items.is_empty() => true,
            _ => value.is_null() || !draft.is_known_keyword(key),
        };
        if is_idle || own_type.zip(about).is_some_and(|(own, about)| own != about) {
            continue;
        }
        // Draft 4 made the plain bound exclusive with a flag.
        if let (Some(plain), Value::Bool(is_exclusive)) = (name.strip_prefix("exclusive"), value) {
            match given.get(&plain.to_lowercase()) {
                Some(bound) if *is_exclusive && bound.is_number() => value = bound,
                _ => continue,
            }
        }
        keywords.push(Written { name, holds, value });
    }
    keywords
}

/// The value of a keyword that holds data, with no name twice in a list of names.
pub(crate) fn data(name: &str, value: &Value) -> Value {
    let ("required" | "type", Value::Array(names)) = (name, value) else {
        return value.clone();
    };
    let mut seen = HashSet::new();
    let distinct = names.iter().filter(|name| seen.insert(*name));
    distinct.cloned().collect()
}

/// The type that a keyword is about, if it is about only one, and what it holds.
fn describe(name: &str) -> Option<(Option<&'static str>, Holds)> {
    use Holds::*;
    Some(match name {
        "$ref" | "$dynamicRef" | "$recursiveRef" => (None, Reference),
        "type" | "enum" | "const" => (None, Data),
        "allOf" | "anyOf" | "oneOf" => (None, List),
        "not" | "if" | "then" | "else" => (None, One),
        "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" | "multipleOf" => {
            (Some("number"), Data)
        }
        "minLength" | "maxLength" | "pattern" | "format" => (Some("string"), Data),
        "minItems" | "maxItems" | "uniqueItems" | "minContains" | "maxContains" => {
            (Some("array"), Data)
        }
        "prefixItems" => (Some("array"), List),
        "items" | "contains" | "unevaluatedItems" => (Some("array"), One),
        "required" | "minProperties" | "maxProperties" | "dependentRequired" => {
            (Some("object"), Data)
        }
        "additionalProperties" | "propertyNames" | "unevaluatedProperties" => (Some("object"), One),
        "properties" | "patternProperties" | "dependencies" | "dependentSchemas" => {
            (Some("object"), Named)
        }
        _ => return None,
    })
}
