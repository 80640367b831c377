//! The requests to send, from a file or made up.

mod builder;
mod digest;
mod endpoint;
mod few_shot;
mod fields;
mod fresh_cache;
mod jsonl;
mod prompt;
mod row;
mod synthetic;
mod table;
mod template;
mod text;

use std::{borrow::Cow, fmt::Display, path::Path, str::FromStr};

pub(crate) use self::row::Row;
pub use self::{
    builder::DatasetBuilder, endpoint::Endpoint, fresh_cache::FreshCache, synthetic::Lengths,
};
use self::{few_shot::FewShot, prompt::Prompt};
use crate::{
    Error,
    results::DatasetFacts,
    score::{LabelSet, Rules},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    JsonLines,
    Csv,
    Text,
}

#[derive(Clone, Debug)]
pub struct DatasetOptions {
    /// Without one, it is taken from the file's name and its first characters.
    pub format: Option<Format>,
    /// A template with `{{column}}`.
    pub prompt: Option<String>,
    /// Put before each plain prompt.
    pub system: Option<String>,
    /// For a table: `KIND=COLUMN`.
    pub expect: Vec<String>,
    pub max_tokens: Option<u32>,
    pub ignore_case: bool,
    pub min_chrf: f64,
}

#[derive(Debug)]
pub struct Dataset {
    source: Source,
    /// Added as each row is sent, so that memory holds one copy.
    few_shot: FewShot,
    pub(crate) facts: DatasetFacts,
    pub(crate) labels: Option<LabelSet>,
    /// The fields of the target's `extra_body` that each row has its own value of.
    pub(crate) filled_fields: Vec<String>,
    pub(crate) fresh_cache: Option<FreshCache>,
    pub(crate) warnings: Vec<String>,
}

#[derive(Debug)]
enum Source {
    Rows(Vec<Row>),
    Synthetic(Lengths, u64, Prompt),
}

/// What a file of any form holds.
#[derive(Default)]
struct Contents {
    rows: Vec<Row>,
    /// Each goes on from the file's name, as "has ...".
    warnings: Vec<String>,
    /// A digest of all of a table's cells, whichever of them the prompt uses.
    cells_sha256: Option<String>,
}

/// What is wrong with a file, and where.
#[derive(Debug)]
struct Fault {
    line: Option<usize>,
    message: String,
}

impl Dataset {
    pub fn open(path: &Path, options: &DatasetOptions) -> Result<Self, Error> {
        DatasetBuilder::new(options.clone()).open(path)
    }

    pub fn synthetic(lengths: Lengths, seed: u64, options: &DatasetOptions) -> Self {
        let prompt = Prompt::literal(options.system.as_deref());
        DatasetBuilder::new(options.clone()).synthetic_with(prompt, lengths, seed)
    }

    /// The row for a run's `turn`th request, and its index. A file starts over at its end.
    pub(crate) fn row(&self, turn: usize) -> (usize, Cow<'_, Row>) {
        match &self.source {
            Source::Rows(rows) => {
                let mut row = Cow::Borrowed(&rows[turn % rows.len()]);
                if !self.few_shot.is_empty() {
                    self.few_shot.apply(row.to_mut());
                }
                (turn % rows.len(), row)
            }
            Source::Synthetic(lengths, seed, prompt) => {
                let mut row = prompt.plain(turn, &synthetic::prompt(lengths.prompt, *seed, turn));
                row.ask_for_length(lengths.output);
                prompt.complete(&mut row);
                (turn, Cow::Owned(row))
            }
        }
    }

    /// How many times the rows have started over by this turn.
    pub(crate) fn pass(&self, turn: usize) -> usize {
        match &self.source {
            Source::Rows(rows) => turn / rows.len(),
            Source::Synthetic(..) => 0,
        }
    }

    /// The first of `count` turns whose rows a run from turn 0 reaches last, or never.
    pub(crate) fn last_turns(&self, count: usize) -> usize {
        match &self.source {
            Source::Rows(rows) => rows.len().saturating_sub(count),
            Source::Synthetic(..) => 1 << 30,
        }
    }
}

impl Format {
    fn of(path: &Path, text: &str, options: &DatasetOptions) -> Self {
        let extension = path.extension().unwrap_or_default().to_string_lossy();
        let start: String = (text.chars().filter(|c| !c.is_whitespace()).take(2)).collect();
        match extension.to_lowercase().as_str() {
            "jsonl" | "ndjson" | "json" => Self::JsonLines,
            "csv" | "tsv" => Self::Csv,
            _ if start == "{\"" || start == "[{" => Self::JsonLines,
            _ if !options.expect.is_empty() => Self::Csv,
            _ => Self::Text,
        }
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text {
            "jsonl" => Ok(Self::JsonLines),
            "csv" => Ok(Self::Csv),
            "text" => Ok(Self::Text),
            _ => Err(Error::new("the formats are jsonl, csv and text")),
        }
    }
}

impl Default for DatasetOptions {
    fn default() -> Self {
        Self {
            format: None,
            prompt: None,
            system: None,
            expect: Vec::new(),
            max_tokens: None,
            ignore_case: false,
            min_chrf: 50.0,
        }
    }
}

impl DatasetOptions {
    fn rules(&self) -> Rules {
        Rules {
            ignore_case: self.ignore_case,
            min_chrf: self.min_chrf,
        }
    }
}

impl Fault {
    fn whole(message: impl Display) -> Self {
        Self {
            line: None,
            message: message.to_string(),
        }
    }

    fn in_file(self, path: &Path) -> Error {
        match self.line {
            Some(line) => Error::new(format!("{}, line {line}: {}", path.display(), self.message)),
            None => Error::in_file(path, self.message),
        }
    }

    fn at(line: usize, message: impl Display) -> Self {
        Self {
            line: Some(line),
            message: message.to_string(),
        }
    }
}

#[cfg(test)]
mod tests;
