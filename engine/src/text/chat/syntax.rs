//! How models write reasoning and tool calls.

pub(crate) const THINK_OPEN: &str = "<think>";
pub(crate) const THINK_CLOSE: &str = "</think>";
/// The text between the reasoning and the answer.
pub(crate) const THINK_GAP: &str = "\n\n";

/// Whether an answer begins with reasoning.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Thinking {
    Never,
    /// The model may open a `<think>` block.
    Possible,
    /// The prompt has opened a `<think>` block.
    Open,
}

/// Calls are written as `open before_name NAME before_arguments {…} after_arguments`, then any
/// further ones from `before_next_name NAME` on, then `close`.
#[derive(Debug, PartialEq)]
pub(crate) struct CallSyntax {
    pub open: &'static str,
    /// Other ways in which the model is known to open a call, spaced as `open` is.
    pub other_openings: &'static [&'static str],
    /// Whether `open` is plain JSON, in which case it means a call only at the start of an answer.
    pub bare: bool,
    pub before_name: &'static str,
    pub before_arguments: &'static str,
    pub after_arguments: &'static str,
    /// The text before a further call's name, or `None` if a turn holds only one call.
    pub before_next_name: Option<&'static str>,
    pub close: &'static str,
    /// Whether the template requires call ids of nine letters and digits.
    pub short_ids: bool,
}

/// The Hermes syntax. Qwen uses it too, and models with no syntax of their own are asked to.
pub(crate) const HERMES: CallSyntax = CallSyntax {
    open: "<tool_call>",
    other_openings: &[],
    bare: false,
    before_name: "\n{\"name\": \"",
    before_arguments: "\", \"arguments\": ",
    after_arguments: "}\n</tool_call>",
    before_next_name: Some("\n<tool_call>\n{\"name\": \""),
    close: "",
    short_ids: false,
};

const LLAMA_3: CallSyntax = CallSyntax {
    open: "{\"name\": \"",
    // The smaller models echo parts of the definitions that they were shown.
    other_openings: &[
        r#"{"type": "function", "name": ""#,
        r#"{"type": "function", "function": ""#,
        r#"{"type": "function", "function": {"name": ""#,
        r#"{"function": ""#,
        r#"{"function": {"name": ""#,
    ],
    bare: true,
    before_name: "",
    before_arguments: "\", \"parameters\": ",
    after_arguments: "}",
    before_next_name: None,
    ..HERMES
};

const MISTRAL_NEMO: CallSyntax = CallSyntax {
    open: "[TOOL_CALLS]",
    before_name: "[{\"name\": \"",
    after_arguments: "}",
    before_next_name: Some(", {\"name\": \""),
    close: "]",
    short_ids: true,
    ..HERMES
};

const MISTRAL_7B: CallSyntax = CallSyntax {
    before_name: " [{\"name\": \"",
    ..MISTRAL_NEMO
};

const MISTRAL_SMALL: CallSyntax = CallSyntax {
    before_name: "",
    before_arguments: "[ARGS]",
    after_arguments: "",
    before_next_name: Some("[TOOL_CALLS]"),
    close: "",
    ..MISTRAL_NEMO
};

pub(crate) const NATIVE: [&CallSyntax; 5] = [
    &HERMES,
    &LLAMA_3,
    &MISTRAL_NEMO,
    &MISTRAL_7B,
    &MISTRAL_SMALL,
];

impl CallSyntax {
    /// Every text that opens a call. Plain JSON may also be compact, or indented.
    pub(crate) fn openings(&self) -> Vec<String> {
        let mut texts = Vec::new();
        for &text in [self.open].iter().chain(self.other_openings) {
            texts.push(text.to_owned());
            if self.bare {
                texts.extend([text.replace(' ', ""), indent(text, 2), indent(text, 4)]);
            }
        }
        texts
    }

    /// The text of a first call, up to its arguments.
    pub(crate) fn heading(&self, name: &str) -> String {
        [self.open, self.before_name, name, self.before_arguments].concat()
    }
}

/// Puts each member in the start of a JSON object on a line of its own.
fn indent(json: &str, width: usize) -> String {
    let levels = json.split('{').enumerate().skip(1);
    let objects = levels.map(|(depth, members)| {
        let margin = format!("\n{}", " ".repeat(depth * width));
        format!("{{{margin}{}", members.replace(", ", &format!(",{margin}")))
    });
    objects.collect()
}
