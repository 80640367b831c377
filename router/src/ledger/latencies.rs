//! A histogram of times, fine enough to read percentiles from.

use std::{collections::BTreeMap, time::Duration};

use schemars::JsonSchema;
use serde::Serialize;

/// With this resolution, a bucket's middle is within 2.2% of every value in it.
const BUCKETS_PER_DOUBLING: f64 = 16.0;

/// A histogram with logarithmic buckets of microseconds.
#[derive(Debug, Clone, Default)]
pub(crate) struct Latencies(BTreeMap<u16, u64>);

/// Latency percentiles, in seconds.
#[derive(Debug, Serialize, JsonSchema)]
pub(crate) struct Percentiles {
    pub p50: f64,
    pub p95: f64,
}

impl Latencies {
    pub(crate) fn record(&mut self, time: Duration) {
        let bucket = (time.as_micros().max(1) as f64).log2() * BUCKETS_PER_DOUBLING;
        *self.0.entry(bucket as u16).or_default() += 1;
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        for (&bucket, count) in &other.0 {
            *self.0.entry(bucket).or_default() += count;
        }
    }

    pub(crate) fn percentiles(&self) -> Option<Percentiles> {
        Some(Percentiles {
            p50: self.percentile(50)?,
            p95: self.percentile(95)?,
        })
    }

    fn percentile(&self, percent: u64) -> Option<f64> {
        let rank = (self.0.values().sum::<u64>() * percent).div_ceil(100);
        let mut seen = 0;
        let (&bucket, _) = self.0.iter().find(|(_, count)| {
            seen += **count;
            seen >= rank
        })?;
        Some(((f64::from(bucket) + 0.5) / BUCKETS_PER_DOUBLING).exp2() / 1e6)
    }
}

#[test]
fn percentiles_are_close_to_those_of_the_sorted_times() {
    use rand::{RngExt, SeedableRng, rngs::SmallRng};

    assert!(Latencies::default().percentiles().is_none());
    let mut random = SmallRng::seed_from_u64(1);
    for count in [1_usize, 2, 19, 20, 21, 1000] {
        let draw = |_| 10_f64.powf(random.random_range(-3.0..4.0));
        let mut seconds: Vec<_> = (0..count).map(draw).collect();
        let mut halves = [Latencies::default(), Latencies::default()];
        for (index, &time) in seconds.iter().enumerate() {
            halves[index % 2].record(Duration::from_secs_f64(time));
        }
        let [mut all, rest] = halves;
        all.merge(&rest);
        let Percentiles { p50, p95 } = all.percentiles().unwrap();
        seconds.sort_by(f64::total_cmp);
        for (found, percent) in [(p50, 50), (p95, 95)] {
            let exact = seconds[(count * percent).div_ceil(100) - 1];
            assert!((found / exact - 1.0).abs() < 0.023, "{found}, not {exact}");
        }
    }
}
