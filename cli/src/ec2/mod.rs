//! What a process on EC2 learns from the instance metadata service, if `--ec2` lets it ask.

mod metadata;

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use clap::builder::FalseyValueParser;
use tokio_util::sync::CancellationToken;
use ureq::http::Uri;

pub(crate) use self::metadata::Metadata;

/// A Spot notice gives two minutes, and AWS advises looking every five seconds.
const LOOK_EVERY: Duration = Duration::from_secs(2);

#[derive(Debug, Args)]
pub(crate) struct Ec2Flags {
    /// Look up this EC2 instance's price; a worker also drains when the instance is to be ended
    #[arg(long, env = "DROVER_EC2", value_parser = FalseyValueParser::new())]
    ec2: bool,

    /// The metadata service that --ec2 asks
    #[arg(long, env = "DROVER_EC2_METADATA_URL", value_name = "URL", value_parser = url)]
    #[arg(default_value = "http://169.254.169.254")]
    ec2_metadata_url: String,
}

impl Ec2Flags {
    /// A client of the metadata service, or `None` without `--ec2`.
    pub(crate) fn metadata(&self) -> Option<Metadata> {
        self.ec2.then(|| Metadata::new(&self.ec2_metadata_url))
    }
}

/// Cancels `shutdown` when EC2 gives notice that the instance will end. A failure to ask is never
/// taken for a notice.
pub(crate) fn cancel_on_notice(mut metadata: Metadata, shutdown: CancellationToken) -> Result<()> {
    let watch = move || {
        let mut was_failing = false;
        while !shutdown.is_cancelled() {
            let answer = metadata.notice();
            match &answer {
                Ok(Some(notice)) => {
                    tracing::warn!("{notice}; finishing the requests in flight");
                    shutdown.cancel();
                }
                Ok(None) if was_failing => tracing::info!("watching for EC2's notices again"),
                Err(error) if !was_failing => {
                    tracing::warn!("cannot watch for EC2's notices, and keeps trying: {error:#}")
                }
                _ => {}
            }
            was_failing = answer.is_err();
            thread::sleep(LOOK_EVERY);
        }
    };
    let watcher = thread::Builder::new().name("ec2".into()).spawn(watch);
    watcher.map(drop).context("cannot watch for EC2's notices")
}

fn url(text: &str) -> Result<String> {
    let text = text.trim().trim_end_matches('/');
    let is_bare = |uri: Uri| uri.scheme_str() == Some("http") && uri.path() == "/";
    ensure!(
        text.parse().is_ok_and(is_bare) && !text.contains(['?', '#']),
        "expected http://HOST or http://HOST:PORT, without a path"
    );
    Ok(text.to_owned())
}

#[test]
fn the_url_is_only_a_host_and_a_port() {
    assert_eq!(url("http://[::1]:81/").unwrap(), "http://[::1]:81");
    for text in ["", "a:81", "https://a", "http://a/latest", "http://a?b"] {
        assert!(url(text).is_err(), "{text}");
    }
}
