//! A checkpoint's text files, with errors that name the file and the field.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::convert::Error;

/// The size limit of a text file. The largest real tokenizer.json is about 35 MiB.
const MAX_TEXT_BYTES: u64 = 256 << 20;

/// Refuses the small file that stands for a large one in a clone made without Git LFS.
pub(super) fn refuse_lfs_pointer(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    if bytes.starts_with(b"version https://git-lfs") {
        let reason = "it is a Git LFS pointer; run `git lfs pull` to get the real file";
        return Err(Error::input(path, reason));
    }
    Ok(())
}

/// Reads a UTF-8 file without its byte order mark, if the file exists.
pub(super) fn read_text(path: &Path) -> Result<Option<String>, Error> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes)) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(cause) => return Err(Error::read(path, cause)),
        Ok(len) if len as u64 > MAX_TEXT_BYTES => {
            let reason = format!("it is over the limit of {} MiB", MAX_TEXT_BYTES >> 20);
            return Err(Error::input(path, reason));
        }
        Ok(_) => refuse_lfs_pointer(path, &bytes)?,
    }
    match str::from_utf8(&bytes) {
        Ok(text) if !text.contains('\0') => Ok(Some(text.trim_start_matches('\u{feff}').into())),
        _ => Err(Error::input(path, "it is not UTF-8 text; save it as UTF-8")),
    }
}

pub(super) struct Json {
    path: PathBuf,
    root: Value,
}

impl Json {
    pub(super) fn read(path: &Path) -> Result<Self, Error> {
        let json = Self::read_optional(path)?;
        if json.root.is_null() {
            return Err(json.refuse("the file is missing, and the model needs it"));
        }
        Ok(json)
    }

    /// Like `read`, but a missing file reads as one with no fields.
    pub(super) fn read_optional(path: &Path) -> Result<Self, Error> {
        let root = match read_text(path)? {
            None => Value::Null,
            Some(text) => serde_json::from_str(&text)
                .map(Value::Object)
                .map_err(|error| Error::input(path, format!("it is not a JSON object: {error}")))?,
        };
        let path = path.into();
        Ok(Self { path, root })
    }

    /// The field at a dotted path. Null counts as absent.
    pub(super) fn value(&self, field: &str) -> Option<&Value> {
        let found = field.split('.').try_fold(&self.root, |at, key| at.get(key));
        found.filter(|value| !value.is_null())
    }

    pub(super) fn fields(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.root.as_object().into_iter().flatten()
    }

    pub(super) fn get<'a, T: Deserialize<'a>>(&'a self, field: &str) -> Result<Option<T>, Error> {
        let parsed = self.value(field).map(T::deserialize).transpose();
        parsed.map_err(|error| self.refuse(format!("{field}: {error}")))
    }

    pub(super) fn require<'a, T: Deserialize<'a>>(&'a self, field: &str) -> Result<T, Error> {
        self.get(field)?
            .ok_or_else(|| self.refuse(format!("it has no {field}")))
    }

    pub(super) fn set(&mut self, field: &str, value: impl Into<Value>) {
        self.root[field] = value.into();
    }

    /// Adds each of `fields` that is missing. A field that is null stays null.
    pub(super) fn fill(&mut self, fields: Map<String, Value>) {
        for (field, value) in fields {
            if self.root.get(&field).is_none() {
                self.set(&field, value);
            }
        }
    }

    pub(super) fn refuse(&self, reason: impl ToString) -> Error {
        Error::input(&self.path, reason)
    }
}
