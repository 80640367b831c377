//! The costs and request counts that Drover's routers report at `/metrics`.

use std::{collections::BTreeMap, sync::LazyLock};

use regex::Regex;

static SAMPLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?m)^(drover_\w+)(?:\{(.*)\})? +(\S+)").expect("the expression is valid")
});
static LABEL: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(\w+)=("(?:[^"\\]|\\.)*")"#).expect("the expression is valid"));

/// The routers' running totals at one moment.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Reading {
    /// The totals of each model. Samples with no model are under the empty name.
    pub models: BTreeMap<String, Totals>,
    pub peak_memory_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Totals {
    /// The cost so far, or `None` while no worker has a price.
    pub usd: Option<f64>,
    pub fallback_usd: f64,
    pub requests: f64,
    pub accepted: f64,
    pub unpriced_workers: f64,
}

impl Reading {
    /// Parses the `/metrics` pages of all routers, joined. Returns `None` if they are not Drover's.
    pub(super) fn parse(pages: &str) -> Option<Self> {
        let mut reading = Self::default();
        for sample in SAMPLE.captures_iter(pages) {
            let Some(value) = sample[3].parse().ok().filter(|v: &f64| v.is_finite()) else {
                continue;
            };
            let label = |name| label(sample.get(2).map_or("", |labels| labels.as_str()), name);
            let totals = reading.models.entry(label("model")).or_default();
            match &sample[1] {
                "drover_cost_usd_total" => {
                    *totals.usd.get_or_insert(0.0) += value;
                    if label("source") == "fallback" {
                        totals.fallback_usd += value;
                    }
                }
                "drover_requests_total" => {
                    totals.requests += value;
                    if label("outcome") == "accepted" {
                        totals.accepted += value;
                    }
                }
                "drover_unpriced_workers" => totals.unpriced_workers += value,
                "drover_peak_resident_memory_bytes" => {
                    reading.peak_memory_bytes = Some(value as u64);
                }
                _ => {}
            }
        }
        SAMPLE.is_match(pages).then_some(reading)
    }

    /// The sum over the models that pass `test`.
    pub(crate) fn total(&self, test: impl Fn(&str) -> bool) -> Totals {
        let models = self.models.iter().filter(|(name, _)| test(name));
        models.fold(Totals::default(), |sum, (_, model)| Totals {
            usd: (sum.usd.into_iter().chain(model.usd)).reduce(|a, b| a + b),
            fallback_usd: sum.fallback_usd + model.fallback_usd,
            requests: sum.requests + model.requests,
            accepted: sum.accepted + model.accepted,
            unpriced_workers: sum.unpriced_workers + model.unpriced_workers,
        })
    }
}

/// The value of a label, or empty if the sample lacks it. Prometheus's escapes are a subset of
/// JSON's, so a JSON parser reads it.
fn label(labels: &str, name: &str) -> String {
    let found = LABEL.captures_iter(labels).find(|pair| &pair[1] == name);
    (found.and_then(|pair| serde_json::from_str(&pair[2]).ok())).unwrap_or_default()
}

#[test]
fn each_models_sources_are_summed() {
    let page = r#"# HELP drover_cost_usd_total Dollars
drover_cost_usd_total{model="small",source="worker"} 0.5
drover_cost_usd_total{model="b}, \"g",source="worker"} 2.5e-1
drover_cost_usd_total{model="small",source="fallback"} 0.125
drover_requests_total{model="small",outcome="accepted"} 7
drover_requests_total{model="small",outcome="late"} 2
drover_peak_resident_memory_bytes 1024
"#;
    let wanted = Totals {
        usd: Some(0.625),
        fallback_usd: 0.125,
        requests: 9.0,
        accepted: 7.0,
        unpriced_workers: 0.0,
    };
    let reading = Reading::parse(page).unwrap();
    assert_eq!(reading.total(|model| model == "small"), wanted);
    assert_eq!(reading.total(|model| model == "b}, \"g").usd, Some(0.25));
    assert_eq!(reading.peak_memory_bytes, Some(1024));
    assert_eq!(Reading::parse("vllm:num_requests_running 1\n"), None);
}
