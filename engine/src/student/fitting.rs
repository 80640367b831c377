//! Fits a head to labelled texts. It becomes a student once it is written with a rule.

use std::io::Write;
use std::ops::Range;

use drover_kernels::Compute;

use super::examples::{Comparison, Examples, StoredView};
use super::features::{self, VIEWS};
use super::head::{self, Head, Prediction, Settings, UNLIKE, Weights};
use super::ridge::{PANEL_ROWS, Ridge};
use super::tuning::HeldOut;
use super::{Description, Encoder, file};
use crate::{Cpu, Error};

const VIEW_WEIGHTS: [f32; VIEWS] = [0.5, 0.25, 0.25];
/// Pairs of the kernel's gamma and the ridge's lambda to choose from. Clean labels do best with
/// little smoothing, and noisy ones with much.
const CANDIDATES: [(f32, f32); 6] = [
    (2.0, 0.05),
    (2.0, 0.3),
    (1.0, 0.05),
    (1.0, 0.3),
    (1.0, 1.5),
    (0.5, 2.0),
];
/// The candidates are tried on this many examples.
const TRIAL_EXAMPLES: usize = 2048;

/// A fitted head.
pub struct FittedHead {
    weights: Weights,
    head: Head,
    held_out: Vec<Prediction>,
}

struct Fit {
    weights: Weights,
    held_out: Vec<Prediction>,
    loss: f64,
}

impl FittedHead {
    /// Takes texts from [`Encoder::read`] in random order, at least one, each with a label below
    /// `label_count`. Time grows with the cube of their number, and memory with the square: 10,000
    /// take 400 MB.
    pub fn fit(cpu: &Cpu, examples: &[(&[f32], usize)], label_count: usize) -> Result<Self, Error> {
        let trial = &examples[..examples.len().min(TRIAL_EXAMPLES)];
        let mut best = (
            CANDIDATES[0],
            fit(&cpu.0, trial, label_count, CANDIDATES[0])?,
        );
        for &candidate in &CANDIDATES[1..] {
            let fitted = fit(&cpu.0, trial, label_count, candidate)?;
            if fitted.loss < best.1.loss {
                best = (candidate, fitted);
            }
        }
        let fitted = match trial.len() == examples.len() {
            true => best.1,
            false => fit(&cpu.0, examples, label_count, best.0)?,
        };
        Ok(Self {
            head: Head::new(&cpu.0, &fitted.weights)?,
            weights: fitted.weights,
            held_out: fitted.held_out,
        })
    }

    /// For each training example, the prediction of a head that was fitted to all the others.
    pub fn held_out(&self) -> &[Prediction] {
        &self.held_out
    }

    /// What the student will make of a text from [`Encoder::read`], to the bit.
    pub fn predict(&self, text: &[f32]) -> Prediction {
        self.head.predict(&[text.to_vec()]).0
    }

    /// Writes the student's file, with the encoder that read its examples.
    pub fn write(
        &self,
        encoder: &Encoder,
        description: &Description,
        out: impl Write,
    ) -> Result<(), Error> {
        file::write(
            encoder.file,
            encoder.window,
            &self.weights,
            description,
            out,
        )
    }
}

fn fit(
    compute: &Compute,
    examples: &[(&[f32], usize)],
    label_count: usize,
    (gamma, lambda): (f32, f32),
) -> Result<Fit, Error> {
    let count = examples.len();
    let texts: Vec<&[f32]> = examples.iter().map(|example| example.0).collect();
    let labels: Vec<u32> = examples.iter().map(|example| example.1 as u32).collect();
    let views = (0..VIEWS).map(|index| StoredView::of(&texts, index));
    let views: Vec<_> = views.collect::<Result<_, _>>()?;
    let packed = Examples::new(compute, &views, VIEW_WEIGHTS)?;

    let (mut ridge, mut neighbors) = (Ridge::new(compute, lambda), Neighbors::default());
    for start in (0..count).step_by(PANEL_ROWS) {
        let panel = start..count.min(start + PANEL_ROWS);
        // The stored rows, not the texts, so that the kernel matrix is symmetric.
        let rows = views.iter().map(|view| view.values(panel.clone()));
        let mut compared = packed.compare_rows(compute, &rows.collect::<Result<Vec<_>, _>>()?);
        neighbors.add(&compared, panel, &labels, label_count);
        let kernel = &mut compared.similarities;
        (compute.pool).for_each_chunk(kernel, count, |_, row| head::apply_kernel(row, gamma));
        ridge.extend(kernel, count)?;
    }
    let solution = ridge.solve(&labels, label_count);

    let held_out = HeldOut {
        labels: &labels,
        label_count,
        regression: &solution.held_out,
        nearest: &neighbors.by_label,
    };
    let (settings, loss) = held_out.tune(Settings {
        view_weights: VIEW_WEIGHTS,
        gamma,
        neighbor_weight: 0.0,
        logit_scale: 1.0,
    });
    let prediction = |example: usize| {
        let similarity = match features::is_blank(texts[example]) {
            true => UNLIKE,
            false => neighbors.cosines[example],
        };
        Prediction::new(&held_out.probabilities(&settings, example), similarity)
    };
    Ok(Fit {
        held_out: (0..count).map(prediction).collect(),
        loss,
        weights: Weights {
            settings,
            views,
            labels,
            coefficients: solution.coefficients,
        },
    })
}

/// How near each example's nearest other examples are.
#[derive(Default)]
struct Neighbors {
    by_label: Vec<f32>,
    cosines: Vec<f32>,
}

impl Neighbors {
    /// Takes the comparison of these `examples` with all.
    fn add(
        &mut self,
        all: &Comparison,
        examples: Range<usize>,
        labels: &[u32],
        label_count: usize,
    ) {
        for (row, example) in examples.enumerate() {
            let others = |values: &[f32]| {
                let mut values = values[row * labels.len()..][..labels.len()].to_vec();
                values[example] = UNLIKE;
                values
            };
            let nearest = head::nearest_by_label(&others(&all.similarities), labels, label_count);
            self.by_label.extend(nearest);
            self.cosines.push(head::largest(&others(&all.cosines)));
        }
    }
}
