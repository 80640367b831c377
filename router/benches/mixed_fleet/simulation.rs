//! Runs one stream of requests through routers and workers, in simulated time.

use std::{cmp::Reverse, collections::BinaryHeap};

use rand::{RngExt, SeedableRng, rngs::SmallRng};

use crate::{
    policy::{Policy, Router},
    worker::{Speed, Worker},
    workload::Request,
};

/// Small, medium and large machines: 100, 200 and 400 prompt tokens a second.
const SPEEDS: [Speed; 3] = [
    Speed {
        step: 0.070,
        token: 0.010,
    },
    Speed {
        step: 0.040,
        token: 0.005,
    },
    Speed {
        step: 0.025,
        token: 0.0025,
    },
];
const WORKERS: usize = 12;
const REPORT_SECONDS: f64 = 0.1;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Report { worker: usize },
    StepEnds { worker: usize },
    Arrival { request: usize },
}

/// What came of the requests, but for the first tenth, which warm the caches.
#[derive(Default)]
pub(crate) struct Outcome {
    pub latencies: Vec<f64>,
    pub cached_tokens: u64,
    pub prompt_tokens: u64,
}

struct Simulation<'a> {
    requests: &'a [Request],
    rate: f64,
    policy: Policy,
    routers: Vec<Router>,
    workers: Vec<Worker>,
    sequences: Vec<u64>,
    /// By the bits of their time, which order as positive floats do.
    events: BinaryHeap<Reverse<(u64, Event)>>,
    rng: SmallRng,
    latencies: Vec<(usize, f64)>,
}

pub(crate) fn run(requests: &[Request], rate: f64, policy: Policy, routers: usize) -> Outcome {
    let mut simulation = Simulation {
        requests,
        rate,
        policy,
        routers: (0..routers)
            .map(|seed| Router::new(policy, WORKERS, seed as u64))
            .collect(),
        workers: SPEEDS
            .into_iter()
            .cycle()
            .take(WORKERS)
            .map(Worker::new)
            .collect(),
        sequences: vec![0; WORKERS],
        events: BinaryHeap::new(),
        rng: SmallRng::seed_from_u64(1),
        latencies: Vec::new(),
    };
    simulation.run();
    let warm = simulation
        .latencies
        .iter()
        .filter(|(request, _)| *request >= requests.len() / 10);
    Outcome {
        latencies: warm.map(|&(_, latency)| latency).collect(),
        cached_tokens: simulation
            .workers
            .iter()
            .map(|worker| worker.cached_tokens)
            .sum(),
        prompt_tokens: requests
            .iter()
            .map(|request| u64::from(request.prompt_tokens()))
            .sum(),
    }
}

impl Simulation<'_> {
    fn run(&mut self) {
        for (index, request) in self.requests.iter().enumerate() {
            self.schedule(
                request.arrival / self.rate,
                Event::Arrival { request: index },
            );
        }
        if self.policy == Policy::Drover {
            for worker in 0..WORKERS {
                self.report(REPORT_SECONDS * worker as f64 / WORKERS as f64, worker);
            }
        }
        while self.latencies.len() < self.requests.len() {
            let Reverse((time, event)) = self.events.pop().unwrap();
            let now = f64::from_bits(time);
            match event {
                Event::Report { worker } => self.report(now, worker),
                Event::StepEnds { worker } => self.end_step(now, worker),
                Event::Arrival { request } => self.arrive(now, request),
            }
        }
    }

    fn schedule(&mut self, time: f64, event: Event) {
        self.events.push(Reverse((time.to_bits(), event)));
    }

    fn router_of(&self, request: usize) -> usize {
        (self.requests[request].door * self.routers.len() as f64) as usize
    }

    fn arrive(&mut self, now: f64, index: usize) {
        let (request, router) = (&self.requests[index], self.router_of(index));
        let worker = self.routers[router].place(index, request, &self.sequences);
        let was_idle = self.workers[worker].is_idle();
        self.workers[worker].take(index, request);
        if was_idle {
            self.begin_step(now, worker);
        }
    }

    fn begin_step(&mut self, now: f64, worker: usize) {
        let seconds = self.workers[worker].begin_step();
        self.schedule(now + seconds, Event::StepEnds { worker });
    }

    fn end_step(&mut self, now: f64, worker: usize) {
        for request in self.workers[worker].end_step() {
            let router = self.router_of(request);
            self.routers[router].finish(request, worker);
            self.latencies
                .push((request, now - self.requests[request].arrival / self.rate));
        }
        if !self.workers[worker].is_idle() {
            self.begin_step(now, worker);
        }
    }

    fn report(&mut self, now: f64, worker: usize) {
        self.sequences[worker] += 1;
        let load = self.workers[worker].load(self.rng.random_range(0.85..1.15));
        let routers = self.routers.len();
        for router in &mut self.routers {
            router.hear(worker, self.sequences[worker], routers, load);
        }
        self.schedule(now + REPORT_SECONDS, Event::Report { worker });
    }
}
