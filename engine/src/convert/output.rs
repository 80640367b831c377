//! An output file that appears whole or not at all.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use tempfile::NamedTempFile;

use super::Error;
use crate::gguf;

const SUFFIX: &str = ".partial";

pub(super) struct Output {
    path: PathBuf,
    partial: NamedTempFile,
}

impl Output {
    pub(super) fn create(path: &Path, inputs: &[PathBuf]) -> Result<Self, Error> {
        let partial = check_replaceable(path, inputs).and_then(|()| create_partial(path));
        Ok(Self {
            path: path.into(),
            partial: partial.map_err(|cause| Error::write(path, cause))?,
        })
    }

    pub(super) fn file(&mut self) -> &mut File {
        self.partial.as_file_mut()
    }

    /// Adds this file's path to an error that came from writing to it.
    pub(super) fn blame(&self, error: Error) -> Error {
        match error {
            Error::Gguf(gguf::Error::Write(cause)) => Error::write(&self.path, cause),
            other => other,
        }
    }

    pub(super) fn commit(self) -> Result<(), Error> {
        let Self { path, partial } = self;
        let synced = partial.as_file().sync_all();
        synced
            .and_then(|()| partial.persist(&path).map(drop).map_err(Into::into))
            .map_err(|cause| Error::write(&path, cause))
    }
}

fn check_replaceable(path: &Path, inputs: &[PathBuf]) -> io::Result<()> {
    let Ok(existing) = path.canonicalize() else {
        return Ok(());
    };
    let is_existing = |input: &PathBuf| input.canonicalize().is_ok_and(|input| input == existing);
    if !existing.is_file() {
        Err(io::Error::other("it is not a regular file; name a file"))
    } else if inputs.iter().any(is_existing) {
        Err(io::Error::other("it is the input; choose another name"))
    } else {
        Ok(())
    }
}

fn create_partial(path: &Path) -> io::Result<NamedTempFile> {
    let path = std::path::absolute(path)?;
    let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(io::Error::other("it has no file name"));
    };
    let prefix = format!(".{}.", name.display());
    for entry in fs::read_dir(folder)?.flatten() {
        let name = entry.file_name();
        let name = name.to_string_lossy();
        // A partial file that is not locked was left by a run that was killed.
        if name.starts_with(&prefix)
            && name.ends_with(SUFFIX)
            && File::open(entry.path()).is_ok_and(|file| file.try_lock().is_ok())
        {
            fs::remove_file(entry.path()).ok();
        }
    }

    // Created as any file is, since a temporary file's own permissions would be private.
    let partial = tempfile::Builder::new()
        .prefix(&prefix)
        .suffix(SUFFIX)
        .make_in(folder, |path| File::create_new(path))?;
    // Where the file system has no locks, the sweep above removes nothing either.
    partial.as_file().try_lock().ok();
    Ok(partial)
}
