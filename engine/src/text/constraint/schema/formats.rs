//! What a grammar does with a string's `format`.

use drover_schema::Subschema;
use serde_json::{Value, json};

const ENFORCED: [&str; 10] = [
    "date",
    "date-time",
    "duration",
    "email",
    "hostname",
    "ipv4",
    "ipv6",
    "time",
    "uri",
    "uuid",
];
/// The rest of the formats in JSON Schema that a router checks.
const CHECKED_ONLY: [&str; 8] = [
    "idn-email",
    "iri",
    "iri-reference",
    "json-pointer",
    "regex",
    "relative-json-pointer",
    "uri-reference",
    "uri-template",
];

pub(super) fn is_checked_only(format: &Value) -> bool {
    CHECKED_ONLY.iter().any(|name| format == name)
}

/// The keyword that stands for a subschema's `format` in its grammar.
pub(super) fn keyword(subschema: &Subschema) -> Option<(&'static str, Value)> {
    let format = subschema.data("format").as_str()?;
    if ENFORCED.contains(&format) {
        return Some(("format", format.into()));
    }
    // Any other format is an annotation. Where nothing else describes the string, a model that is
    // not shown the schema needs a guide to write what pydantic will parse.
    let mut names = subschema.keywords.iter().map(|(name, _)| *name);
    if !names.all(|name| matches!(name, "type" | "format" | "minLength")) {
        return None;
    }
    Some(match format {
        "iri" | "multi-host-uri" => ("format", "uri".into()),
        "idn-email" | "name-email" => ("format", "email".into()),
        "ipvanyaddress" => ("anyOf", json!([{"format": "ipv4"}, {"format": "ipv6"}])),
        _ => ("pattern", pattern(format)?.into()),
    })
}

/// A pattern whose matches are in the format.
pub(super) fn pattern(format: &str) -> Option<String> {
    const HEX: &str = "[0-9a-f]";
    let uuid = |version: &str| {
        format!("^{HEX}{{8}}-{HEX}{{4}}-{version}{HEX}{{3}}-[89ab]{HEX}{{3}}-{HEX}{{12}}$")
    };
    Some(match format {
        "uuid" => uuid("[1-8]"),
        "uuid1" | "uuid3" | "uuid4" | "uuid5" | "uuid6" | "uuid7" | "uuid8" => uuid(&format[4..]),
        "base64" => "^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$".into(),
        "fraction" => "^-?[0-9]+(/[1-9][0-9]*)?$".into(),
        "json-pointer" => "^(/([^~]|~[01])*)?$".into(),
        _ => return None,
    })
}
