//! The threads that models run on.

use drover_kernels::{Compute, Heartbeat, KernelSet};

use crate::CpuError;

/// A pool of threads, and the kernels that they run. Any number of models can take turns on one.
pub struct Cpu(pub(crate) Compute);

impl Cpu {
    /// Starts a pool of `threads` threads, the caller included. If `kernels` is `None`, it uses the
    /// fastest set that this processor supports and that passes a check against the scalar set.
    pub fn new(threads: usize, kernels: Option<KernelSet>) -> Result<Self, CpuError> {
        Compute::new(threads, kernels).map(Self)
    }

    /// The instruction set whose kernels are in use.
    pub fn kernels(&self) -> KernelSet {
        self.0.kernels()
    }

    /// The number of threads, the caller included.
    pub fn threads(&self) -> usize {
        self.0.pool.threads()
    }

    /// A handle through which a watchdog can tell whether the pool is making progress.
    pub fn heartbeat(&self) -> Heartbeat {
        self.0.pool.heartbeat()
    }
}
