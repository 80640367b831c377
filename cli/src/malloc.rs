//! Keeps glibc's allocator within a limit on address space.
//!
//! It reserves 64 MiB for an arena of each thread that finds the others in use. Under `ulimit -v`,
//! a burst of requests would use up the limit that way, with little memory resident.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Resource, getrlimit};

const VARIABLE: &str = "MALLOC_ARENA_MAX";
const LIMIT_BYTES_PER_ARENA: u64 = 2 << 30;

/// Sets `MALLOC_ARENA_MAX` under `ulimit -v`. glibc reads it only at the start, so this replaces
/// the process with one that has it.
pub(crate) fn limit_arenas() {
    if cfg!(all(target_os = "linux", target_env = "gnu"))
        && let Some(limit) = getrlimit(Resource::As).current
        && env::var_os(VARIABLE).is_none()
        && let Ok(program) = env::current_exe()
    {
        let arenas = limit.div_ceil(LIMIT_BYTES_PER_ARENA);
        let mut command = Command::new(program);
        command.args(env::args_os().skip(1));
        // It returns only if it fails, and then this process goes on as it is.
        let _ = command.env(VARIABLE, arenas.to_string()).exec();
    }
}
