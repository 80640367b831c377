//! The set of labels, and which of them a cell or an answer means.

use std::collections::{BTreeMap, HashMap};

use drover_loadtest::report::quoted;
use serde_json::Value;
use unicode_normalization::UnicodeNormalization;

use crate::Error;

const MOST_LABELS: usize = 1000;

/// The labels that a student chooses from.
#[derive(Clone, Default)]
pub(crate) struct Labels {
    pub names: Vec<String>,
    by_name: HashMap<String, usize>,
    by_folded: HashMap<String, usize>,
}

impl Labels {
    /// Labels that were listed, in their order.
    pub(crate) fn listed(names: impl IntoIterator<Item = String>) -> Result<Self, Error> {
        let mut labels = Self::default();
        for name in names {
            if !labels.by_name.contains_key(&name) {
                let index = labels.names.len();
                labels.by_folded.entry(folded(&name)).or_insert(index);
                labels.by_name.insert(name.clone(), index);
                labels.names.push(name);
            }
        }
        match labels.names.len() {
            0 => Err(Error::new("no row has a label")),
            1 => Err(Error::new(format!(
                "the only label is {}, and a student needs two or more",
                quoted(&labels.names)
            ))),
            2..=MOST_LABELS => Ok(labels),
            count => Err(Error::new(format!(
                "there are {count} different labels, and the limit is {MOST_LABELS}. Is --label \
                 the right column? It holds {}",
                quoted(&labels.names)
            ))),
        }
    }

    /// The labels that rows have, sorted. Of spellings that differ only in case or spacing, it
    /// keeps the commonest.
    pub(crate) fn seen<'a>(spellings: impl Iterator<Item = &'a str>) -> Result<Self, Error> {
        let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
        spellings.for_each(|spelling| *counts.entry(spelling).or_default() += 1);
        let mut commonest: BTreeMap<String, (usize, &str)> = BTreeMap::new();
        for (spelling, count) in counts {
            let best = commonest.entry(folded(spelling)).or_default();
            *best = (*best).max((count, spelling));
        }
        Self::listed(commonest.into_values().map(|(_, name)| name.into()))
    }

    /// The label that is spelled so, or else one that differs only in case or spacing.
    pub(crate) fn find(&self, spelling: &str) -> Option<usize> {
        let exact = self.by_name.get(spelling);
        (exact.or_else(|| self.by_folded.get(&folded(spelling)))).copied()
    }

    /// The label that a model's answer gives, which may have a full stop or marks around it.
    pub(crate) fn in_answer(&self, answer: &str) -> Option<usize> {
        let label = unwrapped(answer);
        let bare = label.trim_matches(['.', '*', '`', '"', '\'']);
        (self.find(answer.trim()).or_else(|| self.find(&label))).or_else(|| self.find(bare))
    }
}

fn folded(label: &str) -> String {
    let is_spacing = |c: &char| c.is_whitespace() || matches!(c, '_' | '\u{200b}');
    let letters: String = label.nfkc().filter(|c| !is_spacing(c)).collect();
    // A table of whole numbers is often saved with some of them as decimals.
    let whole = letters.trim_end_matches('0').strip_suffix('.');
    let whole = whole.filter(|whole| whole.parse::<i64>().is_ok());
    whole.unwrap_or(&letters).to_lowercase()
}

/// A text, a number or a boolean as a label.
pub(crate) fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim().into()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// The label in an answer that may start with reasoning, and may be JSON: a text, or an object
/// with one field or with a field `label`.
pub(crate) fn unwrapped(answer: &str) -> String {
    let answer = answer.rsplit("</think>").next().unwrap_or(answer).trim();
    let json = answer.trim_start_matches("```json").trim_matches('`');
    let inner = match serde_json::from_str(json) {
        Ok(Value::Object(fields)) if fields.len() == 1 => fields.values().next().and_then(scalar),
        Ok(Value::Object(fields)) => fields.get("label").and_then(scalar),
        Ok(Value::String(text)) => Some(text),
        _ => None,
    };
    inner.unwrap_or_else(|| answer.into())
}

#[test]
fn spellings_merge_but_signs_do_not() {
    let cells = ["lost_card", "Lost Card", "lost_card", "-1", "1", "A", "A-"];
    let labels = Labels::seen(cells.into_iter()).unwrap();
    assert_eq!(labels.names, ["-1", "1", "A", "A-", "lost_card"]);
    for answer in [
        "LOST CARD.",
        r#"{"x": "lost_card"}"#,
        r#"{"reason": "A", "label": "lost_card"}"#,
        "<think>Is it A?</think>\nlost_card",
        "```json\n\"lost_card\"\n```",
    ] {
        assert_eq!(labels.in_answer(answer), Some(4), "{answer}");
    }
    assert_eq!(labels.in_answer(r#"{"x": -1}"#), Some(0));
    assert_eq!(labels.in_answer("not lost_card"), None);
    let numbers = Labels::seen(["1", "1", "1.00", "10", "1.5", "v1.0", "v1"].into_iter());
    assert_eq!(numbers.unwrap().names, ["1", "1.5", "10", "v1", "v1.0"]);
    let listed = Labels::listed(["US", "us"].map(String::from)).unwrap();
    assert_eq!([listed.find("US"), listed.find("us")], [Some(0), Some(1)]);
}
