//! The engine's events in the protocol's terms.

use std::iter;
use std::time::Duration;

use drover_engine::Logprobs;
use drover_engine::scheduler::FinishReason;
use drover_engine::text::{Piece, Tokenizer, ToolCallPiece};
use drover_proto::v1::generate_event::Kind;
use drover_proto::v1::{self, finished};

/// The event that echoes a prompt. `scores` has an entry for each token but the first.
pub(super) fn echo(tokenizer: &Tokenizer, tokens: &[u32], scores: Option<Vec<Logprobs>>) -> Kind {
    let logprobs = scores.zip(tokens.first()).map(|(scores, &first)| {
        let first = v1::TokenLogprobs {
            token: Some(token(tokenizer, first, None)),
            top: Vec::new(),
        };
        iter::once(first)
            .chain(scores.into_iter().map(|scores| logprobs(tokenizer, scores)))
            .collect()
    });
    Kind::Echo(v1::Echo {
        text: tokenizer.decode(tokens),
        logprobs: logprobs.unwrap_or_default(),
    })
}

pub(super) fn delta(
    tokenizer: &Tokenizer,
    choice: u32,
    token: u32,
    piece: Piece,
    scores: Option<Logprobs>,
) -> v1::Delta {
    let call = |ToolCallPiece {
                    index,
                    name,
                    arguments,
                    ..
                }| v1::ToolCallDelta {
        index,
        name,
        arguments,
    };
    v1::Delta {
        choice,
        tokens: vec![token],
        text: piece.text,
        stop_string: piece.stop_string,
        reasoning: piece.reasoning,
        tool_calls: piece.tool_calls.into_iter().map(call).collect(),
        logprobs: scores
            .into_iter()
            .map(|scores| logprobs(tokenizer, scores))
            .collect(),
        ..v1::Delta::default()
    }
}

pub(super) fn finished(
    choice: u32,
    reason: FinishReason,
    prompt: Duration,
    generation: Duration,
) -> Kind {
    let reason = match reason {
        FinishReason::Length => finished::Reason::Length,
        FinishReason::ToolCalls => finished::Reason::ToolCalls,
        _ => finished::Reason::Stop,
    };
    let (prompt_seconds, generation_seconds) = (prompt.as_secs_f64(), generation.as_secs_f64());
    Kind::Finished(v1::Finished {
        choice,
        reason: reason.into(),
        prompt_seconds,
        generation_seconds,
    })
}

fn token(tokenizer: &Tokenizer, id: u32, logprob: Option<f32>) -> v1::TokenLogprob {
    v1::TokenLogprob {
        id,
        bytes: tokenizer.piece(id).into(),
        logprob,
    }
}

fn logprobs(tokenizer: &Tokenizer, scores: Logprobs) -> v1::TokenLogprobs {
    let entry = |score: drover_engine::Logprob| token(tokenizer, score.token, Some(score.logprob));
    v1::TokenLogprobs {
        token: Some(entry(scores.chosen)),
        top: scores.top.into_iter().map(entry).collect(),
    }
}
