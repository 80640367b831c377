//! Text with `{{column}}` where a row's cells go. Single braces stay, since prompts quote JSON,
//! and `\{{` stands for two braces.

#[derive(Debug)]
pub(super) struct Template {
    /// Each column, with the text before it.
    parts: Vec<(String, String)>,
    end: String,
}

impl Template {
    /// Parses a template. Braces that are never closed stay as they are.
    pub(super) fn parse(mut text: &str) -> Self {
        let (mut parts, mut before) = (Vec::new(), String::new());
        while let Some(mut open) = text.find("{{") {
            if let Some(escaped) = text[..open].strip_suffix('\\') {
                before.extend([escaped, "{{"]);
                text = &text[open + 2..];
                continue;
            }
            while text[open + 2..].starts_with('{') {
                open += 1;
            }
            let Some((name, rest)) = text[open + 2..].split_once("}}") else {
                break;
            };
            before += &text[..open];
            parts.push((std::mem::take(&mut before), name.trim().to_owned()));
            text = rest;
        }
        let end = before + text;
        Self { parts, end }
    }

    pub(super) fn literal(text: &str) -> Self {
        Self {
            parts: Vec::new(),
            end: text.into(),
        }
    }

    pub(super) fn columns(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().map(|(_, name)| name.as_str())
    }

    pub(super) fn fill<'a>(&'a self, cell: impl Fn(&str) -> &'a str) -> String {
        (self.parts.iter())
            .flat_map(|(before, column)| [before.as_str(), cell(column)])
            .chain([self.end.as_str()])
            .collect()
    }
}
