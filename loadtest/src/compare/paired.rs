//! Whether one side is more accurate than another, by McNemar's exact test on the rows that both
//! answered. A paired test needs fewer rows than comparing two confidence intervals does.

use std::collections::BTreeMap;

use super::side::Side;
use crate::{
    results::Record,
    table::Table,
    units::{number, percent_beside},
};

pub(super) const TITLE: &str = "Accuracy on the same rows, by McNemar's exact test";
const SIGNIFICANCE: f64 = 0.05;

/// A table with a row for each pair of sides, or `None` if no two have a scored row in common.
pub(super) fn table(sides: &[Side]) -> Option<Table> {
    let answered: Vec<_> = sides.iter().map(|side| (side, side.answers())).collect();
    let mut rows = Vec::new();
    for (place, a) in answered.iter().enumerate() {
        rows.extend(answered[place + 1..].iter().filter_map(|b| row(a, b)));
    }
    let head = [
        "A",
        "B",
        "Rows",
        "Accuracy",
        "Only A right",
        "Only B right",
        "p",
        "Finding",
    ];
    (!rows.is_empty()).then(|| Table::new(&head, rows))
}

type Answered<'a> = (&'a Side, BTreeMap<usize, &'a Record>);

fn row((a, answers_a): &Answered, (b, answers_b): &Answered) -> Option<Vec<String>> {
    let both = |(row, record): (_, &&Record)| record.right.zip(answers_b.get(row)?.right);
    let pairs: Vec<(bool, bool)> = answers_a.iter().filter_map(both).collect();
    if pairs.is_empty() {
        return None;
    }
    let count = |kind| pairs.iter().filter(|pair| **pair == kind).count();
    let [both, only_a, only_b] = [(true, true), (true, false), (false, true)].map(count);
    let [share_a, share_b] = [only_a, only_b].map(|only| (both + only) as f64 / pairs.len() as f64);
    let p = p_value(only_a, only_b);
    let better = if only_a > only_b { a } else { b };
    Some(vec![
        a.label.clone(),
        b.label.clone(),
        number(pairs.len() as f64),
        format!(
            "{} and {}",
            percent_beside(share_a, share_b),
            percent_beside(share_b, share_a)
        ),
        number(only_a as f64),
        number(only_b as f64),
        if p < 1e-4 {
            "< 0.0001".into()
        } else {
            number(p)
        },
        match p < SIGNIFICANCE {
            true => format!("{} is more accurate", better.label),
            false if only_a == only_b => "no difference shown".into(),
            false => "could be chance".into(),
        },
    ])
}

/// The chance of a split as uneven as this, either way, from as many tosses of a fair coin.
fn p_value(only_a: usize, only_b: usize) -> f64 {
    let tosses = (only_a + only_b) as f64;
    // In logarithms, since 2 to the power of the tosses soon overflows.
    let mut log_chance = -tosses * 2f64.ln();
    let mut tail = 0.0;
    for heads in (0..=only_a.min(only_b)).map(|heads| heads as f64) {
        tail += log_chance.exp();
        log_chance += ((tosses - heads) / (heads + 1.0)).ln();
    }
    (2.0 * tail).min(1.0)
}

#[test]
fn p_values_match_exact_binomial_sums() {
    for (only_a, only_b, wanted) in [
        (0, 0, 1.0),
        (4, 4, 1.0),
        (5, 0, 0.0625),
        (1, 9, 22.0 / 1024.0),
        (2600, 2400, 0.004_883_649_738),
    ] {
        let found = p_value(only_a, only_b);
        assert!((found / wanted - 1.0).abs() < 1e-8, "{found}");
    }
}
