//! Why a model cannot be fetched.

use std::{
    io,
    path::{Path, PathBuf},
};

use drover_engine::convert;

use crate::{outage::Outage, spec::SpecError};

/// Why a model cannot be fetched, in words for the user.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages describe the variants")]
pub enum Error {
    #[error(transparent)]
    Spec(#[from] SpecError),

    #[error("the file {0:?} needs a repository to come from; name one with -hf")]
    NoRepository(String),

    #[error("{0}")]
    Setting(String),

    #[error("{0} is not in the cache, and offline mode forbids downloading it")]
    Offline(String),

    #[error("{what} is not in the cache, and {endpoint} cannot be reached: {cause}")]
    Unreachable {
        what: String,
        endpoint: String,
        cause: Outage,
    },

    #[error("cannot ask {endpoint} for the newest {what}, so the cached one stays: {cause}")]
    NotUpdated {
        what: String,
        endpoint: String,
        cause: Outage,
    },

    /// The server refuses access to the model, or does not have it.
    #[error("{0}")]
    Refused(String),

    /// A status that says nothing of the model, such as a proxy's 400.
    #[error("{0}")]
    Status(String),

    /// The repository does not hold what was asked for.
    #[error("{0}")]
    NoSuchModel(String),

    #[error("{file:?} cannot run here, so its download was stopped: {reason}")]
    Unsupported { file: String, reason: String },

    #[error("the server's answer about {what} is unusable: {reason}")]
    BadAnswer { what: String, reason: String },

    #[error("the download of {file} broke off ({cause}); run this again to resume it")]
    Interrupted { file: String, cause: Outage },

    #[error("the download of {0} does not match its published digest, and was discarded")]
    Digest(String),

    #[error(
        "the disk is too full: {path} needs {} more and has {} free; make room, or set HF_HOME \
         to a folder on another disk",
        indicatif::HumanBytes(*needed),
        indicatif::HumanBytes(*free)
    )]
    DiskFull {
        path: PathBuf,
        needed: u64,
        free: u64,
    },

    #[error("cannot use {path} in the model cache (HF_HOME moves the cache): {cause}")]
    Cache { path: PathBuf, cause: io::Error },

    #[error(transparent)]
    Convert(#[from] convert::Error),
}

impl Error {
    pub(crate) fn cache(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Cache {
            path: path.into(),
            cause,
        }
    }

    pub(crate) fn bad_answer(what: &str, reason: impl ToString) -> Self {
        Self::BadAnswer {
            what: what.into(),
            reason: reason.to_string(),
        }
    }

    /// Whether the server could not be asked at all.
    pub(crate) fn is_disconnected(&self) -> bool {
        matches!(self, Self::Offline(_) | Self::Unreachable { .. })
    }

    /// Whether the server said that it will not give the model, now or on another try.
    pub(crate) fn is_denial(&self) -> bool {
        matches!(self, Self::Refused(_) | Self::NoSuchModel(_))
    }
}
