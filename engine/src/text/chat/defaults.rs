//! Default templates for files that have none, chosen by the tokens that mark a turn.

use crate::text::Tokenizer;

const CHATML: &str = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n\
    {% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";
const LLAMA_3: &str = "{{ bos_token }}{% for m in messages %}\
    <|start_header_id|>{{ m.role }}<|end_header_id|>\n\n{{ m.content | trim }}<|eot_id|>\
    {% endfor %}{% if add_generation_prompt %}\
    <|start_header_id|>assistant<|end_header_id|>\n\n{% endif %}";
const GEMMA: &str = "{{ bos_token }}{% for m in messages if m.role != 'system' %}\
    <start_of_turn>{{ 'user' if m.role == 'user' else 'model' }}\n\
    {{ m.content | trim }}<end_of_turn>\n\
    {% endfor %}{% if add_generation_prompt %}<start_of_turn>model\n{% endif %}";
const PHI_3: &str = "{% for m in messages %}<|{{ m.role }}|>\n{{ m.content }}<|end|>\n\
    {% endfor %}{% if add_generation_prompt %}<|assistant|>\n{% endif %}";
const MISTRAL: &str = "{{ bos_token }}{% for m in messages if m.role != 'system' %}\
    {% if m.role == 'user' %}[INST]{{ m.content }}[/INST]\
    {% else %}{{ m.content }}{{ eos_token }}{% endif %}{% endfor %}";

/// Each template with its name and the tokens that it needs. ChatML is first, because fine-tunes
/// add its tokens to any vocabulary.
const USUAL: [(&str, [&str; 2], &str); 5] = [
    ("ChatML", ["<|im_start|>", "<|im_end|>"], CHATML),
    ("Llama 3", ["<|start_header_id|>", "<|eot_id|>"], LLAMA_3),
    ("Gemma", ["<start_of_turn>", "<end_of_turn>"], GEMMA),
    ("Phi-3", ["<|assistant|>", "<|end|>"], PHI_3),
    ("Mistral", ["[INST]", "[/INST]"], MISTRAL),
];

/// Whether a file has no real template: it is empty, or only the name of one built into llama.cpp.
pub(super) fn is_missing(source: &str) -> bool {
    let source = source.trim();
    matches!(source, "" | "chatml" | "gemma" | "llama3" | "phi3")
        || source.starts_with("mistral-v") && !source.contains('{')
}

pub(super) fn template(tokenizer: &Tokenizer) -> &'static str {
    let has = |spelling: &&str| tokenizer.token_spelled(spelling).is_some();
    let found = USUAL.iter().find(|(_, marks, _)| marks.iter().all(has));
    let (name, _, source) = found.unwrap_or(&USUAL[0]);
    tracing::debug!("the model file has no chat template, so chats are written as for {name}");
    source
}

/// The text that ends a turn, where the vocabulary has no token for it.
pub(super) fn spelled_end(source: &str, tokenizer: &Tokenizer) -> Option<&'static str> {
    Some("<|im_end|>").filter(|end| source.contains(end) && tokenizer.token_spelled(end).is_none())
}
