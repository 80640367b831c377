//! What a distillation found, as sentences and tables that the terminal and the page share.

mod page;

use std::collections::BTreeMap;
use std::fmt;

use drover_engine::student::{Description, Promise};
use drover_loadtest::report::{Table, columns, counted, number, percent, printable};

use crate::calibration::{Calibration, Case, Point};
use crate::{binomial, split};

/// The targets whose share answered is shown beside the user's own.
const OTHER_TARGETS: [f64; 6] = [0.8, 0.85, 0.9, 0.95, 0.98, 0.99];
/// How many labels the terminal shows.
const WORST_LABELS: usize = 5;

/// How well a student does on its calibration rows. `Display` gives it for a terminal.
pub struct Report {
    pub(crate) dataset: String,
    pub(crate) distinct: usize,
    pub(crate) target: f64,
    pub(crate) description: Description,
    pub(crate) calibration: Calibration,
    /// `None` if the target cannot be promised.
    pub(crate) chosen: Option<Point>,
    pub(crate) answers: Vec<Answer>,
    pub(crate) warnings: Vec<String>,
    /// What training found that a user should know beside the promise.
    pub(crate) cautions: Vec<String>,
}

/// What became of a calibration row.
pub(crate) struct Answer {
    pub label: Option<usize>,
    pub prediction: Option<usize>,
    pub case: Case,
}

/// One label's calibration rows.
#[derive(Clone, Default)]
struct LabelCounts {
    rows: usize,
    answered: usize,
    right: usize,
    /// How often each other label was the likeliest, answered or not.
    confusions: BTreeMap<usize, usize>,
}

/// The name of what is promised. A teacher may be wrong, so agreeing with it is not accuracy.
pub(crate) fn measure(promise: &Promise) -> &'static str {
    match promise.teacher {
        Some(_) => "agreement with the teacher",
        None => "accuracy",
    }
}

fn capitalized(words: &str) -> String {
    words[..1].to_uppercase() + &words[1..]
}

fn share(part: usize, whole: usize) -> String {
    percent(part as f64 / whole.max(1) as f64)
}

/// A lower bound, which must not be rounded up.
fn bound(value: f64) -> String {
    percent((value * 1000.0).floor() / 1000.0)
}

/// A target as it was typed, which may have more digits than other shares are shown with.
fn exact_percent(target: f64) -> String {
    format!("{}%", (target * 1e6).round() / 1e4)
}

/// A student's promise and its evidence, as rows of a name and a value.
pub fn promise_lines(promise: &Promise) -> Vec<Vec<String>> {
    let (measure, answered) = (measure(promise), promise.answered);
    let (right, rows) = (promise.right.min(answered), promise.calibration_rows);
    let target = exact_percent(promise.target.into());
    let (seen, least) = (
        share(right, answered),
        binomial::lower_bound(right, answered),
    );
    let lines = [
        (
            "promise",
            format!(
                "at least {target} {measure} on the texts that it answers, with 95% confidence"
            ),
        ),
        (
            "answered",
            format!(
                "{} of {}",
                share(answered, rows),
                counted(rows, "calibration text")
            ),
        ),
        (
            measure,
            format!("{seen} of those, with a lower bound of {}", bound(least)),
        ),
        ("trained on", counted(promise.training_rows, "other text")),
    ];
    let teacher = (promise.teacher.as_ref()).map(|name| ("teacher", printable(name)));
    let lines = lines.into_iter().chain(teacher);
    lines
        .map(|(name, value)| vec![name.into(), value])
        .collect()
}

/// Why so few texts can never show `target`. `None` if they might.
pub(crate) fn too_few(distinct: usize, target: f64) -> Option<String> {
    let (answers, shown) = (binomial::fewest_answers(target), exact_percent(target));
    match split::rows_for(answers) {
        Some(least) if least <= distinct => None,
        Some(least) => Some(format!(
            "Even a student that made no mistake would need {} to show {shown}, which is {} more.",
            counted(least, "distinct text"),
            number((least - distinct) as f64)
        )),
        None => Some(format!(
            "Showing {shown} takes {}, which is over the limit.",
            counted(answers, "calibration text")
        )),
    }
}

impl Report {
    /// Why the target cannot be promised, what would help, and what can be promised now.
    pub fn shortfall(&self) -> String {
        let measure = measure(&self.description.promise);
        let mut sentences = vec![format!(
            "{} {measure} cannot be promised from {}.",
            exact_percent(self.target),
            counted(self.distinct, "distinct text")
        )];
        let too_few = too_few(self.distinct, self.target);
        let needed = self.calibration.rows_needed(self.distinct, self.target);
        let estimate = match needed.map(|rows| rows - self.distinct) {
            Some(more) => Some(format!(
                "About {} more rows like these should be enough.",
                number(rounded_up(more) as f64)
            )),
            None if too_few.is_some() => None,
            None if self.distinct < split::MOST_ROWS / 10 => Some(format!(
                "Even its surest answers miss that too often. It needs at least about {} more \
                 rows to learn from, labels that are more consistent, or a better --encoder.",
                number(rounded_up(self.distinct) as f64)
            )),
            None => Some(
                "Even its surest answers miss that too often, so more rows may not help. It needs \
                 labels that are more consistent, or a better --encoder."
                    .into(),
            ),
        };
        sentences.extend(estimate.into_iter().chain(too_few));
        sentences.push(match self.calibration.best_below(self.target) {
            Some((lower, point)) => format!(
                "{} can be promised now, answering {} of texts: give --target-accuracy {lower}",
                percent(lower),
                share(point.answered, self.calibration.rows)
            ),
            None => "Not even 50% can be promised now.".into(),
        });
        sentences.join(" ")
    }

    /// The share that is answered at each target.
    fn trade(&self) -> Table {
        let mut targets = [&OTHER_TARGETS[..], &[self.target]].concat();
        targets.sort_by(f64::total_cmp);
        targets.dedup();
        let row = |target: f64| {
            let figures = match self.calibration.search(target) {
                Some(point) => [
                    share(point.answered, self.calibration.rows),
                    percent(point.accuracy()),
                ],
                None => ["cannot be promised".into(), "-".into()],
            };
            [exact_percent(target)].into_iter().chain(figures).collect()
        };
        let measure = capitalized(measure(&self.description.promise));
        Table::new(
            &["Target", "Answered", &measure],
            targets.into_iter().map(row),
        )
    }

    /// The labels whose texts most often get a wrong answer or none, at most `most` of them.
    fn worst_labels(&self, most: usize) -> Table {
        let (names, rule) = (&self.description.labels, self.description.rule);
        let mut counts = vec![LabelCounts::default(); names.len()];
        for answer in &self.answers {
            let Some(label) = answer.label else { continue };
            let own = &mut counts[label];
            let is_answered = (answer.case.confidence).is_some_and(|it| it >= rule.min_confidence);
            own.rows += 1;
            own.answered += usize::from(is_answered);
            own.right += usize::from(is_answered && answer.case.is_right);
            if let Some(prediction) = answer.prediction.filter(|&prediction| prediction != label) {
                *own.confusions.entry(prediction).or_default() += 1;
            }
        }
        let mut labels: Vec<_> = names
            .iter()
            .zip(counts)
            .filter(|it| it.1.rows > 0)
            .collect();
        labels.sort_by(|(_, a), (_, b)| (a.right * b.rows).cmp(&(b.right * a.rows)));
        let row = |(name, counts): (&String, LabelCounts)| {
            let confusion = counts.confusions.iter().max_by_key(|(_, count)| **count);
            vec![
                name.clone(),
                number(counts.rows as f64),
                share(counts.answered, counts.rows),
                match counts.answered {
                    0 => "-".into(),
                    answered => share(counts.right, answered),
                },
                confusion.map_or(String::new(), |(&other, _)| names[other].clone()),
            ]
        };
        let measure = capitalized(measure(&self.description.promise));
        let head = [
            "Worst labels",
            "Texts",
            "Answered",
            &measure,
            "Most often taken for",
        ];
        Table::new(&head, labels.into_iter().take(most).map(row)).without_empty_end()
    }
}

/// To two significant digits.
fn rounded_up(count: usize) -> usize {
    count.next_multiple_of(10usize.pow(count.max(10).ilog10() - 1))
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.chosen.is_some() {
            writeln!(f, "{}", columns(&promise_lines(&self.description.promise)))?;
        }
        for sentence in &self.cautions {
            writeln!(f, "{sentence}\n")?;
        }
        writeln!(f, "{}", self.trade())?;
        if self.chosen.is_none() {
            writeln!(f, "If every familiar text were answered:")?;
        }
        write!(f, "{}", self.worst_labels(WORST_LABELS))
    }
}
