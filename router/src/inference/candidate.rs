//! One model's answer to a request's prompts. It can be held back and judged by the quality rules,
//! and a fallback's answer may then replace it.

use std::{
    collections::VecDeque,
    future::poll_fn,
    sync::Arc,
    task::{Context, Poll},
};

use drover_proto::v1::{GenerateRequest, generate_event::Kind};
use futures::{StreamExt, future::try_join_all};
use tokio::time::Instant;

use crate::{
    fleet::{Fleet, FleetResult, GenerateStream},
    policy::{Policy, Review, Verdict},
    upstream,
};

/// The index of a prompt, and an event of its answer.
type Numbered = (usize, Kind);

/// One model's answer, as far as it has come. Dropping it cancels the work.
#[derive(Default)]
pub(crate) struct Candidate {
    pub model: String,
    pub fingerprint: String,
    /// The name of the fleet's model, or of the upstream.
    pub name: String,
    /// The worker that began the answer. `None` for an upstream.
    pub worker: Option<String>,
    /// An upstream's count of completion tokens, since it gives no token ids.
    pub unlisted_tokens: u64,
    /// Each prompt's length in tokens.
    pub prompts: Vec<u32>,
    pub choices_per_prompt: usize,
    /// A classifier's answer is whole at its admission, so that holding it back delays nothing.
    pub is_whole: bool,
    pub first_token_at: Option<Instant>,
    pub queue_seconds: Option<f64>,
    /// When the last choice finished, and what the quality rules found.
    pub judged: Option<(Instant, Verdict)>,
    /// Events that have been received and not yet passed on.
    held: VecDeque<Numbered>,
    /// Each prompt's stream, or `None` once that has ended.
    answers: Vec<Option<GenerateStream>>,
    /// Where the next poll begins, so that no prompt starves the others.
    turn: usize,
    unfinished: usize,
    review: Review,
}

impl Candidate {
    /// Takes a request for each prompt, at least one. Resolves once all are admitted. If one is
    /// refused, the others are cancelled.
    pub(crate) async fn open(
        fleet: &Fleet,
        mut requests: Vec<GenerateRequest>,
        policy: Option<Arc<Policy>>,
    ) -> FleetResult<Self> {
        let first = &requests[0];
        let model = first.envelope.as_ref().map(|it| it.model.clone());
        let model = model.unwrap_or_default();
        let choices_per_prompt = first.choices as usize;
        let choices = choices_per_prompt * requests.len();
        let review = Review::new(policy, first, choices);
        // The router checks formats and tool calls against their schemas, and acts on a
        // classifier's verdict, in `Review`.
        for request in &mut requests {
            (request.checks_schemas, request.heeds_verdict) = (true, true);
        }
        // Each future is kilobytes long, and would be copied several times unless boxed.
        let admissions = (requests.into_iter()).map(|request| Box::pin(fleet.generate(request)));
        let answers = try_join_all(admissions).await?;
        Ok(Self {
            is_whole: answers[0].is_from_classifier,
            name: model.clone(),
            model,
            fingerprint: answers[0].fingerprint().to_owned(),
            worker: Some(answers[0].worker_id().to_owned()),
            prompts: answers.iter().map(GenerateStream::prompt_tokens).collect(),
            choices_per_prompt,
            answers: answers.into_iter().map(Some).collect(),
            unfinished: choices,
            review,
            ..Self::default()
        })
    }

    pub(crate) fn from_upstream(
        upstream: &upstream::Upstream,
        request: &GenerateRequest,
        reply: upstream::Reply,
        policy: Option<Arc<Policy>>,
    ) -> Self {
        let choices = request.choices as usize;
        let mut candidate = Self {
            model: upstream.model.clone(),
            fingerprint: reply.fingerprint,
            name: upstream.name.clone(),
            unlisted_tokens: reply.completion_tokens,
            prompts: vec![reply.prompt_tokens.try_into().unwrap_or(u32::MAX)],
            choices_per_prompt: choices,
            unfinished: choices,
            review: Review::for_upstream(policy, request, choices),
            ..Self::default()
        };
        for event in reply.events {
            candidate.observe(0, &event);
            candidate.held.push_back((0, event));
        }
        candidate.queue_seconds = None;
        candidate
    }

    /// Waits for the whole answer, whose events can then be polled from the first.
    pub(crate) async fn hold(&mut self) -> FleetResult<()> {
        while let Some(event) = poll_fn(|cx| self.poll_answers(cx)).await? {
            self.held.push_back(event);
        }
        Ok(())
    }

    pub(crate) fn poll_next(&mut self, cx: &mut Context) -> Poll<FleetResult<Option<Numbered>>> {
        match self.held.pop_front() {
            Some(event) => Poll::Ready(Ok(Some(event))),
            None => self.poll_answers(cx),
        }
    }

    fn poll_answers(&mut self, cx: &mut Context) -> Poll<FleetResult<Option<Numbered>>> {
        for _ in 0..self.answers.len() {
            let prompt = self.turn;
            self.turn = (prompt + 1) % self.answers.len();
            let Some(answer) = &mut self.answers[prompt] else {
                continue;
            };
            match answer.poll_next_unpin(cx)? {
                Poll::Ready(Some(event)) => {
                    self.observe(prompt, &event);
                    return Poll::Ready(Ok(Some((prompt, event))));
                }
                Poll::Ready(None) => self.answers[prompt] = None,
                Poll::Pending => {}
            }
        }
        if self.answers.iter().any(Option::is_some) {
            return Poll::Pending;
        }
        Poll::Ready(Ok(None))
    }

    fn observe(&mut self, prompt: usize, event: &Kind) {
        let first = prompt * self.choices_per_prompt;
        match event {
            Kind::Started(started) => {
                let longest = self.queue_seconds.get_or_insert(0.0);
                *longest = longest.max(started.queue_seconds);
            }
            Kind::Delta(delta) => {
                self.first_token_at.get_or_insert_with(Instant::now);
                self.review.add(first + delta.choice as usize, delta);
            }
            Kind::Finished(finished) => {
                self.review
                    .finish(first + finished.choice as usize, finished.reason());
                self.unfinished = self.unfinished.saturating_sub(1);
                if self.unfinished == 0 {
                    self.judged = Some((Instant::now(), self.review.verdict()));
                }
            }
            Kind::Admitted(_) | Kind::Refused(_) | Kind::Echo(_) => {}
        }
    }
}
