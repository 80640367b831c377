//! A model on this machine, behind the same API as any other.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use drover_router::api::{self, ApiOptions};
use drover_router::fleet::{Fleet, FleetOptions};
use drover_worker::{ModelOptions, Worker, WorkerOptions};
use indicatif::{ProgressBar, ProgressFinish};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::flags::compute::ComputeFlags;
use crate::flags::source::SourceFlags;

#[derive(clap::Args)]
pub(crate) struct LocalFlags {
    /// The most tokens that the conversation holds [default: the model's own]
    #[arg(short, long, env = "DROVER_CTX_SIZE", value_name = "N")]
    ctx_size: Option<u32>,

    #[command(flatten)]
    compute: ComputeFlags,
}

impl LocalFlags {
    /// Makes the worker. It pins the process to its cores, so it must come before any thread
    /// starts.
    pub(crate) fn worker(&self, source: &SourceFlags) -> Result<Worker> {
        let threads = self.compute.claim_cores()?;
        let source = source.fetch()?;
        let name = source.names.into_iter().next().unwrap_or_default();
        let mut model = ModelOptions::new(source.path, name);
        model.context = self.ctx_size.filter(|&n| n > 0).map(|n| n as usize);
        (model.slots, model.kv_type) = (1, self.compute.engine.kv_type());
        let mut options = WorkerOptions::new("local".into(), vec![model]);
        (options.threads, options.kernels) = (threads, self.compute.engine.kernels());
        Ok(Worker::new(options)?)
    }
}

/// Serves the worker on loopback until the process ends. Once it is ready, returns its URL and an
/// API key, which keeps the machine's other users out.
pub(crate) async fn serve(worker: Worker) -> Result<(String, String)> {
    let spinner = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
    let fleet = Fleet::single(worker.local_channel(), FleetOptions::default());
    let mut running = tokio::spawn(async move { worker.run().await });
    while !fleet.is_ready() {
        spinner.tick();
        if let Ok(stopped) = tokio::time::timeout(Duration::from_millis(40), &mut running).await {
            stopped??;
            bail!("the model stopped while it was loading");
        }
    }
    ensure!(
        fleet.models().iter().all(|model| model.generates),
        "this model embeds, ranks or classifies texts, and cannot chat"
    );
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await;
    let listener = listener.context("cannot listen on loopback")?;
    let url = format!("http://{}", listener.local_addr()?);
    let (mut options, key) = (
        ApiOptions::default(),
        format!("{:032x}", rand::random::<u128>()),
    );
    options.add_api_key(&key)?;
    // A pager may keep an answer waiting for as long as its reader likes.
    options.client_timeout = Duration::from_secs(24 * 60 * 60);
    tokio::spawn(api::serve(
        listener,
        fleet,
        options,
        CancellationToken::new(),
    ));
    Ok((url, key))
}
