pub(crate) mod certificates;
pub(crate) mod etcd;
pub(crate) mod service;
pub(crate) mod stand_in;
pub(crate) mod wire;

use std::time::Duration;

use drover_proto::v1::{self, generate_event::Kind};
use drover_router::fleet::{
    Discovery, Fleet, FleetError, FleetOptions, GenerateStream, WorkerState,
};
use futures::{StreamExt, TryStreamExt};

pub(crate) use self::{
    service::{MODEL, Wire},
    stand_in::StandIn,
};

const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) async fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let wait = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(PATIENCE, wait)
        .await
        .unwrap_or_else(|_| panic!("never happened: {what}"));
}

/// Waits until the fleet has exactly these workers.
pub(crate) async fn until_workers(fleet: &Fleet, expected: &[(&str, WorkerState)]) {
    until(&format!("{expected:?}"), || {
        let workers = fleet.status().workers;
        workers
            .iter()
            .map(|worker| (worker.id.as_str(), worker.state))
            .eq(expected.iter().copied())
    })
    .await;
}

pub(crate) fn listing(workers: &[StandIn]) -> Discovery {
    let mut discovery = Discovery::default();
    discovery.workers = workers.iter().map(StandIn::address).collect();
    discovery
}

/// Waits for a lost worker's replacement for as long as a slow machine may need.
pub(crate) fn patient() -> FleetOptions {
    let mut options = FleetOptions::default();
    options.failover_wait = PATIENCE;
    options
}

pub(crate) fn impatient() -> FleetOptions {
    let mut options = FleetOptions::default();
    options.failover_wait = Duration::from_millis(100);
    options
}

/// A fleet that has heard from each of these workers.
pub(crate) async fn fleet_of(workers: &[StandIn], options: FleetOptions) -> Fleet {
    let fleet = Fleet::discover(listing(workers), options).unwrap();
    let heard = || {
        fleet
            .status()
            .workers
            .iter()
            .all(|worker| worker.problem.is_none())
    };
    until("each worker reports", heard).await;
    fleet
}

pub(crate) fn envelope() -> Option<v1::Envelope> {
    Some(v1::Envelope {
        request_id: "r1".to_owned(),
        model: MODEL.to_owned(),
        ..Default::default()
    })
}

pub(crate) fn request(tokens: u32) -> v1::GenerateRequest {
    v1::GenerateRequest {
        envelope: envelope(),
        prompt: Some(service::text_prompt("Hi")),
        sampling: Some(v1::Sampling {
            seed: 42,
            ..Default::default()
        }),
        max_tokens: Some(tokens),
        ..Default::default()
    }
}

pub(crate) async fn read(answer: &mut GenerateStream, events: usize) -> Vec<Kind> {
    answer.take(events).try_collect().await.unwrap()
}

pub(crate) async fn complete(
    fleet: &Fleet,
    request: v1::GenerateRequest,
) -> Result<Vec<Kind>, FleetError> {
    fleet.generate(request).await?.try_collect().await
}

/// Checks the events of an answer to `request(tokens)`.
pub(crate) fn assert_whole(events: &[Kind], tokens: u32) {
    let [Kind::Started(_), deltas @ .., Kind::Finished(_)] = events else {
        panic!("not a whole answer: {events:?}");
    };
    let ids = deltas.iter().flat_map(|event| match event {
        Kind::Delta(delta) => delta.tokens.clone(),
        other => panic!("not a delta: {other:?}"),
    });
    assert!(ids.eq((0..tokens).map(|position| service::token(42, 0, position))));
}
