//! A sequence-classification head. A reranker has one with a single label.

use drover_kernels::{Combine, Compute, Matrix, Operand};

use super::config::{MetadataKeys, require};
use super::tensors::Tensors;
use crate::Error;

/// Turns the state of a text's first position into a logit for each label.
pub struct Classifier {
    pooler: Option<Matrix>,
    pooler_activation: fn(f32) -> f32,
    output: Matrix,
    labels: Vec<String>,
    activation: Activation,
}

/// What transformers' pipeline and vLLM apply to the logits.
#[derive(Clone, Copy, PartialEq)]
enum Activation {
    Softmax,
    Sigmoid,
    None,
}

impl Classifier {
    pub(super) fn load(
        hidden_size: usize,
        keys: MetadataKeys,
        tensors: &mut Tensors,
    ) -> Result<Option<Self>, Error> {
        if !tensors.has("cls.output") {
            return Ok(None);
        }
        let output = tensors.table("cls.output", hidden_size)?;
        let count = output.rows();
        let labels: Vec<String> = match keys.get::<Vec<&str>>("classifier.output_labels")? {
            Some(labels) => labels.into_iter().map(String::from).collect(),
            None => (0..count).map(|id| format!("LABEL_{id}")).collect(),
        };
        require(labels.len() == count, || {
            let labels = labels.len();
            format!("the classifier has {count} outputs, but {labels} labels")
        })?;
        let activation = match keys.metadata.get("drover.classifier.problem_type")? {
            None if count > 1 => Activation::Softmax,
            None | Some("multi_label_classification") => Activation::Sigmoid,
            Some("regression") => Activation::None,
            Some(other) => {
                let known = ["multi_label_classification", "regression"];
                return Err(Error::unsupported(
                    format!("the problem type {other:?}"),
                    known,
                ));
            }
        };
        // GGUF calls DistilBERT "bert" too. Only its lack of token types tells that it uses ReLU.
        let pooler_activation: fn(f32) -> f32 = match tensors.has("token_types") {
            true => libm::tanhf,
            false => |x| if x < 0.0 { 0.0 } else { x },
        };
        Ok(Some(Self {
            pooler: tensors.optional_matrix("cls", hidden_size, hidden_size)?,
            pooler_activation,
            output,
            labels,
            activation,
        }))
    }

    /// The labels, in the order of the logits.
    pub fn labels(&self) -> &[String] {
        &self.labels
    }

    /// Whether exactly one label fits each text, so that the probabilities sum to 1.
    pub fn is_single_label(&self) -> bool {
        self.activation == Activation::Softmax
    }

    /// Each label's probability or, from a regression head, its value.
    pub fn probabilities(&self, logits: &[f32]) -> Vec<f64> {
        let logits = logits.iter().map(|&logit| f64::from(logit));
        match self.activation {
            Activation::Softmax => {
                let most = logits.clone().fold(f64::MIN, f64::max);
                let weights = logits.map(|logit| libm::exp(logit - most));
                let sum: f64 = weights.clone().sum();
                weights.map(|weight| weight / sum).collect()
            }
            Activation::Sigmoid => logits.map(|x| 1.0 / (1.0 + libm::exp(-x))).collect(),
            Activation::None => logits.collect(),
        }
    }

    /// The likeliest label's probability. Where each label is a yes or a no, it is that of the least
    /// sure of those answers. A regression head has none.
    pub fn confidence(&self, probabilities: &[f64]) -> Option<f64> {
        let probabilities = probabilities.iter().copied();
        match self.activation {
            Activation::Softmax => probabilities.reduce(f64::max),
            Activation::Sigmoid => probabilities.map(|p| p.max(1.0 - p)).reduce(f64::min),
            Activation::None => None,
        }
    }

    pub(crate) fn logits(&self, compute: &Compute, state: &[f32]) -> Vec<f32> {
        let apply = |matrix: &Matrix, x: &[f32]| {
            let (mut operand, mut y) = (Operand::default(), vec![0.0; matrix.rows()]);
            operand.fill(compute, x, &[matrix], |_, _| ());
            compute.project(&[matrix], &operand, &mut y, Combine::Replace);
            y
        };
        let pooled = match &self.pooler {
            Some(pooler) => {
                (apply(pooler, state).into_iter().map(self.pooler_activation)).collect()
            }
            None => state.to_vec(),
        };
        apply(&self.output, &pooled)
    }
}
