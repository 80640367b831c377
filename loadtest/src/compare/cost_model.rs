//! What it costs to meet a demand with whole instances of one kind.

/// Beyond this many instances, steps in the cost are too small to matter.
const MOST_STEPS: f64 = 10_000.0;

/// The cost model of one side: an instance's capacity and prices.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct CostModel {
    /// Requests a second that one instance is known to answer in time. Infinite for a paid API.
    pub capacity: f64,
    /// The most that the capacity might be. Infinite if no load that was tried came near it.
    pub ceiling: f64,
    pub hourly_usd: f64,
    /// The charge by use, for each request sent.
    pub metered_usd: f64,
    /// The share of requests that are accepted. It is above 0.
    pub accepted_share: f64,
}

impl CostModel {
    /// The best case: this offer with its capacity at the ceiling. The true cost lies between the
    /// two.
    pub(super) fn at_best(&self) -> Self {
        Self {
            capacity: self.ceiling,
            ..*self
        }
    }

    pub(super) fn instances(&self, demand: f64) -> f64 {
        (demand / self.capacity - 1e-9).ceil().max(1.0)
    }

    pub(super) fn hourly_usd_at(&self, demand: f64) -> f64 {
        self.instances(demand) * self.hourly_usd + demand * 3600.0 * self.metered_usd
    }

    /// The cost of an accepted request at `demand`.
    pub(super) fn cost_at(&self, demand: f64) -> f64 {
        self.hourly_usd_at(demand) / (demand * 3600.0 * self.accepted_share)
    }

    /// The cost of a request sent, with every instance fully used.
    pub(super) fn busy_usd(&self) -> f64 {
        self.hourly_usd / (self.capacity * 3600.0) + self.metered_usd
    }

    /// The cost of an accepted request, with every instance fully used.
    pub(super) fn least_cost(&self) -> f64 {
        self.busy_usd() / self.accepted_share
    }

    /// The terms `(fixed, flat)` of the cost `fixed / demand + flat`, which hold until the number
    /// of instances changes.
    pub(super) fn terms(&self, demand: f64) -> (f64, f64) {
        let (instances, share) = (self.instances(demand), self.accepted_share);
        match instances > MOST_STEPS {
            true => (0.0, self.least_cost()),
            false => (
                instances * self.hourly_usd / 3600.0 / share,
                self.metered_usd / share,
            ),
        }
    }

    /// The demands up to `limit` beyond which another instance is needed.
    pub(super) fn steps(&self, limit: f64) -> impl Iterator<Item = f64> + use<> {
        let (count, capacity) = ((limit / self.capacity).min(MOST_STEPS), self.capacity);
        (1..=count as u32).map(move |instances| f64::from(instances) * capacity)
    }
}
