//! Sends one request and judges it. Every time counts from when it was due, not from when it was
//! sent, so that a slow tester cannot hide a slow server (coordinated omission).

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::Plan;
use crate::{
    client::{Reply, Server},
    dataset::Row,
    results::{CELL_CHARACTERS, Outcome, Record},
    score::{LabelSet, Rules},
    units::{seconds, shortened},
};

/// What all of a run's requests share.
pub(super) struct Sender<S> {
    pub server: S,
    pub plan: Plan,
    pub rules: Rules,
    pub labels: Option<LabelSet>,
    pub stop: CancellationToken,
}

#[derive(PartialEq)]
enum Ending {
    Replied,
    TimedOut,
    Stopped,
}

impl<S: Server> Sender<S> {
    /// Sends a row, and fills in the rest of `record`, which says which request this is.
    pub(super) async fn send(self: Arc<Self>, row: Row, due: Instant, record: Record) -> Record {
        let plan = &self.plan;
        let lag = due.elapsed();
        let time_left = (plan.deadline.filter(|_| plan.send_deadline))
            .map(|deadline| deadline.saturating_sub(lag));
        let timeout = plan.timeout.max(plan.deadline.unwrap_or_default());
        let mut reply = Reply::default();
        let ending = tokio::select! {
            biased;
            () = self.server.ask(&row, time_left, &mut reply) => Ending::Replied,
            () = sleep_until(due + timeout) => Ending::TimedOut,
            () = self.stop.cancelled() => Ending::Stopped,
        };
        let latency = due.elapsed();
        let first_token = reply.first_token.map(|time| time - due);
        let exceeds = |time: Duration, limit: Option<Duration>| limit.is_some_and(|l| time > l);
        let is_late = exceeds(latency, plan.deadline)
            || exceeds(first_token.unwrap_or(latency), plan.first_token_deadline);
        if ending == Ending::TimedOut || (ending == Ending::Stopped && is_late) {
            let waited = match ending {
                Ending::TimedOut => format!("after {}", seconds(timeout.as_secs_f64())),
                _ => "when the test was stopped".into(),
            };
            reply.error = Some(format!("no whole answer {waited}"));
        }
        let score = (ending == Ending::Replied && reply.error.is_none())
            .then(|| self.rules.score(&row.checks, reply.answer()))
            .flatten();
        let outcome = match (ending, reply.status) {
            (Ending::TimedOut | Ending::Stopped, _) if is_late => Outcome::Late,
            (Ending::Stopped, _) => Outcome::Interrupted,
            (_, Some(429 | 503)) => Outcome::Shed,
            (_, Some(504)) if time_left.is_some() => Outcome::Late,
            // A stream already has the status 200 when the server gives up on it.
            (_, Some(200)) if is_late && time_left.is_some() => Outcome::Late,
            _ if reply.error.is_some() => Outcome::Failed,
            _ if is_late => Outcome::Late,
            _ if reply.is_cut() && !row.runs_to_length() => Outcome::Cut,
            _ if score.is_some_and(|score| !score.right) => Outcome::Wrong,
            _ => Outcome::Accepted,
        };
        let labels = self.labels.as_ref();
        let expected_label = labels.and_then(|labels| labels.expected(&row.checks));
        let answered_label = score.and_then(|score| match score.right {
            true => expected_label,
            false => labels?.mistaken(&row.checks, reply.answer()),
        });
        Record {
            id: row.id,
            lag_seconds: lag.as_secs_f64(),
            first_token_seconds: first_token.map(|time| time.as_secs_f64()),
            latency_seconds: latency.as_secs_f64(),
            outcome,
            right: score.map(|score| score.right),
            fields_right: score.map(|score| score.fields),
            chrf: score.and_then(|score| score.chrf),
            expected_label: expected_label.map(Into::into),
            answered_label: answered_label.map(Into::into),
            answer: shortened(reply.answer(), CELL_CHARACTERS),
            status: reply.status,
            error: reply.error,
            finish_reason: reply.finish_reason,
            usage: reply.usage,
            model: reply.model,
            confidence: reply.confidence,
            fallback: reply.fallback,
            ..record
        }
    }
}
