//! What the scheduler is asked, and what it says back.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::sampling::{Logprobs, Sampling};
use crate::text::{Piece, Prepared};
use crate::{Error, Pooling};

/// Hears how one request goes. It is called on the engine's thread, so it must never block.
pub trait Listener: Send + Sync {
    fn send(&self, event: Event);
    /// Once this is true, the request's work stops within a step.
    fn has_left(&self) -> bool;
}

#[derive(Clone)]
#[non_exhaustive]
pub struct Caller {
    pub listener: Arc<dyn Listener>,
    /// Requests with one value share one place in the fair queue.
    pub client: u64,
    pub deadline: Option<Instant>,
    /// Requests share cached prefixes only within one namespace.
    pub cache_namespace: u128,
}

impl Caller {
    pub fn new(listener: Arc<dyn Listener>) -> Self {
        Self {
            listener,
            client: 0,
            deadline: None,
            cache_namespace: 0,
        }
    }
}

#[derive(Clone)]
#[non_exhaustive]
pub struct Generation {
    pub prompt: Prepared,
    pub sampling: Sampling,
    /// For each choice; the context bounds it too.
    pub max_tokens: usize,
    /// No end token, stop token or stop string ends a choice before it has this many tokens,
    /// unless its grammar allows nothing else.
    pub min_tokens: usize,
    /// Further tokens that end a choice.
    pub stop_tokens: Vec<u32>,
    /// The text keeps the stop string or stop token that ended it.
    pub include_stop: bool,
    /// The text keeps the spellings of control tokens.
    pub keep_special_tokens: bool,
    /// Where to measure how much of the model's probability the grammar allows.
    pub choice_mass: Option<MassAt>,
    pub choices: u32,
    /// If set, each token comes with its log probability and this many of the likeliest tokens.
    pub top_logprobs: Option<usize>,
    /// Asks for [`Event::PromptLogprobs`].
    pub score_prompt: bool,
    /// Set if another engine began the answer: what each choice has delivered. Such a request goes
    /// first, and is never refused for load.
    pub resume: Option<Vec<Progress>>,
}

impl Generation {
    pub fn new(prompt: Prepared, sampling: Sampling) -> Self {
        let (max_tokens, top_logprobs, resume) = (usize::MAX, None, None);
        Self {
            prompt,
            sampling,
            max_tokens,
            min_tokens: 0,
            stop_tokens: Vec::new(),
            include_stop: false,
            keep_special_tokens: false,
            choice_mass: None,
            choices: 1,
            top_logprobs,
            score_prompt: false,
            resume,
        }
    }
}

/// The tokens at which choice mass is measured. Each needs the whole output head.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MassAt {
    /// Those with a rival. The rest, such as the keys of a JSON object, are not the model's to choose.
    Choices,
    /// Forced tokens too, which then take a step each; but not a forced end.
    AllTokens,
}

#[derive(Clone, Debug)]
pub enum Progress {
    Tokens(Vec<u32>),
    Finished,
}

/// A text to be turned into one vector.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Passage {
    pub tokens: Vec<u32>,
    /// Where the second text of a pair begins.
    pub second_text: Option<usize>,
}

impl Passage {
    pub fn new(tokens: Vec<u32>) -> Self {
        Self {
            tokens,
            second_text: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Readout {
    /// Not normalized.
    Pooled(Pooling),
    /// One value: a reranker's score.
    Rank,
    /// A classifier's logit for each label.
    Logits,
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// The request has left the queue.
    Started {
        cached_tokens: usize,
        waited: Duration,
    },
    /// For each prompt token but the first, before any generated token.
    PromptLogprobs(Vec<Logprobs>),
    /// A token and all that it gave rise to.
    #[non_exhaustive]
    Token {
        choice: u32,
        token: u32,
        piece: Piece,
        logprobs: Option<Logprobs>,
        /// The token's log probability among those that the grammar allows, before any sampling
        /// setting. Zero if it was forced.
        log_confidence: f32,
        /// The log of the probability that the model gave to all the tokens that the grammar
        /// allows. Zero where it is not measured.
        log_choice_mass: f32,
    },
    Finished {
        choice: u32,
        reason: FinishReason,
        prompt_time: Duration,
        generation_time: Duration,
    },
    /// The result for the passage at `index`.
    Vector { index: usize, values: Vec<f32> },
    /// Nothing follows this.
    Failed(Failure),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FinishReason {
    Stop,
    Length,
    ToolCalls,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Failure {
    #[error("the request's deadline passed before it finished")]
    Deadline,
    #[error("{0}")]
    Grammar(String),
    /// A panic. The engine goes on without the requests that it was running.
    #[error("the engine failed while computing this request")]
    Engine,
    #[error("the model's output for this input is not a finite number; its file may be damaged")]
    NotFinite,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Rejection {
    #[error("the input has no tokens")]
    Empty,
    #[error("This model's maximum context length is {context} tokens, but the input has {tokens} tokens{}",
        if tokens > context { "." } else { ", which leaves no room for an answer." })]
    TooLong { tokens: usize, context: usize },
    #[error(transparent)]
    Model(#[from] Error),
    #[error("{0}")]
    Invalid(String),
    #[error("the queue is full")]
    QueueFull { retry_after: Duration },
    /// `retry_after` is zero if even an idle engine would be too slow. `needs` is then its time.
    #[error("the request would take about {needs:.1?}, and its deadline is in {has:.1?}")]
    Deadline {
        needs: Duration,
        has: Duration,
        retry_after: Duration,
    },
    #[error("the request would make others miss their deadlines")]
    Crowded { retry_after: Duration },
}
