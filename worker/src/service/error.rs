//! Why a call failed: a refusal, which is a reply, or a fault of the worker, which is a gRPC status.

use std::fmt::Display;

use drover_engine::scheduler::{Failure, Rejection};
use drover_engine::text;
use drover_proto::v1::Refusal;
use drover_proto::v1::refusal::Reason;
use tonic::Status;

pub(super) enum CallError {
    Refused(Refusal),
    /// The worker is at fault, and another should take the request.
    WorkerFault(Status),
}

impl CallError {
    pub(super) fn refused(reason: Reason, message: impl Display) -> Self {
        Self::Refused(refusal(reason, "", message))
    }

    pub(super) fn invalid(param: &str, message: impl Display) -> Self {
        Self::Refused(refusal(Reason::Invalid, param, message))
    }

    /// The refusal for the scheduler's `rejection`. `input` names the field that the tokens came
    /// from.
    pub(super) fn rejected(input: &str, rejection: Rejection) -> Self {
        let (reason, param, wait) = match rejection {
            Rejection::TooLong { .. } => (Reason::ContextExceeded, input, None),
            Rejection::QueueFull { retry_after } => (Reason::QueueFull, "", Some(retry_after)),
            Rejection::Deadline { retry_after, .. } | Rejection::Crowded { retry_after } => {
                (Reason::Deadline, "", Some(retry_after))
            }
            _ => (Reason::Invalid, input, None),
        };
        let idle_forecast = match rejection {
            Rejection::Deadline {
                needs, retry_after, ..
            } if retry_after.is_zero() => Some(needs),
            _ => None,
        };
        let message = match reason {
            Reason::ContextExceeded => too_long(input, rejection),
            _ => rejection.to_string(),
        };
        Self::Refused(Refusal {
            retry_after_ms: wait.map_or(0, |wait| wait.as_millis() as u64),
            idle_forecast_ms: idle_forecast.map(|needs| needs.as_millis() as u64),
            ..refusal(reason, param, message)
        })
    }

    /// The refusal for an error in preparing text. `input` names the field that the text came from.
    pub(super) fn of_text(input: &str, error: text::Error) -> Self {
        match error {
            text::Error::TooLong { .. } => Self::Refused(refusal(
                Reason::ContextExceeded,
                input,
                too_long(input, error),
            )),
            _ => Self::invalid(error.param().unwrap_or_default(), &error),
        }
    }

    /// Names the item of a list that was refused and, if it is too long, the remedy.
    pub(super) fn of_item(mut self, name: impl Display) -> Self {
        if let Self::Refused(refusal) = &mut self {
            let cause = &refusal.message;
            refusal.message = match refusal.reason() {
                Reason::ContextExceeded => format!(
                    "{name} is too long. {cause} Shorten it, or have it cut: send \"truncate\": true, \
                     or set `truncate = true` for the model in the configuration file."
                ),
                _ => format!("{name}: {cause}"),
            };
        }
        self
    }

    /// The kind of error, for logs. They must not have its message, which may quote the request.
    pub(super) fn kind(&self) -> &'static str {
        match self {
            Self::Refused(refusal) => refusal.reason().as_str_name(),
            Self::WorkerFault(_) => "WORKER_TROUBLE",
        }
    }
}

fn refusal(reason: Reason, param: &str, message: impl Display) -> Refusal {
    Refusal {
        reason: reason.into(),
        message: message.to_string(),
        param: param.into(),
        ..Refusal::default()
    }
}

fn too_long(input: &str, counts: impl Display) -> String {
    match input {
        // LangChain knows an overflow by these words, and other clients by the ones after them.
        "messages" | "prompt" => format!("The prompt is too long. {counts}"),
        "questions" => format!("A question with its options is too long. {counts}"),
        _ => counts.to_string(),
    }
}

impl From<Failure> for CallError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Deadline => Self::refused(Reason::Deadline, failure),
            Failure::Grammar(_) => Self::invalid("response_format", failure),
            Failure::NotFinite => Self::refused(Reason::Unspecified, failure),
            _ => Self::WorkerFault(Status::internal(failure.to_string())),
        }
    }
}
