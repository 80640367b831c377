use std::path::PathBuf;
use std::time::Duration;

use drover_proto::{etcd, transport};

/// Why a worker cannot start, or had to stop.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A model file could not be opened.
    #[error(transparent)]
    File(#[from] drover_engine::gguf::Error),
    /// A model could not be loaded.
    #[error("{}: {reason}", path.display())]
    Model {
        /// The model's file.
        path: PathBuf,
        /// Why it could not be loaded.
        reason: String,
    },
    /// Two models have the same name.
    #[error("two models are called {0:?}; give one of them another alias")]
    DuplicateName(String),
    /// The threads, kernels or memory could not be set up.
    #[error(transparent)]
    Cpu(#[from] drover_engine::CpuError),
    /// The process could not be pinned to the cores that were asked for.
    #[error("cannot keep to cores: {0}")]
    Pinning(String),
    /// The gRPC server failed.
    #[error("the gRPC server failed: {}", transport::root_cause(.0))]
    Server(tonic::transport::Error),
    /// The etcd settings cannot be used.
    #[error(transparent)]
    Etcd(#[from] etcd::Error),
    /// The watchdog saw no progress for this long.
    #[error("the engine has made no progress for {0:?}")]
    Stalled(Duration),
    /// The engine's thread ended, or [`run`](crate::Worker::run) was called twice.
    #[error("the engine's thread has ended")]
    EngineGone,
}
