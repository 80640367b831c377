//! What one instance can serve on time, and what a request then costs.

use super::Results;
use super::stage::{Load, Stage};
use super::summary::Capacity;

/// A capacity counts as found when its bounds are within this factor, as they are after a sweep.
const PRECISION: f64 = 1.1;

impl Capacity {
    /// Finds a run's capacity, or `None` if no stage had this share of its requests on time.
    pub(crate) fn of(results: &Results, on_time_share: f64) -> Option<Self> {
        let served = |stage: &Stage| stage.summary.per_second();
        let (index, best) = (results.stages.iter().enumerate())
            .filter(|(_, stage)| stage.summary.holds(on_time_share))
            .max_by(|a, b| served(a.1).total_cmp(&served(b.1)))?;
        let instances = f64::from(results.settings.instances.max(1));
        let (stage, all) = (&best.summary, &results.summary);
        let (settled, hours) = (stage.settled() as f64, stage.window_seconds / 3600.0);
        let on_time_share = stage.on_time as f64 / settled;
        let right_share = all.accepted as f64 / all.on_time as f64;
        let accepted = settled * on_time_share * right_share;
        // A stage serves a little less than its rate, since it waits for its last answers.
        let held = match best.load {
            Load::Rate { rate, .. } => rate,
            Load::Concurrency { .. } => served(best),
        };
        let ceiling = ceiling(results, best).map(|most| match most > held * PRECISION {
            true => most,
            false => served(best),
        });
        Some(Self {
            stage: index,
            requests_per_second: served(best) / instances,
            ceiling_per_second: ceiling.map(|most| most / instances),
            on_time_share,
            right_share,
            hourly_usd: stage.cost.map(|cost| cost.machines_usd / hours / instances),
            metered_usd: stage.cost.map(|cost| cost.metered_usd / settled),
            cost_per_accepted_request_usd: (stage.cost.filter(|_| accepted > 0.0))
                .map(|cost| cost.total() / accepted),
        })
    }

    pub(crate) fn accepted_share(&self) -> f64 {
        self.on_time_share * self.right_share
    }
}

/// The lowest upper bound on capacity that the other stages show, in requests a second.
fn ceiling(results: &Results, best: &Stage) -> Option<f64> {
    let limit = |(index, stage): (usize, &Stage)| {
        let (summary, served) = (&stage.summary, stage.summary.per_second());
        match (stage.load, best.load) {
            _ if summary.settled() < summary.sent => None,
            (Load::Rate { rate, .. }, Load::Rate { rate: held, .. }) if rate > held => {
                // Refusals and timeouts hide how much the server could do.
                let mut records = results.requests.iter().filter(|r| r.stage == index);
                let all_answered = records.all(|record| record.is_answered());
                Some(if all_answered { served } else { rate })
            }
            (Load::Concurrency { concurrency }, Load::Concurrency { concurrency: held }) => {
                let had_more = concurrency > held && summary.sent >= concurrency;
                // Twice the clients gained nothing, so the server was saturated.
                let was_full = concurrency <= held / 2
                    && best.summary.sent >= held
                    && served * PRECISION >= best.summary.per_second();
                (had_more || was_full).then_some(served)
            }
            _ => None,
        }
    };
    let limits = results.stages.iter().enumerate().filter_map(limit);
    limits.reduce(f64::min)
}
