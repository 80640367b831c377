//! The words in which a question is put to a model.

use std::collections::HashSet;

use super::{Layout, QuestionKind};
use crate::text::{Chat, Message};

/// The start of the assistant's answer, which an option continues.
const OPEN: &str = "The answer is \"";
/// What follows an option.
pub(super) const CLOSE: &[u8] = b"\"";

pub(super) struct Prompt {
    /// The instructions and the options.
    question: String,
    /// What the model writes to pick each option.
    answers: Vec<String>,
}

impl Prompt {
    /// Takes each option's label and description.
    pub(super) fn new(kind: QuestionKind, instructions: &str, options: &[(&str, &str)]) -> Self {
        let labels = Vec::from_iter(options.iter().map(|(label, _)| label.to_string()));
        let answers = match kind {
            QuestionKind::Predicate => vec!["yes".into(), "no".into()],
            _ if HashSet::<&String>::from_iter(&labels).len() == labels.len() => labels,
            _ => (1..=options.len()).map(|it| it.to_string()).collect(),
        };
        let listed =
            answers
                .iter()
                .zip(options)
                .map(|(answer, (_, description))| match description.is_empty() {
                    true => format!("\"{answer}\""),
                    false => format!("\"{answer}\" ({description})"),
                });
        let listed = Vec::from_iter(listed).join(", ");
        Self {
            question: format!("{instructions} The options are {listed}."),
            answers,
        }
    }

    pub(super) fn answers(&self) -> impl Iterator<Item = &str> {
        self.answers.iter().map(String::as_str)
    }

    /// A conversation that ends where the option begins.
    pub(super) fn chat(&self, input: &str, layout: Layout) -> Chat {
        let mut messages = match layout {
            Layout::QuestionFirst => vec![
                Message::new("system", &self.question),
                Message::new("user", input),
            ],
            Layout::InputFirst => vec![Message::new(
                "user",
                format!("Text: {input}\n\n{}", self.question),
            )],
        };
        messages.push(Message::new("assistant", OPEN));
        Chat {
            messages,
            ..Chat::default()
        }
    }
}
