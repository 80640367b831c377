//! Scores the options that may follow a prompt.
//!
//! One sequence computes the prompt, which gives every option's first token. Then each option gets
//! a sequence of its own, which shares the prompt's KV pages and reads the option's other tokens.
//! A first token bounds its option's probability, so options that cannot matter are left unread.
//! Which those are depends only on the logits, and so is the same in any batch.

use std::collections::HashMap;
use std::mem;
use std::sync::{Arc, Mutex, PoisonError};

use drover_kernels::Functions;

use super::data::SequenceData;
use crate::request::{Event, OptionSet};
use crate::sampling::{Distribution, log_mass, normalize};

/// What the sequences of one option set share.
struct Shared {
    /// The set's place in its request.
    index: usize,
    set: OptionSet,
    scores: Mutex<Scores>,
}

#[derive(Default)]
struct Scores {
    /// Each option's log probability: whole if `is_read`, and otherwise that of its first token.
    logprobs: Vec<f32>,
    is_read: Vec<bool>,
    /// How many options' sequences have yet to finish.
    pending: usize,
    /// How much of the prompt the prefix cache supplied.
    cached_tokens: usize,
}

/// One sequence's part in scoring an option set: the prompt, or one option.
pub(crate) struct OptionScorer {
    shared: Arc<Shared>,
    /// `None` for the prompt's sequence.
    option: Option<usize>,
    pub next_position: usize,
    /// How many of its first tokens another sequence of the request computes.
    pub shared_tokens: usize,
    /// How many tokens the prefix cache supplied when it started.
    pub cached_tokens: usize,
    /// The prompt's sequence reads one for each option, and an option's one for each token.
    logprobs: Vec<f32>,
}

impl OptionScorer {
    /// The role and the tokens of the prompt's sequence.
    pub(crate) fn begin(
        index: usize,
        set: OptionSet,
        shared_tokens: usize,
    ) -> (Self, SequenceData) {
        let (data, scores) = (SequenceData::new(set.prompt.clone()), Mutex::default());
        let next_position = data.tokens.len() - 1;
        let scorer = Self {
            shared: Arc::new(Shared { index, set, scores }),
            option: None,
            next_position,
            shared_tokens: shared_tokens.min(next_position),
            cached_tokens: 0,
            logprobs: Vec::new(),
        };
        (scorer, data)
    }

    /// Takes the logits at the next position.
    pub(crate) fn read(&mut self, functions: Functions, data: &mut SequenceData, logits: &[f32]) {
        let set = &self.shared.set;
        self.next_position += 1;
        data.done = self.next_position == data.tokens.len();
        let Some(option) = self.option else {
            let distribution = Distribution::new(functions, logits);
            let first_tokens = set.options.iter().map(|option| option[0]);
            self.logprobs = first_tokens.map(|it| distribution.logprob(it)).collect();
            return;
        };
        let next = set.options[option].get(self.next_position - set.prompt.len());
        self.logprobs.push(match next {
            Some(&token) => Distribution::new(functions, logits).logprob(token),
            None => log_mass(functions, logits, &set.end_tokens),
        });
    }

    /// Called once its sequence has read everything. Gives the options to read next, or else puts
    /// the set's scores in `data` if they are complete.
    pub(crate) fn finish(&mut self, data: &mut SequenceData) -> Vec<(Self, SequenceData)> {
        let Shared { index, set, scores } = &*self.shared;
        let mut scores = scores.lock().unwrap_or_else(PoisonError::into_inner);
        match self.option {
            None => {
                scores.logprobs = mem::take(&mut self.logprobs);
                scores.is_read = set
                    .options
                    .iter()
                    .map(|it| set.fed(it).is_empty())
                    .collect();
                scores.cached_tokens = self.cached_tokens;
            }
            Some(option) => {
                scores.logprobs[option] += self.logprobs.iter().sum::<f32>();
                scores.is_read[option] = true;
                scores.pending -= 1;
            }
        }
        if scores.pending > 0 {
            return Vec::new();
        }
        let next = scores.worth_reading(set);
        scores.pending = next.len();
        if next.is_empty() {
            data.events.push(Event::OptionScores {
                index: *index,
                logprobs: scores.estimates(set),
                cached_tokens: scores.cached_tokens,
            });
        }
        next.into_iter().map(|it| self.for_option(it)).collect()
    }

    fn for_option(&self, option: usize) -> (Self, SequenceData) {
        let set = &self.shared.set;
        let scorer = Self {
            shared: Arc::clone(&self.shared),
            option: Some(option),
            next_position: set.prompt.len(),
            shared_tokens: set.prompt.len(),
            cached_tokens: 0,
            logprobs: Vec::new(),
        };
        let tokens = [&set.prompt, set.fed(&set.options[option])].concat();
        (scorer, SequenceData::new(tokens))
    }
}

impl Scores {
    /// The unread options, less the least likely ones, which together are within the tolerance.
    fn worth_reading(&self, set: &OptionSet) -> Vec<usize> {
        let weights = normalize(&self.logprobs, &set.bias);
        let mut unread = Vec::from_iter((0..weights.len()).filter(|&it| !self.is_read[it]));
        unread.sort_by(|&a, &b| weights[a].total_cmp(&weights[b]));
        let mut skipped = 0.0;
        let is_negligible = |&option: &usize| {
            skipped += weights[option];
            skipped < set.tolerance
        };
        unread.into_iter().skip_while(is_negligible).collect()
    }

    /// An unread option gets an even share of its first token's probability.
    fn estimates(&self, set: &OptionSet) -> Vec<f32> {
        let mut sharers = HashMap::<u32, f32>::new();
        for option in &set.options {
            *sharers.entry(option[0]).or_default() += 1.0;
        }
        let estimate = |(index, option): (usize, &Vec<u32>)| match self.is_read[index] {
            true => self.logprobs[index],
            false => self.logprobs[index] - libm::logf(sharers[&option[0]]),
        };
        set.options.iter().enumerate().map(estimate).collect()
    }
}
