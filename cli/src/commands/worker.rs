//! `drover worker`: models behind gRPC, for a fleet's routers.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use drover_common::Secret;
use drover_proto::Address;
use drover_worker::{Security, Worker};
use tokio::net::TcpListener;
use tonic::transport::{Certificate, Identity, ServerTlsConfig};

use crate::config::reload::Reloads;
use crate::ec2;
use crate::flags::etcd::EtcdFlags;
use crate::flags::models::ModelFlags;
use crate::secrets::{read_pem, read_secret};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The worker's name, unique in the fleet [default: HOSTNAME-PORT]
    #[arg(long, env = "DROVER_ID", value_name = "NAME", value_parser = id)]
    id: Option<String>,

    /// The address to listen on
    #[arg(long, env = "DROVER_HOST", default_value = "127.0.0.1")]
    host: String,

    /// The port to listen on; 0 for any free one
    #[arg(long, env = "DROVER_PORT", default_value_t = 50051)]
    port: u16,

    /// Where routers reach this worker, as HOST:PORT [default: the listening address]
    #[arg(long, env = "DROVER_ADVERTISE", value_name = "ADDRESS")]
    advertise: Option<Address>,

    /// Offers /metrics over HTTP on this port, without a token or TLS; 0 for any free one
    #[arg(long, env = "DROVER_METRICS_PORT", value_name = "PORT")]
    metrics_port: Option<u16>,

    /// The address for --metrics-port [default: --host]
    #[arg(long, env = "DROVER_METRICS_HOST", value_name = "HOST")]
    #[arg(requires = "metrics_port")]
    metrics_host: Option<String>,

    /// Graceful shutdown: how long to finish requests; routers then continue the rest elsewhere
    #[arg(
        long,
        env = "DROVER_DRAIN_TIMEOUT",
        value_name = "TIME",
        default_value = "60s"
    )]
    #[arg(value_parser = humantime::parse_duration)]
    drain_timeout: Duration,

    #[command(flatten)]
    models: ModelFlags,

    #[command(flatten)]
    etcd: EtcdFlags,

    #[command(flatten)]
    security: SecurityFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Security")]
struct SecurityFlags {
    /// A token that routers must send
    #[arg(
        long,
        env = "DROVER_WORKER_TOKEN",
        hide_env_values = true,
        value_name = "TOKEN"
    )]
    worker_token: Option<Secret>,

    /// A file that holds that token
    #[arg(
        long,
        env = "DROVER_WORKER_TOKEN_FILE",
        value_name = "FILE",
        conflicts_with = "worker_token"
    )]
    worker_token_file: Option<PathBuf>,

    /// Use TLS, with the certificate in this PEM file
    #[arg(
        long,
        env = "DROVER_SSL_CERT_FILE",
        value_name = "FILE",
        requires = "ssl_key_file"
    )]
    ssl_cert_file: Option<PathBuf>,

    /// That certificate's private key
    #[arg(
        long,
        env = "DROVER_SSL_KEY_FILE",
        value_name = "FILE",
        requires = "ssl_cert_file"
    )]
    ssl_key_file: Option<PathBuf>,

    /// Accept only routers with a client certificate from a CA in this PEM file
    #[arg(
        long,
        env = "DROVER_ROUTER_CA_FILE",
        value_name = "FILE",
        requires = "ssl_cert_file"
    )]
    router_ca_file: Option<PathBuf>,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let (etcd, security) = (args.etcd.settings()?, args.security.read()?);
    let mut options = args.models.worker_options(&args.models.config()?)?;
    crate::runtime::block_on(async {
        let listener = listen(&args.host, args.port).await?;
        let local = listener.local_addr()?;
        let registry = etcd
            .map(|etcd| args.advertised(local).map(|address| (etcd, address)))
            .transpose()?;
        args.security.warn_if_open(local);
        options.id = args.id.clone().unwrap_or_else(|| {
            format!(
                "{}-{}",
                rustix::system::uname().nodename().to_string_lossy(),
                local.port()
            )
        });
        let metrics_listener = args.metrics_listener().await?;
        options.metrics_port = metrics_listener.as_ref().map(|&(_, port)| port);
        let (worker, shutdown) = (Worker::new(options)?, crate::shutdown::on_signal());
        if let Some(metadata) = args.models.price.ec2.metadata() {
            ec2::cancel_on_notice(metadata, shutdown.clone())?;
        }
        // A worker has nothing to reload, but may be signalled along with the routers.
        let (mut reloads, config) = (Reloads::default(), args.models.config_path());
        reloads.warn_of_changes(
            args.security
                .files()
                .chain(args.etcd.files())
                .chain(&config),
        );
        reloads.on_hangup();
        tracing::info!("listening on {local}");
        let register = async {
            match &registry {
                Some((etcd, address)) => worker.register(etcd, address).await,
                None => Ok(()),
            }
        };
        let metrics = async {
            if let Some((listener, _)) = metrics_listener {
                worker.serve_metrics(listener).await;
            }
            Ok(())
        };
        let drain = async {
            shutdown.cancelled().await;
            worker.drain(args.drain_timeout).await;
            Ok(())
        };
        tokio::try_join!(
            worker.serve(listener, security),
            worker.run(),
            register,
            metrics,
            drain
        )?;
        Ok(())
    })
}

async fn listen(host: &str, port: u16) -> Result<TcpListener> {
    let listener = TcpListener::bind((host, port)).await;
    listener.with_context(|| format!("cannot listen on {host}:{port}"))
}

impl Args {
    async fn metrics_listener(&self) -> Result<Option<(TcpListener, u16)>> {
        let Some(port) = self.metrics_port else {
            return Ok(None);
        };
        let listener = listen(self.metrics_host.as_ref().unwrap_or(&self.host), port).await?;
        let address = listener.local_addr()?;
        tracing::info!("metrics are at http://{address}/metrics");
        if !address.ip().is_loopback() {
            tracing::warn!("anyone who can reach {address} can read the metrics");
        }
        Ok(Some((listener, address.port())))
    }

    fn advertised(&self, local: SocketAddr) -> Result<Address> {
        if let Some(address) = &self.advertise {
            return Ok(address.clone());
        }
        ensure!(
            !local.ip().is_unspecified(),
            "routers cannot dial {local}: say where they should with --advertise HOST:PORT"
        );
        Ok(local.to_string().parse()?)
    }
}

impl SecurityFlags {
    fn files(&self) -> impl Iterator<Item = &PathBuf> {
        let files = [
            &self.worker_token_file,
            &self.ssl_cert_file,
            &self.ssl_key_file,
            &self.router_ca_file,
        ];
        files.into_iter().flatten()
    }

    fn read(&self) -> Result<Security> {
        let mut security = Security::default();
        let token = read_secret(
            self.worker_token.as_ref(),
            self.worker_token_file.as_deref(),
        );
        security.token = token.context("the worker token")?;
        if let Some((certificate, key)) =
            self.ssl_cert_file.as_ref().zip(self.ssl_key_file.as_ref())
        {
            let identity = Identity::from_pem(
                read_pem(certificate, "CERTIFICATE")?,
                read_pem(key, "PRIVATE KEY")?,
            );
            let mut tls = ServerTlsConfig::new().identity(identity);
            if let Some(authorities) = &self.router_ca_file {
                tls = tls
                    .client_ca_root(Certificate::from_pem(read_pem(authorities, "CERTIFICATE")?));
            }
            security.tls = Some(tls);
        }
        Ok(security)
    }

    fn warn_if_open(&self, local: SocketAddr) {
        if local.ip().is_loopback() {
            return;
        }
        if self.worker_token.is_none()
            && self.worker_token_file.is_none()
            && self.router_ca_file.is_none()
        {
            tracing::warn!(
                "ANYONE WHO CAN REACH {local} CAN USE THIS WORKER: set --worker-token or --router-ca-file"
            );
        }
        if self.ssl_cert_file.is_none() {
            tracing::warn!(
                "PROMPTS REACH {local} UNENCRYPTED: set --ssl-cert-file and --ssl-key-file"
            );
        }
    }
}

/// Checks a worker's id, which goes into an etcd key, a response header and logs.
fn id(text: &str) -> Result<String> {
    let plain = text.bytes().all(|byte| byte.is_ascii_graphic()) && (1..=128).contains(&text.len());
    ensure!(
        plain,
        "expected 1 to 128 ASCII letters, digits or punctuation marks, without spaces"
    );
    Ok(text.to_owned())
}
