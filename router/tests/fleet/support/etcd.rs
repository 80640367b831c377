//! A real etcd on loopback.

use std::{
    net::{SocketAddr, TcpListener},
    path::Path,
    process::{Child, Command, Stdio},
    time::Duration,
};

use drover_common::Backoff;
use drover_proto::{
    Registration,
    etcd::{Connector, Settings, within_limit},
};
use etcd_client::Client;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

pub(crate) struct Etcd {
    pub socket: SocketAddr,
    pub settings: Settings,
    arguments: Vec<String>,
    folder: TempDir,
    process: Child,
}

impl Etcd {
    pub(crate) fn start() -> Self {
        Self::cluster(1, "http", &[]).remove(0)
    }

    pub(crate) fn cluster(size: usize, scheme: &str, more_arguments: &[String]) -> Vec<Self> {
        let sockets: Vec<_> = (0..size).map(|_| (free_socket(), free_socket())).collect();
        let peers = sockets
            .iter()
            .enumerate()
            .map(|(n, (_, peer))| format!("m{n}=http://{peer}"));
        let peers = peers.collect::<Vec<_>>().join(",");
        let start = |(n, (socket, peer)): (usize, (SocketAddr, SocketAddr))| {
            let mut arguments = vec![
                format!("--name=m{n}"),
                format!("--listen-client-urls={scheme}://{socket}"),
                format!("--advertise-client-urls={scheme}://{socket}"),
                format!("--listen-peer-urls=http://{peer}"),
                format!("--initial-advertise-peer-urls=http://{peer}"),
                format!("--initial-cluster={peers}"),
            ];
            arguments.extend_from_slice(more_arguments);
            let folder = tempfile::tempdir().unwrap();
            Self {
                socket,
                settings: Settings::new(vec![socket.to_string().parse().unwrap()]),
                process: spawn(&arguments, folder.path()),
                arguments,
                folder,
            }
        };
        sockets.into_iter().enumerate().map(start).collect()
    }

    /// Waits until the member answers.
    pub(crate) async fn client(&self) -> Client {
        let mut connector = Connector::new(&self.settings).unwrap();
        let mut backoff = Backoff::default();
        let connect = async {
            loop {
                if let Ok(mut client) = connector.connect().await
                    && within_limit(client.get("any", None)).await.is_ok()
                {
                    return client;
                }
                tokio::time::sleep(backoff.next_delay() / 4).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(120), connect)
            .await
            .expect("etcd does not answer")
    }

    /// Returns the new revision.
    pub(crate) async fn register(&self, record: &Registration) -> i64 {
        self.put(&record.id, &record.to_json()).await
    }

    pub(crate) async fn put(&self, id: &str, value: &str) -> i64 {
        // A put can fail during an election.
        for _ in 0..10 {
            if let Ok(reply) = self
                .client()
                .await
                .put(self.settings.worker_key(id), value, None)
                .await
            {
                return reply.header().unwrap().revision();
            }
        }
        panic!("etcd takes no writes");
    }

    pub(crate) async fn deregister(&self, id: &str) {
        self.client()
            .await
            .delete(self.settings.worker_key(id), None)
            .await
            .unwrap();
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    pub(crate) fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }

    pub(crate) fn wipe(&mut self) {
        self.folder = tempfile::tempdir().unwrap();
    }

    pub(crate) fn start_again(&mut self) {
        self.process = spawn(&self.arguments, self.folder.path());
    }
}

impl Drop for Etcd {
    fn drop(&mut self) {
        self.kill();
    }
}

fn spawn(arguments: &[String], folder: &Path) -> Child {
    let mut command = Command::new("etcd");
    if cfg!(target_arch = "aarch64") {
        command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
    }
    command
        .args(arguments)
        .arg("--data-dir")
        .arg(folder.join("data"));
    command.stdout(Stdio::null()).stderr(Stdio::null());
    command
        .spawn()
        .expect("etcd is not on PATH: run scripts/test")
}

/// Below the range that the system hands out, so that nobody takes it while etcd starts or restarts.
fn free_socket() -> SocketAddr {
    let bind = || TcpListener::bind(("127.0.0.1", rand::random_range(15_000..32_000))).ok();
    (0..100)
        .find_map(|_| bind())
        .expect("no port is free")
        .local_addr()
        .unwrap()
}
