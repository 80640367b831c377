//! The peak memory of a server on this machine.

use std::fs;

use crate::Error;

/// The sum of each process's highest resident size since it started.
pub(super) fn peak_bytes(pids: &[u32]) -> Result<u64, Error> {
    let peak = |pid: &u32| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let line = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:"))?;
        Some(line.split_whitespace().next()?.parse::<u64>().ok()? << 10)
    };
    let unknown = |pid| Error::new(format!("--server-pid: /proc shows no process {pid}"));
    (pids.iter().map(|pid| peak(pid).ok_or_else(|| unknown(pid)))).sum()
}
