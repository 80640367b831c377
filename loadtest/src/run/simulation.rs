//! A server with known delays and errors, for tests on a paused clock.

use std::{
    fmt::Write,
    sync::atomic::{AtomicUsize, Ordering},
};

use serde_json::Value;
use tokio::{sync::Semaphore, time::sleep};

use super::*;
use crate::{
    DatasetOptions,
    client::{Reading, Reply, Totals},
    dataset::Row,
    results::Usage,
};

type Script = Box<dyn Fn(usize, &mut Reply) -> u64 + Send + Sync>;

/// Serves row `n` by its script, which gives the milliseconds that it takes. The first token
/// comes half way. Its ledger, if it has one, runs at a cent a second.
pub(crate) struct Simulation {
    slots: Semaphore,
    script: Script,
    asked: AtomicUsize,
    ledger_since: Option<Instant>,
}

impl Simulation {
    pub(crate) fn new(
        slots: usize,
        script: impl Fn(usize, &mut Reply) -> u64 + Send + Sync + 'static,
    ) -> Self {
        Self {
            slots: Semaphore::new(slots),
            script: Box::new(script),
            asked: AtomicUsize::new(0),
            ledger_since: None,
        }
    }

    pub(crate) fn with_ledger(mut self) -> Self {
        self.ledger_since = Some(Instant::now());
        self
    }

    /// Every row expects "yes", which is also the answer unless the script changes it.
    pub(crate) async fn run(self, rows: usize, plan: &Plan) -> Results {
        self.run_until(rows, plan, CancellationToken::new()).await
    }

    pub(crate) async fn run_until(
        self,
        rows: usize,
        plan: &Plan,
        stop: CancellationToken,
    ) -> Results {
        let mut text = String::new();
        for row in 0..rows {
            writeln!(text, r#"{{"prompt": "p", "n": {row}, "expect": "yes"}}"#).unwrap();
        }
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("rows.jsonl");
        std::fs::write(&path, text).unwrap();
        let dataset = Dataset::open(&path, &DatasetOptions::default()).unwrap();
        plan.check(true).unwrap();
        let model = Some(plan.label.clone());
        let settings = settings(
            &Target::default(),
            &dataset,
            plan,
            "simulated".into(),
            model,
        );
        measure(self, &dataset, plan, settings, stop, &|_| {}).await
    }
}

impl Server for Simulation {
    async fn ask(&self, row: &Row, _: Option<Duration>, reply: &mut Reply) {
        self.asked.fetch_add(1, Ordering::Relaxed);
        let _slot = self.slots.acquire().await.unwrap();
        reply.text = "yes".into();
        reply.usage = Some(Usage {
            prompt_tokens: 100,
            cached_tokens: 40,
            completion_tokens: 10,
        });
        let number = row.body.get("n").and_then(Value::as_u64).unwrap();
        let half = Duration::from_millis((self.script)(number as usize, reply) / 2);
        sleep(half).await;
        reply.first_token = Some(Instant::now());
        sleep(half).await;
    }

    async fn ledger(&self) -> Option<Reading> {
        let asked = self.asked.load(Ordering::Relaxed) as f64;
        let fallback_usd = 0.001 * asked;
        let totals = Totals {
            usd: Some(5.0 + 0.01 * self.ledger_since?.elapsed().as_secs_f64() + fallback_usd),
            fallback_usd,
            requests: asked,
            accepted: asked,
            ..Totals::default()
        };
        Some(Reading {
            models: [("simulated".into(), totals)].into(),
            ..Reading::default()
        })
    }
}

#[track_caller]
pub(crate) fn assert_near(found: f64, wanted: f64) {
    assert!((found / wanted - 1.0).abs() < 1e-9, "{found}, not {wanted}");
}

/// At $3.60 an hour, a second costs a tenth of a cent.
pub(crate) fn plan(shape: Shape) -> Plan {
    Plan {
        shape,
        arrivals: Arrivals::Constant,
        deadline: Some(Duration::from_secs(1)),
        prices: Prices {
            hourly_usd: Some(3.6),
            ..Prices::default()
        },
        ..Plan::default()
    }
}
