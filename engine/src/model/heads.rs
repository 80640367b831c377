//! What is read from final states: next-token logits, and a classifier's.

use super::Model;
use super::forward::{Workspace, sized};
use drover_kernels::{Combine, Compute};

/// The most outputs to turn into logits at once, which bounds the memory that logits take.
pub(crate) const LOGIT_BATCH: usize = 64;
/// The logits that one task caps.
const CAP_CHUNK: usize = 1 << 14;

impl Model {
    /// A row of logits for each state. With `only`, other tokens' entries hold nothing useful.
    pub(crate) fn logits<'a>(
        &self,
        compute: &Compute,
        work: &'a mut Workspace,
        states: &[f32],
        only: Option<&[u32]>,
    ) -> &'a mut [f32] {
        let head = self.output.as_ref().unwrap_or(&self.embeddings);
        let logits = sized(
            &mut work.logits,
            states.len() / self.hidden_size() * head.rows(),
        );
        work.operand.fill(compute, states, &[head], |_, _| ());
        match only {
            Some(tokens) => {
                compute.project_rows(head, tokens.iter().copied(), &work.operand, logits)
            }
            None => compute.project(&[head], &work.operand, logits, Combine::Replace),
        }
        if let Some(cap) = self.config.logit_softcap {
            // Whole rows, since `only` may name a token twice.
            let functions = compute.functions();
            (compute.pool).for_each_chunk(logits, CAP_CHUNK, |_, x| functions.soft_cap(x, cap));
        }
        logits
    }

    /// The classifier's logits, from the state of a text's first position. Empty without one.
    pub(crate) fn label_logits(&self, compute: &Compute, state: &[f32]) -> Vec<f32> {
        let classifier = self.classifier.as_ref();
        classifier.map_or_else(Vec::new, |head| head.logits(compute, state))
    }
}
