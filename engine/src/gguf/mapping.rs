//! Read-only file mappings whose pages can be given back.
#![allow(unsafe_code)]

use std::{
    fs::{self, File},
    io,
    ops::Deref,
    path::Path,
};

use memmap2::Mmap;

#[derive(Debug)]
pub(crate) struct Mapping(Mmap);

impl Mapping {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        // Checked before opening, which would wait for ever on a pipe.
        if !fs::metadata(path)?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let file = File::open(path)?;
        // SAFETY: the mapping is read-only, and a model file must not be changed in place while
        // it is in use. Our own tools replace files by renaming, which leaves a mapping intact.
        unsafe { Mmap::map(&file) }.map(Self)
    }

    /// Drops `bytes` from resident memory if they lie in this mapping. They stay readable.
    pub(crate) fn release(&self, bytes: &[u8]) {
        let Some(offset) = bytes.as_ptr().addr().checked_sub(self.as_ptr().addr()) else {
            return;
        };
        if bytes.is_empty() || offset + bytes.len() > self.len() {
            return;
        }
        #[cfg(unix)]
        {
            let advice = memmap2::UncheckedAdvice::DontNeed;
            // SAFETY: the range lies in a read-only mapping of a file, so dropped pages come back
            // with the same contents when they are next read.
            let dropped = unsafe { self.0.unchecked_advise_range(advice, offset, bytes.len()) };
            if let Err(error) = dropped {
                tracing::debug!(%error, "could not release mapped pages");
            }
        }
    }
}

impl Deref for Mapping {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}
