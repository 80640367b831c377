//! Sends requests at one load, and waits for the last of them.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use rand::{SeedableRng, rngs::StdRng};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until},
};

use super::plan::{MOST_IN_FLIGHT, MOST_REQUESTS};
use super::request::Sender;
use crate::{
    Dataset,
    client::Server,
    dataset::Row,
    results::{Load, Outcome, Record},
};

/// How far the present stage has come.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Progress {
    /// The stage's name, such as `60/min` or `warm-up`.
    pub stage: String,
    /// How many requests it will send, or `None` if clients send for a set time.
    pub planned: Option<usize>,
    /// How many it has sent.
    pub sent: usize,
    /// How many have ended, in any way.
    pub finished: usize,
    /// How many were on time, uncut and right.
    pub accepted: usize,
}

/// What one stage sends.
pub(super) struct StageSpec {
    pub index: usize,
    pub name: String,
    pub load: Load,
    pub first_turn: usize,
    /// How many requests to send. If `None`, clients send for the plan's duration.
    pub count: Option<usize>,
    /// Sending stops once more than this many were not on time.
    pub misses_allowed: usize,
}

/// Runs stages, and keeps what carries over from one to the next.
pub(super) struct StageRunner<'a, S> {
    pub sender: Arc<Sender<S>>,
    dataset: &'a Dataset,
    report: &'a (dyn Fn(&Progress) + Sync),
    rng: StdRng,
    hasher: RandomState,
    seen: HashSet<u64>,
    is_warm: bool,
}

impl<'a, S: Server> StageRunner<'a, S> {
    pub(super) fn new(
        sender: Sender<S>,
        dataset: &'a Dataset,
        report: &'a (dyn Fn(&Progress) + Sync),
    ) -> Self {
        Self {
            rng: StdRng::seed_from_u64(sender.plan.seed),
            sender: Arc::new(sender),
            dataset,
            report,
            hasher: RandomState::new(),
            seen: HashSet::new(),
            is_warm: false,
        }
    }

    /// The row for a turn, with its index. With a fresh cache, each pass through the rows has its
    /// own tag.
    fn row(&self, turn: usize) -> (usize, Row) {
        let (index, row) = self.dataset.row(turn);
        let mut row = row.into_owned();
        if let Some(fresh_cache) = self.dataset.fresh_cache {
            // Unlike `rng`, the hasher has another seed in every run.
            let tag = self.hasher.hash_one(self.dataset.pass(turn));
            fresh_cache.apply(&mut row, tag as u32);
        }
        (index, row)
    }

    /// Runs a stage. Returns its records in the order sent, and its length in seconds.
    pub(super) async fn drive(&mut self, spec: StageSpec) -> (Vec<Record>, f64) {
        let sender = self.sender.clone();
        let count = spec.count.unwrap_or(MOST_REQUESTS);
        // A rate's window is never shorter than its schedule, or the rate would seem higher.
        let (times, max_in_flight, least_window) = match spec.load {
            Load::Rate { rate, arrivals } => {
                let times = arrivals.times(count, rate, &mut self.rng);
                (times, MOST_IN_FLIGHT, count as f64 / rate)
            }
            Load::Concurrency { concurrency } => (Vec::new(), concurrency, 0.0),
        };
        let time_limit = sender.plan.duration.filter(|_| spec.count.is_none());
        let mut progress = Progress {
            stage: spec.name,
            planned: spec.count,
            ..Progress::default()
        };
        let (mut records, mut misses) = (Vec::new(), 0);
        let mut in_flight = JoinSet::new();
        let start = Instant::now();
        let at = |seconds: f64| start + Duration::from_secs_f64(seconds);
        loop {
            (self.report)(&progress);
            let has_more = progress.sent < count
                && misses <= spec.misses_allowed
                && time_limit.is_none_or(|limit| start.elapsed() < limit)
                && !sender.stop.is_cancelled();
            if !has_more && in_flight.is_empty() {
                break;
            }
            let due = times.get(progress.sent).map(|seconds| at(*seconds));
            tokio::select! {
                biased;
                Some(done) = in_flight.join_next() => {
                    let (turn, record): (usize, Record) = done.expect("no request panics");
                    self.is_warm |= record.is_answered();
                    misses += usize::from(!record.outcome.is_on_time());
                    progress.finished += 1;
                    progress.accepted += usize::from(record.outcome == Outcome::Accepted);
                    records.push((turn, record));
                }
                () = sender.stop.cancelled(), if has_more => {}
                () = wait_for(due), if has_more && in_flight.len() < max_in_flight => {
                    let turn = spec.first_turn + progress.sent;
                    let (index, row) = self.row(turn);
                    let repeated = !self.seen.insert(self.hasher.hash_one(row.identity()));
                    let due = due.unwrap_or_else(Instant::now);
                    let record = Record {
                        stage: spec.index,
                        row: index,
                        scheduled_seconds: (due - start).as_secs_f64(),
                        warm: self.is_warm,
                        repeated,
                        ..Record::default()
                    };
                    let request = sender.clone().send(row, due, record);
                    in_flight.spawn(async move { (turn, request.await) });
                    progress.sent += 1;
                }
            }
        }
        if progress.sent == count {
            let rest = wait_for(Some(at(least_window)));
            sender.stop.run_until_cancelled(rest).await;
        }
        let window = start.elapsed().as_secs_f64();
        records.sort_by_key(|(turn, _)| *turn);
        let records = records.into_iter().map(|(_, record)| record);
        (records.collect(), window)
    }
}

/// Waits until `time`, if that is in the future. A timer alone would round a time that has passed
/// up to the next millisecond.
async fn wait_for(time: Option<Instant>) {
    if let Some(time) = time.filter(|time| *time > Instant::now()) {
        sleep_until(time).await;
    }
}
