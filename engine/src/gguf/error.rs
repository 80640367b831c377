use std::{io, path::PathBuf};

use super::TensorType;

/// Why a GGUF file could not be read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file could not be opened or mapped.
    #[error("cannot read {path}: {cause}")]
    Read {
        /// The file.
        path: PathBuf,
        /// The system's error.
        cause: io::Error,
    },

    /// The file is not GGUF, or is a kind of GGUF that is not supported.
    #[error("{path} is not a usable GGUF file: {reason}")]
    WrongFormat {
        /// The file.
        path: PathBuf,
        /// What it is, and what to do about it.
        reason: String,
    },

    /// The file ends early, as after an interrupted download.
    #[error(
        "{path} is cut short: it has {size} bytes but needs at least {needed}; \
         download or copy it again"
    )]
    Truncated {
        /// The file.
        path: PathBuf,
        /// Its size in bytes.
        size: u64,
        /// The smallest size that its header allows, as far as that could be read.
        needed: u64,
    },

    /// The header contradicts itself, or exceeds a limit.
    #[error("{path} is corrupt: {reason}")]
    Corrupt {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },

    /// The parts of a split model are missing, misnamed or do not belong together.
    #[error("{path} is one part of a split model, but {reason}")]
    Split {
        /// The part that was opened.
        path: PathBuf,
        /// What is wrong with the parts.
        reason: String,
    },

    /// A required metadata key is absent.
    #[error("the model's metadata has no {key}")]
    MissingKey {
        /// The key.
        key: String,
    },

    /// A metadata value has the wrong type, or does not fit the type asked for.
    #[error("the model's {key} should be {expected}, but is {found}")]
    WrongType {
        /// The key.
        key: String,
        /// The type that was asked for, in words.
        expected: &'static str,
        /// What the file has, in words.
        found: String,
    },

    /// There is no encoder or decoder for this tensor type.
    #[error("tensors of type {0} are not supported")]
    UnsupportedType(TensorType),

    /// The values are not whole blocks, or do not match the size of the data.
    #[error("{bytes} bytes of {dtype} do not hold exactly {values} values")]
    WrongLength {
        /// The tensor type.
        dtype: TensorType,
        /// The size of the data.
        bytes: usize,
        /// The number of values.
        values: usize,
    },

    /// The metadata or tensors given to a [`Writer`](super::Writer) would make an invalid file.
    #[error("cannot write a GGUF file in which {0}")]
    Unwritable(String),

    /// Writing failed.
    #[error("cannot write the GGUF file: {0}")]
    Write(io::Error),
}
