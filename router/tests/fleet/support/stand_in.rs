//! A stand-in worker on a loopback port.

use std::{
    convert::Infallible,
    net::SocketAddr,
    sync::{Arc, atomic::Ordering},
};

use drover_proto::{
    Address, MAX_MESSAGE_BYTES, Registration, transport,
    v1::{self, refusal::Reason, worker_server::WorkerServer},
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::{Server, ServerTlsConfig};

use super::{
    service::{Handle, Script, Service, Wire},
    wire,
};

pub(crate) struct StandIn {
    pub socket: SocketAddr,
    service: Arc<Service>,
    _listener: AbortOnDropHandle<()>,
}

impl StandIn {
    pub(crate) async fn start(id: &str) -> Self {
        Self::serve(id, transport::server()).await
    }

    pub(crate) async fn start_with_tls(id: &str, tls: ServerTlsConfig) -> Self {
        Self::serve(id, transport::server().tls_config(tls).unwrap()).await
    }

    /// `w0` to `w(N-1)`. Each is far slower than the one before, so placement prefers them in order.
    pub(crate) async fn ranked<const N: usize>() -> [Self; N] {
        let mut workers = Vec::new();
        for rank in 0..N {
            let worker = Self::start(&format!("w{rank}")).await;
            worker.change(|script| {
                script.load.step_seconds = 1000f64.powi(rank as i32);
                script.load.prefill_token_seconds = script.load.step_seconds;
            });
            workers.push(worker);
        }
        workers.try_into().ok().unwrap()
    }

    async fn serve(id: &str, mut server: Server) -> Self {
        let service = Arc::new(Service::new(id));
        let (connections, incoming) = mpsc::channel(8);
        let worker =
            WorkerServer::new(Handle(service.clone())).max_decoding_message_size(MAX_MESSAGE_BYTES);
        tokio::spawn(
            server
                .add_service(worker)
                .serve_with_incoming(ReceiverStream::new(incoming)),
        );
        let (socket, _listener) = wire::listen(service.wire.subscribe(), move || {
            let connections = connections.clone();
            async move {
                let (near, far) = tokio::io::duplex(1 << 16);
                connections
                    .send(Ok::<_, Infallible>(far))
                    .await
                    .ok()
                    .map(|()| near)
            }
        })
        .await;
        Self {
            socket,
            service,
            _listener,
        }
    }

    pub(crate) fn address(&self) -> Address {
        self.socket.to_string().parse().unwrap()
    }

    pub(crate) fn record(&self) -> Registration {
        Registration::new(self.socket.to_string(), &self.service.script.borrow().info)
    }

    pub(crate) fn change(&self, change: impl FnOnce(&mut Script)) {
        self.service.script.send_modify(change);
    }

    pub(crate) fn change_model(&self, change: impl FnOnce(&mut v1::ModelInfo)) {
        self.change(|script| change(&mut script.info.models[0]));
    }

    pub(crate) fn refuse(&self, reason: Reason, retry_after_ms: u64) {
        self.change(|script| script.refusal = Some(refusal(reason, retry_after_ms)));
    }

    pub(crate) fn set_wire(&self, wire: Wire) {
        self.service.wire.send_replace(wire);
    }

    pub(crate) fn is_up(&self) -> bool {
        *self.service.wire.borrow() == Wire::Up
    }

    /// It makes this many more tokens, and then waits.
    pub(crate) fn allow_tokens(&self, count: usize) {
        self.service.tokens.forget_permits(usize::MAX);
        self.service.tokens.add_permits(count);
    }

    pub(crate) fn interrupt(&self, with: Option<Reason>) {
        self.service
            .interrupt
            .send_replace(with.map(|reason| refusal(reason, 0)));
    }

    pub(crate) fn calls(&self) -> usize {
        self.service.calls.load(Ordering::SeqCst)
    }

    pub(crate) fn running(&self) -> usize {
        self.service.running.load(Ordering::SeqCst)
    }

    pub(crate) fn last_request(&self) -> v1::GenerateRequest {
        self.service.last_request.lock().unwrap().clone().unwrap()
    }
}

fn refusal(reason: Reason, retry_after_ms: u64) -> v1::Refusal {
    v1::Refusal {
        reason: reason.into(),
        message: "no".to_owned(),
        param: String::new(),
        retry_after_ms,
        ..Default::default()
    }
}
