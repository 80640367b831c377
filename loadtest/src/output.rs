//! A file that is checked before the work, and replaced whole after it.

use std::{
    fs,
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use tempfile::NamedTempFile;

use crate::Error;

/// A file for results. It is checked before the work begins, so that no run is lost to a bad path.
#[derive(Debug)]
pub struct Output(PathBuf);

impl Output {
    /// Fails if `path` cannot be written, or is one of `inputs`.
    pub fn prepare(path: &Path, inputs: &[PathBuf]) -> Result<Self, Error> {
        Self::prepare_for("--out", path, inputs)
    }

    /// [`prepare`](Self::prepare), for a path that came from another `flag`.
    pub fn prepare_for(flag: &str, path: &Path, inputs: &[PathBuf]) -> Result<Self, Error> {
        let output = Self(fs::canonicalize(path).unwrap_or_else(|_| path.into()));
        let mut inputs = inputs.iter().filter_map(|path| fs::canonicalize(path).ok());
        if inputs.any(|input| input == output.0) {
            return Err(Error::in_file(
                path,
                format!("{flag} would replace an input"),
            ));
        }
        if output.0.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Err(Error::in_file(
                path,
                format!("{flag} takes a file, not a folder"),
            ));
        }
        if !output.is_stream() {
            output.temporary().map_err(|error| output.failed(&error))?;
        }
        Ok(output)
    }

    /// Writes `text`. A regular file is replaced whole or not at all.
    pub fn write(&self, text: &str) -> Result<(), Error> {
        self.write_bytes(text.as_bytes())
    }

    /// [`write`](Self::write), for a file that is not text.
    pub fn write_bytes(&self, bytes: &[u8]) -> Result<(), Error> {
        let write = || {
            if self.is_stream() {
                return fs::write(&self.0, bytes);
            }
            let mut temporary = self.temporary()?;
            temporary.write_all(bytes)?;
            temporary.as_file().sync_all()?;
            temporary.persist(&self.0)?;
            Ok(())
        };
        write().map_err(|error| self.failed(&error))
    }

    /// Whether the path is a pipe or a device, which must be written and not replaced.
    fn is_stream(&self) -> bool {
        fs::metadata(&self.0).is_ok_and(|found| !found.is_file())
    }

    fn temporary(&self) -> io::Result<NamedTempFile> {
        let kept = fs::metadata(&self.0).map(|found| found.permissions());
        tempfile::Builder::new()
            .permissions(kept.unwrap_or_else(|_| fs::Permissions::from_mode(0o666)))
            .tempfile_in(self.0.parent().unwrap_or(Path::new(".")))
    }

    fn failed(&self, error: &io::Error) -> Error {
        Error::in_file(&self.0, format!("cannot be written: {}", error.kind()))
    }
}
