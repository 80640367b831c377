//! Whether a request that was refused or lost may try again, and what its client is told if not.

use std::time::Duration;

use drover_proto::v1::{Refusal, refusal::Reason};
use tokio::time::Instant;

use crate::fleet::{
    FleetError,
    placement::{Avoided, Constraints, MemberId},
};

/// How many busy workers a request asks. They were the likeliest to take it, so asking more would
/// only add load.
const MOST_BUSY_REFUSALS: u32 = 3;
/// Workers that may fail while running a request, with no new token in between.
const MOST_SUSPECT_LOSSES: u32 = 2;
/// Workers that may fail between receiving a request and answering it.
const MOST_UNANSWERED_LOSSES: u32 = 3;
/// Workers that a request may lose in all.
const MOST_LOSSES: u32 = 6;
const LONGEST_RETRY_AFTER_SECONDS: u64 = 60;

/// How far a request had come on the worker that was lost.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    /// No connection could be made.
    Unsent,
    Unanswered,
    Queued,
    Started,
    /// It made a new token there.
    Advanced,
}

/// The worker that refused or lost a request.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Tried {
    pub member: MemberId,
    /// How many reports have come from it by now.
    pub reports: u64,
    pub context_tokens: u32,
}

/// One request's attempts so far.
#[derive(Debug, Default)]
pub(crate) struct Retries {
    pub constraints: Constraints,
    deadline: Option<Instant>,
    failover_wait: Duration,
    admitted: bool,
    /// Set while the request looks for a worker in place of one that it had.
    wait_until: Option<Instant>,
    /// What to tell the client if no other worker takes the request.
    refusal: Option<FleetError>,
    busy_refusals: u32,
    suspect_losses: u32,
    unanswered_losses: u32,
    losses: u32,
}

impl Retries {
    pub(crate) fn new(
        now: Instant,
        time_allowed: Option<Duration>,
        failover_wait: Duration,
    ) -> Self {
        Self {
            deadline: time_allowed.and_then(|allowed| now.checked_add(allowed)),
            failover_wait,
            ..Self::default()
        }
    }

    /// The time left until the deadline. It is rounded up, so that the first worker is told the
    /// deadline as it was given.
    pub(crate) fn milliseconds_left(&self, now: Instant) -> Option<u64> {
        let left = self.deadline?.saturating_duration_since(now);
        Some(u64::try_from(left.as_micros().div_ceil(1000)).unwrap_or(u64::MAX))
    }

    /// Notes an admission. From now on, only a worker with the same fingerprint may continue the
    /// answer.
    pub(crate) fn admitted(&mut self, fingerprint: &str) {
        self.admitted = true;
        self.refusal = None;
        self.constraints.fingerprint = Some(fingerprint.to_owned());
        // A resumed request is never refused for load, so workers that were busy are wanted again.
        self.constraints
            .avoided
            .retain(|avoided| avoided.until_reports != u64::MAX);
    }

    pub(crate) fn refused(&mut self, by: Tried, refusal: Refusal) -> Result<(), FleetError> {
        match refusal.reason() {
            Reason::NotReady | Reason::UnknownModel => self.avoid(by.member, by.reports + 1),
            Reason::QueueFull if self.admitted => self.avoid(by.member, by.reports + 1),
            Reason::QueueFull | Reason::Deadline if !self.admitted => {
                let error = self.overloaded(refusal);
                self.busy_refusals += 1;
                if self.busy_refusals >= MOST_BUSY_REFUSALS {
                    return Err(error);
                }
                self.refusal = Some(error);
                self.avoid(by.member, u64::MAX);
            }
            Reason::ContextExceeded if !self.admitted => {
                self.constraints.context_exceeded = Some(by.context_tokens);
                // A larger worker that was only busy may take it later.
                if !matches!(
                    self.refusal,
                    Some(FleetError::Overloaded { .. } | FleetError::DeadlineTooShort(_))
                ) {
                    self.refusal = Some(FleetError::Refused(refusal));
                }
            }
            _ => return Err(final_error(refusal)),
        }
        Ok(())
    }

    /// Records an older worker's refusal. The client gets it unless a newer worker takes the
    /// request.
    pub(crate) fn refused_by_older_worker(&mut self, refusal: Refusal) {
        if !self.admitted {
            self.refusal.get_or_insert(FleetError::Refused(refusal));
        }
    }

    /// Notes a lost worker, and fails the request if it may be the cause. Workers start resumed
    /// requests one at a time, so a request that crashes them is lost again after it started and
    /// before it advanced, while the others are queued or advancing.
    pub(crate) fn lost(&mut self, on: Tried, stage: Stage, now: Instant) -> Result<(), FleetError> {
        self.losses += 1;
        match stage {
            Stage::Unsent | Stage::Queued => {}
            Stage::Unanswered => self.unanswered_losses += 1,
            Stage::Started => self.suspect_losses += 1,
            Stage::Advanced => self.suspect_losses = 1,
        }
        if self.suspect_losses >= MOST_SUSPECT_LOSSES
            || self.unanswered_losses >= MOST_UNANSWERED_LOSSES
            || self.losses >= MOST_LOSSES
        {
            return Err(FleetError::Failed(format!(
                "workers failed {} times while serving this request, so it is not tried again",
                self.losses
            )));
        }
        self.avoid(on.member, on.reports + 1);
        self.start_waiting(now);
        Ok(())
    }

    pub(crate) fn start_waiting(&mut self, now: Instant) {
        self.wait_until = now.checked_add(self.failover_wait);
    }

    /// Fails if the deadline passed while the request was waiting to fail over.
    pub(crate) fn check_deadline(&self, now: Instant) -> Result<(), FleetError> {
        if self.wait_until.is_some() && self.deadline.is_some_and(|deadline| now >= deadline) {
            let message = "the deadline passed while a lost worker was being replaced";
            return Err(FleetError::DeadlineExceeded(message.to_owned()));
        }
        Ok(())
    }

    /// Handles finding no worker for the request. `Ok` means that the caller should look again
    /// shortly.
    pub(crate) fn found_no_worker(&mut self, model: &str, now: Instant) -> Result<(), FleetError> {
        match (self.refusal.take(), self.wait_until) {
            (Some(refusal), _) => Err(refusal),
            (None, Some(until)) if now < until => Ok(()),
            (None, _) if self.admitted => Err(FleetError::Unavailable(format!(
                "the worker was lost, and no other can continue this answer from `{model}`"
            ))),
            (None, _) => Err(FleetError::no_ready_worker(model)),
        }
    }

    fn avoid(&mut self, member: MemberId, until_reports: u64) {
        self.constraints
            .avoided
            .retain(|avoided| avoided.member != member);
        self.constraints.avoided.push(Avoided {
            member,
            until_reports,
        });
    }

    /// The error for an overloaded worker, merged with earlier ones. `Retry-After` is when the
    /// first busy worker will have room. There is none if no worker could meet the deadline even
    /// when idle.
    fn overloaded(&mut self, refusal: Refusal) -> FleetError {
        let seconds = refusal.retry_after_ms.div_ceil(1000);
        let mut soonest = Duration::from_secs(seconds.clamp(1, LONGEST_RETRY_AFTER_SECONDS));
        match (self.refusal.take(), refusal.idle_forecast_ms) {
            (Some(earlier @ FleetError::Overloaded { .. }), Some(_)) => return earlier,
            (_, Some(_)) => {
                let cause = refusal.message;
                return FleetError::DeadlineTooShort(format!("even on an idle worker, {cause}"));
            }
            (Some(FleetError::Overloaded { retry_after, .. }), None) => {
                soonest = soonest.min(retry_after)
            }
            (_, None) => {}
        }
        FleetError::Overloaded {
            message: refusal.message,
            retry_after: soonest,
        }
    }
}

/// The error for a refusal that no other worker would reverse.
pub(crate) fn final_error(refusal: Refusal) -> FleetError {
    match refusal.reason() {
        Reason::Invalid | Reason::ContextExceeded | Reason::Unfamiliar => {
            FleetError::Refused(refusal)
        }
        Reason::Deadline => FleetError::DeadlineExceeded(refusal.message),
        _ => FleetError::Failed(refusal.message),
    }
}

#[cfg(test)]
mod tests;
