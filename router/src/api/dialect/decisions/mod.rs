//! Decisions: `/v1/decisions` as OpenAI has it, and `/v1/systemone` as Ollama has it.

mod input;
pub(crate) mod openai;
pub(crate) mod systemone;

use std::collections::HashSet;

use drover_proto::v1::{self, question::Kind};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    api::{error::Result, limits, request::Field},
    inference::Answer,
    policy::Trigger,
};

/// What Drover adds to one answer.
#[derive(Serialize, JsonSchema)]
struct AnswerReport {
    /// The share of the model's probability that the options held. It is low when the model wanted
    /// none of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    choice_mass: Option<f64>,
    /// The quality rule that this answer failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    failed_rule: Option<Trigger>,
    /// False if an upstream only picked an option, which is then given a probability of 1.
    scored: bool,
}

impl AnswerReport {
    fn new(answer: &Answer) -> Self {
        Self {
            choice_mass: answer.choice_mass,
            failed_rule: answer.failed_rule,
            scored: answer.confidence.is_some(),
        }
    }
}

/// The probability of the likeliest option.
fn confidence(answer: &Answer) -> f64 {
    answer.probabilities[answer.best]
}

/// The mean of the levels' numbers, from 0, weighted by their probabilities.
fn score(answer: &Answer) -> f64 {
    let weighted = (answer.probabilities.iter().enumerate()).map(|(level, it)| level as f64 * it);
    let highest = answer.probabilities.len() as f64 - 1.0;
    weighted.sum::<f64>().min(highest)
}

fn option(label: String, description: Option<String>) -> v1::QuestionOption {
    v1::QuestionOption {
        label,
        description: description.unwrap_or_default(),
    }
}

/// A predicate, with what it means for it to be true and to be false.
fn predicate(instructions: String, [when_true, when_false]: [Option<String>; 2]) -> v1::Question {
    v1::Question {
        kind: Kind::Predicate.into(),
        instructions,
        options: vec![
            option("true".into(), when_true),
            option("false".into(), when_false),
        ],
    }
}

/// A choice or a score. `field` is where its options came from.
fn question(
    kind: Kind,
    instructions: String,
    options: Vec<v1::QuestionOption>,
    field: Field,
) -> Result<v1::Question> {
    let most = limits::OPTIONS;
    if !(2..=most).contains(&options.len()) {
        return Err(field.invalid(format_args!("must have 2 to {most} options")));
    }
    let mut seen = HashSet::new();
    for v1::QuestionOption { label, .. } in &options {
        if label.trim().is_empty() {
            return Err(field.invalid("has an option that is empty"));
        }
        if label.len() > limits::OPTION_BYTES {
            let most = limits::OPTION_BYTES;
            return Err(field.invalid(format_args!("has an option over the limit of {most} bytes")));
        }
        if kind == Kind::Choice && !seen.insert(label) {
            return Err(field.invalid(format_args!("has the option {label:?} twice")));
        }
    }
    Ok(v1::Question {
        kind: kind.into(),
        instructions,
        options,
    })
}

/// Checks the limit on a whole request's options. `field` is where the questions came from.
fn check_total(questions: &[v1::Question], field: Field) -> Result<()> {
    let (total, most) = (
        questions.iter().map(|it| it.options.len()),
        limits::ALL_OPTIONS,
    );
    match total.sum::<usize>() > most {
        true => Err(field.invalid(format_args!("is over the limit of {most} options in all"))),
        false => Ok(()),
    }
}

/// A JSON object or list as a model reads it, however the client spaced and escaped it.
fn json_text(field: Field) -> Result<String> {
    Ok(field.tree()?.to_string())
}
