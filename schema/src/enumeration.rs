//! Recognises a schema that only asks for one of some labels.

use serde_json::Value;

/// A chain of references may be a circle.
const MOST_REFERENCES: usize = 8;
/// For a label, and for the property's name. Either may be copied many times.
const LONGEST_TEXT: usize = 1024;

/// An enum, alone or as the only property of an object.
///
/// Other keywords are not read, so an instance must still be checked against the schema.
pub struct Enumeration<'a> {
    property: Option<&'a str>,
    values: Vec<&'a Value>,
}

impl<'a> Enumeration<'a> {
    /// `None` if the schema has any other shape.
    pub fn of(document: &'a Value) -> Option<Self> {
        let root = resolved(document, document)?;
        let (property, schema) = match root["properties"].as_object() {
            Some(properties) if properties.len() == 1 => {
                let (name, schema) = properties.iter().next()?;
                (Some(name.as_str()), resolved(document, schema)?)
            }
            Some(_) => return None,
            None => (None, root),
        };
        // An enum whose members have descriptions is written as a union of constants.
        let values = match schema.get("anyOf").or(schema.get("oneOf")) {
            Some(branches) => {
                let each = |branch| values(resolved(document, branch)?);
                let lists: Option<Vec<_>> = branches.as_array()?.iter().map(each).collect();
                // References could repeat one long list many times.
                lists.filter(|all| all.len() == 1 || all.iter().all(|it| it.len() == 1))?
            }
            None => vec![values(schema)?],
        };
        let values: Vec<_> = values.into_iter().flatten().collect();
        let is_label = |value: &&Value| match value {
            Value::String(text) => text.len() <= LONGEST_TEXT,
            other => !other.is_array() && !other.is_object(),
        };
        let fits = property.map_or(0, str::len) <= LONGEST_TEXT && values.iter().all(is_label);
        fits.then_some(Self { property, values })
    }

    /// Each value as a label: a string's text, or the JSON of a number or a boolean.
    pub fn labels(&self) -> Vec<String> {
        let label = |value: &&Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
        self.values.iter().map(label).collect()
    }

    /// For each label, the JSON text that gives it in the schema's shape.
    pub fn instances(&self) -> Vec<String> {
        let instance = |value: &&Value| match self.property {
            Some(name) => format!("{{{}: {value}}}", Value::from(name)),
            None => value.to_string(),
        };
        self.values.iter().map(instance).collect()
    }
}

fn values(schema: &Value) -> Option<&[Value]> {
    match schema.get("const") {
        Some(value) => Some(std::slice::from_ref(value)),
        None => schema["enum"].as_array().map(Vec::as_slice),
    }
}

/// Follows references within the document, and the `allOf` that older pydantic wraps them in.
fn resolved<'a>(document: &'a Value, mut schema: &'a Value) -> Option<&'a Value> {
    for _ in 0..MOST_REFERENCES {
        let all_of = schema["allOf"].as_array().map(Vec::as_slice);
        schema = match (schema["$ref"].as_str(), all_of) {
            (Some(reference), _) => document.pointer(reference.strip_prefix('#')?)?,
            (None, Some([only])) => only,
            _ => return Some(schema),
        };
    }
    None
}

#[test]
fn an_enum_is_found_in_the_shapes_that_clients_write() {
    use serde_json::json;
    let instances = |schema: Value| Some(Enumeration::of(&schema)?.instances().join(" "));
    let (labels, reference) = (json!({"enum": ["a", 1]}), json!({"$ref": "#/$defs/L"}));
    assert_eq!(Enumeration::of(&labels).unwrap().labels(), ["a", "1"]);
    assert_eq!(instances(labels.clone()).unwrap(), r#""a" 1"#);
    for property in [
        labels.clone(),
        json!({"allOf": [reference]}),
        json!({"oneOf": [{"const": "a"}, {"enum": [1]}]}),
    ] {
        let schema = json!({"properties": {"k\"": property}, "$defs": {"L": labels}});
        assert_eq!(instances(schema).unwrap(), r#"{"k\"": "a"} {"k\"": 1}"#);
    }
    for other in [
        json!({"properties": {"k": labels, "why": {}}}),
        json!({"anyOf": [labels, {"type": "null"}]}),
        json!({"items": labels}),
        json!({"enum": [[], "a"]}),
        json!({"enum": ["a".repeat(LONGEST_TEXT + 1)]}),
        json!({"$ref": "#"}),
    ] {
        assert_eq!(instances(other), None);
    }
}
