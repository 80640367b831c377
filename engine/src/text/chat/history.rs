//! Rewrites a conversation into what a template can take.

use foldhash::HashMap;
use serde_json::{Value, json};

use super::syntax::HERMES;
use super::tools::Function;
use crate::text::template::to_python_json;
use crate::text::{Message, ToolCall};

/// A call's arguments as JSON. Text that is not JSON, as from a cut answer, stays a string.
pub(super) fn arguments(call: &ToolCall) -> Value {
    match call.arguments_json.trim() {
        "" => json!({}),
        text => serde_json::from_str(text).unwrap_or_else(|_| text.into()),
    }
}

/// For templates without tools: describes them at the end of the system message.
pub(super) fn describe_tools(messages: &mut Vec<Message>, functions: &[Function]) {
    let mut text = String::from("You can call these functions:\n");
    for function in functions {
        text += &to_python_json(&function.definition()["function"]);
        text.push('\n');
    }
    // With the example last, small models also learn to end their turn after a call.
    text += "\nA call's result comes back in the next message. If no function is needed, answer \
             directly. To call one, write its name and its arguments like this:\n";
    text += &HERMES.heading("function_name");
    text += "{\"argument_name\": \"value\"}";
    text += HERMES.after_arguments;
    match messages.first_mut() {
        Some(first) if first.role == "system" => append(first, "\n\n", &text),
        _ => messages.insert(0, Message::new("system", text)),
    }
}

/// Follows tool results. Without it, or with results in tags, small models repeat the result or the
/// call.
const AFTER_RESULTS: &str = "If that is all you need, tell me the answer in your own words.";

/// For templates without tools: calls become the assistant's text, and results the user's.
pub(super) fn spell_out_calls(messages: Vec<Message>) -> Vec<Message> {
    let mut plain: Vec<Message> = Vec::new();
    let mut after_result = false;
    let mut messages = messages.into_iter().peekable();
    while let Some(mut message) = messages.next() {
        for call in std::mem::take(&mut message.tool_calls) {
            let arguments = to_python_json(&arguments(&call));
            let text = HERMES.heading(&call.name) + &arguments + HERMES.after_arguments;
            append(&mut message, "\n", &text);
        }
        let is_result = message.role == "tool";
        if is_result {
            message = Message::new("user", format!("The result is: {}", message.text()));
            if messages.peek().is_none_or(|next| next.role == "assistant") {
                append(&mut message, "\n\n", AFTER_RESULTS);
            }
        }
        match plain.last_mut() {
            // Many templates insist that the roles alternate.
            Some(last) if (after_result || is_result) && last.role == message.role => {
                append(last, "\n", message.text());
            }
            _ => plain.push(message),
        }
        after_result = is_result;
    }
    plain
}

/// For templates that refuse or drop system messages: each goes in front of the user's next text.
pub(super) fn fold_system_messages(messages: Vec<Message>) -> Vec<Message> {
    let mut folded: Vec<Message> = Vec::new();
    let mut after_system = false;
    for mut message in messages {
        let is_system = message.role == "system";
        if is_system {
            message.role = "user".into();
        }
        match folded.last_mut() {
            Some(last)
                if (after_system || is_system) && last.role == "user" && message.role == "user" =>
            {
                append(last, "\n", message.text());
            }
            _ => folded.push(message),
        }
        after_system = is_system;
    }
    folded
}

/// For templates that take a system message only at the start. The leading ones are joined, and
/// later ones are folded into user messages. So is a conversation of only system messages, since
/// such templates write the system text as part of a user's turn.
pub(super) fn keep_one_system_message(mut messages: Vec<Message>) -> Vec<Message> {
    let leading = messages.iter().position(|message| message.role != "system");
    let rest = fold_system_messages(messages.split_off(leading.unwrap_or(0)));
    let first = messages.into_iter().reduce(|mut first, next| {
        append(&mut first, "\n\n", next.text());
        first
    });
    first.into_iter().chain(rest).collect()
}

/// Moves the system message into the last user message. Mistral Nemo's template writes it into the
/// last turn only if that is the user's, so after a tool result it would be lost.
pub(super) fn move_system_to_last_question(messages: &mut Vec<Message>) {
    if let Some(last) = messages.iter().rposition(|message| message.role == "user")
        && messages[0].role == "system"
    {
        let mut system = messages.remove(0);
        append(&mut system, "\n\n", messages[last - 1].text());
        messages[last - 1].content = system.content;
    }
}

/// For templates that refuse a message with both text and tool calls: drops the text.
pub(super) fn drop_text_beside_calls(messages: &mut [Message]) {
    for message in messages.iter_mut().filter(|m| !m.tool_calls.is_empty()) {
        message.content = None;
    }
}

/// For templates that take one call a turn: each call gets a turn, followed by its result.
pub(super) fn separate_calls(messages: Vec<Message>) -> Vec<Message> {
    let mut separate = Vec::new();
    let mut messages = messages.into_iter().peekable();
    while let Some(mut message) = messages.next() {
        if message.tool_calls.len() < 2 {
            separate.push(message);
            continue;
        }
        let calls = std::mem::take(&mut message.tool_calls);
        let places: HashMap<String, usize> = calls.iter().map(|c| c.id.clone()).zip(0..).collect();
        let mut turns = Vec::new();
        for call in calls {
            message.tool_calls.push(call);
            turns.push(vec![std::mem::replace(
                &mut message,
                Message::new("assistant", ""),
            )]);
        }
        while let Some(result) = messages.next_if(|next| next.role == "tool") {
            let place = result.tool_call_id.as_ref().and_then(|id| places.get(id));
            let place = place.copied().unwrap_or(turns.len() - 1);
            turns[place].push(result);
        }
        separate.extend(turns.into_iter().flatten());
    }
    separate
}

/// Replaces call ids with the nine letters and digits that Mistral's templates require. They are
/// numbered in order, so that a conversation's prompt keeps its prefix as it grows.
pub(super) fn shorten_call_ids(messages: &mut [Message]) {
    let mut numbers = HashMap::default();
    for message in messages {
        let calls = message.tool_calls.iter_mut().map(|call| &mut call.id);
        for id in calls.chain(&mut message.tool_call_id) {
            if id.len() != 9 || !id.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
                let next = numbers.len() + 1;
                *id = format!("c{:08}", numbers.entry(id.clone()).or_insert(next));
            }
        }
    }
}

fn append(message: &mut Message, separator: &str, text: &str) {
    let content = message.content.get_or_insert_default();
    if !content.is_empty() {
        content.push_str(separator);
    }
    content.push_str(text);
}
