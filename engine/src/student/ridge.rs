//! Kernel ridge regression, with each example's leave-one-out prediction.
//!
//! With K the kernel matrix and L the Cholesky factor of K + λI, this builds W = L⁻¹ a panel of rows
//! at a time, so that K is never held whole and nearly all the work is in matrix products. The
//! inverse of K + λI is WᵀW, and its diagonal gives the leave-one-out predictions for nothing.

use drover_kernels::{Compute, Matrix};

use super::matrices::{dots, pack_floats, transposed};
use crate::Error;

/// How many of the kernel matrix's rows to add at a time.
pub(super) const PANEL_ROWS: usize = 256;

pub(super) struct Ridge<'a> {
    compute: &'a Compute,
    lambda: f32,
    panels: Vec<Panel>,
    /// The diagonal of WᵀW.
    diagonal: Vec<f64>,
}

/// Some rows of W, without the zeros to the right of the last one.
struct Panel {
    first_row: usize,
    rows: Matrix,
    columns: Matrix,
}

pub(super) struct Solution {
    /// A row for each label, with a value for each example.
    pub coefficients: Vec<f32>,
    /// A row for each example: what a fit to all the others predicts for each label.
    pub held_out: Vec<f32>,
}

impl<'a> Ridge<'a> {
    pub(super) fn new(compute: &'a Compute, lambda: f32) -> Self {
        Self {
            compute,
            lambda,
            panels: Vec::new(),
            diagonal: Vec::new(),
        }
    }

    /// Takes the next rows of the kernel matrix, which has `count` columns.
    pub(super) fn extend(&mut self, kernel: &[f32], count: usize) -> Result<(), Error> {
        let (compute, done, added) = (self.compute, self.diagonal.len(), kernel.len() / count);
        let end = done + added;
        let mut schur = columns(kernel, count, done..end);
        let mut left = Vec::new();
        if done > 0 {
            let factor = self.times_transpose(kernel, count);
            let explained = dots(compute, &factor, &pack_floats(compute, done, &factor)?);
            (schur.iter_mut().zip(explained)).for_each(|(value, part)| *value -= part);
            left = transposed(&self.times(&factor), done);
        }
        let corner = inverse_factor(&schur, added, self.lambda.into());

        // The new rows are corner · [-factor · W, I], and are computed here as columns.
        let mut new_columns = match done {
            0 => Vec::new(),
            _ => dots(compute, &left, &pack_floats(compute, added, &corner)?),
        };
        new_columns.iter_mut().for_each(|value| *value = -*value);
        new_columns.extend(transposed(&corner, added));
        self.diagonal.resize(end, 0.0);
        for (sum, column) in self.diagonal.iter_mut().zip(new_columns.chunks(added)) {
            *sum += column.iter().map(|&x| f64::from(x * x)).sum::<f64>();
        }
        self.panels.push(Panel {
            first_row: done,
            rows: pack_floats(compute, end, &transposed(&new_columns, added))?,
            columns: pack_floats(compute, added, &new_columns)?,
        });
        Ok(())
    }

    /// Fits, for each of `label_count` labels, 1 on its examples and 0 on the others.
    pub(super) fn solve(&self, labels: &[u32], label_count: usize) -> Solution {
        let count = labels.len();
        let mut targets = vec![0.0; label_count * count];
        for (example, &label) in labels.iter().enumerate() {
            targets[label as usize * count + example] = 1.0;
        }
        let coefficients = self.times(&self.times_transpose(&targets, count));
        for (index, (target, coefficient)) in targets.iter_mut().zip(&coefficients).enumerate() {
            *target -= coefficient / self.diagonal[index % count] as f32;
        }
        Solution {
            coefficients,
            held_out: transposed(&targets, count),
        }
    }

    /// `rows` · Wᵀ, where each row is `len` long and only its start is used.
    fn times_transpose(&self, rows: &[f32], len: usize) -> Vec<f32> {
        let size = self.diagonal.len();
        let mut result = vec![0.0; rows.len() / len * size];
        for panel in &self.panels {
            let start = columns(rows, len, 0..panel.rows.columns());
            let part = dots(self.compute, &start, &panel.rows);
            for (row, part) in result.chunks_mut(size).zip(part.chunks(panel.rows.rows())) {
                row[panel.first_row..][..part.len()].copy_from_slice(part);
            }
        }
        result
    }

    /// `rows` · W.
    fn times(&self, rows: &[f32]) -> Vec<f32> {
        let (size, mut result) = (self.diagonal.len(), vec![0.0; rows.len()]);
        for panel in &self.panels {
            let end = panel.columns.rows();
            let middle = columns(rows, size, panel.first_row..end);
            let part = dots(self.compute, &middle, &panel.columns);
            for (row, part) in result.chunks_mut(size).zip(part.chunks(end)) {
                (row.iter_mut().zip(part)).for_each(|(sum, value)| *sum += value);
            }
        }
        result
    }
}

/// Those columns of rows that are `len` long.
fn columns(rows: &[f32], len: usize, range: std::ops::Range<usize>) -> Vec<f32> {
    let parts: Vec<_> = rows.chunks(len).map(|row| &row[range.clone()]).collect();
    parts.concat()
}

/// The inverse of the Cholesky factor of `matrix` + λI, which has `size` rows.
fn inverse_factor(matrix: &[f32], size: usize, lambda: f64) -> Vec<f32> {
    let (mut factor, mut inverse) = (vec![0.0; size * size], vec![0.0; size * size]);
    for row in 0..size {
        let (earlier, new) = inverse.split_at_mut(row * size);
        new[row] = 1.0;
        for column in 0..=row {
            let start = |row: usize| &factor[row * size..][..column];
            let dot: f64 = (start(row).iter().zip(start(column)).map(|(a, b)| a * b)).sum();
            let rest = f64::from(matrix[row * size + column]) - dot;
            if column < row {
                let entry = rest / factor[column * size + column];
                factor[row * size + column] = entry;
                let above = &earlier[column * size..][..=column];
                (new.iter_mut().zip(above)).for_each(|(value, above)| *value -= entry * above);
            } else {
                // Only rounding can make `rest` negative.
                let pivot = (rest.max(0.0) + lambda).sqrt();
                factor[row * size + row] = pivot;
                new[..=row].iter_mut().for_each(|value| *value /= pivot);
            }
        }
    }
    inverse.into_iter().map(|value| value as f32).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A Gaussian kernel over points on a line, added `step` rows at a time.
    fn fit(points: &[f32], labels: &[u32], step: usize) -> Solution {
        let compute = Compute::new(2, None).unwrap();
        let mut ridge = Ridge::new(&compute, 0.1);
        for some in points.chunks(step) {
            let rows: Vec<f32> = some.iter().flat_map(|&x| kernel(x, points)).collect();
            ridge.extend(&rows, points.len()).unwrap();
        }
        ridge.solve(labels, 3)
    }

    fn kernel(x: f32, points: &[f32]) -> Vec<f32> {
        points.iter().map(|y| (-(x - y) * (x - y)).exp()).collect()
    }

    fn predict(solution: &Solution, points: &[f32], x: f32, label: usize) -> f32 {
        let coefficients = &solution.coefficients[label * points.len()..];
        let terms = kernel(x, points).into_iter().zip(coefficients);
        terms.map(|(k, coefficient)| k * coefficient).sum()
    }

    #[test]
    fn it_solves_the_system_and_predicts_as_a_fit_without_the_example_would() {
        let points: Vec<f32> = (0..90).map(|n| (n * 37 % 101) as f32 / 9.0).collect();
        let labels: Vec<u32> = (0..90).map(|n| n * n % 7 % 3).collect();
        let whole = fit(&points, &labels, 37);
        for example in [0, 36, 37, 89] {
            let (mut others, mut their_labels) = (points.clone(), labels.clone());
            let (x, own) = (others.remove(example), their_labels.remove(example));
            let without = fit(&others, &their_labels, 90);
            for label in 0..3 {
                let penalty = 0.1 * whole.coefficients[label * 90 + example];
                let target = f32::from(own as usize == label);
                assert!((predict(&whole, &points, x, label) + penalty - target).abs() < 1e-3);
                let held_out = whole.held_out[example * 3 + label];
                assert!((predict(&without, &others, x, label) - held_out).abs() < 1e-3);
            }
        }
    }
}
