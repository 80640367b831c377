//! Finds the scales with the least quantization error, for many groups of values at once.
//!
//! Each group is one lane of every array here, so the compiler vectorizes across groups and no sum
//! changes its order with the vector width. With only exactly rounded operations, that makes the
//! result the same on every machine.

use std::array::from_fn;

/// The values in a [`Groups`].
pub(super) const TILE: usize = 256;

/// How far, in steps, to try a group's extreme values beyond the outermost levels.
const SYMMETRIC_OVERSHOOTS: [f32; 10] = [0.0, 0.15, -0.15, 0.3, -0.3, 0.5, -0.5, 0.75, -0.75, -1.0];
const AFFINE_OVERSHOOTS: [f32; 4] = [0.0, 0.3, -0.3, 0.6];

/// Rounds to the nearest integer, for magnitudes under 2²². Unlike `round`, this vectorizes
/// on baseline x86-64.
#[inline(always)]
pub(super) fn nearest(value: f32) -> f32 {
    const SHIFT: f32 = 12_582_912.0;
    (value + SHIFT) - SHIFT
}

/// `1 / value`, or zero where that would overflow.
#[inline(always)]
pub(super) fn inverse(value: f32) -> f32 {
    if value.abs() > 1e-30 {
        1.0 / value
    } else {
        0.0
    }
}

/// The value of greatest magnitude, with its sign.
pub(super) fn peak(values: impl IntoIterator<Item = f32>) -> f32 {
    let larger = |peak: f32, value: f32| {
        if value.abs() > peak.abs() {
            value
        } else {
            peak
        }
    };
    values.into_iter().fold(0.0, larger)
}

/// The integers that a format stores.
#[derive(Clone, Copy)]
pub(super) struct Levels {
    pub lowest: f32,
    pub highest: f32,
}

impl Levels {
    pub(super) const fn signed(bits: u32) -> Self {
        let half = (1 << (bits - 1)) as f32;
        Self {
            lowest: -half,
            highest: half - 1.0,
        }
    }

    pub(super) const fn unsigned(bits: u32) -> Self {
        Self {
            lowest: 0.0,
            highest: ((1 << bits) - 1) as f32,
        }
    }

    #[inline(always)]
    pub(super) fn nearest(self, value: f32) -> f32 {
        nearest(value.clamp(self.lowest, self.highest))
    }

    /// The level just above `value` if `above` is set, and else the one just below.
    pub(super) fn around(self, value: f32, above: bool) -> f32 {
        self.nearest(if above { value + 0.5 } else { value - 0.5 })
    }
}

/// For each group, what a level stands for: `step * level + offset`.
#[derive(Clone, Copy)]
pub(super) struct Grid<const LANES: usize> {
    pub step: [f32; LANES],
    pub offset: [f32; LANES],
}

impl<const LANES: usize> Grid<LANES> {
    pub(super) fn symmetric(step: [f32; LANES]) -> Self {
        let offset = [0.0; LANES];
        Self { step, offset }
    }
}

/// Weighted sums over each group's levels, from which least squares gives the best grid for them.
struct Moments<const LANES: usize> {
    level: [f32; LANES],
    level_squared: [f32; LANES],
    level_by_value: [f32; LANES],
}

/// `LANES` consecutive groups of `LEN` values, transposed.
pub(super) struct Groups<const LEN: usize, const LANES: usize> {
    values: [[f32; LANES]; LEN],
    /// How much each value's error counts. Large weights matter more to a model than small ones.
    weights: [[f32; LANES]; LEN],
    levels: Levels,
}

impl<const LEN: usize, const LANES: usize> Groups<LEN, LANES> {
    pub(super) fn new(tile: &[f32; TILE], levels: Levels) -> Self {
        const { assert!(LEN * LANES == TILE) };
        let mut groups = Self {
            values: from_fn(|i| from_fn(|lane| tile[lane * LEN + i])),
            weights: [[0.0; LANES]; LEN],
            levels,
        };
        let squares = groups.fold(|sum, value, _, _| sum + value * value);
        let typical = squares.map(|sum| (sum / LEN as f32).sqrt());
        for (weights, values) in groups.weights.iter_mut().zip(&groups.values) {
            *weights = from_fn(|lane| typical[lane] + values[lane].abs());
        }
        groups
    }

    /// Folds each group from zero with `step(total, value, weight, lane)`.
    #[inline(always)]
    fn fold(&self, step: impl Fn(f32, f32, f32, usize) -> f32) -> [f32; LANES] {
        let mut totals = [0.0; LANES];
        for (values, weights) in self.values.iter().zip(&self.weights) {
            for lane in 0..LANES {
                totals[lane] = step(totals[lane], values[lane], weights[lane], lane);
            }
        }
        totals
    }

    /// Computes the sums for `grid`. It is not inlined, so that the compiler reliably vectorizes
    /// it.
    #[inline(never)]
    fn moments(&self, grid: &Grid<LANES>) -> Moments<LANES> {
        let per_step = grid.step.map(inverse);
        let [mut level, mut level_squared, mut level_by_value] = [[0.0; LANES]; 3];
        for (values, weights) in self.values.iter().zip(&self.weights) {
            for lane in 0..LANES {
                let position = (values[lane] - grid.offset[lane]) * per_step[lane];
                let nearest = self.levels.nearest(position);
                let weighted = weights[lane] * nearest;
                level[lane] += weighted;
                level_squared[lane] += weighted * nearest;
                level_by_value[lane] += weighted * values[lane];
            }
        }
        Moments {
            level,
            level_squared,
            level_by_value,
        }
    }

    /// Each group's weighted squared error on `grid`.
    #[inline(never)]
    pub(super) fn errors(&self, grid: &Grid<LANES>) -> [f32; LANES] {
        let per_step = grid.step.map(inverse);
        self.fold(|sum, value, weight, lane| {
            let value = value - grid.offset[lane];
            let miss = value - grid.step[lane] * self.levels.nearest(value * per_step[lane]);
            sum + weight * miss * miss
        })
    }

    /// Each value's level on `grid`, counted from the lowest, in the values' original order.
    pub(super) fn encode(&self, grid: &Grid<LANES>) -> [u8; TILE] {
        // Adding 2²³ leaves a small whole number in the low bits, more cheaply than a cast.
        let bias = 8_388_608.0 - self.levels.lowest;
        let per_step = grid.step.map(inverse);
        let mut encoded = [0; TILE];
        for (i, values) in self.values.iter().enumerate() {
            let levels: [f32; LANES] = from_fn(|lane| {
                let position = (values[lane] - grid.offset[lane]) * per_step[lane];
                self.levels.nearest(position) + bias
            });
            for lane in 0..LANES {
                encoded[lane * LEN + i] = levels[lane].to_bits() as u8;
            }
        }
        encoded
    }

    /// The best step for each group, with no offset. A step may be negative, which gives the
    /// group's peak the side that has one more level.
    pub(super) fn fit_symmetric(&self) -> [f32; LANES] {
        let peaks = self.fold(|so_far, value, _, _| peak([so_far, value]));
        let mut best = peaks.map(|peak| peak / self.levels.lowest);
        let mut best_gain = [0.0; LANES];
        for overshoot in SYMMETRIC_OVERSHOOTS {
            let trial = peaks.map(|peak| peak / (self.levels.lowest - overshoot));
            let sums = self.moments(&Grid::symmetric(trial));
            for lane in 0..LANES {
                let step = sums.level_by_value[lane] * inverse(sums.level_squared[lane]);
                // The error is a constant less this gain.
                let gain = step * sums.level_by_value[lane];
                if gain > best_gain[lane] {
                    (best[lane], best_gain[lane]) = (step, gain);
                }
            }
        }
        best
    }

    /// The best step and offset for each group. Steps are positive and offsets are not.
    pub(super) fn fit_affine(&self) -> Grid<LANES> {
        let low = self.fold(|low, value, _, _| if value < low { value } else { low });
        let range = self.fold(|range, value, _, lane| peak([range, value - low[lane]]));
        let total_weight = self.fold(|sum, _, weight, _| sum + weight);
        let total_value = self.fold(|sum, value, weight, _| sum + weight * value);

        let mut best = Grid {
            step: range.map(|range| range / self.levels.highest),
            offset: low,
        };
        let mut best_gain = [0.0; LANES];
        for below in AFFINE_OVERSHOOTS {
            for above in AFFINE_OVERSHOOTS {
                let step = range.map(|range| range / (self.levels.highest + below + above));
                let offset = from_fn(|lane| low[lane] + below * step[lane]);
                let sums = self.moments(&Grid { step, offset });
                for lane in 0..LANES {
                    let (step, offset) = sums.solve(lane, total_weight[lane], total_value[lane]);
                    let gain = step * sums.level_by_value[lane] + offset * total_value[lane];
                    if gain > best_gain[lane] && step > 0.0 {
                        (best.step[lane], best.offset[lane]) = (step, offset);
                        best_gain[lane] = gain;
                    }
                }
            }
        }
        best
    }
}

impl<const LANES: usize> Moments<LANES> {
    /// The least-squares step and offset of one group, keeping the offset at or below zero.
    #[inline(always)]
    fn solve(&self, lane: usize, total_weight: f32, total_value: f32) -> (f32, f32) {
        let (level, squared) = (self.level[lane], self.level_squared[lane]);
        let spread = total_weight * squared - level * level;
        let offset = (squared * total_value - level * self.level_by_value[lane]) * inverse(spread);
        // With all values on one level the spread is only rounding noise, and fixes no offset.
        let usable = offset < 0.0 && spread > 1e-4 * total_weight * squared;
        let offset = if usable { offset } else { 0.0 };
        let step = (self.level_by_value[lane] - offset * level) * inverse(squared);
        (step, offset)
    }
}
