//! Passes the inputs that a model could not decide well enough to its fallback.

use std::sync::Arc;

use drover_proto::v1::DecideRequest;
use futures::{StreamExt, TryStreamExt, stream};

use super::answers::{Answer, Answers, DecidedItem};
use crate::{
    fleet::FleetResult,
    inference::{fallback::Attempts, report::FallbackReport},
    ledger::FallbackResult,
    policy::{Fallback, Target, Trigger, Upstream},
    upstream,
};

/// An upstream gets a call for each input, and this many of them at a time.
const UPSTREAM_CALLS: usize = 8;

/// An input for the fallback.
struct Referral {
    index: usize,
    reason: Trigger,
    local_confidence: Option<f64>,
}

impl Referral {
    fn report(&self, result: FallbackResult) -> Option<FallbackReport> {
        Some(FallbackReport {
            reason: self.reason,
            result,
            local_confidence: self.local_confidence,
        })
    }
}

impl Attempts<'_> {
    /// If the fallback gives no answers, returns the first attempt's answers or error.
    pub(super) async fn decide(&self, mut request: DecideRequest) -> FleetResult<Answers> {
        let policy = self.settings.policy.as_deref();
        let mut first = Answers::ask(&self.context.fleet, &request, policy).await;
        let Some(fallback) = self.settings.fallback() else {
            return first;
        };
        let referrals = self.referrals(fallback, &first, request.inputs.len());
        let Some(leading) = referrals.first() else {
            return first;
        };
        // This is what is recorded if the client leaves before the fallback replies.
        self.context.record().fallback = leading.report(FallbackResult::Cancelled);
        let inputs = referrals
            .iter()
            .map(|it| std::mem::take(&mut request.inputs[it.index]));
        request.inputs = inputs.collect();
        let second = self.decide_again(&fallback.target, request, first.is_ok());
        let result = match second.await {
            Ok(second) => {
                self.context.record().fallback_name = Some(second.name.clone());
                first = Ok(merge(first.ok(), second, &referrals));
                FallbackResult::Answered
            }
            Err(result) => result,
        };
        self.context.record().fallback = leading.report(result);
        let mut answers = first?;
        for referral in &referrals {
            answers.items[referral.index].report.fallback = referral.report(result);
        }
        Ok(answers)
    }

    /// The inputs that set the fallback off. An error does so for all of them.
    fn referrals(
        &self,
        fallback: &Fallback,
        first: &FleetResult<Answers>,
        inputs: usize,
    ) -> Vec<Referral> {
        let is_listed = |trigger: &Trigger| fallback.triggers.contains(trigger);
        let referral = |index: usize| {
            let (reason, local_confidence) = match first {
                Ok(answers) => {
                    let item = &answers.items[index];
                    let mut rules = item.answers.iter().filter_map(|it| it.failed_rule);
                    (rules.find(is_listed)?, item.report.confidence)
                }
                Err(error) => (self.trigger(error).filter(is_listed)?, None),
            };
            Some(Referral {
                index,
                reason,
                local_confidence,
            })
        };
        (0..inputs).filter_map(referral).collect()
    }

    async fn decide_again(
        &self,
        target: &Target,
        mut request: DecideRequest,
        has_answer: bool,
    ) -> Result<Answers, FallbackResult> {
        if self.forbids_fallback {
            return Err(FallbackResult::Forbidden);
        }
        // Token ids would mean other text to another model.
        if (request.classify.as_ref()).is_some_and(|it| !it.tokens.is_empty()) {
            return Err(FallbackResult::Unsupported);
        }
        let ask = |deadline| async move {
            match target {
                Target::Model(name) => {
                    self.readdress(request.envelope.get_or_insert_default(), name, deadline)?;
                    let policy = self.settings.policy.as_deref();
                    let answers = Answers::ask(&self.context.fleet, &request, policy).await;
                    answers.map_err(|error| self.result_of(name, &error))
                }
                Target::Upstream(upstream) => self.decide_upstream(upstream, request).await,
            }
        };
        self.in_time(has_answer, ask).await
    }

    async fn decide_upstream(
        &self,
        upstream: &Arc<Upstream>,
        request: DecideRequest,
    ) -> Result<Answers, FallbackResult> {
        let (envelope, questions) = (&request.envelope.unwrap_or_default(), &request.questions);
        let call = |input: String| async move {
            let chat = upstream::decision::chat(envelope, &input, questions);
            self.call_upstream(upstream, &chat).await
        };
        let mut replies = stream::iter(request.inputs)
            .map(call)
            .buffered(UPSTREAM_CALLS);
        let mut answers = Answers {
            model: upstream.model.clone(),
            name: upstream.name.clone(),
            ..Answers::default()
        };
        while let Some(reply) = replies.try_next().await? {
            let problem = "its answer does not pick an option for every question";
            let picks = upstream::decision::picks(&reply, questions);
            let picks = picks.ok_or_else(|| self.failed(&upstream.name, problem))?;
            let policy = self.settings.policy.as_deref();
            let picked = questions.iter().zip(picks);
            let picked = picked.map(|(question, best)| Answer::picked(question, best, policy));
            (answers.items).push(DecidedItem::new(&upstream.name, picked.collect()));
            answers.prompt_tokens += reply.prompt_tokens;
            answers.completion_tokens += reply.completion_tokens;
            answers.fingerprint = reply.fingerprint;
        }
        Ok(answers)
    }
}

/// Puts the fallback's answers in the places of those that it was asked about.
fn merge(first: Option<Answers>, second: Answers, referrals: &[Referral]) -> Answers {
    let Some(mut merged) = first.filter(|first| first.items.len() > referrals.len()) else {
        return second;
    };
    for (referral, item) in referrals.iter().zip(second.items) {
        merged.items[referral.index] = item;
    }
    merged.prompt_tokens += second.prompt_tokens;
    merged.cached_tokens += second.cached_tokens;
    merged.completion_tokens += second.completion_tokens;
    merged
}
