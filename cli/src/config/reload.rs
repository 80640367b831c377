//! SIGHUP: a server reads its files again.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use drover_router::fleet::{Fleet, FleetOptions};
use tokio::signal::unix::{SignalKind, signal};

use super::Config;

/// What to do at each SIGHUP, in order. A step that fails does not hold up the others, so a
/// mistake in the configuration cannot keep a removed key working.
#[derive(Default)]
pub(crate) struct Reloads(Vec<Box<dyn Fn() + Send>>);

impl Reloads {
    /// Adds a step in which `reload` reads `what` from `path`. It must change nothing if it fails.
    pub(crate) fn add(
        &mut self,
        what: &'static str,
        path: &Path,
        reload: impl Fn() -> Result<()> + Send + 'static,
    ) {
        let path = path.to_owned();
        self.0.push(Box::new(move || match reload() {
            Ok(()) => tracing::info!("reloaded {}", path.display()),
            Err(error) => tracing::error!("{what} stays as it was: {error:#}"),
        }));
    }

    /// Reloads the router's part of the configuration. `options` combines it with the flags.
    pub(crate) fn add_config(
        &mut self,
        path: Option<PathBuf>,
        fleet: Fleet,
        options: impl Fn(&Config) -> Result<FleetOptions> + Send + 'static,
    ) {
        let Some(path) = path else { return };
        self.add("the configuration", &path.clone(), move || {
            fleet.reconfigure(options(&Config::load(&path)?)?);
            Ok(())
        });
    }

    /// Adds a warning for each of these files that has changed, since they cannot be reloaded.
    pub(crate) fn warn_of_changes<'a>(&mut self, paths: impl IntoIterator<Item = &'a PathBuf>) {
        for path in paths {
            let (in_use, path) = (read_regular(path), path.clone());
            self.0.push(Box::new(move || {
                if read_regular(&path) != in_use {
                    let path = path.display();
                    tracing::warn!(
                        "{path} has changed, but is read only at start: restart to use it"
                    );
                }
            }));
        }
    }

    /// Starts handling SIGHUP. With no file to reload, the signal keeps its usual meaning.
    pub(crate) fn on_hangup(self) {
        if self.0.is_empty() {
            return;
        }
        let mut hangups = signal(SignalKind::hangup()).expect("any process may handle this signal");
        tokio::spawn(async move {
            while hangups.recv().await.is_some() {
                tokio::task::block_in_place(|| self.0.iter().for_each(|step| step()));
            }
        });
    }
}

/// Reads a regular file only, since reading a pipe a second time would block.
fn read_regular(path: &Path) -> Option<Vec<u8>> {
    path.is_file().then(|| fs::read(path).ok())?
}
