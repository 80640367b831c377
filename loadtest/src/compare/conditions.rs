//! What runs must have in common to be compared.

use crate::{
    Results,
    results::DatasetFacts,
    units::{counted, seconds},
};

/// Why two runs cannot be compared, if they cannot. Their prompts may differ as long as their
/// examples do not.
pub(super) fn difference(a: &Results, b: &Results) -> Option<String> {
    let limits = |run: &Results| {
        let settings = &run.settings;
        [
            settings.deadline_seconds,
            settings.first_token_deadline_seconds,
        ]
    };
    let (data_a, data_b) = (&a.dataset, &b.dataset);
    if !have_the_same_examples(data_a, data_b) {
        let describe =
            |data: &DatasetFacts| format!("{} ({})", data.name, counted(data.rows, "row"));
        let is_unrecorded = data_a.examples_sha256.is_empty() || data_b.examples_sha256.is_empty();
        let remedy = match is_unrecorded && data_a.expectations_sha256 == data_b.expectations_sha256
        {
            true => ". One file does not record its examples apart from its prompt",
            false => "",
        };
        let (a, b) = (describe(data_a), describe(data_b));
        Some(format!(
            "their data differs: {a} and {b} are not known to hold the same examples in the same order{remedy}"
        ))
    } else if limits(a) != limits(b) {
        let (a, b) = (deadlines(a), deadlines(b));
        Some(format!("their deadlines differ: {a}, and {b}"))
    } else if data_a.expectations_sha256 != data_b.expectations_sha256 {
        Some("their scoring differs: they expect other answers".into())
    } else {
        let text = "their scoring differs: --ignore-case or --min-chrf is not the same";
        (data_a.scoring != data_b.scoring).then(|| text.into())
    }
}

fn have_the_same_examples(a: &DatasetFacts, b: &DatasetFacts) -> bool {
    a.requests_sha256 == b.requests_sha256
        || (a.examples_sha256.iter()).any(|digest| b.examples_sha256.contains(digest))
}

pub(super) fn deadlines(run: &Results) -> String {
    let total = run.settings.deadline_seconds.map(seconds);
    match (
        total,
        run.settings.first_token_deadline_seconds.map(seconds),
    ) {
        (None, None) => "no deadline".into(),
        (Some(total), None) => format!("a deadline of {total}"),
        (None, Some(first)) => format!("a deadline of {first} for the first token"),
        (Some(total), Some(first)) => format!("a deadline of {total} ({first} to the first token)"),
    }
}
