//! The numbered events that tell a client how a response grows.

use drover_proto::v1::TokenLogprobs;
use schemars::JsonSchema;
use serde::Serialize;

use super::{
    item::{Item, Kind, OutputItem, Part},
    response::Response,
};
use crate::api::{
    error::ApiError,
    reply::{Frames, logprobs::Entries},
};

pub(crate) struct Events {
    /// Whether events are sent. An unstreamed response is built the same way, but sends none.
    streams: bool,
    sent: u64,
}

/// An event of a streamed response.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ResponseEvent")]
pub(crate) struct Numbered<'a> {
    /// The event's name, which its `event:` line has too.
    #[serde(rename = "type")]
    name: &'static str,
    sequence_number: u64,
    #[serde(flatten)]
    body: Body<'a>,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum Body<'a> {
    /// `response.created`, `.in_progress`, `.completed`, `.incomplete` or `.failed`.
    Response {
        response: &'a Response<'a>,
    },
    /// `response.output_item.added` or `.done`.
    Item {
        output_index: usize,
        item: OutputItem<'a>,
    },
    Within(Within<'a>),
    /// `error`. OpenAI's specification has the flat fields, and its clients raise on `error`.
    Error {
        code: &'static str,
        message: &'a str,
        param: Option<&'a str>,
        error: &'a ApiError,
    },
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum Detail<'a> {
    /// `response.content_part.added` or `.done`.
    Part { part: Part<'a> },
    /// `response.output_text.delta`, `.reasoning_text.delta` or `.function_call_arguments.delta`.
    Delta { delta: &'a str },
    /// `response.output_text.done` or `response.reasoning_text.done`.
    Text { text: &'a str },
    /// `response.function_call_arguments.done`.
    Arguments { name: &'a str, arguments: &'a str },
}

/// An event about the content of one item.
#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct Within<'a> {
    item_id: &'a str,
    output_index: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    content_index: Option<usize>,
    #[serde(flatten)]
    detail: Detail<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    logprobs: Option<Entries<'a>>,
}

impl<'a> Within<'a> {
    fn new(output_index: usize, item: &'a Item, detail: Detail<'a>) -> Self {
        let content_index = item.part().map(|_| 0);
        Self {
            item_id: &item.id,
            output_index,
            content_index,
            detail,
            logprobs: None,
        }
    }

    fn with_logprobs(self, item: &Item, logprobs: &'a [TokenLogprobs]) -> Body<'a> {
        let logprobs = (item.kind == Kind::Message).then_some(Entries(logprobs));
        Body::Within(Self { logprobs, ..self })
    }
}

impl Events {
    pub(crate) fn new(streams: bool) -> Self {
        Self { streams, sent: 0 }
    }

    pub(crate) fn response(&mut self, name: &'static str, response: &Response, out: &mut Frames) {
        self.send(name, Body::Response { response }, out);
    }

    pub(crate) fn added(&mut self, output_index: usize, item: &Item, out: &mut Frames) {
        self.item("response.output_item.added", output_index, item, out);
        self.part("response.content_part.added", output_index, item, out);
    }

    pub(crate) fn delta(
        &mut self,
        index: usize,
        item: &Item,
        delta: &str,
        logprobs: &[TokenLogprobs],
        out: &mut Frames,
    ) {
        let name = match item.kind {
            Kind::Reasoning => "response.reasoning_text.delta",
            Kind::Message => "response.output_text.delta",
            Kind::Call { .. } => "response.function_call_arguments.delta",
        };
        let body = Within::new(index, item, Detail::Delta { delta });
        self.send(name, body.with_logprobs(item, logprobs), out);
    }

    pub(crate) fn done(&mut self, output_index: usize, item: &Item, out: &mut Frames) {
        let text = &item.text;
        let (name, detail) = match &item.kind {
            Kind::Reasoning => ("response.reasoning_text.done", Detail::Text { text }),
            Kind::Message => ("response.output_text.done", Detail::Text { text }),
            Kind::Call { function, .. } => (
                "response.function_call_arguments.done",
                Detail::Arguments {
                    name: &function.name,
                    arguments: text,
                },
            ),
        };
        let body = Within::new(output_index, item, detail);
        self.send(name, body.with_logprobs(item, &item.logprobs), out);
        self.part("response.content_part.done", output_index, item, out);
        self.item("response.output_item.done", output_index, item, out);
    }

    pub(crate) fn error(&mut self, error: &ApiError, out: &mut Frames) {
        let body = Body::Error {
            code: error.code,
            message: &error.message,
            param: error.param.as_deref(),
            error,
        };
        self.send("error", body, out);
    }

    fn item(&mut self, name: &'static str, output_index: usize, item: &Item, out: &mut Frames) {
        let item = item.output();
        self.send(name, Body::Item { output_index, item }, out);
    }

    fn part(&mut self, name: &'static str, index: usize, item: &Item, out: &mut Frames) {
        if let Some(part) = item.part() {
            let body = Within::new(index, item, Detail::Part { part });
            self.send(name, Body::Within(body), out);
        }
    }

    fn send(&mut self, name: &'static str, body: Body, out: &mut Frames) {
        if self.streams {
            out.named(
                name,
                &Numbered {
                    name,
                    sequence_number: self.sent,
                    body,
                },
            );
            self.sent += 1;
        }
    }
}
