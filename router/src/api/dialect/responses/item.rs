//! The items of a response's output.

use drover_proto::v1::TokenLogprobs;
use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    api::{reply::logprobs::Entries, request::namespaces::FunctionName},
    inference::new_id,
};

#[derive(Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "ResponseStatus")]
pub(crate) enum Status {
    InProgress,
    Completed,
    Incomplete,
    Failed,
}

#[derive(PartialEq)]
pub(crate) enum Kind {
    Reasoning,
    Message,
    Call {
        call_id: String,
        function: FunctionName,
    },
}

pub(crate) struct Item {
    pub id: String,
    pub kind: Kind,
    pub status: Status,
    /// The reasoning, the message or the arguments.
    pub text: String,
    pub logprobs: Vec<TokenLogprobs>,
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[schemars(rename = "ContentPart")]
pub(crate) enum Part<'a> {
    ReasoningText {
        text: &'a str,
    },
    OutputText {
        text: &'a str,
        annotations: [(); 0],
        logprobs: Entries<'a>,
    },
}

/// An item of a response's output.
#[derive(Serialize, JsonSchema)]
pub(crate) struct OutputItem<'a> {
    id: &'a str,
    status: Status,
    #[serde(flatten)]
    content: Content<'a>,
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Content<'a> {
    /// The model's thinking, in full.
    Reasoning {
        summary: [(); 0],
        content: Vec<Part<'a>>,
    },
    Message {
        #[schemars(extend("const" = "assistant"))]
        role: &'static str,
        content: Vec<Part<'a>>,
    },
    FunctionCall {
        call_id: &'a str,
        name: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        namespace: Option<&'a str>,
        /// The arguments' JSON.
        arguments: &'a str,
    },
}

impl Item {
    pub(crate) fn new(kind: Kind) -> Self {
        let id = new_id(match kind {
            Kind::Reasoning => "rs_",
            Kind::Message => "msg_",
            Kind::Call { .. } => "fc_",
        });
        Self {
            id,
            kind,
            status: Status::InProgress,
            text: String::new(),
            logprobs: Vec::new(),
        }
    }

    /// Its one content part, which a call lacks.
    pub(crate) fn part(&self) -> Option<Part<'_>> {
        let text = &self.text;
        match self.kind {
            Kind::Reasoning => Some(Part::ReasoningText { text }),
            Kind::Message => Some(Part::OutputText {
                text,
                annotations: [],
                logprobs: Entries(&self.logprobs),
            }),
            Kind::Call { .. } => None,
        }
    }

    pub(crate) fn output(&self) -> OutputItem<'_> {
        // An item is announced empty, and its part follows in an event of its own.
        let content = Vec::from_iter(self.part().filter(|_| self.status != Status::InProgress));
        let (role, summary) = ("assistant", []);
        let content = match &self.kind {
            Kind::Reasoning => Content::Reasoning { summary, content },
            Kind::Message => Content::Message { role, content },
            Kind::Call { call_id, function } => Content::FunctionCall {
                call_id,
                name: &function.name,
                namespace: function.namespace.as_deref(),
                arguments: &self.text,
            },
        };
        OutputItem {
            id: &self.id,
            status: self.status,
            content,
        }
    }
}
