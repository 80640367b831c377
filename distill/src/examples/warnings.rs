//! What is odd about the examples, in sentences.

use std::collections::BTreeMap;

use drover_loadtest::report::{counted, number, percent, quoted};

use super::Row;
use crate::labels::Labels;
use crate::split::{Group, MOST_ROWS};

/// A label with fewer distinct texts than this is rare.
const RARE: usize = 10;
/// The most items that a sentence lists.
const LISTED: usize = 12;

pub(super) const NO_ENUM: &str = "The requests have no `choice` and no enum schema. A student \
    answers a chat request only if one of those lists its labels.";

fn list(items: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    let mut items = items.into_iter();
    let first = items.by_ref().take(LISTED).map(|item| item.to_string());
    let first = first.collect::<Vec<_>>().join(separator);
    match items.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

fn lines(lines: &[usize]) -> String {
    let ending = if lines.len() == 1 { "" } else { "s" };
    format!("line{ending} {}", list(lines, ", "))
}

pub(super) fn blank_rows(blank: &[usize]) -> Option<String> {
    (!blank.is_empty())
        .then(|| format!("Left out for lack of a text or a label: {}.", lines(blank)))
}

pub(super) fn sizes(rows: usize, distinct: usize) -> impl Iterator<Item = String> {
    let repeats = (rows > distinct).then(|| {
        let repeats = counted(rows - distinct, "duplicate row");
        format!("Found {repeats}. Each distinct text counts once.")
    });
    let surplus = (distinct > MOST_ROWS).then(|| {
        let [used, all] = [MOST_ROWS, distinct].map(|count| number(count as f64));
        format!("A random {used} of the {all} distinct texts are used, which is the limit.")
    });
    repeats.into_iter().chain(surplus)
}

pub(super) fn spellings(rows: &[Row], labels: &Labels) -> Option<String> {
    let mut others = BTreeMap::new();
    for row in rows {
        if let Some(spelling) = &row.label
            && let Some(name) = labels.find(spelling).map(|index| &labels.names[index])
            && name != spelling
        {
            others.entry((name, spelling)).or_insert(row.line);
        }
    }
    let each = (others.iter()).map(|((name, spelling), line)| {
        format!("{} (line {line}) as {}", quoted([spelling]), quoted([name]))
    });
    (!others.is_empty()).then(|| {
        let each = list(each, "; ");
        format!("Labels that differ only in case or spacing, or by a `.0`, are one: {each}.")
    })
}

pub(super) fn conflicts(groups: &[Group], labels: &Labels) -> Option<String> {
    let conflict = |group: &Group| {
        let counts = group.label_counts(labels);
        let mut numbers: Vec<usize> = group.rows.iter().map(|row| row.line).collect();
        numbers.sort_unstable();
        (counts.len() > 1).then(|| (numbers, quoted(counts.keys().map(|&it| &labels.names[it]))))
    };
    let mut found: Vec<_> = groups.iter().filter_map(conflict).collect();
    found.sort();
    let each = (found.iter()).map(|(numbers, names)| format!("{} ({names})", lines(numbers)));
    (!found.is_empty()).then(|| {
        let each = list(each, "; ");
        format!("Conflicting rows give the same text different labels: {each}.")
    })
}

pub(super) fn rare_labels(groups: &[Group], labels: &Labels) -> Option<String> {
    let mut counts = vec![0; labels.names.len()];
    for label in (groups.iter()).flat_map(|group| group.label_counts(labels).into_keys()) {
        counts[label] += 1;
    }
    let all = counts.into_iter().zip(&labels.names);
    let mut rare: Vec<_> = all.filter(|(count, _)| *count < RARE).collect();
    rare.sort();
    let each = (rare.iter()).map(|(count, name)| format!("{} ({count})", quoted([name])));
    (!rare.is_empty()).then(|| {
        format!(
            "Rare labels, with fewer than {RARE} distinct texts: {}. The promise covers all the \
             answers together, and says little about these.",
            list(each, ", ")
        )
    })
}

pub(super) fn unreadable(unreadable: usize, texts: usize) -> Option<String> {
    (unreadable * 20 > texts).then(|| {
        format!(
            "The encoder's vocabulary lacks many of the words or characters in {} of the texts, \
             so a student cannot tell those apart. Give --encoder a model for their language.",
            percent(unreadable as f64 / texts as f64)
        )
    })
}

pub(super) fn replaced_labels(same: usize, compared: usize) -> Option<String> {
    (compared > 0).then(|| {
        format!(
            "The teacher's labels replace the file's own, which they match on {} of {}.",
            percent(same as f64 / compared as f64),
            counted(compared, "text")
        )
    })
}

pub(super) fn unusable_answers(mut numbers: Vec<usize>) -> Option<String> {
    numbers.sort_unstable();
    (!numbers.is_empty()).then(|| {
        format!(
            "The teacher gave no label for {}. Nothing is learnt from such a text, and in \
             calibration any answer to it counts as a disagreement.",
            lines(&numbers)
        )
    })
}
