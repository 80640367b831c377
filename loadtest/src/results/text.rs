//! A run's report for the terminal.

use std::{collections::BTreeMap, fmt};

use super::record::failure;
use super::summary::{Percentiles, scored_rows};
use super::{Results, Summary};
use crate::{
    table::{Table, columns},
    units::{
        counted, dollars, number, or_dash, per_minute, percent, printable, quoted, seconds,
        thousand,
    },
};

const ERRORS_SHOWN: usize = 5;

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let loads: Vec<String> = self.stages.iter().map(|s| s.load.describe()).collect();
        let load = match &loads[..] {
            [load] => load.clone(),
            _ => counted(loads.len(), "stage"),
        };
        let (name, url) = (&self.dataset.name, &self.settings.url);
        let title = format!("{}: {name} at {url}, {load}", self.label);
        writeln!(f, "{}\n", printable(&title))?;
        if self.stages.len() > 1 {
            writeln!(f, "{}", self.stage_table())?;
        }
        write!(f, "{}", columns(&self.figures()))?;
        if let Some(labels) = &self.labels {
            write!(f, "\n{labels}")?;
        }
        for warning in &self.warnings {
            write!(f, "\nwarning: {}", printable(warning))?;
        }
        f.write_str(if self.warnings.is_empty() { "" } else { "\n" })
    }
}

impl Results {
    const STAGE_COLUMNS: [&str; 9] = [
        "Load",
        "Sent",
        "On time",
        "Accepted",
        "Accepted/min",
        "p50",
        "p95",
        "Per 1,000 accepted",
        "Not accepted",
    ];

    pub(crate) fn stage_table(&self) -> Table {
        let rows = self.stages.iter().map(|stage| {
            let summary = &stage.summary;
            vec![
                stage.load.describe(),
                number(summary.sent as f64),
                number(summary.on_time as f64),
                number(summary.accepted as f64),
                number(summary.accepted_per_minute),
                or_dash(summary.latency(), |latency| seconds(latency.p50)),
                or_dash(summary.latency(), |latency| seconds(latency.p95)),
                or_dash(thousand_cost(summary), |cost| cost),
                or_dash(reasons(summary), |reasons| reasons),
            ]
        });
        Table::new(&Self::STAGE_COLUMNS, rows)
    }

    fn figures(&self) -> Vec<Vec<String>> {
        let summary = &self.summary;
        let mut rows = Vec::new();
        let mut add = |name: &str, value: Option<String>| {
            rows.extend(value.map(|value| vec![name.to_owned(), value]));
        };
        let window = seconds(summary.window_seconds);
        add("Sent", Some(format!("{} in {window}", summary.sent)));
        let rate = number(summary.accepted_per_minute);
        let accepted = format!("{}, or {rate} a minute", summary.accepted);
        add("Accepted", Some(accepted + " (on time, uncut and right)"));
        add("Not accepted", reasons(summary));
        for error in self.commonest_errors() {
            add("", Some(error));
        }
        add("Router-accepted", self.router_accepted());
        add("Accuracy", accuracy(summary, scored_rows(&self.requests)));
        let chrf = |score: f64| percent(score / 100.0).replace('%', "");
        add("Mean chrF", summary.mean_chrf.map(chrf));
        let fallbacks = Some(summary.fallbacks).filter(|count| *count > 0);
        add("Fallback answered", fallbacks.map(|n| n.to_string()));
        add("First request", self.first_request_seconds.map(seconds));
        match summary.warm_latency_seconds {
            Some(warm) => add("Warm latency", Some(spread(warm))),
            None => add("Cold latency", summary.latency_seconds.map(spread)),
        }
        let first_token = summary.warm_first_token_seconds;
        add("Warm first token", first_token.map(spread));
        let tokens = summary.tokens.map(|tokens| {
            let (prompt, cached) = (tokens.prompt_tokens, tokens.cached_tokens);
            format!(
                "{prompt} in ({cached} cached), {} out",
                tokens.completion_tokens
            )
        });
        add("Tokens", tokens);
        add("Peak memory", self.peak_memory.map(|peak| peak.describe()));
        let highest = self.highest_rate.map(|rate| {
            let share = percent(self.settings.on_time_share);
            format!("{} with {share} on time", per_minute(rate))
        });
        add("Highest rate", highest);
        add("Cost", Some(self.cost()));
        add("Per 1,000 accepted", thousand_cost(summary));
        add("At capacity", self.cost_at_capacity());
        rows
    }

    fn cost(&self) -> String {
        let Some(cost) = self.summary.cost else {
            return "unknown: give --hourly-usd, or prices by the token".into();
        };
        let usd = dollars(cost.total());
        if self.settings.prices.are_given() {
            return format!("{usd} at the prices given");
        }
        let ledgers = self.stages.iter().filter_map(|stage| stage.ledger);
        let others: f64 = ledgers.map(|ledger| ledger.other_models_usd).sum();
        match self.ledger_models.as_ref().filter(|_| others > 0.0) {
            Some(models) => format!(
                "{usd} from Drover's ledger, for {}; its other models cost {} more",
                quoted(models),
                dollars(others)
            ),
            None => format!("{usd} from Drover's ledger"),
        }
    }

    /// The cost at the best stage. It is left out with one stage, where it equals the run's cost.
    fn cost_at_capacity(&self) -> Option<String> {
        let capacity = self.capacity.as_ref().filter(|_| self.stages.len() > 1)?;
        Some(format!(
            "{} per 1,000 accepted, at {} an instance (the stage at {})",
            thousand(capacity.cost_per_accepted_request_usd?),
            per_minute(capacity.requests_per_second),
            self.stages.get(capacity.stage)?.load.describe()
        ))
    }

    fn router_accepted(&self) -> Option<String> {
        let counts = self.stages.iter().map(|s| Some(s.ledger?.router_accepted));
        let count: u64 = counts.sum::<Option<u64>>()?;
        let text = format!("{count} (by the router's rules, which cannot see the right answer)");
        (!self.stages.is_empty()).then_some(text)
    }

    fn commonest_errors(&self) -> Vec<String> {
        let mut counts: BTreeMap<String, usize> = BTreeMap::new();
        for record in self.requests.iter().filter(|record| record.error.is_some()) {
            *counts.entry(failure(record)).or_default() += 1;
        }
        let mut counts: Vec<_> = counts.into_iter().collect();
        counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        let shown = counts.iter().take(ERRORS_SHOWN);
        shown.map(|(error, n)| format!("{n} × {error}")).collect()
    }
}

fn reasons(summary: &Summary) -> Option<String> {
    let reasons: Vec<String> = (summary.not_accepted.iter())
        .map(|(outcome, count)| format!("{count} {}", outcome.name()))
        .collect();
    (!reasons.is_empty()).then(|| reasons.join(", "))
}

fn accuracy(summary: &Summary, rows: usize) -> Option<String> {
    let (accuracy, [low, high]) = (summary.accuracy?, summary.accuracy_interval?.map(percent));
    let (share, mut answers) = (percent(accuracy), counted(summary.scored, "answer"));
    if rows < summary.scored {
        answers += &format!(" to {}", counted(rows, "row"));
    }
    let fields = (summary.field_accuracy.filter(|fields| *fields != accuracy))
        .map(|fields| format!("; {} of fields", percent(fields)))
        .unwrap_or_default();
    Some(format!("{share} ({low} to {high}) of {answers}{fields}"))
}

fn thousand_cost(summary: &Summary) -> Option<String> {
    let [low, high] = summary
        .cost_per_accepted_request_interval_usd?
        .map(thousand);
    let cost = thousand(summary.cost_per_accepted_request_usd?);
    Some(format!("{cost} ({low} to {high})"))
}

fn spread(times: Percentiles) -> String {
    let [p50, p95, p99, max] = [times.p50, times.p95, times.p99, times.max].map(seconds);
    let count = counted(times.count, "request");
    format!("p50 {p50}, p95 {p95}, p99 {p99}, max {max} ({count})")
}
