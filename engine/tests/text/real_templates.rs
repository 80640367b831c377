//! The chat templates that the families ship, against transformers.

use std::sync::LazyLock;

use drover_engine::text::Language;
use serde::Deserialize;
use serde_json::Value;

use crate::models::{MAKERS, chat, from_json, tiny};

#[derive(Deserialize)]
struct Renderings {
    chats: Vec<Value>,
    templates: Vec<Rendered>,
}

#[derive(Deserialize)]
struct Rendered {
    name: String,
    source: String,
    /// By chat, unless the template refuses it.
    texts: Vec<Option<String>>,
}

static REAL: LazyLock<Renderings> = LazyLock::new(|| {
    serde_json::from_slice(&std::fs::read(MAKERS.join("templates.json")).unwrap()).unwrap()
});

fn language(source: &str) -> Language {
    Language::from_metadata(&tiny(source)).unwrap()
}

pub(crate) fn named(name: &str) -> &'static str {
    &REAL
        .templates
        .iter()
        .find(|t| t.name == name)
        .expect(name)
        .source
}

#[test]
fn prompts_match_transformers_and_lose_nothing() {
    let (mut same, mut adapted, mut faults) = (0, 0, Vec::new());
    for template in &REAL.templates {
        let language = language(&template.source);
        for (chat, expected) in REAL.chats.iter().zip(&template.texts) {
            let text = language
                .render(&from_json(chat))
                .unwrap_or_else(|e| e.to_string());
            // Where a template refuses or drops the tools, we describe them in its messages.
            let has_tools = |text: &&String| chat["tools"].is_null() || text.contains("Adds <two>");
            let is_right = match expected.as_ref().filter(has_tools) {
                Some(expected) => {
                    same += 1;
                    text == *expected
                }
                None => {
                    adapted += 1;
                    let messages = chat["messages"].as_array().unwrap().iter();
                    let mut said = messages.map(|m| m["content"].as_str().unwrap().trim());
                    text.contains("Adds <two>") && said.all(|words| text.contains(words))
                }
            };
            if !is_right {
                faults.push(format!("{}:\n{text:?}\n{expected:?}", template.name));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    let count = REAL.templates.len();
    eprintln!("{count} templates: {same} prompts are equal, and {adapted} adapted");
    assert!(count >= 25 && same > adapted);
}

#[test]
fn every_template_takes_system_messages_anywhere() {
    let turns = [
        ("system", "rule-1"),
        ("system", "rule-2"),
        ("user", "ask-1"),
        ("assistant", "answer"),
        ("system", "rule-3"),
        ("user", "ask-2"),
    ];
    for Rendered { name, source, .. } in &REAL.templates {
        let language = language(source);
        for turns in [&turns[..], &turns[..3], &turns[..1]] {
            let text = language.render(&chat(turns)).expect(name);
            assert!(
                turns.iter().all(|turn| text.contains(turn.1)),
                "{name}: {text}"
            );
        }
    }
    assert_eq!(
        language(named("gemma3")).render(&chat(&turns)).unwrap(),
        "<|im_start|><start_of_turn>user\nrule-1\n\nrule-2\n\nask-1<end_of_turn>\n\
         <start_of_turn>model\nanswer<end_of_turn>\n\
         <start_of_turn>user\nrule-3\nask-2<end_of_turn>\n<start_of_turn>model\n"
    );
}

#[test]
fn a_file_without_a_template_is_prompted_as_its_family_is() {
    let turns = [
        ("system", "A"),
        ("user", "B"),
        ("assistant", "C"),
        ("user", "D"),
    ];
    for (name, marks) in [
        ("llama3", ["<|start_header_id|>", "<|eot_id|>"]),
        ("gemma", ["<start_of_turn>", "<end_of_turn>"]),
        ("phi3", ["<|assistant|>", "<|end|>"]),
    ] {
        let render = |source| {
            let mut metadata = tiny(source);
            let mut tokens: Vec<&str> = metadata.require("tokenizer.ggml.tokens").unwrap();
            tokens[1..3].copy_from_slice(&marks);
            let tokens = drover_engine::gguf::Value::from(tokens);
            metadata.set("tokenizer.ggml.tokens", tokens);
            Language::from_metadata(&metadata)
                .unwrap()
                .render(&chat(&turns))
                .unwrap()
        };
        assert_eq!(render(""), render(named(name)));
        assert_eq!(render(name), render(named(name)));
    }
}
