//! Reads what the operating system says about itself.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::str::FromStr;

/// The one value in a file under /proc or /sys.
pub(super) fn file_value<T: FromStr>(path: impl AsRef<Path>) -> Option<T> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// The value of a `Key: value` line in a file under /proc.
pub(super) fn proc_field(path: &str, key: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    fields
        .find(|(name, _)| name.trim() == key)
        .map(|(_, value)| value.trim().to_owned())
}

/// The value of a `Key: 123 kB` line in a file under /proc, in bytes.
pub(super) fn proc_bytes(path: &str, key: &str) -> Option<u64> {
    let kibibytes: u64 = proc_field(path, key)?.strip_suffix(" kB")?.parse().ok()?;
    Some(kibibytes << 10)
}

/// A macOS sysctl value. It runs the `sysctl` program, because the system call would need `unsafe`.
pub(super) fn macos_value<T: FromStr>(name: &str) -> Option<T> {
    if !cfg!(target_os = "macos") {
        return None;
    }
    let output = Command::new("/usr/sbin/sysctl").args(["-n", name]).output();
    str::from_utf8(&output.ok()?.stdout)
        .ok()?
        .trim()
        .parse()
        .ok()
}

/// A folder that holds these files.
#[cfg(test)]
pub(super) fn folder_with<P: AsRef<Path>, T: AsRef<[u8]>>(
    files: impl IntoIterator<Item = (P, T)>,
) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    for (path, text) in files {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    root
}
