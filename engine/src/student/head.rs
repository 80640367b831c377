//! A student's forward pass, from a text's features to its labels' probabilities.
//!
//! A label's score is a kernel ridge regression over the examples, plus a share of the similarity
//! to that label's nearest example. The softmax of the scores gives the probabilities.

use drover_kernels::{Compute, KernelSet, Matrix};

use super::examples::{Examples, StoredView};
use super::features::{self, VIEWS};
use super::matrices;
use crate::Error;

/// The least similarity: that to a label with no example, and of a text with no token.
pub(super) const UNLIKE: f32 = -1.0;

/// The head's few numbers that are chosen by validation.
#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    /// Each view's share of the similarity.
    pub view_weights: [f32; VIEWS],
    /// How fast an example's influence falls with its similarity.
    pub gamma: f32,
    /// The weight of each label's nearest example.
    pub neighbor_weight: f32,
    /// Turns scores into logits.
    pub logit_scale: f32,
}

/// A head as it is stored.
pub(super) struct Weights {
    pub settings: Settings,
    pub views: Vec<StoredView>,
    /// Each example's label.
    pub labels: Vec<u32>,
    /// A row for each label, with a value for each example.
    pub coefficients: Vec<f32>,
}

/// What a head makes of a text, before any rule is applied.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Prediction {
    /// The index of the likeliest label.
    pub label: usize,
    /// That label's probability.
    pub confidence: f32,
    /// The cosine similarity to the nearest training example.
    pub similarity: f32,
}

pub(super) struct Head {
    kernels: KernelSet,
    settings: Settings,
    examples: Examples,
    labels: Vec<u32>,
    coefficients: Matrix,
}

impl Head {
    pub(super) fn new(compute: &Compute, weights: &Weights) -> Result<Self, Error> {
        let count = weights.labels.len();
        Ok(Self {
            kernels: compute.kernels(),
            settings: weights.settings,
            examples: Examples::new(compute, &weights.views, weights.settings.view_weights)?,
            labels: weights.labels.clone(),
            coefficients: matrices::pack_floats(compute, count, &weights.coefficients)?,
        })
    }

    /// Takes the vectors of a text's windows, of which there is at least one. Also gives every
    /// label's probability.
    pub(super) fn predict(&self, windows: &[Vec<f32>]) -> (Prediction, Vec<f32>) {
        let compute = Compute::new(1, Some(self.kernels))
            .expect("these kernels packed the head, and a pool of one starts no thread");
        let mut text = Vec::new();
        (windows.iter()).for_each(|window| features::merge(&mut text, window));

        let mut compared = self.examples.compare(&compute, &text);
        let similarities = &mut compared.similarities;
        let nearest = nearest_by_label(similarities, &self.labels, self.coefficients.rows());
        apply_kernel(similarities, self.settings.gamma);
        let regression = matrices::dots(&compute, similarities, &self.coefficients);
        let probabilities = self.settings.probabilities(&regression, &nearest);
        let similarity = match features::is_blank(&text) {
            true => UNLIKE,
            false => largest(&compared.cosines),
        };
        (Prediction::new(&probabilities, similarity), probabilities)
    }
}

impl Settings {
    /// The softmax of each label's score.
    pub(super) fn probabilities(&self, regression: &[f32], nearest: &[f32]) -> Vec<f32> {
        let score = |(fit, near): (&f32, &f32)| fit + self.neighbor_weight * near;
        let scores: Vec<f32> = regression.iter().zip(nearest).map(score).collect();
        let top = scores.iter().copied().fold(f32::MIN, f32::max);
        let weight = |score: &f32| libm::expf(self.logit_scale * (score - top));
        let weights: Vec<f32> = scores.iter().map(weight).collect();
        let total: f64 = weights.iter().copied().map(f64::from).sum();
        let share = |weight: f32| (f64::from(weight) / total) as f32;
        weights.into_iter().map(share).collect()
    }
}

impl Prediction {
    /// Of equally likely labels, it takes the first.
    pub(super) fn new(probabilities: &[f32], similarity: f32) -> Self {
        let confidence = largest(probabilities);
        Self {
            label: (probabilities.iter().position(|&p| p == confidence)).unwrap_or(0),
            confidence,
            similarity,
        }
    }
}

/// The largest of some similarities or probabilities.
pub(super) fn largest(values: &[f32]) -> f32 {
    values.iter().copied().fold(UNLIKE, f32::max)
}

/// For each of `count` labels, the highest similarity among its examples.
pub(super) fn nearest_by_label(similarities: &[f32], labels: &[u32], count: usize) -> Vec<f32> {
    let mut nearest = vec![UNLIKE; count];
    for (&similarity, &label) in similarities.iter().zip(labels) {
        nearest[label as usize] = nearest[label as usize].max(similarity);
    }
    nearest
}

/// Turns similarities into a Gaussian kernel's values.
pub(super) fn apply_kernel(similarities: &mut [f32], gamma: f32) {
    for value in similarities {
        *value = libm::expf(gamma * (*value - 1.0));
    }
}
