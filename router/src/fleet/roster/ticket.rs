use crate::fleet::placement::{ReplicaId, TokenCost, Work};

/// A request's place on a worker. It counts as load there until it is released, or the worker's own
/// reports count it.
#[derive(Debug)]
pub struct Ticket {
    /// The model on the worker that was chosen.
    pub replica: ReplicaId,
    /// The worker's id.
    pub worker_id: String,
    /// The fingerprint of the model on that worker.
    pub fingerprint: String,
    /// The model's context length on that worker.
    pub context_tokens: u32,
    pub(crate) is_classifier: bool,
    /// Whether the worker had no other work.
    pub found_idle: bool,
    pub(super) number: u64,
    pub(super) work: Work,
    pub(super) cost: TokenCost,
}
