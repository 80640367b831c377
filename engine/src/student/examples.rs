//! The training examples as a student keeps them, and how alike a text is to each.

use drover_kernels::{Compute, Format, Matrix};

use super::features::{self, VIEWS, length};
use super::matrices;
use crate::Error;
use crate::gguf::{TensorType, quantize};

/// One view of all the examples, as it is stored.
pub(super) struct StoredView {
    /// The examples' mean. Without it, what all texts have in common would make them all alike.
    pub center: Vec<f32>,
    /// A row of Q8_0 for each example, less the center.
    pub rows: Vec<u8>,
}

/// The examples, packed for the kernels.
pub(super) struct Examples {
    views: Vec<View>,
}

struct View {
    /// This view's share of the similarity.
    weight: f32,
    center: Vec<f32>,
    rows: Matrix,
    lengths: Vec<f32>,
}

/// For each text, a row with a value for each example.
pub(super) struct Comparison {
    /// The weighted mean of the views' centered cosines.
    pub similarities: Vec<f32>,
    /// The plain cosine of the mean states, which is what the encoder was trained to make useful.
    pub cosines: Vec<f32>,
}

impl StoredView {
    /// The view `index` of these texts, of which there is at least one.
    pub(super) fn of(texts: &[&[f32]], index: usize) -> Result<Self, Error> {
        let mut sums = Vec::new();
        for text in texts {
            let view = features::view(text, index);
            sums.resize(view.len(), 0.0);
            (sums.iter_mut().zip(view)).for_each(|(sum, value)| *sum += f64::from(value));
        }
        let mean = |sum: f64| (sum / texts.len() as f64) as f32;
        let (center, mut rows): (Vec<_>, _) = (sums.into_iter().map(mean).collect(), Vec::new());
        for text in texts {
            quantize(TensorType::Q8_0, &centered(text, index, &center), &mut rows)?;
        }
        Ok(Self { center, rows })
    }

    fn each_row(&self) -> std::slice::Chunks<'_, u8> {
        self.rows.chunks(Format::Q8_0.bytes_for(self.center.len()))
    }

    /// The values of some examples' rows, end to end.
    pub(super) fn values(&self, examples: std::ops::Range<usize>) -> Result<Vec<f32>, Error> {
        let mut values = vec![0.0; examples.len() * self.center.len()];
        let rows = self.each_row().skip(examples.start);
        for (values, row) in values.chunks_mut(self.center.len()).zip(rows) {
            TensorType::Q8_0.dequantize(row, values)?;
        }
        Ok(values)
    }
}

fn centered(text: &[f32], index: usize, center: &[f32]) -> Vec<f32> {
    let view = features::view(text, index);
    view.iter().zip(center).map(|(x, mean)| x - mean).collect()
}

impl Examples {
    pub(super) fn new(
        compute: &Compute,
        stored: &[StoredView],
        weights: [f32; VIEWS],
    ) -> Result<Self, Error> {
        let view = |(stored, weight): (&StoredView, f32)| {
            let lengths =
                (0..stored.each_row().len()).map(|row| Ok(length(&stored.values(row..row + 1)?)));
            Ok(View {
                weight,
                center: stored.center.clone(),
                rows: matrices::pack(compute, Format::Q8_0, stored.center.len(), &stored.rows)?,
                lengths: lengths.collect::<Result<_, Error>>()?,
            })
        };
        let views = stored.iter().zip(weights).map(view);
        Ok(Self {
            views: views.collect::<Result<_, Error>>()?,
        })
    }

    pub(super) fn count(&self) -> usize {
        self.views[0].lengths.len()
    }

    /// Compares one text with each example.
    pub(super) fn compare(&self, compute: &Compute, text: &[f32]) -> Comparison {
        let views = self.views.iter().enumerate();
        let rows = views.map(|(index, view)| centered(text, index, &view.center));
        self.compare_rows(compute, &rows.collect::<Vec<_>>())
    }

    /// Compares several texts, given as each view's centered rows.
    pub(super) fn compare_rows(&self, compute: &Compute, rows: &[Vec<f32>]) -> Comparison {
        let count = self.count();
        let mut similarities = vec![0.0; rows[0].len() / self.views[0].center.len() * count];
        let mut cosines = similarities.clone();
        for (index, (view, rows)) in self.views.iter().zip(rows).enumerate() {
            let dots = matrices::dots(compute, rows, &view.rows);
            let lengths: Vec<f32> = rows.chunks(view.center.len()).map(length).collect();
            let each = |text: usize| dots[text * count..][..count].iter().zip(&view.lengths);
            (compute.pool).for_each_chunk(&mut similarities, count, |text, sums| {
                let scale = view.weight / lengths[text];
                for (sum, (dot, length)) in sums.iter_mut().zip(each(text)) {
                    *sum += scale * dot / length;
                }
            });
            if index == 0 {
                // Centering keeps distances, and unit vectors d apart have a cosine of 1 - d² / 2.
                (compute.pool).for_each_chunk(&mut cosines, count, |text, cosines| {
                    let square = lengths[text] * lengths[text];
                    for (cosine, (dot, length)) in cosines.iter_mut().zip(each(text)) {
                        *cosine = (1.0 + dot - (square + length * length) / 2.0).min(1.0);
                    }
                });
            }
        }
        Comparison {
            similarities,
            cosines,
        }
    }
}
