//! How a dataset's file is read.

use std::path::Path;
use std::str::FromStr;

use crate::Error;
use crate::score::Rules;

/// The format of a dataset's file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    /// JSON Lines: OpenAI's batch form, request bodies, or prompts.
    JsonLines,
    /// A table, as spreadsheets save it.
    Csv,
    /// Plain text, with a prompt on each line.
    Text,
}

/// How a dataset's file becomes requests, and how their answers are scored.
#[derive(Clone, Debug)]
pub struct DatasetOptions {
    /// The file's format. By default it is inferred from the file's name and first characters.
    pub format: Option<Format>,
    /// The user's message, as a template with `{{column}}`.
    pub prompt: Option<String>,
    /// The system message that is put before each plain prompt.
    pub system: Option<String>,
    /// A table's expected answers, each written `KIND=COLUMN`.
    pub expect: Vec<String>,
    /// The most tokens in each answer.
    pub max_tokens: Option<u32>,
    /// Whether scoring ignores case.
    pub ignore_case: bool,
    /// The least chrF score, from 0 to 100, at which an answer counts as right.
    pub min_chrf: f64,
}

impl Format {
    pub(super) fn of(path: &Path, text: &str, names_columns: bool) -> Self {
        let extension = path.extension().unwrap_or_default().to_string_lossy();
        let start: String = (text.chars().filter(|c| !c.is_whitespace()).take(2)).collect();
        match extension.to_lowercase().as_str() {
            "jsonl" | "ndjson" | "json" => Self::JsonLines,
            "csv" | "tsv" => Self::Csv,
            _ if start == "{\"" || start == "[{" => Self::JsonLines,
            _ if names_columns => Self::Csv,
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
    pub(super) fn rules(&self) -> Rules {
        Rules {
            ignore_case: self.ignore_case,
            min_chrf: self.min_chrf,
        }
    }
}
