//! How well each label was told from the others: a confusion matrix, and what follows from it.

use std::{cmp::Reverse, collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use super::Record;
use crate::{
    table::Table,
    units::{counted, number, or_dash, percent, printable, shortened},
};

/// The most labels whose matrix fits a terminal's width.
const LABELS_IN_A_TERMINAL: usize = 16;
const OTHER_ANSWERS_KEPT: usize = 5;
const OTHER_ANSWER_CHARACTERS: usize = 60;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Labels {
    /// The mean of the labels' F1, in which a rare label weighs as much as a common one.
    pub macro_f1: f64,
    /// Each label that was expected or answered, by name.
    pub each: BTreeMap<String, Label>,
    /// The commonest answers that were no label, each with its count.
    pub other_answers: Vec<(String, usize)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Label {
    /// Answers that should have been this label.
    pub expected: usize,
    /// Answers that were this label, rightly or not.
    pub answered: usize,
    pub precision: Option<f64>,
    pub recall: Option<f64>,
    pub f1: f64,
    /// Its row of the confusion matrix: how often each label was answered where this was expected.
    pub confusion: BTreeMap<String, usize>,
    /// The rest of that row: answers that were no label.
    pub other: usize,
}

impl Labels {
    /// Counts the scored answers. Returns `None` if none of them expected a label.
    pub(crate) fn of(records: &[Record]) -> Option<Self> {
        let mut each: BTreeMap<String, Label> = BTreeMap::new();
        let mut others: BTreeMap<String, usize> = BTreeMap::new();
        for record in records.iter().filter(|record| record.right.is_some()) {
            let Some(expected) = &record.expected_label else {
                continue;
            };
            let label = each.entry(expected.clone()).or_default();
            label.expected += 1;
            if let Some(answered) = &record.answered_label {
                *label.confusion.entry(answered.clone()).or_default() += 1;
                each.entry(answered.clone()).or_default().answered += 1;
            } else {
                label.other += 1;
                let answer = shortened(record.answer.trim(), OTHER_ANSWER_CHARACTERS);
                *others.entry(answer).or_default() += 1;
            }
        }
        for (name, label) in &mut each {
            let right = label.taken_for(name) as f64;
            label.precision = (label.answered > 0).then(|| right / label.answered as f64);
            label.recall = (label.expected > 0).then(|| right / label.expected as f64);
            label.f1 = 2.0 * right / (label.expected + label.answered) as f64;
        }
        let mut other_answers = Vec::from_iter(others);
        other_answers.sort_by_key(|(_, count)| Reverse(*count));
        other_answers.truncate(OTHER_ANSWERS_KEPT);
        (!each.is_empty()).then(|| Self {
            macro_f1: each.values().map(|label| label.f1).sum::<f64>() / each.len() as f64,
            each,
            other_answers,
        })
    }

    /// Warns if the model gives one answer whatever it is asked. The test is how often that
    /// answer came where another was due, since a label may also be common because it is right.
    pub(crate) fn domination(&self) -> Option<String> {
        let labels = (self.each.iter())
            .map(|(name, label)| (label.answered, label.taken_for(name), label.expected, name));
        let others = (self.other_answers.iter()).map(|(answer, count)| (*count, 0, 0, answer));
        let (given, right, expected, answer) = labels.chain(others).max()?;
        let total: usize = self.each.values().map(|label| label.expected).sum();
        let wrong = given - right;
        let above_chance = (1.25 / self.each.len() as f64).max(1.0 / 3.0);
        let dominates = wrong as f64 >= above_chance * (total - expected) as f64;
        (dominates && wrong > 0 && given >= 4).then(|| {
            format!(
                "One answer dominates: `{answer}` was given {given} of {total} times, and expected \
                 {expected}. The model may not understand the task: name the labels in the \
                 prompt, or show examples with --few-shot."
            )
        })
    }

    /// Each label's figures, numbered as the columns of the matrix are.
    pub(crate) fn figures(&self) -> Table {
        let row = |(place, (name, label)): (usize, (&String, &Label))| {
            let mistakes = label.confusion.iter().filter(|(other, _)| *other != name);
            let mistakes = mistakes.map(|(other, count)| (*count, other.as_str()));
            let commonest = mistakes.chain([(label.other, "no label")]).max();
            vec![
                format!("{place}. {name}"),
                number(label.expected as f64),
                number(label.answered as f64),
                or_dash(label.precision, percent),
                or_dash(label.recall, percent),
                percent(label.f1),
                or_dash(commonest.filter(|(count, _)| *count > 0), |(n, other)| {
                    format!("{other} ({n})")
                }),
            ]
        };
        let head = [
            "Label",
            "Expected",
            "Answered",
            "Precision",
            "Recall",
            "F1",
            "Most often taken for",
        ];
        Table::new(&head, (1..).zip(&self.each).map(row))
    }

    /// A row for each expected label, with a count for each answered one and a last for the rest.
    pub(crate) fn matrix(&self) -> impl Iterator<Item = (&str, Vec<usize>)> {
        self.each.iter().map(|(name, label)| {
            let counts = self.each.keys().map(|answered| label.taken_for(answered));
            (name.as_str(), counts.chain([label.other]).collect())
        })
    }

    pub(crate) fn summary(&self) -> String {
        let (f1, labels) = (percent(self.macro_f1), counted(self.each.len(), "label"));
        let others: Vec<String> = (self.other_answers.iter())
            .map(|(answer, count)| format!("{count} × `{}`", printable(answer)))
            .collect();
        match others.is_empty() {
            true => format!("Macro F1 is {f1}, over {labels}."),
            false => format!(
                "Macro F1 is {f1}, over {labels}. The commonest answers that were no label: {}.",
                others.join(", ")
            ),
        }
    }
}

impl Label {
    fn taken_for(&self, answered: &str) -> usize {
        self.confusion.get(answered).copied().unwrap_or(0)
    }
}

impl fmt::Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n{}", self.summary(), self.figures())?;
        if self.each.len() > LABELS_IN_A_TERMINAL {
            return Ok(());
        }
        let mut head = vec!["Expected \\ answered".into()];
        head.extend((1..=self.each.len()).map(|place| place.to_string()));
        head.push("No label".into());
        let row = |(place, (name, counts)): (usize, (&str, Vec<usize>))| {
            let counts = counts.iter().map(usize::to_string);
            [format!("{place}. {name}")]
                .into_iter()
                .chain(counts)
                .collect()
        };
        let rows = (1..).zip(self.matrix()).map(row).collect();
        write!(f, "\nConfusion matrix\n{}", Table { head, rows })
    }
}
