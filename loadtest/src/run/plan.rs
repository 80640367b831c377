//! How much load, for how long, and against which deadlines.

use std::time::Duration;

use super::Prices;
use super::arrivals::Arrivals;
use crate::Error;

pub(super) const MOST_REQUESTS: usize = 1_000_000;
pub(super) const MOST_IN_FLIGHT: usize = 10_000;
const MOST_STAGES: usize = 64;
const LONGEST: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// The settings of a load test.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The run's name in reports. If empty, the model's name is used.
    pub label: String,
    /// The load of each stage.
    pub shape: Shape,
    /// How requests are spaced in a stage that has a rate.
    pub arrivals: Arrivals,
    /// How many requests each stage sends. Without this or `duration`, the rows are divided among
    /// the stages.
    pub requests: Option<usize>,
    /// How long each stage goes on sending.
    pub duration: Option<Duration>,
    /// Requests sent first and not counted.
    pub warmup: usize,
    /// The time within which a whole answer must arrive to be on time.
    pub deadline: Option<Duration>,
    /// The time within which the first token must arrive (a limit on TTFT).
    pub first_token_deadline: Option<Duration>,
    /// Tells Drover the deadline, so that it can refuse or fall back in time.
    pub send_deadline: bool,
    /// How long to wait before giving up on a request. The deadline applies if it is longer.
    pub timeout: Duration,
    /// The share of requests that must be on time for a sweep to go higher.
    pub on_time_share: f64,
    /// The seed of the Poisson arrivals.
    pub seed: u64,
    /// The prices from which costs are worked out.
    pub prices: Prices,
    /// How many equal machines are being measured.
    pub instances: u32,
}

/// The stages of a load test.
#[derive(Clone, Debug)]
pub enum Shape {
    /// Open loop: a stage for each of these rates, in requests a second.
    Rates(Vec<f64>),
    /// Closed loop: a stage for each number of clients, who each send when their last answer has
    /// come.
    Clients(Vec<usize>),
    /// Looks for the highest rate within the deadline, starting at this one.
    Sweep(f64),
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            label: String::new(),
            shape: Shape::Clients(vec![1]),
            arrivals: Arrivals::Poisson,
            requests: None,
            duration: None,
            warmup: 0,
            deadline: None,
            first_token_deadline: None,
            send_deadline: false,
            timeout: Duration::from_secs(300),
            on_time_share: 0.95,
            seed: 1,
            prices: Prices::default(),
            instances: 1,
        }
    }
}

impl Plan {
    pub(super) fn check(&self, streams: bool) -> Result<(), Error> {
        let ensure = |holds: bool, message: &str| holds.then_some(()).ok_or(Error::new(message));
        let (rates, clients) = match &self.shape {
            Shape::Rates(rates) => (&rates[..], &[][..]),
            Shape::Clients(clients) => (&[][..], &clients[..]),
            Shape::Sweep(rate) => (std::slice::from_ref(rate), &[][..]),
        };
        let stages = rates.len() + clients.len();
        let times = [self.duration, self.deadline, self.first_token_deadline];
        let mut times = times.into_iter().flatten().chain([self.timeout]);
        let has_deadline = self.deadline.or(self.first_token_deadline).is_some();
        let asked = |rate: &f64| self.duration.map_or(0.0, |time| time.as_secs_f64() * rate);
        ensure(
            (1..=MOST_STAGES).contains(&stages),
            &format!("a run has from 1 to {MOST_STAGES} stages"),
        )?;
        ensure(
            rates.iter().all(|rate| (1e-5..=1e6).contains(rate)),
            "--rate must be from 1/day to 1000000/s",
        )?;
        ensure(
            clients.iter().all(|n| (1..=MOST_IN_FLIGHT).contains(n)),
            &format!("--concurrency must be from 1 to {MOST_IN_FLIGHT}"),
        )?;
        ensure(
            (1..=MOST_REQUESTS).contains(&self.requests.unwrap_or(1))
                && self.warmup <= MOST_REQUESTS
                && rates.iter().all(|rate| asked(rate) <= MOST_REQUESTS as f64),
            &format!("a stage sends from 1 to {MOST_REQUESTS} requests"),
        )?;
        ensure(
            times.all(|time| !time.is_zero() && time <= LONGEST),
            "a duration, deadline or timeout must be above zero and at most 7 days",
        )?;
        ensure(self.instances > 0, "--instances must be at least 1")?;
        ensure(
            has_deadline || !matches!(self.shape, Shape::Sweep(_)),
            "--sweep needs a --deadline",
        )?;
        ensure(
            streams || self.first_token_deadline.is_none(),
            "--first-token-deadline needs streams, so it cannot go with --no-stream",
        )
    }
}
