//! Whether an answer is the expected one.

mod chrf;
mod labels;

use std::{borrow::Cow, collections::HashMap};

use regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use unicode_normalization::UnicodeNormalization;

pub(crate) use self::labels::LabelSet;

/// The scoring settings, which apply to every row.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Rules {
    pub ignore_case: bool,
    pub min_chrf: f64,
}

/// One test of an answer.
#[derive(Clone, Debug)]
pub(crate) enum Check {
    /// The answer is one of these texts.
    Exact(Vec<String>),
    /// The answer contains all of these texts.
    Contains(Vec<String>),
    Pattern(Regex),
    Json(Map<String, Value>),
    /// A JSON field's name and its expected value, from a table's cell, which has no type.
    Field(String, String),
    /// The answer's chrF against the nearest of these references is high enough.
    Chrf(Vec<String>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Score {
    pub right: bool,
    /// The share of checks and JSON fields that held.
    pub fields: f64,
    pub chrf: Option<f64>,
}

impl Check {
    /// Reads a row's `expect`.
    pub(crate) fn parse_all(expect: &Value, rules: Rules) -> Result<Vec<Self>, String> {
        match expect {
            Value::Null => Ok(Vec::new()),
            Value::String(_) => Ok(vec![Self::parse("exact", expect, rules)?]),
            Value::Object(checks) => (checks.iter())
                .map(|(kind, value)| Self::parse(kind, value, rules))
                .collect(),
            _ => Err(r#"`expect` must be a text, or an object such as {"exact": "yes"}"#.into()),
        }
    }

    pub(crate) fn parse(kind: &str, value: &Value, rules: Rules) -> Result<Self, String> {
        let texts = || {
            let list = value.as_array();
            (list
                .map_or(std::slice::from_ref(value), Vec::as_slice)
                .iter())
            .map(|item| Some(item.as_str().filter(|text| !text.is_empty())?.to_owned()))
            .collect::<Option<Vec<_>>>()
            .filter(|texts| !texts.is_empty())
            .ok_or_else(|| format!("`{kind}` takes a text or a list of texts, none empty"))
        };
        match (kind, value) {
            ("exact", _) => texts().map(Self::Exact),
            ("contains", _) => texts().map(Self::Contains),
            ("chrf", _) => texts().map(Self::Chrf),
            ("pattern", Value::String(pattern)) => RegexBuilder::new(pattern)
                .case_insensitive(rules.ignore_case)
                .build()
                .map(Self::Pattern)
                .map_err(|error| {
                    let error = error.to_string();
                    let cause = error.rsplit("error: ").next().unwrap_or_default();
                    format!("`pattern` is not a regular expression: {cause}")
                }),
            ("pattern", _) => Err("`pattern` takes a text".into()),
            ("json", Value::Object(fields)) if !fields.is_empty() => Ok(Self::Json(fields.clone())),
            ("json", _) => Err("`json` takes an object with the expected fields".into()),
            _ => Err(format!(
                "`{kind}` is no way of scoring: use exact, contains, pattern, json or chrf"
            )),
        }
    }

    /// The one value that is expected, if that is all that this asks.
    pub(crate) fn label(&self) -> Option<Cow<'_, str>> {
        match self {
            Self::Exact(texts) => Some(texts[0].trim().into()),
            Self::Contains(texts) if texts.len() == 1 => Some(texts[0].as_str().into()),
            Self::Field(_, cell) => Some(match typed(cell) {
                Value::Bool(truth) => truth.to_string().into(),
                Value::Null => "null".into(),
                _ => cell.into(),
            }),
            Self::Json(fields) if fields.len() == 1 => scalar(fields.values().next()?),
            _ => None,
        }
    }

    /// The check as JSON, which is equal for checks that judge alike.
    pub(crate) fn identity(&self) -> Value {
        match self {
            Self::Exact(texts) => json!({"exact": texts}),
            Self::Contains(texts) => json!({"contains": texts}),
            Self::Pattern(pattern) => json!({"pattern": pattern.as_str()}),
            Self::Json(fields) => json!({"json": fields}),
            Self::Field(name, cell) => json!({"field": [name, cell]}),
            Self::Chrf(texts) => json!({"chrf": texts}),
        }
    }
}

impl Rules {
    /// Scores an answer, or returns `None` if nothing is expected.
    pub(crate) fn score(self, checks: &[Check], answer: &str) -> Option<Score> {
        let answer = answer.trim();
        let folded = self.fold(answer);
        let object = || serde_json::from_str::<Map<String, Value>>(answer).ok();
        let (mut held, mut chrf) = (Vec::new(), None);
        for check in checks {
            match check {
                Check::Exact(texts) => {
                    held.push(texts.iter().any(|text| self.fold(text.trim()) == folded));
                }
                Check::Contains(texts) => {
                    held.extend(texts.iter().map(|text| folded.contains(&self.fold(text))));
                }
                Check::Pattern(pattern) => held.push(pattern.is_match(answer)),
                Check::Json(fields) => {
                    let got = object();
                    held.extend(fields.iter().map(|(name, wanted)| {
                        (got.as_ref()).is_some_and(|got| self.matches(field(got, name), wanted))
                    }));
                }
                Check::Field(name, cell) => {
                    held.push(object().is_some_and(|got| self.fills(field(&got, name), cell)));
                }
                Check::Chrf(references) => {
                    let scores = (references.iter()).map(|r| chrf::chrf(&folded, &self.fold(r)));
                    let best = scores.fold(0.0, f64::max);
                    held.push(best >= self.min_chrf);
                    chrf = Some(best);
                }
            }
        }
        let right = held.iter().filter(|held| **held).count();
        (!held.is_empty()).then(|| Score {
            right: right == held.len(),
            fields: right as f64 / held.len() as f64,
            chrf,
        })
    }

    fn matches(self, got: &Value, wanted: &Value) -> bool {
        match (got, wanted) {
            (Value::String(got), Value::String(wanted)) => self.fold(got) == self.fold(wanted),
            (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => {
                a.as_f64() == b.as_f64()
            }
            (Value::Array(got), Value::Array(wanted)) => {
                got.len() == wanted.len() && got.iter().zip(wanted).all(|(a, b)| self.matches(a, b))
            }
            (Value::Object(got), Value::Object(wanted)) => {
                (wanted.iter()).all(|(name, wanted)| self.matches(field(got, name), wanted))
            }
            _ => got == wanted,
        }
    }

    fn fills(self, got: &Value, cell: &str) -> bool {
        match got {
            Value::String(got) => self.fold(got) == self.fold(cell),
            Value::Null if cell.is_empty() => true,
            // Spreadsheets write TRUE and FALSE.
            Value::Bool(got) => cell.eq_ignore_ascii_case(&got.to_string()),
            _ => serde_json::from_str(cell).is_ok_and(|wanted| self.matches(got, &wanted)),
        }
    }

    /// Normalizes a text for comparison, so that texts which look the same are equal whichever
    /// keyboard or program wrote them.
    fn fold(self, text: &str) -> String {
        let text: String = text.replace('\u{a0}', " ").nfc().collect();
        match self.ignore_case {
            true => text.to_lowercase(),
            false => text,
        }
    }

    /// Finds two labels that are probably the same one, typed in two ways that score differently.
    pub(crate) fn near_duplicates<'a>(
        self,
        mut labels: impl Iterator<Item = &'a str>,
    ) -> Option<[&'a str; 2]> {
        let mut seen = HashMap::new();
        labels.find_map(|label| {
            let loose = label
                .trim_end_matches('.')
                .nfkc()
                .collect::<String>()
                .to_lowercase();
            let first: &str = seen.entry(loose).or_insert(label);
            (self.fold(first) != self.fold(label)).then_some([first, label])
        })
    }
}

/// An answer that meets `checks`, or `None` if they do not spell one out.
pub(crate) fn expected_answer(checks: &[Check]) -> Option<String> {
    let (mut fields, mut contained) = (Map::new(), Vec::new());
    for check in checks {
        match check {
            Check::Exact(texts) | Check::Chrf(texts) => return Some(texts[0].clone()),
            Check::Contains(texts) => contained.extend(texts.iter().map(String::as_str)),
            Check::Json(wanted) => fields.extend(wanted.clone()),
            Check::Field(name, cell) => fields.extend([(name.clone(), typed(cell))]),
            Check::Pattern(_) => {}
        }
    }
    // Spaced as models write it, since it may be shown to one as an example.
    let pair = |(name, value): (String, Value)| format!("{}: {value}", Value::String(name));
    let pairs: Vec<String> = fields.into_iter().map(pair).collect();
    match pairs.is_empty() {
        true => (!contained.is_empty()).then(|| contained.join(", ")),
        false => Some(format!("{{{}}}", pairs.join(", "))),
    }
}

/// The JSON value that a table's cell most likely stands for.
fn typed(cell: &str) -> Value {
    match cell.to_lowercase().as_str() {
        "" => Value::Null,
        "true" => true.into(),
        "false" => false.into(),
        _ => serde_json::from_str(cell).unwrap_or_else(|_| cell.into()),
    }
}

/// The text of a value that is no list or object.
fn scalar(value: &Value) -> Option<Cow<'_, str>> {
    match value {
        Value::String(text) => Some(text.into()),
        Value::Array(_) | Value::Object(_) => None,
        other => Some(other.to_string().into()),
    }
}

fn field<'a>(object: &'a Map<String, Value>, name: &str) -> &'a Value {
    object.get(name).unwrap_or(&Value::Null)
}

#[cfg(test)]
mod tests;
