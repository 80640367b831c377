//! What the benchmarks with real processes share. They read `/proc`, and so need Linux.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/fleet/support/service.rs"]
pub(crate) mod service;

use std::{
    env, fs,
    io::{self, BufRead, BufReader},
    net::SocketAddr,
    process::{Child, Command, Stdio},
    sync::Arc,
    time::Duration,
};

use drover_proto::{transport, v1::worker_server::WorkerServer};
use tonic::transport::server::TcpIncoming;

use self::service::{Handle, Service};

const CHILD_VARIABLE: &str = "DROVER_BENCH_CHILD";

/// This program, run again in its other role.
pub(crate) struct Helper(Child);

impl Helper {
    /// Returns it with the first line that it prints.
    pub(crate) fn start(argument: &str) -> (Self, String) {
        let mut command = Command::new(env::current_exe().unwrap());
        command
            .env(CHILD_VARIABLE, argument)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut helper = Self(command.spawn().unwrap());
        let mut line = String::new();
        BufReader::new(helper.0.stdout.as_mut().unwrap())
            .read_line(&mut line)
            .unwrap();
        (helper, line.trim().to_owned())
    }

    /// In the helper, its argument. The helper then ends when its parent does.
    pub(crate) fn argument() -> Option<String> {
        let argument = env::var(CHILD_VARIABLE).ok()?;
        std::thread::spawn(|| {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            std::process::exit(0);
        });
        Some(argument)
    }

    pub(crate) fn id(&self) -> u32 {
        self.0.id()
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

/// Starts a worker that answers at once.
pub(crate) fn instant_worker(id: &str) -> (SocketAddr, Arc<Service>) {
    let service = Arc::new(Service::new(id));
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into())
        .unwrap()
        .with_nodelay(Some(true));
    let address = incoming.local_addr().unwrap();
    let worker = WorkerServer::new(Handle(service.clone()));
    tokio::spawn(
        transport::server()
            .add_service(worker)
            .serve_with_incoming(incoming),
    );
    (address, service)
}

/// User and system time, over all of a process's threads.
pub(crate) fn cpu_seconds(process: u32) -> f64 {
    const TICKS_PER_SECOND: f64 = 100.0;
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    let fields = stat.rsplit_once(')').unwrap().1.split_whitespace();
    fields
        .skip(11)
        .take(2)
        .map(|ticks| ticks.parse::<f64>().unwrap())
        .sum::<f64>()
        / TICKS_PER_SECOND
}

pub(crate) fn resident_mib(process: u32) -> f64 {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let line = status
        .lines()
        .find(|line| line.starts_with("VmRSS:"))
        .unwrap();
    line.split_whitespace()
        .nth(1)
        .unwrap()
        .parse::<f64>()
        .unwrap()
        / 1024.0
}

/// The median and the 99th percentile, in microseconds.
pub(crate) fn percentiles(mut times: Vec<Duration>) -> [f64; 2] {
    times.sort();
    [50, 99].map(|percent| times[times.len() * percent / 100].as_secs_f64() * 1e6)
}

/// A prompt of about this length: one of `topics` openings, and an ending of its own.
pub(crate) fn prompt(bytes: usize, topics: u32) -> String {
    let opening = format!("{:07} ", rand::random_range(0..topics)).repeat(bytes / 10);
    opening + &format!("{:019} ", rand::random::<u32>()).repeat(bytes / 100)
}
