//! The comparison as one HTML page, with no script and nothing to fetch.

use serde_json::{Value, json};

use super::{Comparison, paired, side::Side, tables};
use crate::{
    results::Labels,
    units::{counted, or_dash, percent, thousand},
};

/// The most labels for which the page shows a confusion matrix. It grows with their square.
const LABELS_IN_A_MATRIX: usize = 100;

impl Comparison {
    /// The comparison as one self-contained HTML page.
    pub fn to_html(&self) -> String {
        let curves = self.thresholds.curves.iter().map(|curve| {
            json!({
                "title": curve.title(&self.sides),
                "charts": Self::threshold_charts(curve),
                "table": curve.table(),
            })
        });
        let runs = self.runs().map(|(side, run)| {
            json!({
                "label": side.label,
                "stages": run.stage_table(),
                "labels": run.labels.as_ref().map(labels),
            })
        });
        let contenders = self.contenders();
        let context = json!({
            "version": env!("CARGO_PKG_VERSION"),
            "conditions": self.conditions(),
            "sides": self.sides.iter().map(card).collect::<Value>(),
            "contenders": contenders.iter().map(|contender| contender.0).collect::<Value>(),
            "has_doubt": contenders.iter().any(|contender| contender.1.capacity_doubt().is_some()),
            "verdicts": self.verdicts.iter().map(|v| v.text.as_str()).collect::<Value>(),
            "cost_chart": self.cost_chart(),
            "fleets": self.fleets(),
            "derivation": super::DERIVATION,
            "derivations": self.derivations(),
            "paired_title": paired::TITLE,
            "paired": paired::table(&self.sides),
            "latency_chart": self.latency_chart(),
            "overview": self.overview(),
            "runs": runs.collect::<Value>(),
            "curves": curves.collect::<Value>(),
            "curve_gaps": self.thresholds.gaps,
            "notes": self.notes,
        });
        crate::report::render(include_str!("page.html"), &context)
    }
}

fn card(side: &Side) -> Value {
    let (run, offer) = (side.results.as_ref(), side.offer.as_ref().ok());
    let (figure, caption) = match (&side.exclusion, side.offer) {
        (Some(why), _) => ("Excluded".into(), why.clone()),
        (None, Err(reason)) => (reason.headline().into(), reason.to_string()),
        (None, Ok(offer)) => (
            thousand(offer.least_cost()),
            "per 1,000 accepted, fully used".into(),
        ),
    };
    let accepted_share = side.capacity.map(|found| found.accepted_share());
    let has_figure = side.exclusion.is_none() && offer.is_some();
    json!({
        "label": side.label,
        "is_stated": side.is_stated(),
        "basis": run.map_or("Stated, not measured".into(), |run| {
            format!("Measured on {}", counted(run.summary.sent, "request"))
        }),
        "has_figure": has_figure,
        "figure": figure,
        "bound": if has_figure { tables::or_less(side) } else { "" },
        "caption": caption,
        "capacity": tables::capacity(side),
        "accepted": or_dash(accepted_share.or(offer.map(|offer| offer.accepted_share)), percent),
        "price": or_dash(offer, tables::price),
    })
}

fn labels(labels: &Labels) -> Value {
    let row = |(name, counts): (&str, Vec<usize>)| {
        let total = counts
            .iter()
            .map(|count| *count as f64)
            .sum::<f64>()
            .max(1.0);
        let cell = |count: &usize| json!([count, (*count as f64 / total * 100.0).ceil()]);
        json!([name, counts.iter().map(cell).collect::<Value>()])
    };
    let fits = labels.each.len() <= LABELS_IN_A_MATRIX;
    json!({
        "summary": labels.summary(),
        "figures": labels.figures(),
        "matrix": fits.then(|| labels.matrix().map(row).collect::<Value>()),
    })
}
