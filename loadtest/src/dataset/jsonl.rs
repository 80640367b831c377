//! JSON Lines: OpenAI's batch form, bare request bodies, or prompts.

use serde_json::{Deserializer, Map, Value, value::RawValue};

use super::contents::{Contents, FileError};
use super::fields::UnusedFields;
use super::options::DatasetOptions;
use super::prompt::Prompt;
use super::row::OUTPUT_TOKENS;
use super::{Endpoint, Row};
use crate::score::Check;

struct Reader<'a> {
    prompt: &'a Prompt,
    options: &'a DatasetOptions,
    unused: UnusedFields,
}

/// Reads JSON Lines. It also takes rows that are indented over several lines, or gathered in a
/// list.
pub(super) fn read(
    text: &str,
    prompt: &Prompt,
    options: &DatasetOptions,
) -> Result<Contents, FileError> {
    let mut rows = Vec::new();
    let mut reader = Reader {
        prompt,
        options,
        unused: UnusedFields::default(),
    };
    for_each_value(text, |_, value| {
        rows.push(reader.row(value, rows.len())?);
        Ok(())
    })?;
    Ok(Contents {
        cells_sha256: None,
        warnings: reader.unused.warnings(),
        rows,
    })
}

/// Calls `take` with each row's line and value. Also reads rows that were indented over several
/// lines, or gathered in a list.
pub(super) fn for_each_value(
    text: &str,
    mut take: impl FnMut(usize, Value) -> Result<(), String>,
) -> Result<(), FileError> {
    let values: Result<Vec<&RawValue>, _> = match text.trim_start().starts_with('[') {
        true => serde_json::from_str(text),
        false => Deserializer::from_str(text).into_iter().collect(),
    };
    let values = values.map_err(|error| syntax_fault(text, &error))?;
    let (mut line, mut counted) = (1, 0);
    for value in values {
        let start = value.get().as_ptr().addr() - text.as_ptr().addr();
        line += text[counted..start].matches('\n').count();
        counted = start;
        let value = serde_json::from_str(value.get()).map_err(|error| cause(&error));
        (value.and_then(|value| take(line, value)))
            .map_err(|message| FileError::at(line, message))?;
    }
    Ok(())
}

fn syntax_fault(text: &str, error: &serde_json::Error) -> FileError {
    // A row that lacks its end is only noticed on a later line.
    let is_blank = |line: &str| line.trim().is_empty();
    let first = text.lines().find(|line| !is_blank(line));
    let is_indented = first.is_some_and(|line| line.trim() == "{" || line.trim().starts_with('['));
    let own_line = (1..).zip(text.lines()).find_map(|(number, line)| {
        let error = serde_json::from_str::<&RawValue>(line).err();
        Some((number, error.filter(|_| !is_indented && !is_blank(line))?))
    });
    let (line, error) = (own_line.as_ref()).map_or((error.line(), error), |(n, error)| (*n, error));
    let message = format!("not JSON at column {}: {}", error.column(), cause(error));
    FileError::at(line, message)
}

fn cause(error: &serde_json::Error) -> String {
    let text = error.to_string();
    text.split(" at line ").next().unwrap_or_default().into()
}

impl Reader<'_> {
    fn row(&mut self, value: Value, index: usize) -> Result<Row, String> {
        let mut fields = match value {
            Value::Object(fields) => fields,
            Value::String(_) => Map::from_iter([("prompt".into(), value)]),
            _ => return Err("a row must be an object or a text".into()),
        };
        let expect = fields.shift_remove("expect").unwrap_or_default();
        let is_misspelt = |name: &&String| name.to_lowercase().trim().starts_with("expect");
        if let Some(name) = fields.keys().find(is_misspelt) {
            return Err(format!("`{name}` would not be scored: name it `expect`"));
        }
        let id = (fields.shift_remove("custom_id")).or_else(|| fields.shift_remove("id"));
        let length = fields.shift_remove(OUTPUT_TOKENS);
        let mut row = self.request(fields, index)?;
        row.checks = Check::parse_all(&expect, self.options.rules())?;
        match length.or(row.body.shift_remove(OUTPUT_TOKENS)) {
            None | Some(Value::Null) => {}
            Some(Value::String(length)) => row.read_output_tokens(&length)?,
            Some(length) => row.read_output_tokens(&length.to_string())?,
        }
        match id {
            Some(Value::String(id)) => row.id = id,
            Some(Value::Number(id)) => row.id = id.to_string(),
            _ => {}
        }
        self.prompt.complete(&mut row);
        Ok(row)
    }

    fn request(&mut self, mut fields: Map<String, Value>, index: usize) -> Result<Row, String> {
        let row = match (fields.shift_remove("body"), fields.get("prompt")) {
            (Some(Value::Object(body)), _) => {
                let row = batch_row(index, &fields, body, self.prompt.endpoint)?;
                fields.retain(|name, _| name != "method" && name != "url");
                self.unused.drop(fields.into_iter().map(|(name, _)| name));
                row
            }
            (Some(_), _) => return Err("`body` must be an object".into()),
            (None, prompt) if fields.contains_key("messages") => {
                if prompt.is_some_and(Value::is_string) {
                    fields.shift_remove("prompt");
                    self.unused.drop(["prompt".into()]);
                }
                self.unused.check(&fields);
                Row::new(index, Endpoint::Chat, fields)
            }
            (None, Some(Value::String(text))) => {
                let mut row = self.prompt.plain(index, text);
                fields.shift_remove("prompt");
                self.unused.check(&fields);
                row.body.extend(fields);
                return Ok(row);
            }
            _ => return Err("a row needs a `body`, `messages`, or a text in `prompt`".into()),
        };
        let first = row.messages().and_then(|messages| messages.first());
        let own = first.and_then(|message| message["content"].as_str());
        match self.options.system.as_deref() {
            Some(system) if own != Some(system) => Err("a whole request takes no --system".into()),
            _ => Ok(row),
        }
    }
}

fn batch_row(
    index: usize,
    fields: &Map<String, Value>,
    body: Map<String, Value>,
    default_endpoint: Endpoint,
) -> Result<Row, String> {
    let is_post =
        |method: &Value| (method.as_str()).is_some_and(|m| m.eq_ignore_ascii_case("POST"));
    if !fields.get("method").is_none_or(is_post) {
        return Err("`method` must be POST".into());
    }
    if body.contains_key("expect") {
        return Err("`expect` belongs beside `body`, not in it".into());
    }
    let endpoint = match fields.get("url") {
        None => default_endpoint,
        Some(url) => {
            (url.as_str().unwrap_or_default().parse()).map_err(|why| format!("`url` {why}"))?
        }
    };
    let input = endpoint.input_field();
    match body.contains_key(input) {
        true => Ok(Row::new(index, endpoint, body)),
        false => Err(format!("`body` has no `{input}`")),
    }
}
