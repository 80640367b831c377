//! Finds the fields of JSON rows that have no effect, which are most often mistakes.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use crate::units::quoted;

/// The fields of a chat request in OpenAI's API, and the usual ones of Drover, vLLM and
/// llama-server.
const REQUEST_FIELDS: &str = "add_generation_prompt audio bad_words best_of cache_prompt \
    cache_salt chat_template chat_template_kwargs choice continue_final_message echo \
    frequency_penalty function_call functions grammar ignore_eos include_stop_str_in_output \
    json_schema labels logit_bias logprobs max_completion_tokens max_tokens messages metadata \
    min_confidence min_p min_tokens modalities model n n_predict parallel_tool_calls pattern \
    prediction presence_penalty priority reasoning_effort reasoning_format regex repeat_last_n \
    repeat_penalty repetition_penalty response_format safety_identifier seed service_tier \
    skip_special_tokens stop stop_token_ids store stream stream_options structured_outputs \
    temperature tool_choice tools top_k top_logprobs top_p truncate_prompt_tokens typical_p user \
    verbosity web_search_options";
const REQUEST_PREFIXES: [&str; 5] = ["dry_", "guided_", "mirostat", "prompt_cache_", "xtc_"];

#[derive(Default)]
pub(super) struct UnusedFields {
    dropped: BTreeSet<String>,
    unknown: BTreeSet<String>,
}

impl UnusedFields {
    /// Notes fields that are neither read nor sent.
    pub(super) fn drop(&mut self, names: impl IntoIterator<Item = String>) {
        self.dropped.extend(names);
    }

    /// Notes those of a request's fields that a server is unlikely to know.
    pub(super) fn check(&mut self, request: &Map<String, Value>) {
        let is_known = |name: &str| {
            REQUEST_FIELDS.split(' ').any(|known| known == name)
                || REQUEST_PREFIXES.iter().any(|start| name.starts_with(start))
        };
        let unknown = request.keys().filter(|name| !is_known(name));
        self.unknown.extend(unknown.cloned());
    }

    pub(super) fn warnings(self) -> Vec<String> {
        let dropped = (!self.dropped.is_empty())
            .then(|| format!("has fields that are not used: {}", quoted(self.dropped)));
        let unknown = (!self.unknown.is_empty()).then(|| {
            format!(
                "has fields that are not used by the tester, and that the server may ignore or \
                 refuse: {}. An answer to score goes in `expect`",
                quoted(self.unknown)
            )
        });
        dropped.into_iter().chain(unknown).collect()
    }
}
