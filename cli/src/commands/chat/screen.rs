//! Answers go to standard output. Reasoning and notes go to standard error, dimmed on a terminal.

use std::env;
use std::io::{self, IsTerminal, Write};

use crate::terminal::prose;

#[derive(Default)]
pub(crate) struct Screen {
    is_in_reasoning: bool,
    is_in_line: bool,
}

impl Screen {
    pub(crate) fn think(&mut self, text: &str) {
        self.is_in_reasoning |= !text.is_empty();
        aside(text);
    }

    pub(crate) fn answer(&mut self, text: &str) -> io::Result<()> {
        let text = prose(text);
        if text.is_empty() {
            return Ok(());
        }
        self.end_reasoning();
        self.is_in_line = !text.ends_with('\n');
        let mut out = io::stdout().lock();
        out.write_all(text.as_bytes()).and_then(|()| out.flush())
    }

    pub(crate) fn end_line(&mut self) {
        self.end_reasoning();
        if self.is_in_line {
            let _ = self.answer("\n");
        }
    }

    fn end_reasoning(&mut self) {
        if std::mem::take(&mut self.is_in_reasoning) {
            aside("\n");
        }
    }
}

pub(crate) fn note(text: &str) {
    aside(&format!("{text}\n"));
}

fn aside(text: &str) {
    let (mut out, text) = (io::stderr().lock(), prose(text));
    let is_set = |name, wanted: fn(&str) -> bool| env::var(name).is_ok_and(|value| wanted(&value));
    let is_plain = is_set("NO_COLOR", |v| !v.is_empty()) || is_set("TERM", |v| v == "dumb");
    // A closed output is no reason to stop answering.
    let _ = match out.is_terminal() && !is_plain && !text.is_empty() {
        true => write!(out, "\x1b[2m{text}\x1b[0m"),
        false => write!(out, "{text}"),
    };
}
