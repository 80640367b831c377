//! The labels of a classification dataset, and which of them an answer gives.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::{Check, Rules, field, scalar};

const MOST_LABELS: usize = 1000;
const LONGEST_LABEL_BYTES: usize = 200;
/// Up to this many distinct expected values are labels. More are labels only if they repeat, unlike
/// the answers to a quiz.
const FEW_LABELS: usize = 8;

#[derive(Clone, Debug)]
pub(crate) struct LabelSet {
    rules: Rules,
    /// Each label as it was first written, by the form in which answers are compared.
    names: BTreeMap<String, String>,
}

impl LabelSet {
    /// The dataset's labels, or `None` unless every scored row expects one of a small set of
    /// values.
    pub(crate) fn of<'a>(rows: impl Iterator<Item = &'a [Check]>, rules: Rules) -> Option<Self> {
        let (mut names, mut scored) = (BTreeMap::new(), 0);
        for checks in rows.filter(|checks| !checks.is_empty()) {
            let [check] = checks else { return None };
            let label = check.label().filter(|l| l.len() <= LONGEST_LABEL_BYTES)?;
            names.entry(rules.fold(&label)).or_insert(label.into());
            scored += 1;
        }
        let most = (scored * 3 / 4).clamp(FEW_LABELS, MOST_LABELS);
        (2..=most)
            .contains(&names.len())
            .then_some(Self { rules, names })
    }

    pub(crate) fn expected(&self, checks: &[Check]) -> Option<&str> {
        self.name(&checks.first()?.label()?)
    }

    /// The label that a wrong answer gives in place of the expected one.
    pub(crate) fn mistaken(&self, checks: &[Check], answer: &str) -> Option<&str> {
        let in_field = |name: &str| {
            let object: Map<String, Value> = serde_json::from_str(answer).ok()?;
            self.name(&scalar(field(&object, name))?)
        };
        let label = match checks.first()? {
            Check::Contains(_) => self.first_other(checks, answer),
            Check::Json(fields) => in_field(fields.keys().next()?),
            Check::Field(name, _) => in_field(name),
            _ => self.name(answer.trim()),
        };
        label.filter(|label| Some(*label) != self.expected(checks))
    }

    /// Whether the answer is scored by `contains`, and also holds a label that is not expected.
    pub(crate) fn hedges(&self, checks: &[Check], answer: &str) -> bool {
        matches!(checks, [Check::Contains(_)]) && self.first_other(checks, answer).is_some()
    }

    /// The first label in the answer, apart from the expected one and those that are part of it.
    fn first_other(&self, checks: &[Check], answer: &str) -> Option<&str> {
        let expected = self.rules.fold(self.expected(checks)?);
        let answer = self.rules.fold(answer).replace(&expected, "\0");
        let place = |label: &str| Some((answer.find(label)?, usize::MAX - label.len()));
        let found = (self.names.iter()).filter_map(|(label, name)| Some((place(label)?, name)));
        Some(found.min()?.1)
    }

    fn name(&self, text: &str) -> Option<&str> {
        self.names.get(&self.rules.fold(text)).map(String::as_str)
    }
}
