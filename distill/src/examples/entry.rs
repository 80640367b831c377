//! Finds the text and the label in one entry of a file.

use drover_loadtest::report::quoted;
use drover_loadtest::{Entry, Format};
use serde_json::{Map, Value};

use super::request::{Chat, Task};
use crate::labels::{scalar, unwrapped};

/// How to read a file of examples.
#[derive(Clone, Debug, Default)]
pub struct ReadOptions {
    /// Without one, it is taken from the file's name and its first characters.
    pub format: Option<Format>,
    /// The column or field with the text. By default `text`, or a request's last user message.
    pub text: Option<String>,
    /// The column or field with the label. By default `label`, or what a request expects.
    pub label: Option<String>,
    /// Every label. By default those that the requests allow, or else those that the rows have.
    pub labels: Vec<String>,
    /// Whether a teacher will label the texts, so that rows need no label.
    pub has_teacher: bool,
    /// Decides which texts train the student and which calibrate it.
    pub seed: u64,
}

pub(crate) struct Row {
    pub line: usize,
    pub text: String,
    /// As it is spelled in the file.
    pub label: Option<String>,
    /// A chat request's body.
    pub request: Option<Map<String, Value>>,
}

pub(super) struct Reader<'a> {
    options: &'a ReadOptions,
    /// What the first request asks for, and its line. All the others must ask the same.
    pub task: Option<(usize, Task)>,
    /// The first row that is not a request.
    plain_line: Option<usize>,
}

impl<'a> Reader<'a> {
    pub(super) fn new(options: &'a ReadOptions) -> Self {
        Self {
            options,
            task: None,
            plain_line: None,
        }
    }

    /// The columns that a table must have.
    pub(super) fn columns(&self) -> Vec<&'a str> {
        let options = self.options;
        let label = options.label.as_deref();
        let label = label.or((!options.has_teacher).then_some("label"));
        let text = options.text.as_deref().unwrap_or("text");
        [text].into_iter().chain(label).collect()
    }

    pub(super) fn row(&mut self, entry: Entry) -> Result<Row, String> {
        let (line, mut fields) = (entry.line, entry.fields);
        let mut row = Row {
            line,
            text: String::new(),
            label: self.label(&fields)?,
            request: None,
        };
        if is_request(&fields) && self.options.text.is_none() {
            // The label must not reach a teacher as a field of the request.
            let label = self.options.label.as_deref();
            fields.retain(|name, _| !label.is_some_and(|label| name.eq_ignore_ascii_case(label)));
            let chat = Chat::read(fields)?;
            self.check_task(line, chat.task)?;
            row.label = row.label.or(chat.answer.as_deref().map(unwrapped));
            (row.text, row.request) = (chat.text, Some(chat.body));
        } else {
            row.text = self.text(&fields)?;
            self.plain_line.get_or_insert(line);
        }
        match (&self.task, self.plain_line) {
            (Some((request, _)), Some(plain)) => Err(format!(
                "line {request} is a chat request and line {plain} is not; keep to one form"
            )),
            _ => Ok(row),
        }
    }

    fn check_task(&mut self, line: usize, task: Task) -> Result<(), String> {
        let (first_line, first) = self.task.get_or_insert_with(|| (line, task.clone()));
        match first.difference(&task) {
            None => Ok(()),
            Some(what) => Err(format!(
                "this request's {what} differ from those on line {first_line}. A student learns \
                 one task, so put each task in a file of its own"
            )),
        }
    }

    fn text(&self, fields: &Map<String, Value>) -> Result<String, String> {
        let name = self.options.text.as_deref();
        let found = match name {
            Some(name) => field(fields, name),
            None => field(fields, "text").or(field(fields, "prompt")),
        };
        let name = quoted([name.unwrap_or("text")]);
        match found {
            Some(Value::Null) => Ok(String::new()),
            Some(value) => scalar(value).ok_or_else(|| format!("{name} must be a text")),
            None if is_request(fields) => {
                Err("a request's text is its last user message, so leave out --text".into())
            }
            None => Err(format!(
                "no field is named {name} among {}; name the text's with --text",
                quoted(fields.keys())
            )),
        }
    }

    fn label(&self, fields: &Map<String, Value>) -> Result<Option<String>, String> {
        let name = self.options.label.as_deref();
        let found = match name {
            Some(name) => field(fields, name).map(|value| (name, value)),
            None => (["expect", "label"].into_iter()).find_map(|it| Some((it, field(fields, it)?))),
        };
        let label = match found {
            None | Some((_, Value::Null)) => return Ok(None),
            Some(("expect", value)) => expected(value),
            Some((_, value)) => scalar(value),
        };
        match (label, found) {
            (None, Some((name, _))) if !self.options.has_teacher => {
                Err(format!("{} must hold exactly one label", quoted([name])))
            }
            (label, _) => Ok(label.filter(|label| !label.is_empty())),
        }
    }
}

fn is_request(fields: &Map<String, Value>) -> bool {
    let has = |name, is_shaped: fn(&Value) -> bool| fields.get(name).is_some_and(is_shaped);
    has("body", Value::is_object) || has("messages", Value::is_array)
}

/// The field of that name, in any case.
fn field<'a>(fields: &'a Map<String, Value>, name: &str) -> Option<&'a Value> {
    let alike = |(key, _): &(&String, _)| key.trim().to_lowercase() == name.to_lowercase();
    (fields.get(name)).or_else(|| Some(fields.iter().find(alike)?.1))
}

/// The label in one of the load tester's expectations.
fn expected(expect: &Value) -> Option<String> {
    fn only(value: &Value) -> Option<(&str, &Value)> {
        let fields = value.as_object().filter(|fields| fields.len() == 1)?;
        fields.iter().next().map(|(key, value)| (&key[..], value))
    }
    let value = match only(expect) {
        None => expect,
        Some(("json", fields)) => only(fields)?.1,
        Some(("exact" | "contains", Value::Array(list))) if list.len() == 1 => &list[0],
        Some(("exact" | "contains", value)) => value,
        Some(_) => return None,
    };
    scalar(value).as_deref().map(unwrapped)
}
