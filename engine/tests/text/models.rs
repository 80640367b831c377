//! SmolLM2's vocabulary, under its own template and under others.

use std::path::PathBuf;
use std::sync::LazyLock;

use drover_engine::gguf::{Gguf, Metadata};
use drover_engine::text::{AnswerReader, Chat, Encode, Error, Language, Message, Tool, ToolCall};
use serde_json::Value;

pub(crate) const CONTROL: i32 = 3;
pub(crate) const USER_DEFINED: i32 = 4;
pub(crate) const PARSE: Encode = Encode {
    add_special: false,
    parse_special: true,
};

pub(crate) static METADATA: LazyLock<Metadata> = LazyLock::new(|| {
    let path = std::env::var_os("DROVER_TEST_MODEL").expect("run scripts/test");
    Gguf::open(&PathBuf::from(path)).unwrap().metadata().clone()
});
pub(crate) static SMOL: LazyLock<Language> =
    LazyLock::new(|| Language::from_metadata(&METADATA).unwrap());
/// From scripts/reference/text.py.
pub(crate) static REFERENCE: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("reference.json")).unwrap());

/// From scripts/reference/makers.
pub(crate) static MAKERS: LazyLock<PathBuf> = LazyLock::new(|| {
    PathBuf::from(std::env::var_os("DROVER_TEST_MAKERS").expect("run scripts/test"))
});

/// SmolLM2 with another template and further special tokens.
pub(crate) fn smol_with(template: &str, specials: &[(&str, i32)]) -> Language {
    let mut metadata = METADATA.clone();
    let mut tokens: Vec<&str> = METADATA.require("tokenizer.ggml.tokens").unwrap();
    let mut kinds: Vec<i32> = METADATA.require("tokenizer.ggml.token_type").unwrap();
    tokens.extend(specials.iter().map(|special| special.0));
    kinds.extend(specials.iter().map(|special| special.1));
    metadata.set("tokenizer.ggml.tokens", tokens);
    metadata.set("tokenizer.ggml.token_type", kinds);
    metadata.set("tokenizer.chat_template", template);
    Language::from_metadata(&metadata).unwrap()
}

/// A vocabulary of a few words, with the same BOS and EOS as SmolLM2.
pub(crate) fn tiny(template: &str) -> Metadata {
    let mut metadata = Metadata::default();
    let tokens = vec![
        "<unk>",
        "<|im_start|>",
        "<|im_end|>",
        "▁",
        "a",
        "b",
        "▁a",
        "ab",
        "<0x0A>",
    ];
    metadata.set("tokenizer.ggml.model", "llama");
    metadata.set("tokenizer.ggml.tokens", tokens);
    metadata.set("tokenizer.ggml.token_type", vec![2, 3, 3, 1, 1, 1, 1, 1, 6]);
    metadata.set(
        "tokenizer.ggml.scores",
        vec![0f32, 0., 0., -9., -9., -9., -2., -1., 0.],
    );
    metadata.set("tokenizer.ggml.bos_token_id", 1u32);
    metadata.set("tokenizer.ggml.eos_token_id", 2u32);
    metadata.set("tokenizer.chat_template", template);
    metadata
}

pub(crate) fn chat(turns: &[(&str, &str)]) -> Chat {
    Chat {
        messages: turns.iter().map(|t| Message::new(t.0, t.1)).collect(),
        ..Chat::default()
    }
}

/// A conversation in the form that transformers takes.
pub(crate) fn from_json(chat: &Value) -> Chat {
    let text = |value: &Value| value.as_str().map(str::to_owned);
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default().into_iter();
    let call = |call: Value| ToolCall {
        id: text(&call["id"]).unwrap(),
        name: text(&call["function"]["name"]).unwrap(),
        arguments_json: call["function"]["arguments"].to_string(),
    };
    let message = |message: Value| Message {
        role: text(&message["role"]).unwrap(),
        content: text(&message["content"]),
        tool_call_id: text(&message["tool_call_id"]),
        tool_calls: list(&message["tool_calls"]).map(call).collect(),
        reasoning_content: text(&message["reasoning_content"]),
        ..Message::default()
    };
    let tool = |tool: Value| Tool {
        name: text(&tool["function"]["name"]).unwrap(),
        description: text(&tool["function"]["description"]),
        parameters_json: tool["function"]["parameters"].to_string(),
        strict: false,
    };
    Chat {
        messages: list(&chat["messages"]).map(message).collect(),
        tools: list(&chat["tools"]).map(tool).collect(),
        template_kwargs: chat["variables"].as_object().cloned().unwrap_or_default(),
        unix_seconds: REFERENCE["unix_seconds"].as_i64().unwrap(),
        ..Chat::default()
    }
}

pub(crate) fn hi() -> Chat {
    chat(&[("user", "Hi")])
}

#[track_caller]
pub(crate) fn assert_refused<T>(result: Result<T, Error>, param: &str, words: &str) {
    let error = result
        .err()
        .unwrap_or_else(|| panic!("not refused for {words:?}"));
    assert!(error.to_string().contains(words), "{error}");
    assert_eq!(error.param(), Some(param), "{error}");
}

/// An answer's pieces, joined as a client joins them.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Answer {
    pub text: String,
    pub reasoning: String,
    /// Names and arguments.
    pub calls: Vec<(String, String)>,
    pub stopped: bool,
}

pub(crate) fn read(reader: &AnswerReader, tokens: &[u32]) -> Answer {
    let (mut reader, mut answer) = (reader.clone(), Answer::default());
    for token in tokens.iter().map(Some).chain([None]) {
        let piece = match token {
            Some(&token) => reader.push(token),
            None => reader.finish(),
        };
        answer.text += &piece.text;
        answer.reasoning += &piece.reasoning;
        answer.stopped |= piece.stopped;
        for call in piece.tool_calls {
            answer
                .calls
                .extend(call.name.map(|name| (name, String::new())));
            assert_eq!(call.index as usize, answer.calls.len() - 1);
            answer.calls[call.index as usize].1 += &call.arguments;
        }
    }
    assert_eq!(reader.called_tools(), !answer.calls.is_empty());
    answer
}
