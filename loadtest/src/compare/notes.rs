//! What a reader must know before trusting a comparison.

use std::collections::BTreeSet;

use super::question::Question;
use super::side::Side;
use crate::{Results, run::warnings::skipped_fallbacks, units::printable};

/// The caveats of a comparison. `assumed` is the best measured accepted share, which stated sides
/// get by default.
pub(super) fn notes(sides: &[Side], question: &Question, assumed: Option<f64>) -> Vec<String> {
    let mut notes = Vec::new();
    let stated_sides = sides.iter().filter(|side| side.is_stated());
    for (side, stated) in stated_sides.zip(&question.stated) {
        let share = match (stated.accepted_share, assumed) {
            (Some(_), _) => "",
            (None, Some(_)) => " Its accepted share is assumed to be the best measured one.",
            (None, None) => " All its answers are assumed to be accepted.",
        };
        let label = &side.label;
        notes.push(format!(
            "{label}: its figures are stated, not measured.{share}"
        ));
    }
    notes.extend(sides.iter().flat_map(|side| about_one(side, question)));
    notes.extend(about_all(sides).map(String::from));
    notes
}

fn about_one(side: &Side, question: &Question) -> Vec<String> {
    let label = &side.label;
    let is_unjudged = question.min_accuracy.is_some() && side.accuracy().is_none();
    let notes = [
        (side.offer.err()).map(|reason| format!("{label} has no cost curve: {reason}.")),
        (side.exclusion.as_ref())
            .map(|why| format!("{label} is {why}, so no fleet is made of it.")),
        is_unjudged.then(|| format!("{label} has no scored answer for --min-accuracy to judge.")),
    ];
    let warnings = side.results.iter().flat_map(warnings);
    let warnings = warnings.map(|warning| format!("{label}: {}", printable(&warning)));
    notes.into_iter().flatten().chain(warnings).collect()
}

/// The run's own warnings, and those that the release which wrote its file may not have given.
fn warnings(run: &Results) -> Vec<String> {
    let mut warnings = run.warnings.clone();
    let skipped = skipped_fallbacks(run).into_iter();
    warnings.extend(skipped.filter(|warning| !run.warnings.contains(warning)));
    if run.is_priced_by_ledger() && run.ledger_models.is_none() {
        warnings
            .push("Its price is the whole fleet's, with any other models that ran there.".into());
    }
    warnings
}

fn about_all(sides: &[Side]) -> impl Iterator<Item = &'static str> {
    let runs: Vec<&Results> = sides.iter().flat_map(|side| &side.results).collect();
    let any_pair = |test: fn(&Results, &Results) -> bool| runs.windows(2).any(|p| test(p[0], p[1]));
    let notes = [
        (
            sides.iter().any(|side| side.capacity_doubt().is_some()),
            "A capacity with ≥ may be higher, and its cost lower. `run --sweep` finds it.",
        ),
        (
            any_pair(|a, b| a.dataset.requests_sha256 != b.dataset.requests_sha256),
            "The runs put the same examples in different prompts or requests.",
        ),
        (
            any_pair(|a, b| rows_sent(a) != rows_sent(b)),
            "The runs sent different parts of the data, which blurs their accuracy.",
        ),
        (
            any_pair(|a, b| a.settings.extra_body != b.settings.extra_body),
            "The runs added different fields with --body.",
        ),
    ];
    (notes.into_iter()).filter_map(|(applies, note)| applies.then_some(note))
}

fn rows_sent(run: &Results) -> BTreeSet<usize> {
    run.requests.iter().map(|record| record.row).collect()
}
