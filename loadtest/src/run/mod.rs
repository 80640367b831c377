//! A load test, from its warm-up to its results.

mod arrivals;
mod ledger;
mod memory;
mod plan;
mod prices;
mod request;
mod stage;
mod sweep;
pub(crate) mod warnings;

use std::time::{Duration, SystemTime};

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub use self::arrivals::Arrivals;
pub use self::plan::{Plan, Shape};
pub use self::prices::Prices;
pub use self::stage::Progress;
use self::{
    ledger::Readings,
    plan::MOST_REQUESTS,
    request::Sender,
    stage::{StageRunner, StageSpec},
    sweep::Sweep,
};
use crate::{
    Dataset, Error, Results, Target,
    client::{Client, Server},
    results::{self, Bill, Capacity, Labels, Load, Memory, Record, Settings, Stage, Summary},
    units::per_minute,
};

/// A sweep's stage must outlast the deadline several times, or a queue could absorb an overload.
const SWEEP_STAGE: Duration = Duration::from_secs(30);
const SWEEP_STAGE_DEADLINES: u32 = 5;
const SWEEP_LEAST_REQUESTS: usize = 10;

/// Runs a load test, and calls `report` as it goes. Cancelling `stop` drops the requests in flight,
/// and returns what was measured.
pub async fn run(
    target: &Target,
    dataset: &Dataset,
    plan: &Plan,
    stop: CancellationToken,
    report: &(dyn Fn(&Progress) + Sync),
) -> Result<Results, Error> {
    plan.check(target.stream)?;
    memory::peak_bytes(&target.pids)?;
    let first = dataset.row(0).1;
    let mut shared = target.clone();
    (shared.extra_body).retain(|name, _| !dataset.filled_fields.contains(name));
    let connected = stop.run_until_cancelled(Client::connect(&shared, &first));
    let client = (connected.await).ok_or_else(|| Error::new("stopped before any request"))??;
    let settings = settings(target, dataset, plan, client.url(), client.model());
    let workers = client.workers();
    let mut results = measure(client, dataset, plan, settings, stop, report).await;
    let sharing = warnings::shared_workers(&results, &workers);
    results.warnings.extend(sharing);
    if !target.pids.is_empty() {
        results.peak_memory = memory::peak_bytes(&target.pids).ok().map(|bytes| Memory {
            bytes,
            from_metrics: false,
        });
    }
    Ok(results)
}

fn settings(
    target: &Target,
    dataset: &Dataset,
    plan: &Plan,
    url: String,
    model: Option<String>,
) -> Settings {
    Settings {
        url,
        model,
        stream: target.stream,
        extra_body: target.extra_body.clone(),
        fresh_cache: dataset.fresh_cache,
        deadline_seconds: plan.deadline.map(|time| time.as_secs_f64()),
        first_token_deadline_seconds: plan.first_token_deadline.map(|time| time.as_secs_f64()),
        deadline_sent: plan.send_deadline,
        on_time_share: plan.on_time_share,
        seed: plan.seed,
        instances: plan.instances,
        prices: plan.prices,
    }
}

async fn measure<S: Server>(
    server: S,
    dataset: &Dataset,
    plan: &Plan,
    settings: Settings,
    stop: CancellationToken,
    report: &(dyn Fn(&Progress) + Sync),
) -> Results {
    let started = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let sender = Sender {
        server,
        plan: plan.clone(),
        rules: dataset.facts.scoring,
        labels: dataset.labels.clone(),
        stop: stop.clone(),
    };
    let mut run = Run {
        runner: StageRunner::new(sender, dataset, report),
        plan,
        rows: dataset.facts.rows,
        stages: Vec::new(),
        records: Vec::new(),
        readings: Vec::new(),
        peak_memory_bytes: None,
        warnings: dataset.warnings.clone(),
    };
    let warmup = run.warm_up(dataset.last_turns(plan.warmup)).await;
    let rate = |rate: &f64| Load::Rate {
        rate: *rate,
        arrivals: plan.arrivals,
    };
    let clients = |n: &usize| Load::Concurrency { concurrency: *n };
    let mut highest_rate = None;
    match &plan.shape {
        Shape::Rates(rates) => run.series(rates.iter().map(rate).collect()).await,
        Shape::Clients(counts) => run.series(counts.iter().map(clients).collect()).await,
        Shape::Sweep(start) => highest_rate = run.sweep(*start).await,
    }
    let records = warmup.iter().chain(&run.records);
    let ledger_models = ledger::models_used(settings.model.as_deref(), records, &run.readings);
    let bill = run.settle(&ledger_models);
    let window = (run.stages.iter()).fold(0.0, |sum, stage| sum + stage.summary.window_seconds);
    let first = warmup.first().or(run.records.first());
    let mut results = Results {
        format: results::FORMAT.into(),
        version: results::VERSION,
        label: match plan.label.trim() {
            "" => settings.model.clone().unwrap_or(settings.url.clone()),
            label => label.into(),
        },
        started_unix_seconds: started.as_secs(),
        interrupted: stop.is_cancelled(),
        settings,
        dataset: dataset.facts.clone(),
        summary: Summary::of(&run.records, window, bill.as_ref()),
        capacity: None,
        labels: Labels::of(&run.records),
        ledger_models: Some(ledger_models).filter(|models| !models.is_empty()),
        first_request_seconds: (first.filter(|r| r.is_answered())).map(|r| r.latency_seconds),
        highest_rate,
        peak_memory: run.peak_memory_bytes.map(|bytes| Memory {
            bytes,
            from_metrics: true,
        }),
        warnings: run.warnings,
        stages: run.stages,
        warmup,
        requests: run.records,
    };
    results.capacity = Capacity::of(&results, plan.on_time_share);
    let doubts = warnings::about(&results, dataset);
    results.warnings.extend(doubts);
    results
}

struct Run<'a, S> {
    runner: StageRunner<'a, S>,
    plan: &'a Plan,
    rows: usize,
    stages: Vec<Stage>,
    records: Vec<Record>,
    /// The ledger's readings for each stage.
    readings: Vec<Option<Readings>>,
    peak_memory_bytes: Option<u64>,
    warnings: Vec<String>,
}

impl<S: Server> Run<'_, S> {
    /// Sends the warm-up: one request alone, to time a cold start, and then the rest together, to
    /// reach every slot.
    async fn warm_up(&mut self, first_turn: usize) -> Vec<Record> {
        let widest = match &self.plan.shape {
            Shape::Clients(counts) => counts.iter().copied().max().unwrap_or(1),
            _ => 8,
        };
        let alone = self.plan.warmup.min(1);
        let mut records = Vec::new();
        for (count, concurrency) in [(alone, 1), (self.plan.warmup - alone, widest)] {
            if count > 0 {
                let order = StageSpec {
                    index: 0,
                    name: "warm-up".into(),
                    load: Load::Concurrency { concurrency },
                    first_turn: first_turn + records.len(),
                    count: Some(count),
                    misses_allowed: usize::MAX,
                };
                records.extend(self.runner.drive(order).await.0);
            }
        }
        records
    }

    async fn series(&mut self, loads: Vec<Load>) {
        let rows = self.rows.min(MOST_REQUESTS);
        for (index, load) in loads.iter().enumerate() {
            let part = rows * (index + 1) / loads.len() - rows * index / loads.len();
            let count = match (self.plan.duration, load) {
                (None, _) => Some(self.plan.requests.unwrap_or(part.max(1))),
                (Some(time), Load::Rate { rate, .. }) => Some(requests_in(time, *rate)),
                (Some(_), Load::Concurrency { .. }) => None,
            };
            if !self.stage(*load, count, usize::MAX).await {
                break;
            }
        }
    }

    /// The highest rate that was served on time.
    async fn sweep(&mut self, start: f64) -> Option<f64> {
        let plan = self.plan;
        let deadline = plan.deadline.or(plan.first_token_deadline);
        let usual = SWEEP_STAGE.max(deadline.unwrap_or_default() * SWEEP_STAGE_DEADLINES);
        let mut sweep = Sweep::new(start);
        while let Some(rate) = sweep.next_rate() {
            let timed = requests_in(plan.duration.unwrap_or(usual), rate);
            let count = plan.requests.unwrap_or(timed.max(SWEEP_LEAST_REQUESTS));
            let misses_allowed = (count as f64 * (1.0 - plan.on_time_share) + 1e-9) as usize;
            let arrivals = plan.arrivals;
            let load = Load::Rate { rate, arrivals };
            if !self.stage(load, Some(count), misses_allowed).await {
                return self.most_served();
            }
            let last = self.stages.last();
            sweep.learn(rate, last?.summary.holds(plan.on_time_share));
        }
        self.warnings.extend(match (sweep.held, sweep.failed) {
            (None, Some(rate)) => Some(format!("No rate held, down to {}.", per_minute(rate))),
            (Some(_), None) => Some("Every rate held, so the highest is a lower bound.".into()),
            _ => None,
        });
        self.most_served()
    }

    /// The highest throughput of a stage that was on time. It is used in place of the rate offered,
    /// because a queue can absorb a short overload.
    fn most_served(&self) -> Option<f64> {
        let stages = self.stages.iter().map(|stage| &stage.summary);
        let held = stages.filter(|summary| summary.holds(self.plan.on_time_share));
        held.map(Summary::per_second).reduce(f64::max)
    }

    /// Runs one stage, and returns whether the run may go on.
    async fn stage(&mut self, load: Load, count: Option<usize>, misses_allowed: usize) -> bool {
        let sender = self.runner.sender.clone();
        let Some(before) = (sender.stop.run_until_cancelled(sender.server.ledger())).await else {
            return false;
        };
        let opened = Instant::now();
        let order = StageSpec {
            index: self.stages.len(),
            name: load.describe(),
            load,
            first_turn: self.records.len(),
            count,
            misses_allowed,
        };
        let (records, window) = self.runner.drive(order).await;
        let after = sender.server.ledger().await;
        let peak = after.as_ref().and_then(|reading| reading.peak_memory_bytes);
        self.peak_memory_bytes = self.peak_memory_bytes.max(peak);
        let has_ledger = before.is_some() || after.is_some();
        let readings = Readings::new(before, after, opened.elapsed().as_secs_f64());
        if has_ledger && readings.is_none() {
            let load = load.describe();
            (self.warnings).push(format!("The ledger was lost or reset at {load}."));
        }
        self.readings.push(readings);
        self.stages.push(Stage {
            load,
            summary: Summary::of(&records, window, None),
            ledger: None,
        });
        self.records.extend(records);
        !sender.stop.is_cancelled()
    }

    /// Gives each stage its cost, and returns their sum if all are known. This waits for the
    /// end of the run, since only then is it known which models took part.
    fn settle(&mut self, models: &[String]) -> Option<Bill> {
        let mut total = (!self.stages.is_empty()).then(Bill::default);
        let mut later = &self.records[..];
        for (stage, readings) in self.stages.iter_mut().zip(&self.readings) {
            let (records, rest) = later.split_at(stage.summary.sent);
            later = rest;
            let window = stage.summary.window_seconds;
            stage.ledger = readings.as_ref().map(|readings| readings.ledger(models));
            let bill = (self.plan.prices).bill(stage.load, records, window, stage.ledger);
            stage.summary = Summary::of(records, window, bill.as_ref());
            total = total.zip(bill).map(|(mut sum, bill)| {
                sum.cost.machines_usd += bill.cost.machines_usd;
                sum.cost.metered_usd += bill.cost.metered_usd;
                sum.parts.extend(bill.parts);
                sum
            });
        }
        total
    }
}

fn requests_in(time: Duration, rate: f64) -> usize {
    ((time.as_secs_f64() * rate).round() as usize).clamp(1, MOST_REQUESTS)
}

#[cfg(test)]
pub(crate) mod simulation;
#[cfg(test)]
mod tests;
