//! Why the kernels could not be set up.

/// Why the threads, kernels or memory could not be set up.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The kernel set is unknown, or this processor cannot run it.
    #[error("there are no {name:?} kernels for this processor (it can run: {available})")]
    Kernels { name: String, available: String },
    /// The system refused to map memory.
    #[error("cannot reserve memory: {0}")]
    Memory(std::io::Error),
    /// The system refused to start a thread.
    #[error("cannot start compute threads: {0}")]
    Threads(std::io::Error),
}
