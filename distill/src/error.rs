//! The one error of this crate.

use std::fmt::Display;
use std::path::Path;

use drover_loadtest::report::printable;

/// Why no student can be made, in words for the user.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    pub(crate) fn new(message: impl Display) -> Self {
        Self(printable(&message.to_string()))
    }

    pub(crate) fn in_file(path: &Path, message: impl Display) -> Self {
        Self::new(format!("{}: {message}", path.display()))
    }

    pub(crate) fn at(path: &Path, line: usize, message: impl Display) -> Self {
        Self::new(format!("{}, line {line}: {message}", path.display()))
    }
}
