//! The figures of a stage, or of a whole run.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Outcome, Record, Usage, interval};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub sent: usize,
    /// Answered within the deadlines, however well.
    pub on_time: usize,
    pub accepted: usize,
    pub not_accepted: BTreeMap<Outcome, usize>,
    pub window_seconds: f64,
    pub accepted_per_minute: f64,
    /// How many answers were scored: whole replies, late ones included, to rows that expect
    /// something.
    pub scored: usize,
    pub accuracy: Option<f64>,
    pub accuracy_interval: Option<[f64; 2]>,
    pub field_accuracy: Option<f64>,
    pub mean_chrf: Option<f64>,
    pub latency_seconds: Option<Percentiles>,
    pub warm_latency_seconds: Option<Percentiles>,
    pub warm_first_token_seconds: Option<Percentiles>,
    pub lag_seconds: Option<Percentiles>,
    pub tokens: Option<Usage>,
    pub fallbacks: usize,
    pub cost: Option<Cost>,
    pub cost_per_accepted_request_usd: Option<f64>,
    pub cost_per_accepted_request_interval_usd: Option<[f64; 2]>,
}

/// Percentiles by nearest rank, so each is a time that some request really took.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Percentiles {
    pub count: usize,
    pub p50: f64,
    pub p90: f64,
    pub p95: f64,
    pub p99: f64,
    pub max: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cost {
    /// Paid by the hour, busy or idle.
    pub machines_usd: f64,
    /// Paid by use: tokens, and fallbacks outside the fleet.
    pub metered_usd: f64,
}

/// A cost, and each record's part in it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Bill {
    pub cost: Cost,
    pub parts: Vec<f64>,
}

impl Cost {
    pub(crate) fn total(self) -> f64 {
        self.machines_usd + self.metered_usd
    }
}

impl Summary {
    pub(crate) fn of(records: &[Record], window_seconds: f64, bill: Option<&Bill>) -> Self {
        let count = |test: fn(&Record) -> bool| records.iter().filter(|r| test(r)).count();
        let accepted = count(|record| record.outcome == Outcome::Accepted);
        let mut not_accepted = BTreeMap::new();
        for record in records.iter().filter(|r| r.outcome != Outcome::Accepted) {
            *not_accepted.entry(record.outcome).or_default() += 1;
        }
        let scored = count(|record| record.right.is_some());
        let right = count(|record| record.right == Some(true));
        let accuracy = (scored > 0).then(|| right as f64 / scored as f64);
        // Requests that timed out are included, at the time waited, because they are the tail.
        let timed = || records.iter().filter(|r| r.outcome <= Outcome::Late);
        let warm = || timed().filter(|record| record.warm);
        let paid = bill.filter(|_| accepted > 0);
        Self {
            sent: records.len(),
            on_time: count(|record| record.outcome.is_on_time()),
            accepted,
            not_accepted,
            window_seconds,
            accepted_per_minute: accepted as f64 * 60.0 / window_seconds.max(1e-9),
            scored,
            accuracy,
            accuracy_interval: accuracy.map(|share| interval::share(share, scored_rows(records))),
            field_accuracy: mean(records.iter().filter_map(|record| record.fields_right)),
            mean_chrf: mean(records.iter().filter_map(|record| record.chrf)),
            latency_seconds: Percentiles::of(timed().map(|record| record.latency_seconds)),
            warm_latency_seconds: Percentiles::of(warm().map(|record| record.latency_seconds)),
            warm_first_token_seconds: Percentiles::of(warm().filter_map(|r| r.first_token_seconds)),
            lag_seconds: Percentiles::of(records.iter().map(|record| record.lag_seconds)),
            tokens: (records.iter().filter_map(|record| record.usage)).reduce(|a, b| Usage {
                prompt_tokens: a.prompt_tokens.saturating_add(b.prompt_tokens),
                cached_tokens: a.cached_tokens.saturating_add(b.cached_tokens),
                completion_tokens: a.completion_tokens.saturating_add(b.completion_tokens),
            }),
            fallbacks: count(Record::fell_back),
            cost: bill.map(|bill| bill.cost),
            cost_per_accepted_request_usd: paid.map(|bill| bill.cost.total() / accepted as f64),
            cost_per_accepted_request_interval_usd: paid
                .map(|bill| interval::cost(&bill.parts, accepted)),
        }
    }

    /// The requests whose outcome is known.
    pub(crate) fn settled(&self) -> usize {
        let interrupted = self.not_accepted.get(&Outcome::Interrupted);
        self.sent.saturating_sub(*interrupted.unwrap_or(&0))
    }

    /// Whether at least this share was answered on time.
    pub(crate) fn holds(&self, share: f64) -> bool {
        self.on_time > 0 && self.on_time as f64 >= share * self.settled() as f64 - 1e-9
    }

    pub(crate) fn per_second(&self) -> f64 {
        self.settled() as f64 / self.window_seconds.max(1e-9)
    }

    /// The latency of warm requests, or of all if none was warm.
    pub(crate) fn latency(&self) -> Option<Percentiles> {
        self.warm_latency_seconds.or(self.latency_seconds)
    }
}

impl Percentiles {
    fn of(values: impl Iterator<Item = f64>) -> Option<Self> {
        let mut values: Vec<f64> = values.collect();
        values.sort_by(f64::total_cmp);
        let at = |percent: usize| values[(values.len() * percent).div_ceil(100) - 1];
        (!values.is_empty()).then(|| Self {
            count: values.len(),
            p50: at(50),
            p90: at(90),
            p95: at(95),
            p99: at(99),
            max: at(100),
        })
    }
}

/// The size of the sample behind an accuracy. A row that was sent again is no new evidence.
pub(super) fn scored_rows(records: &[Record]) -> usize {
    let scored = records.iter().filter(|record| record.right.is_some());
    BTreeSet::from_iter(scored.map(|record| record.row)).len()
}

fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then_some(sum / count)
}

/// The stage that served the most on time. Rates and prices are for one instance.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Capacity {
    /// An index into `stages`.
    pub stage: usize,
    pub requests_per_second: f64,
    /// An upper bound on the capacity, from the other stages, or `None` if none of them reached it.
    pub ceiling_per_second: Option<f64>,
    /// The share of that stage's requests that were on time.
    pub on_time_share: f64,
    /// The share of timely answers that were uncut and right. Load does not change it, so it is
    /// taken from all stages.
    pub right_share: f64,
    pub hourly_usd: Option<f64>,
    /// Charges by use, for each request sent.
    pub metered_usd: Option<f64>,
    pub cost_per_accepted_request_usd: Option<f64>,
}
