//! `tojson` as transformers defines it: Python's `json.dumps`, without escapes for HTML.

use minijinja::value::{Kwargs, Serde, ValueKind};
use minijinja::{Error, ErrorKind, Value};

use super::growth::{MAX_DEPTH, MAX_OUTPUT_BYTES};
use crate::text::escape::is_escape_mark;

struct JsonWriter {
    text: String,
    ensure_ascii: bool,
    sort_keys: bool,
    indent: Option<String>,
    after_item: String,
    after_key: String,
}

impl Default for JsonWriter {
    fn default() -> Self {
        Self {
            text: String::new(),
            ensure_ascii: false,
            sort_keys: false,
            indent: None,
            after_item: ", ".into(),
            after_key: ": ".into(),
        }
    }
}

/// JSON on one line, with a space after each comma and colon, as models saw it in training.
pub(crate) fn to_python_json(value: &serde_json::Value) -> String {
    let mut writer = JsonWriter::default();
    match writer.value(&Value::from(Serde(value)), 0) {
        Ok(()) => writer.text,
        Err(_) => value.to_string(),
    }
}

pub(super) fn filter(
    value: &Value,
    ensure_ascii: Option<Value>,
    indent: Option<Value>,
    kwargs: Kwargs,
) -> Result<String, Error> {
    let argument = |name, positional: Option<Value>| -> Result<_, Error> {
        let given = kwargs.get::<Option<Value>>(name)?.or(positional);
        Ok(given.filter(|value| !value.is_none()))
    };
    let mut writer = JsonWriter {
        ensure_ascii: argument("ensure_ascii", ensure_ascii)?.is_some_and(|v| v.is_true()),
        sort_keys: argument("sort_keys", None)?.is_some_and(|v| v.is_true()),
        ..JsonWriter::default()
    };
    if let Some(indent) = argument("indent", indent)? {
        writer.after_item = ",".into();
        writer.indent = Some(match indent.as_i64() {
            Some(width) => " ".repeat(width.clamp(0, 256) as usize),
            None => indent.to_string(),
        });
    }
    if let Some(separators) = argument("separators", None)? {
        writer.after_item = separators.get_item_by_index(0)?.to_string();
        writer.after_key = separators.get_item_by_index(1)?.to_string();
    }
    kwargs.assert_all_used()?;
    writer.value(value, 0)?;
    Ok(writer.text)
}

impl JsonWriter {
    fn value(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        let refuse = |why: String| Err(Error::new(ErrorKind::InvalidOperation, why));
        if depth > MAX_DEPTH || self.text.len() > MAX_OUTPUT_BYTES {
            return refuse("the value is too large or too deep for tojson".into());
        }
        match value.kind() {
            ValueKind::None => self.text.push_str("null"),
            ValueKind::Bool => self.text.push_str(&value.is_true().to_string()),
            ValueKind::Number if value.is_integer() => self.text.push_str(&value.to_string()),
            ValueKind::Number => self.text.push_str(&float(f64::try_from(value.clone())?)),
            ValueKind::String => self.string(&value.to_string()),
            ValueKind::Seq | ValueKind::Iterable => {
                let items = value.try_iter()?;
                self.list(['[', ']'], items, depth, |this, v| {
                    this.value(&v, depth + 1)
                })?;
            }
            ValueKind::Map => {
                let mut keys: Vec<Value> = value.try_iter()?.collect();
                if self.sort_keys {
                    keys.sort();
                }
                self.list(['{', '}'], keys.into_iter(), depth, |this, key| {
                    this.string(&key.to_string());
                    this.text.push_str(&this.after_key);
                    this.value(&value.get_item(&key)?, depth + 1)
                })?;
            }
            kind => return refuse(format!("tojson cannot write a value that is {kind}")),
        }
        Ok(())
    }

    fn list(
        &mut self,
        [open, close]: [char; 2],
        items: impl Iterator<Item = Value>,
        depth: usize,
        write: impl Fn(&mut Self, Value) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.text.push(open);
        let mut any = false;
        for item in items {
            if std::mem::replace(&mut any, true) {
                self.text.push_str(&self.after_item);
            }
            self.new_line(depth + 1);
            write(self, item)?;
        }
        if any {
            self.new_line(depth);
        }
        self.text.push(close);
        Ok(())
    }

    fn new_line(&mut self, depth: usize) {
        if let Some(indent) = &self.indent {
            self.text.push('\n');
            self.text.push_str(&indent.repeat(depth));
        }
    }

    fn string(&mut self, text: &str) {
        for letter in serde_json::Value::from(text).to_string().chars() {
            if self.ensure_ascii && letter > '~' && !is_escape_mark(letter) {
                for unit in letter.encode_utf16(&mut [0; 2]) {
                    self.text.push_str(&format!("\\u{unit:04x}"));
                }
            } else {
                self.text.push(letter);
            }
        }
    }
}

/// A float as Python writes it. Rust uses an exponent at the same sizes, but Python signs and pads
/// it.
fn float(number: f64) -> String {
    let text = format!("{number:?}");
    match text.split_once('e').map(|(m, e)| (m, e.parse::<i32>())) {
        Some((mantissa, Ok(exponent))) => format!("{mantissa}e{exponent:+03}"),
        _ => text.replace("inf", "Infinity"),
    }
}
