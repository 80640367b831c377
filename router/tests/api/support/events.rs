//! Short ways to write a worker's events.

use drover_proto::v1::{self, finished::Reason, generate_event::Kind};

pub(crate) fn delta(choice: u32) -> v1::Delta {
    v1::Delta {
        choice,
        tokens: vec![7],
        ..Default::default()
    }
}

pub(crate) fn text(choice: u32, text: &str) -> Kind {
    Kind::Delta(v1::Delta {
        text: text.into(),
        ..delta(choice)
    })
}

/// A token that the model gave this probability.
pub(crate) fn unsure(text: &str, probability: f64) -> Kind {
    Kind::Delta(v1::Delta {
        text: text.into(),
        log_confidence: probability.ln(),
        ..delta(0)
    })
}

pub(crate) fn reasoning(text: &str) -> Kind {
    Kind::Delta(v1::Delta {
        reasoning: text.into(),
        ..delta(0)
    })
}

pub(crate) fn call(index: u32, name: Option<&str>, arguments: &str) -> Kind {
    let call = v1::ToolCallDelta {
        index,
        name: name.map(Into::into),
        arguments: arguments.into(),
    };
    Kind::Delta(v1::Delta {
        tool_calls: vec![call],
        ..delta(0)
    })
}

/// A token with these bytes, which lets `text` out.
pub(crate) fn scored(text: &str, bytes: &[u8]) -> Kind {
    Kind::Delta(v1::Delta {
        text: text.into(),
        logprobs: vec![position(bytes)],
        ..delta(0)
    })
}

pub(crate) fn position(bytes: &[u8]) -> v1::TokenLogprobs {
    let token = |id, bytes: &[u8], logprob| v1::TokenLogprob {
        id,
        bytes: bytes.into(),
        logprob: Some(logprob),
    };
    v1::TokenLogprobs {
        token: Some(token(7, bytes, -0.5)),
        top: vec![token(7, bytes, -0.5), token(8, b"no", f32::NEG_INFINITY)],
    }
}

pub(crate) fn finished(choice: u32, reason: Reason) -> Kind {
    Kind::Finished(v1::Finished {
        choice,
        reason: reason.into(),
        prompt_seconds: 0.5,
        generation_seconds: 0.25,
    })
}

pub(crate) fn stop() -> Kind {
    finished(0, Reason::Stop)
}

pub(crate) fn refused(reason: v1::refusal::Reason, message: &str, param: &str) -> Kind {
    Kind::Refused(v1::Refusal {
        reason: reason.into(),
        message: message.into(),
        param: param.into(),
        retry_after_ms: 2500,
        ..Default::default()
    })
}

/// Thinks, speaks, and calls two functions.
pub(crate) fn busy_turn() -> Vec<Kind> {
    vec![
        reasoning("Warm"),
        reasoning(" here."),
        text(0, "On it."),
        call(0, Some("set_fan"), ""),
        call(0, None, "{\"speed\": "),
        call(0, None, "2}"),
        call(1, Some("log"), "{}"),
        finished(0, Reason::ToolCalls),
    ]
}
