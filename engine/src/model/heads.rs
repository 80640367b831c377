//! The output heads: next-token logits, and a classifier's.

use super::Model;
use super::forward::{Workspace, sized};
use drover_kernels::{Combine, Compute};

/// The most outputs to turn into logits at once, which bounds the memory that logits take.
pub(crate) const LOGIT_BATCH: usize = 64;
/// How many logits one task of the thread pool applies the softcap to.
const CAP_CHUNK: usize = 1 << 14;

impl Model {
    /// Computes a row of logits for each hidden state. If `only` lists tokens, the other tokens'
    /// logits are left undefined.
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
            // Caps whole rows, because `only` may list a token twice and it must be capped once.
            let functions = compute.functions();
            (compute.pool).for_each_chunk(logits, CAP_CHUNK, |_, x| functions.softcap(x, cap));
        }
        logits
    }

    /// The classifier's logits, from the state of a text's first position. Empty without one.
    pub(crate) fn label_logits(&self, compute: &Compute, state: &[f32]) -> Vec<f32> {
        let classifier = self.classifier.as_ref();
        classifier.map_or_else(Vec::new, |head| head.logits(compute, state))
    }
}
