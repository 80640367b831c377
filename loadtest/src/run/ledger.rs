//! The part of Drover's ledger that belongs to a run.

use std::collections::BTreeSet;

use crate::{
    client::Reading,
    results::{LedgerDelta, Record},
};

/// The ledger before and after a stage.
pub(super) struct Readings {
    before: Reading,
    after: Reading,
    seconds: f64,
}

impl Readings {
    /// Pairs two readings. Returns `None` if one is missing or a total went down, as when a router
    /// restarts.
    pub(super) fn new(
        before: Option<Reading>,
        after: Option<Reading>,
        seconds: f64,
    ) -> Option<Self> {
        let (before, after) = before.zip(after)?;
        let [earlier, later] = [&before, &after].map(|reading| reading.total(|_| true));
        (later.requests >= earlier.requests && later.usd >= earlier.usd).then_some(Self {
            before,
            after,
            seconds,
        })
    }

    /// What these models cost and answered. Requests for no known model count as well.
    pub(super) fn ledger(&self, models: &[String]) -> LedgerDelta {
        let is_used = |name: &str| name.is_empty() || models.iter().any(|model| model == name);
        let (before, after) = (self.before.total(is_used), self.after.total(is_used));
        let others = |reading: &Reading| reading.total(|name| !is_used(name)).usd.unwrap_or(0.0);
        let is_priced = before.unpriced_workers + after.unpriced_workers == 0.0;
        LedgerDelta {
            seconds: self.seconds,
            requests: (after.requests - before.requests) as u64,
            router_accepted: (after.accepted - before.accepted) as u64,
            usd: (after.usd.filter(|_| is_priced)).map(|usd| usd - before.usd.unwrap_or(0.0)),
            fallback_usd: after.fallback_usd - before.fallback_usd,
            other_models_usd: others(&self.after) - others(&self.before),
        }
    }

    fn got_requests(&self, model: &str) -> bool {
        let requests = |reading: &Reading| reading.total(|name| name == model).requests;
        requests(&self.after) > requests(&self.before)
    }
}

/// The ledger's names for the models that a run asked for, and for those that answered in their
/// place: a fallback's workers must be paid for while they stand by.
pub(super) fn models_used<'a>(
    asked: Option<&'a str>,
    records: impl Iterator<Item = &'a Record>,
    stages: &'a [Option<Readings>],
) -> Vec<String> {
    let stages = || stages.iter().flatten();
    let mut known: BTreeSet<&str> = (stages().flat_map(|stage| stage.after.models.keys()))
        .map(String::as_str)
        .collect();
    known.remove("");
    let (fell_back, direct): (Vec<_>, Vec<_>) = records.partition(|record| record.fell_back());
    let name = |record: &'a Record| record.model.as_deref();
    let mut used: BTreeSet<&str> = direct.into_iter().filter_map(name).chain(asked).collect();
    // A model can be asked for by a name that the ledger does not use.
    if used.is_disjoint(&known) {
        let got_requests = |model: &&str| stages().any(|stage| stage.got_requests(model));
        used.extend(known.iter().copied().filter(got_requests));
    }
    let within_the_fleet = fell_back.into_iter().filter(|r| !r.left_the_fleet());
    used.extend(within_the_fleet.filter_map(name));
    used.intersection(&known).map(|&name| name.into()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{client::Totals, results::Fallback};

    /// After this many hours. `small` costs $1 an hour and gets the requests; `big` costs $10.
    fn reading(hours: f64, unpriced_workers: f64) -> Option<Reading> {
        let totals = |price: f64, requests, unpriced_workers| Totals {
            usd: Some(price * hours),
            requests,
            unpriced_workers,
            ..Totals::default()
        };
        let small = ("small".into(), totals(1.0, hours, 0.0));
        let big = ("big".into(), totals(10.0, 0.0, unpriced_workers));
        Some(Reading {
            models: [small, big].into(),
            peak_memory_bytes: None,
        })
    }

    #[test]
    fn only_the_models_used_must_be_priced() {
        let readings = Readings::new(reading(1.0, 0.0), reading(3.0, 1.0), 1.0).unwrap();
        let small = readings.ledger(&["small".into()]);
        assert_eq!((small.usd, small.other_models_usd), (Some(2.0), 20.0));
        assert_eq!(readings.ledger(&["big".into()]).usd, None);
    }

    #[test]
    fn a_ledger_that_was_reset_gives_no_cost() {
        assert!(Readings::new(reading(3.0, 0.0), reading(1.0, 0.0), 1.0).is_none());
    }

    #[test]
    fn a_model_that_passed_everything_on_is_found_under_any_name() {
        let stages = [Readings::new(reading(1.0, 0.0), reading(3.0, 0.0), 1.0)];
        let passed_on = Record {
            model: Some("big".into()),
            confidence: Some(0.9),
            fallback: Some(Fallback {
                reason: "confidence".into(),
                result: "answered".into(),
                local_confidence: None,
            }),
            ..Record::default()
        };
        let used = models_used(Some("small.gguf"), [&passed_on].into_iter(), &stages);
        assert_eq!(used, ["big", "small"]);
        assert_eq!(models_used(Some("big"), [].into_iter(), &stages), ["big"]);
    }
}
