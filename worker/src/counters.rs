//! The counters of requests and tokens among the worker's metrics.

use metrics::{Counter, counter, describe_counter, with_local_recorder};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};

const REQUESTS: &str = "drover_worker_requests_total";

const CACHED_TOKENS: &str = "drover_worker_cached_prompt_tokens_total";

const COMPLETION_TOKENS: &str = "drover_worker_completion_tokens_total";

pub(crate) struct Counters {
    pub recorder: PrometheusRecorder,
    /// This counter and the next have an entry for each model.
    pub cached_tokens: Vec<Counter>,
    pub completion_tokens: Vec<Counter>,
}

impl Counters {
    pub(crate) fn new(models: &[String]) -> Self {
        let recorder = PrometheusBuilder::new().build_recorder();
        let for_each_model = |name: &'static str| {
            let counter = |model: &String| counter!(name, "model" => model.clone());
            models.iter().map(counter).collect()
        };
        let (cached_tokens, completion_tokens) = with_local_recorder(&recorder, || {
            describe_counter!(REQUESTS, "Calls from routers, by how they ended.");
            describe_counter!(CACHED_TOKENS, "Prompt tokens found in the prefix cache.");
            describe_counter!(COMPLETION_TOKENS, "Tokens generated.");
            (
                for_each_model(CACHED_TOKENS),
                for_each_model(COMPLETION_TOKENS),
            )
        });
        Self {
            recorder,
            cached_tokens,
            completion_tokens,
        }
    }

    pub(crate) fn count_request(&self, model: &str, outcome: String) {
        with_local_recorder(&self.recorder, || {
            counter!(REQUESTS, "model" => model.to_owned(), "outcome" => outcome).increment(1);
        });
    }
}
