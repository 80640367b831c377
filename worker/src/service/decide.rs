//! `Decide`.
//!
//! A question that is new to the worker is first asked about a probe, which shows the model's
//! bias among its options. Then all questions about all inputs go to the engine as one request.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use drover_engine::decision::{Layout, Question, QuestionKind};
use drover_engine::scheduler::{Caller, Event, OptionSet};
use drover_engine::text::Encode;
use drover_proto::v1::{self, question::Kind};
use prost::Message;
use tonic::Status;

use super::call::Call;
use super::classify;
use super::error::CallError;
use crate::Worker;
use crate::bias_cache::{BiasCache, BiasKey};
use crate::loading::Served;

/// The most that a request may have of inputs times questions.
const MAX_ANSWERS: usize = 4096;
const MAX_OPTIONS: usize = 1024;

/// A question in the layout that some input needs: its index in the request, and that layout.
type Form = (usize, Layout);

/// A request, as it is passed between the threads that prepare it.
struct Job {
    inputs: Vec<String>,
    questions: Vec<Question>,
    /// The bias correction of each form, once it is known.
    biases: BTreeMap<Form, Arc<[f32]>>,
}

/// What the engine found for some option sets.
struct Scored {
    logprobs: Vec<Vec<f32>>,
    prompt_tokens: usize,
    /// The prompts' tokens that the prefix cache did not supply.
    computed_tokens: usize,
}

pub(super) async fn decide(
    worker: &Worker,
    mut request: v1::DecideRequest,
) -> Result<v1::DecideReply, CallError> {
    let mut call = worker.open_call(request.envelope.take(), request.encoded_len())?;
    if call.model.info.classifier.is_some() {
        return classify::decide(call, request).await;
    }
    if !call.model.info.generates {
        call.outcome = "INVALID";
        let message = "this model is an encoder, and cannot answer questions";
        return Err(CallError::invalid("model", message));
    }
    let namespace = call.cache_namespace();
    let read = move |model: &Served| Job::new(model, request, namespace);
    let (mut job, unknown) = call.prepare(read).await?;

    let mut probe_tokens = 0;
    if !unknown.is_empty() {
        let forms = Vec::from_iter(unknown.iter().map(|&(form, _)| form));
        let probes = move |job: &Job, model: &Served, caller: &Caller| {
            let probe = |(index, layout): Form| {
                check_wanted(caller)?;
                let context = model.intake.limits().context;
                let probe = job.questions[index].probe(&model.language, layout, context);
                probe.map_err(|error| CallError::of_text("questions", error))
            };
            forms.into_iter().map(probe).collect()
        };
        let scored;
        (job, scored) = score(&mut call, job, unknown.len(), probes).await?;
        for ((form, key), logprobs) in unknown.into_iter().zip(&scored.logprobs) {
            let bias = Arc::from(job.questions[form.0].bias(logprobs));
            call.model.biases.insert(key, Arc::clone(&bias));
            job.biases.insert(form, bias);
        }
        probe_tokens = scored.computed_tokens;
    }

    let count = job.inputs.len() * job.questions.len();
    let (job, scored) = score(&mut call, job, count, Job::option_sets).await?;
    call.outcome = "DONE";
    let cached_tokens =
        (scored.prompt_tokens).saturating_sub(scored.computed_tokens + probe_tokens);
    Ok(v1::DecideReply {
        decisions: job.decisions(&scored.logprobs),
        prompt_tokens: scored.prompt_tokens as u32,
        cached_tokens: cached_tokens as u32,
        ..v1::DecideReply::default()
    })
}

impl Job {
    /// Also gives the forms whose bias is not in the cache, each with its key there.
    fn new(
        model: &Served,
        request: v1::DecideRequest,
        namespace: u128,
    ) -> Result<(Self, Vec<(Form, BiasKey)>), CallError> {
        let answers = request.inputs.len().saturating_mul(request.questions.len());
        if !(1..=MAX_ANSWERS).contains(&answers) {
            let message = format!("a decision must ask for 1 to {MAX_ANSWERS} answers");
            return Err(CallError::invalid("questions", message));
        }
        let context = model.intake.limits().context;
        let mut job = Self {
            inputs: request.inputs,
            questions: Vec::new(),
            biases: BTreeMap::new(),
        };
        // An input that is far too long is refused before any probe is computed.
        for input in &job.inputs {
            let tokens =
                (model.language.tokenizer()).encode_within(input, Encode::default(), context);
            tokens.map_err(|error| CallError::of_text("input", error))?;
        }
        let mut unknown = Vec::new();
        for (index, given) in request.questions.iter().enumerate() {
            let question = question(given, model)?;
            let layouts = BTreeSet::from_iter(job.inputs.iter().map(|it| question.layout(it)));
            for layout in layouts {
                let key = BiasCache::key(namespace, given, layout);
                match model.biases.get(&key) {
                    Some(bias) => _ = job.biases.insert((index, layout), bias),
                    None => unknown.push(((index, layout), key)),
                }
            }
            job.questions.push(question);
        }
        Ok((job, unknown))
    }

    /// Each question about `input`, with its layout and its bias correction.
    fn asked(&self, input: &str) -> impl Iterator<Item = (&Question, Layout, &[f32])> {
        self.questions
            .iter()
            .enumerate()
            .map(move |(index, question)| {
                let layout = question.layout(input);
                (question, layout, &*self.biases[&(index, layout)])
            })
    }

    /// A set for each question about the first input, then about the second, and so on.
    fn option_sets(&self, model: &Served, caller: &Caller) -> Result<Vec<OptionSet>, CallError> {
        let (mut sets, context) = (Vec::new(), model.intake.limits().context);
        for input in &self.inputs {
            for (question, layout, bias) in self.asked(input) {
                check_wanted(caller)?;
                let set = question.option_set(&model.language, input, layout, bias, context);
                sets.push(set.map_err(|error| CallError::of_text("input", error))?);
            }
        }
        Ok(sets)
    }

    /// `logprobs` is in the order of [`option_sets`](Self::option_sets).
    fn decisions(&self, logprobs: &[Vec<f32>]) -> Vec<v1::Decision> {
        let decision = |(input, logprobs): (&String, &[Vec<f32>])| {
            let answers = self
                .asked(input)
                .zip(logprobs)
                .map(|((question, _, bias), logprobs)| v1::Answer {
                    probabilities: question.probabilities(logprobs, bias),
                    choice_mass: Some(Question::choice_mass(logprobs)),
                    ..v1::Answer::default()
                });
            v1::Decision {
                answers: answers.collect(),
                truncated: None,
            }
        };
        let by_input = logprobs.chunks(self.questions.len());
        self.inputs.iter().zip(by_input).map(decision).collect()
    }
}

fn question(given: &v1::Question, model: &Served) -> Result<Question, CallError> {
    if !(2..=MAX_OPTIONS).contains(&given.options.len()) {
        let message = format!("a question for a generator must have 2 to {MAX_OPTIONS} options");
        return Err(CallError::invalid("questions", message));
    }
    let kind = match given.kind() {
        Kind::Choice => QuestionKind::Choice,
        Kind::Predicate => QuestionKind::Predicate,
        Kind::Score => QuestionKind::Score,
    };
    let options = given
        .options
        .iter()
        .map(|it| (&*it.label, &*it.description));
    let context = model.intake.limits().context;
    Question::new(&model.language, kind, &given.instructions, options, context)
        .map_err(|error| CallError::of_text("questions", error))
}

fn check_wanted(caller: &Caller) -> Result<(), CallError> {
    match caller.listener.has_left() {
        true => Err(CallError::WorkerFault(Status::cancelled("the caller left"))),
        false => Ok(()),
    }
}

/// Submits the `count` option sets that `write` makes of the job, and waits for their scores.
async fn score(
    call: &mut Call,
    job: Job,
    count: usize,
    write: impl FnOnce(&Job, &Served, &Caller) -> Result<Vec<OptionSet>, CallError> + Send + 'static,
) -> Result<(Job, Scored), CallError> {
    let (caller, mut events) = call.caller(count + 2);
    let submit = move |model: &Served| {
        let sets = write(&job, model, &caller)?;
        let lengths = Vec::from_iter(sets.iter().map(|set| set.prompt.len()));
        let admitted = model.intake.score_options(sets, caller);
        let prompt_tokens = admitted.map_err(|it| CallError::rejected("input", it))?;
        Ok((job, lengths, prompt_tokens))
    };
    let (job, lengths, prompt_tokens) = call.prepare(submit).await?;
    let mut scored = Scored {
        logprobs: vec![Vec::new(); count],
        prompt_tokens,
        computed_tokens: 0,
    };
    let mut missing = count;
    while missing > 0 {
        if let Event::OptionScores {
            index,
            logprobs,
            cached_tokens,
            ..
        } = call.next_event(&mut events).await?
        {
            scored.logprobs[index] = logprobs;
            scored.computed_tokens += lengths[index] - cached_tokens;
            missing -= 1;
        }
    }
    Ok((job, scored))
}
