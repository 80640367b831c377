//! Reasons to doubt a run's figures.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    Dataset, FreshCache,
    client::Worker,
    results::{Load, Record, Results, Usage},
    units::{counted, quoted, seconds},
};

/// Lag matters when it is above both this time and this share of the median latency.
const LAG_SECONDS: f64 = 0.05;
const LAG_SHARE: f64 = 0.05;

pub(super) fn about(results: &Results, dataset: &Dataset) -> Vec<String> {
    let domination = |results: &Results| results.labels.as_ref()?.domination();
    let checks = [interruption, lag, brevity, cache, usage, ledger, domination];
    (checks.into_iter().filter_map(|check| check(results)))
        .chain(hedging(results, dataset))
        .chain(skipped_fallbacks(results))
        .collect()
}

/// A sentence for each reason why a fallback was due and gave no answer.
pub(crate) fn skipped_fallbacks(results: &Results) -> Vec<String> {
    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    let skipped = results.requests.iter().filter(|record| !record.fell_back());
    for fallback in skipped.filter_map(|record| record.fallback.as_ref()) {
        *counts.entry(&fallback.result).or_default() += 1;
    }
    let sentence = |(result, count)| {
        let reason = match result {
            "streamed" => {
                "the answers were streamed. Give --no-stream, or set `hold_streams = true` for \
                 the model"
            }
            "forbidden" => "the header `x-drover-fallback: off` forbade it",
            "too_late" => "the deadline left too little time",
            "failed" => "it failed; the router's log says why",
            "unsupported" => "it cannot take such a request",
            "cap_reached" => "the day's spending cap was reached",
            other => &format!("its result was `{other}`"),
        };
        let requests = counted(count, "request");
        format!("The fallback was due but skipped for {requests}, because {reason}.")
    };
    counts.into_iter().map(sentence).collect()
}

/// Warns if the model shares a worker. The ledger divides a worker's price among its models, but a
/// model alone would pay it all.
pub(super) fn shared_workers(results: &Results, workers: &[Worker]) -> Option<String> {
    let used = (results.ledger_models.as_ref()).filter(|_| results.is_priced_by_ledger())?;
    let others: BTreeSet<&String> = (workers.iter())
        .filter(|worker| worker.models.iter().any(|model| used.contains(&model.name)))
        .flat_map(|worker| worker.models.iter().map(|model| &model.name))
        .filter(|name| !used.contains(name))
        .collect();
    (!others.is_empty()).then(|| {
        format!(
            "The model shares a worker with {}, and the cost has only its part of the idle time. \
             For a machine of its own, give --hourly-usd.",
            quoted(others)
        )
    })
}

fn interruption(results: &Results) -> Option<String> {
    let text = "The run was interrupted, and holds what was measured until then.";
    results.interrupted.then(|| text.into())
}

fn lag(results: &Results) -> Option<String> {
    let lags = results.stages.iter().filter_map(|stage| {
        let (lag, latency) = (stage.summary.lag_seconds?, stage.summary.latency_seconds?);
        (lag.p99 > LAG_SECONDS.max(LAG_SHARE * latency.p50)).then_some(lag.max)
    });
    Some(format!(
        "The tester lagged, and sent requests up to {} after they were due. Latencies include \
         that wait: give the tester a machine of its own.",
        seconds(lags.reduce(f64::max)?)
    ))
}

fn brevity(results: &Results) -> Option<String> {
    let short = results.stages.iter().find(|stage| {
        let (summary, share) = (&stage.summary, results.settings.on_time_share);
        match stage.load {
            Load::Rate { rate, .. } => summary.holds(share) && summary.per_second() < 0.8 * rate,
            Load::Concurrency { concurrency } => summary.sent < concurrency,
        }
    });
    Some(format!(
        "The stage at {} was too short to reach that load: give --duration, or more --requests.",
        short.filter(|_| !results.interrupted)?.load.describe()
    ))
}

fn cache(results: &Results) -> Option<String> {
    let count = |test: fn(&Record) -> bool| results.requests.iter().filter(|r| test(r)).count();
    let repeated = count(|record| record.repeated);
    let whole = count(|record| {
        (record.usage).is_some_and(|u| u.cached_tokens >= u.prompt_tokens.max(2) - 1)
    });
    let records = || results.warmup.iter().chain(&results.requests);
    let usages: Vec<Usage> = records().filter_map(|record| record.usage).collect();
    // With an empty cache, at least the first request would have found little.
    let is_mostly_cached = |usage: &Usage| usage.cached_tokens > usage.prompt_tokens / 2;
    let was_warm = !usages.is_empty() && usages.iter().all(is_mostly_cached);
    let all = counted(results.requests.len(), "request");
    let finding = if whole > repeated {
        format!("{whole} of {all} had the whole prompt in the server's cache")
    } else if was_warm {
        "Every request found most of its prompt in the server's cache".into()
    } else if repeated > 0 {
        format!("{repeated} of {all} repeated an earlier prompt")
    } else {
        return unconfirmed_salt(results, &usages);
    };
    let remedy = match results.settings.fresh_cache {
        None => " Give --fresh-cache, so that no pass through the rows reads an earlier one's.",
        Some(FreshCache::Salt) if was_warm || whole > repeated => {
            " It seems to ignore `cache_salt`: give --fresh-cache=prefix."
        }
        Some(_) => "",
    };
    Some(format!(
        "{finding}, which flatters a server that caches prompts.{remedy}"
    ))
}

/// Warns of a server that refuses `cache_salt`, or does not report its cached tokens.
fn unconfirmed_salt(results: &Results, usages: &[Usage]) -> Option<String> {
    (results.settings.fresh_cache).filter(|way| *way == FreshCache::Salt)?;
    let mut errors = results.requests.iter().filter_map(|r| r.error.as_deref());
    let finding = if errors.any(|error| error.contains("cache_salt")) {
        "The server refused `cache_salt`"
    } else if results.summary.on_time > 1 && usages.iter().all(|usage| usage.cached_tokens == 0) {
        "The server reported no cached tokens, so nothing shows that it honours `cache_salt`"
    } else {
        return None;
    };
    Some(format!(
        "{finding}. --fresh-cache=prefix works with any server."
    ))
}

/// Warns of answers that name several labels, which `contains` takes as right.
fn hedging(results: &Results, dataset: &Dataset) -> Option<String> {
    let labels = dataset.labels.as_ref()?;
    let hedges =
        |record: &&Record| labels.hedges(&dataset.row(record.row).1.checks, &record.answer);
    let right = results.requests.iter().filter(|r| r.right == Some(true));
    let count = right.filter(hedges).count();
    (count > 0).then(|| {
        format!(
            "{} counted as right while naming other labels too, since `contains` allows that. \
             Score with `exact` to be sure.",
            counted(count, "answer")
        )
    })
}

fn usage(results: &Results) -> Option<String> {
    let lacks_usage = |record: &&Record| record.is_answered() && record.usage.is_none();
    let count = results.requests.iter().filter(lacks_usage).count();
    let effect = match results.settings.prices.are_by_token() {
        true => "the cost is unknown",
        false => "their tokens are not counted",
    };
    (count > 0).then(|| format!("{} had no `usage`, so {effect}.", counted(count, "answer")))
}

fn ledger(results: &Results) -> Option<String> {
    let ledgers: Option<Vec<_>> = results.stages.iter().map(|stage| stage.ledger).collect();
    if results.settings.prices.are_given() {
        let is_missing = ledgers.is_none() && results.requests.iter().any(Record::left_the_fleet);
        let text = "The ledger could not be read, so the cost leaves out fallbacks to an upstream.";
        return is_missing.then(|| text.into());
    }
    let ledgers = ledgers?;
    if ledgers.iter().any(|ledger| ledger.usd.is_none()) {
        return Some("The model has unpriced workers, so Drover's ledger gives no cost.".into());
    }
    let seen: u64 = ledgers.iter().map(|ledger| ledger.requests).sum();
    let reached = |r: &&Record| r.status.is_some() || r.error.is_none();
    let sent = results.requests.iter().filter(reached).count() as u64;
    let advice = match seen > sent {
        true => "The cost includes other traffic",
        false => "If there are other routers, name each with --ledger",
    };
    (seen.abs_diff(sent) > sent / 50 && !results.interrupted)
        .then(|| format!("The ledger counted {seen} requests where {sent} were sent. {advice}."))
}
