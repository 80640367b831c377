//! Each side's figures in words, for the terminal and the page alike.

use super::{Comparison, cost_model::CostModel, side::Side};
use crate::table::Table;
use crate::units::{dollars, number, or_dash, per_minute, percent, seconds, thousand};

impl Comparison {
    pub(super) fn overview(&self) -> Table {
        let head = [
            "Side",
            "Requests",
            "Accuracy",
            "Capacity",
            "p50",
            "p95",
            "Memory",
            "Price",
            "Per 1,000 accepted",
        ];
        Table::new(&head, self.sides.iter().map(overview_row))
    }

    /// A table of the terms in [`DERIVATION`](super::DERIVATION), or `None` if no measured side
    /// has a cost.
    pub(super) fn derivations(&self) -> Option<Table> {
        let head = [
            "Side",
            "Stage",
            "Price",
            "Capacity",
            "On time",
            "Right",
            "Per 1,000 accepted",
            "Over the whole run",
        ];
        let rows: Vec<_> = self.sides.iter().filter_map(derivation_row).collect();
        (!rows.is_empty()).then(|| Table::new(&head, rows))
    }
}

fn overview_row(side: &Side) -> Vec<String> {
    let run = side.results.as_ref();
    let latency = side.best_stage().and_then(|best| best.summary.latency());
    vec![
        side.label.clone(),
        run.map_or("stated".into(), |run| number(run.summary.sent as f64)),
        or_dash(run.and_then(|run| run.summary.accuracy), percent),
        capacity(side),
        or_dash(latency, |latency| seconds(latency.p50)),
        or_dash(latency, |latency| seconds(latency.p95)),
        or_dash(run.and_then(|run| run.peak_memory), |peak| peak.describe()),
        or_dash(side.offer.as_ref().ok(), price),
        match side.offer {
            Ok(offer) => {
                let excluded = side.exclusion.as_ref().map_or("", |_| " (excluded)");
                format!(
                    "{}{}{excluded}",
                    thousand(offer.least_cost()),
                    or_less(side)
                )
            }
            Err(reason) => reason.headline().to_lowercase(),
        },
    ]
}

fn derivation_row(side: &Side) -> Option<Vec<String>> {
    let (offer, found) = (side.offer.ok()?, side.capacity?);
    let whole_run = side.results.as_ref()?.summary.cost_per_accepted_request_usd;
    Some(vec![
        side.label.clone(),
        side.best_stage()?.load.describe(),
        price(&offer),
        capacity(side),
        percent(found.on_time_share),
        percent(found.right_share),
        thousand(offer.least_cost()),
        or_dash(whole_run, thousand),
    ])
}

/// The words that follow a cost if it rests on a capacity which may be higher.
pub(super) fn or_less(side: &Side) -> &'static str {
    side.capacity_doubt().map_or("", |_| " or less")
}

/// The capacity of one instance, in words.
pub(super) fn capacity(side: &Side) -> String {
    match (side.offer, side.capacity) {
        (Ok(offer), _) if offer.capacity.is_infinite() => "by use".into(),
        (Ok(offer), None) => per_minute(offer.capacity),
        (_, found) => or_dash(found, |found| {
            let is_exact = found.ceiling_per_second == Some(found.requests_per_second);
            let bound = if is_exact { "" } else { "≥ " };
            format!("{bound}{}", per_minute(found.requests_per_second))
        }),
    }
}

pub(super) fn price(offer: &CostModel) -> String {
    let hourly = format!("{}/h", dollars(offer.hourly_usd));
    let metered = format!("{}/1,000", thousand(offer.metered_usd));
    match (offer.capacity.is_finite(), offer.metered_usd > 0.0) {
        (true, true) => format!("{hourly} + {metered}"),
        (true, false) => hourly,
        (false, _) => metered,
    }
}
