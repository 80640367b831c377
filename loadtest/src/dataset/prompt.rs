//! Makes a request of a row's cells, by the templates in `--prompt`, `--system` and `--body`.

use serde_json::{Map, Value, json};

use super::options::DatasetOptions;
use super::template::Template;
use super::{Endpoint, Row};

/// A `--body` field that is never filled, because its double braces are Jinja for the server.
const CHAT_TEMPLATE: &str = "chat_template";

#[derive(Debug, Default)]
pub(super) struct Prompt {
    /// Where a row goes unless it names a route itself.
    pub endpoint: Endpoint,
    /// The template of the user's message, or `None` if `body` has the messages.
    user: Option<Template>,
    system: Option<Template>,
    /// The fields of `--body` that have double braces.
    body: Map<String, Value>,
    /// Each column that is named, once, with the first flag that names it.
    columns: Vec<(String, &'static str)>,
}

impl Prompt {
    /// Parses the templates. Without `--prompt`, the user's message is the cell of
    /// `default_column`.
    pub(super) fn new(
        options: &DatasetOptions,
        body: &Map<String, Value>,
        endpoint: Endpoint,
        default_column: &str,
    ) -> Result<Self, String> {
        let default = format!("{{{{{default_column}}}}}");
        let text = options.prompt.as_deref().unwrap_or(&default);
        let user = Template::parse(text);
        if user.columns().next().is_none() {
            return Err("--prompt names no column: put one in double braces, as {{text}}".into());
        }
        if user.fill(|_| "").matches("{{").count() > text.matches("\\{{").count() {
            return Err("--prompt has a {{ without its }}".into());
        }
        let mut prompt = Self::without_user(options, body, endpoint);
        if !prompt.body.contains_key(endpoint.input_field()) || prompt.columns.is_empty() {
            let others = std::mem::take(&mut prompt.columns);
            prompt.name(&user, "--prompt");
            (others.into_iter()).for_each(|(column, flag)| prompt.name_one(&column, flag));
            prompt.user = Some(user);
        }
        Ok(prompt)
    }

    /// A prompt for rows that bring their own text. Refuses a template that names a column.
    pub(super) fn fixed(
        options: &DatasetOptions,
        body: &Map<String, Value>,
        endpoint: Endpoint,
    ) -> Result<Self, String> {
        let prompt = Self::without_user(options, body, endpoint);
        match prompt.columns.first() {
            None => Ok(prompt),
            Some((column, flag)) => Err(format!(
                "has no columns, but {flag} names {{{{{column}}}}}. To send the braces \
                 themselves, put a backslash before them"
            )),
        }
    }

    /// A prompt whose system message is sent as it is written.
    pub(super) fn literal(system: Option<&str>) -> Self {
        Self {
            system: system.map(Template::literal),
            ..Self::default()
        }
    }

    /// The names of the fields of `body` that are filled here, and so differ from what was typed.
    pub(super) fn filled_fields(body: &Map<String, Value>) -> impl Iterator<Item = &String> {
        let has_braces = |value| strings(value).iter().any(|text| text.contains("{{"));
        (body.iter())
            .filter(move |(name, value)| *name != CHAT_TEMPLATE && has_braces(value))
            .map(|(name, _)| name)
    }

    pub(super) fn columns(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|(column, _)| column.as_str())
    }

    /// Makes a request from `cells`, which are in the order of [`Self::columns`].
    pub(super) fn row(&self, index: usize, cells: &[&str]) -> Row {
        let cell = |name: &str| {
            let place = self.columns().position(|column| column == name);
            place.map_or("", |place| cells[place])
        };
        let user = self.user.as_ref().map(|user| user.fill(cell));
        let mut row = self.request(index, &user.unwrap_or_default(), &cell);
        row.input = cells.join(" | ");
        self.fill_body(&mut row, &cell);
        row
    }

    /// A request of one text from the user, which is no template.
    pub(super) fn plain(&self, index: usize, text: &str) -> Row {
        self.request(index, text, &|_| "")
    }

    /// Sets the fields of `--body` in a row that has no cells.
    pub(super) fn complete(&self, row: &mut Row) {
        self.fill_body(row, &|_| "");
    }

    fn request<'a>(&'a self, index: usize, user: &str, cell: &dyn Fn(&str) -> &'a str) -> Row {
        let system = self.system.iter().map(|system| system.fill(cell));
        let system = system.map(|text| json!({"role": "system", "content": text}));
        let messages = system.chain([json!({"role": "user", "content": user})]);
        let input = match self.endpoint {
            Endpoint::Chat => messages.collect(),
            _ => user.into(),
        };
        let body = Map::from_iter([(self.endpoint.input_field().into(), input)]);
        Row::new(index, self.endpoint, body)
    }

    fn fill_body<'a>(&self, row: &mut Row, cell: &dyn Fn(&str) -> &'a str) {
        for (name, value) in &self.body {
            row.body.insert(name.clone(), filled(value, cell));
        }
    }

    fn without_user(
        options: &DatasetOptions,
        body: &Map<String, Value>,
        endpoint: Endpoint,
    ) -> Self {
        let fields = Self::filled_fields(body).map(|name| (name.clone(), body[name].clone()));
        let mut prompt = Self {
            endpoint,
            body: fields.collect(),
            ..Self::default()
        };
        for text in Self::filled_fields(body).flat_map(|name| strings(&body[name])) {
            prompt.name(&Template::parse(text), "--body");
        }
        if let Some(system) = options.system.as_deref().map(Template::parse) {
            prompt.name(&system, "--system");
            prompt.system = Some(system);
        }
        prompt
    }

    fn name(&mut self, template: &Template, flag: &'static str) {
        (template.columns()).for_each(|column| self.name_one(column, flag));
    }

    fn name_one(&mut self, column: &str, flag: &'static str) {
        if !self.columns().any(|known| known == column) {
            self.columns.push((column.into(), flag));
        }
    }
}

/// Every text in a value, the names of its fields included.
fn strings(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(strings).collect(),
        Value::Object(fields) => (fields.keys().map(String::as_str))
            .chain(fields.values().flat_map(strings))
            .collect(),
        _ => Vec::new(),
    }
}

/// Fills the templates in a JSON value. Cells go only into strings that are already parsed, so no
/// cell can change the request's structure.
fn filled<'a>(value: &Value, cell: &dyn Fn(&str) -> &'a str) -> Value {
    let fill = |text: &str| Template::parse(text).fill(|column| cell(column));
    match value {
        Value::String(text) => fill(text).into(),
        Value::Array(items) => items.iter().map(|item| filled(item, cell)).collect(),
        Value::Object(fields) => (fields.iter())
            .map(|(name, value)| (fill(name), filled(value, cell)))
            .collect(),
        other => other.clone(),
    }
}
