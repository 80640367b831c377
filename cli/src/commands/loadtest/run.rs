//! `drover loadtest run`.

mod flags;
mod out;

use std::io::{self, IsTerminal};
use std::process;

use anyhow::{Result, bail};
use drover_loadtest::Progress;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

pub(crate) use self::flags::Args;
use self::out::Out;
use super::progress::Display;

/// The exit status that a shell reports for Ctrl-C.
const INTERRUPTED: i32 = 130;

pub(crate) async fn run(args: Args) -> Result<()> {
    let (target, dataset, plan) = (args.target()?, args.dataset()?, args.plan()?);
    let prepare = |path: &_| Out::prepare(path, &args.inputs());
    let outputs: Vec<Out> = args
        .out
        .iter()
        .map(AsRef::as_ref)
        .map(prepare)
        .collect::<Result<_>>()?;
    allow_many_connections();
    let results = {
        let display = Display::new();
        let show = |progress: &Progress| display.show(progress);
        drover_loadtest::run(&target, &dataset, &plan, stop_on_signal()?, &show).await?
    };
    // Every output is tried, so that a full disk or a closed terminal does not lose the others.
    let written: Vec<_> = outputs
        .iter()
        .map(|out| out.write(&results, &dataset))
        .collect();
    let printed = crate::terminal::print(results.to_string());
    written.into_iter().collect::<Result<()>>()?;
    printed?;
    if results.was_interrupted() {
        process::exit(INTERRUPTED);
    }
    match results.refusal() {
        Some(refusal) => bail!("the server refused every request: {refusal}"),
        None => Ok(()),
    }
}

/// A token that the first signal cancels. Further signals are ignored, so that a second Ctrl-C
/// cannot lose the results.
fn stop_on_signal() -> Result<CancellationToken> {
    let stop = CancellationToken::new();
    // SIGHUP stops the run too, except under nohup, which takes standard error off the terminal.
    let hangup = io::stderr().is_terminal().then(SignalKind::hangup);
    let usual = [SignalKind::interrupt(), SignalKind::terminate()];
    for kind in usual.into_iter().chain(hangup) {
        let (mut signals, stop) = (signal(kind)?, stop.clone());
        tokio::spawn(async move {
            signals.recv().await;
            stop.cancel();
        });
    }
    Ok(stop)
}

/// Raises the limit on open files. An overloaded server keeps more requests in flight than the
/// usual 1,024.
fn allow_many_connections() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let current = current.map(|now| now.max(maximum.unwrap_or(u64::MAX).min(10_240)));
    let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
}
