//! Refuses a GGUF file that cannot run as soon as its header has arrived.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use drover_engine::{self as engine, Model, gguf, text};

use crate::error::Error;

/// The magic numbers of GGUF 2 and 3. Any other file is left for the loader to explain.
const SIGNATURES: [&[u8]; 2] = [b"GGUF\x02\0\0\0", b"GGUF\x03\0\0\0"];

pub(crate) struct Preflight<'a> {
    name: &'a str,
    /// The downloaded length at which to check again, or `None` once the header has been checked.
    due_at: Option<u64>,
}

impl<'a> Preflight<'a> {
    /// A check of the file that has this name in its repository.
    pub(crate) fn new(name: &'a str) -> Self {
        let is_gguf = name.to_ascii_lowercase().ends_with(".gguf");
        Self {
            name,
            due_at: is_gguf.then_some(SIGNATURES[0].len() as u64),
        }
    }

    /// Checks the header, if enough has arrived. `partial` holds the first `len` of `size` bytes.
    pub(crate) fn check(&mut self, partial: &Path, len: u64, size: u64) -> Result<(), Error> {
        if self.due_at.is_none_or(|due_at| len < due_at.min(size)) {
            return Ok(());
        }
        self.due_at = None;
        let start = read_start(partial).map_err(Error::cache(partial))?;
        if !SIGNATURES.iter().any(|it| start.starts_with(it)) {
            return Ok(());
        }
        // A damaged header is left to the digest check, which tells a bad download from a bad file.
        let reason = match Model::check_header(self.name.as_ref(), &start) {
            Ok(metadata) => match text::Language::from_metadata(&metadata) {
                Err(error @ text::Error::Tokenizer(_)) => error.to_string(),
                _ => return Ok(()),
            },
            Err(error @ engine::Error::Unsupported { .. }) => error.to_string(),
            Err(engine::Error::Gguf(gguf::Error::WrongFormat { reason, .. })) => reason,
            Err(engine::Error::Gguf(gguf::Error::Truncated { .. })) => {
                // Doubling keeps the total that is read linear in the header's size.
                self.due_at = Some(2 * len);
                return Ok(());
            }
            Err(_) => return Ok(()),
        };
        let file = self.name.into();
        Err(Error::Unsupported { file, reason })
    }
}

/// Reads as much of the file as a header can take. An earlier run may have left gigabytes.
fn read_start(path: &Path) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    File::open(path)?.take(128 << 20).read_to_end(&mut start)?;
    Ok(start)
}
