//! Warns when repeated texts make a promise worth less than it seems.
//!
//! The promise takes each distinct text as one independent draw from the traffic. That hides a
//! mistake on a text that is very frequent, and overrates a file that holds a few texts many times
//! with small changes.

use std::cmp::Reverse;
use std::collections::HashSet;

use drover_loadtest::report::{counted, percent};

use crate::labels::Labels;
use crate::split::{Group, normalized};

/// Texts whose embeddings have this cosine similarity are near copies.
const NEAR_COPY: f32 = 0.95;
/// Short messages that people wrote apart have near copies too, but fewer than this share.
const USUAL_NEAR_COPIES: f64 = 1.0 / 3.0;
/// How many frequent texts a warning names.
const LISTED: usize = 5;

/// Warns if the student misses `target` on the file's own rows, with every duplicate counted.
/// `answered` has each text that it answers, with the label that it gives.
pub(crate) fn frequent_mistakes(
    answered: &[(&Group, usize)],
    labels: &Labels,
    target: f64,
    measure: &str,
) -> Option<String> {
    let (mut rows, mut wrong, mut frequent) = (0, 0, Vec::new());
    for (group, label) in answered {
        let right = group.label_counts(labels).remove(label).unwrap_or(0);
        let mistakes = group.rows.len() - right;
        (rows, wrong) = (rows + group.rows.len(), wrong + mistakes);
        if mistakes > 1 {
            let line = group.rows.iter().map(|row| row.line).min();
            frequent.push((Reverse(mistakes), line?));
        }
    }
    frequent.sort_unstable();
    let share = (rows - wrong) as f64 / rows.max(1) as f64;
    let named = (frequent.iter().take(LISTED))
        .map(|(mistakes, line)| format!("line {line} ({})", counted(mistakes.0, "row")));
    (share < target && !frequent.is_empty()).then(|| {
        format!(
            "The promise counts each distinct text once. With every duplicate counted, {measure} \
             on this file is only {}, so traffic that repeats these texts as often will miss the \
             target. The student most often differs from the labels for the text on {}.",
            percent(share),
            named.collect::<Vec<_>>().join(", ")
        )
    })
}

/// Warns if many calibration texts are nearly training texts. Each comes with its similarity to
/// the nearest of those.
pub(crate) fn near_copies<'a>(
    training: impl Iterator<Item = &'a str>,
    calibration: &[(&str, f32)],
) -> Option<String> {
    let without_numbers = |text: &str| normalized(&text.replace(char::is_numeric, ""));
    let known: HashSet<String> = training.map(without_numbers).collect();
    let copies = calibration.iter().filter(|(text, similarity)| {
        *similarity >= NEAR_COPY || known.contains(&without_numbers(text))
    });
    let share = copies.count() as f64 / calibration.len().max(1) as f64;
    (share > USUAL_NEAR_COPIES).then(|| {
        format!(
            "{} of the calibration texts are near copies of a training text, differing only in \
             numbers or a few words. The promise holds only if your traffic is as repetitive. If \
             the copies were generated, train on the originals alone.",
            percent(share)
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::examples::Row;

    #[test]
    fn a_mistake_counts_as_often_as_its_text_is_repeated() {
        let labels = Labels::listed(["a", "b"].map(String::from)).unwrap();
        let group = |lines: std::ops::Range<usize>, label: &str| {
            let row = |line| Row {
                line,
                text: String::new(),
                label: Some(label.into()),
                request: None,
            };
            let rows = lines.map(row).collect();
            Group { rows }
        };
        let (right, wrong) = (group(1..81, "a"), group(81..101, "b"));
        let warning = |target| frequent_mistakes(&[(&right, 0), (&wrong, 0)], &labels, target, "");
        assert!(warning(0.9).is_some_and(|it| it.contains("80%") && it.contains("81 (20 rows)")));
        assert_eq!(warning(0.8), None);
    }

    #[test]
    fn near_copies_differ_in_numbers_or_are_close_in_meaning() {
        let training = || ["Order #7: where is it?"].into_iter();
        let mut texts = vec![("order #1234: where is it", 0.8), ("Where's it now?", 0.97)];
        texts.extend([("Log me in", 0.7); 2]);
        assert!(near_copies(training(), &texts).is_some_and(|it| it.starts_with("50%")));
        texts.extend([("Refund me", 0.9); 3]);
        assert_eq!(near_copies(training(), &texts), None);
    }
}
