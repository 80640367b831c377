use std::{
    io,
    path::{Path, PathBuf},
};

use crate::gguf;

/// Why a model could not be converted.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An input file could not be read.
    #[error("cannot read {path}: {cause}")]
    Read {
        /// The file.
        path: PathBuf,
        /// The system's error.
        cause: io::Error,
    },

    /// The output file could not be written.
    #[error("cannot write {path}: {cause}")]
    Write {
        /// The file.
        path: PathBuf,
        /// The system's error.
        cause: io::Error,
    },

    /// The input is malformed, or describes a model that cannot be converted.
    #[error("cannot convert {path}: {reason}")]
    Input {
        /// The file or folder at fault.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },

    /// A weight is not finite, or is too large for its output type.
    #[error("tensor {tensor} holds the value {value}, which {dtype} cannot store as a weight")]
    Weight {
        /// The tensor's GGUF name.
        tensor: String,
        /// The weight.
        value: f32,
        /// The type that the tensor was to be stored in.
        dtype: gguf::TensorType,
    },

    /// The name is not that of any [`Preset`].
    #[error("there is no quantization {0:?} to convert to; choose from {all}", all = super::Preset::names())]
    UnknownPreset(String),

    /// A GGUF file could not be read or written.
    #[error(transparent)]
    Gguf(#[from] gguf::Error),
}

impl Error {
    pub(super) fn input(path: &Path, reason: impl ToString) -> Self {
        Self::Input {
            path: path.into(),
            reason: reason.to_string(),
        }
    }

    pub(super) fn read(path: &Path, cause: io::Error) -> Self {
        let path = path.into();
        Self::Read { path, cause }
    }

    pub(super) fn write(path: &Path, cause: io::Error) -> Self {
        let path = path.into();
        Self::Write { path, cause }
    }
}
