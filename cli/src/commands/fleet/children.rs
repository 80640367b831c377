//! Child processes that share this one's log, and never outlive it.

use std::io::{self, Write};
use std::path::Path;
use std::process::{ExitStatus, Stdio};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};
use tokio::process::{Child, Command};
use tokio::task::JoinSet;

pub(crate) struct Children {
    /// A shell that leads the children's process group, and kills the group when its input closes,
    /// which happens however this process ends. The separate group also keeps Ctrl-C from reaching
    /// the children out of order.
    reaper: Child,
    /// The processes, in the order in which they were started.
    running: Vec<(String, Child)>,
    logs: JoinSet<()>,
}

impl Children {
    /// Starts with no children. `folder` is removed when they end.
    pub(crate) fn new(folder: &Path) -> Result<Self> {
        // The kernel sends SIGHUP to an orphaned group if one of its members is frozen.
        let script = r#"trap '' HUP; read -r _; rm -rf -- "$0"; kill -s KILL 0"#;
        let reaper = Command::new("/bin/sh")
            .args(["-c", script])
            .arg(folder)
            .stdin(Stdio::piped())
            .process_group(0)
            .spawn();
        Ok(Self {
            reaper: reaper.context("cannot start /bin/sh")?,
            running: Vec::new(),
            logs: JoinSet::new(),
        })
    }

    pub(crate) fn start(&mut self, name: &str, command: &mut Command) -> Result<()> {
        let group = pid(&self.reaper).context("the fleet's process group is gone")?;
        let mut child = command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .process_group(group.as_raw_pid())
            .spawn()
            .with_context(|| format!("cannot start {name}"))?;
        let log = child.stderr.take().expect("it is piped");
        self.logs.spawn(relay(name.to_owned(), log));
        self.running.push((name.to_owned(), child));
        Ok(())
    }

    /// Lists the running children's names and process ids.
    pub(crate) fn running(&self) -> impl Iterator<Item = (&str, u32)> {
        self.running
            .iter()
            .filter_map(|(name, child)| Some((name.as_str(), child.id()?)))
    }

    pub(crate) fn take_ended(&mut self) -> Option<(String, ExitStatus)> {
        let mut children = self.running.iter_mut().enumerate();
        let (index, status) =
            children.find_map(|(index, (_, child))| Some((index, child.try_wait().ok()??)))?;
        Some((self.running.remove(index).0, status))
    }

    /// Fails if any child has ended.
    pub(crate) fn check(&mut self) -> Result<()> {
        match self.take_ended() {
            Some((name, status)) => bail!("{name} ended before the fleet was ready ({status})"),
            None => Ok(()),
        }
    }

    /// Stops the children in reverse order, letting each drain.
    pub(crate) async fn stop(mut self) {
        while let Some((_, mut child)) = self.running.pop() {
            if let Some(pid) = pid(&child) {
                // The user may have stopped it with SIGSTOP to try out a fault.
                for signal in [Signal::TERM, Signal::CONT] {
                    let _ = kill_process(pid, signal);
                }
            }
            let _ = child.wait().await;
        }
        // Waiting closes the shell's input, so it cleans up and exits.
        let _ = self.reaper.wait().await;
        self.logs.join_all().await;
    }
}

fn pid(child: &Child) -> Option<Pid> {
    Pid::from_raw(child.id()?.try_into().ok()?)
}

async fn relay(name: String, log: impl AsyncRead + Unpin) {
    let mut lines = BufReader::new(log).split(b'\n');
    while let Ok(Some(line)) = lines.next_segment().await {
        let line = String::from_utf8_lossy(&line);
        let line = match line.strip_prefix("{\"") {
            Some(fields) => format!("{{\"process\":\"{name}\",\"{fields}\n"),
            None => format!("{name:9}| {line}\n"),
        };
        let _ = io::stderr().write_all(line.as_bytes());
    }
}
