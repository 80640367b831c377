//! A dense feed-forward network. An expert is one too.

use std::mem;

use drover_kernels::Matrix;

use crate::Error;
use crate::model::architecture::Gate;
use crate::model::loader::Loader;
use crate::model::norm::{Norm, SublayerNorms};
use crate::model::step::Step;

pub(in crate::model) struct Dense {
    pub(super) gate: Option<Matrix>,
    pub(super) up: Matrix,
    pub(super) down: Matrix,
}

impl Dense {
    /// Loads a network with `len` activations, whose tensors' names end in `suffix`.
    pub(super) fn load(suffix: &str, len: usize, loader: &mut Loader) -> Result<Self, Error> {
        let [gate, up, down] = ["gate", "up", "down"].map(|part| format!("ffn_{part}{suffix}"));
        let (gate, up) = match loader.config.architecture.gate {
            Gate::None => (None, loader.input_matrix(&up, len)?),
            Gate::Separate => (
                Some(loader.input_matrix(&gate, len)?),
                loader.input_matrix(&up, len)?,
            ),
            Gate::Fused => {
                let dims = [loader.config.hidden_size, len, 1];
                let [gate, up] = loader.stacked(&up, dims)?.remove(0);
                (Some(gate), up)
            }
        };
        let down = loader.output_matrix(&down, len)?;
        Ok(Self { gate, up, down })
    }

    /// The matrix whose results are activated, and the one that they are then multiplied by.
    pub(super) fn factors(&self) -> (&Matrix, Option<&Matrix>) {
        match &self.gate {
            Some(gate) => (gate, Some(&self.up)),
            None => (&self.up, None),
        }
    }

    /// The matrices that read the network's input.
    pub(super) fn inputs(&self) -> [&Matrix; 2] {
        [self.factors().0, &self.up]
    }

    /// Runs the network up to its last projection, into the workspace's `activations`.
    pub(in crate::model) fn activate(&self, step: &mut Step, norm: Option<&Norm>) {
        step.read_states(&self.inputs(), norm);
        let (activated, work) = (
            (self.factors(), step.model.config.activation),
            &mut *step.work,
        );
        let next = (&self.down, &mut work.activations);
        (step.compute).project_activated_for(activated, &work.operand, next, &mut work.hidden);
    }

    /// Makes what `activate` left the operand of the last projection.
    pub(super) fn read_activations(step: &mut Step) {
        mem::swap(&mut step.work.operand, &mut step.work.activations);
    }

    /// Projects what `activate` left, and adds that to the states.
    pub(in crate::model) fn add(&self, step: &mut Step, norms: &SublayerNorms) {
        Self::read_activations(step);
        step.add_product(&self.down, norms);
    }
}
