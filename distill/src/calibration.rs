//! Chooses the threshold of confidence, so that the promise holds.
//!
//! The search is fixed-sequence testing. Thresholds are tested from strict to lax, each by an exact
//! binomial test on the calibration rows, and the search stops at the first that fails. Any false
//! promise must pass the first threshold whose true accuracy is too low, which happens at most one
//! time in twenty however many thresholds there are. That needs the sequence to be fixed without the
//! calibration rows, so it comes from the training rows' leave-one-out predictions: the forecast.

use crate::{binomial, split};

/// The thresholds are about this many quantiles of the forecast's confidences.
const THRESHOLDS: usize = 400;
/// The share of texts like the examples that the check for unfamiliar input may pass on.
const UNFAMILIAR_SHARE: f64 = 0.0075;
/// An estimate of the rows needed aims to fail no more often than this.
const PLANNED_FAILURE: f64 = 0.2;

/// A text whose label the head did not learn from.
#[derive(Clone, Copy)]
pub(crate) struct Case {
    /// `None` if the text is passed on at any threshold.
    pub confidence: Option<f32>,
    pub is_right: bool,
}

/// What one threshold does with some cases.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Point {
    pub threshold: f32,
    pub answered: usize,
    pub right: usize,
    /// The errors that the answers' own probabilities foretell.
    expected_errors: f64,
}

/// The same thresholds, from strict to lax, on both parts of the examples.
pub(crate) struct Calibration {
    forecast: Vec<Point>,
    forecast_rows: usize,
    pub points: Vec<Point>,
    pub rows: usize,
}

/// The least similarity that counts as familiar, from each training text's to its nearest other.
pub(crate) fn min_similarity(mut similarities: Vec<f32>) -> f32 {
    similarities.sort_by(f32::total_cmp);
    // Never the very lowest, which one stray row would set.
    let rank = ((similarities.len() as f64 * UNFAMILIAR_SHARE) as usize).max(2);
    (similarities.get(rank - 1).copied()).unwrap_or(0.0)
}

impl Calibration {
    pub(crate) fn new(forecast: &[Case], cases: &[Case]) -> Self {
        let mut confidences: Vec<f32> = forecast.iter().filter_map(|it| it.confidence).collect();
        confidences.sort_by(|a, b| b.total_cmp(a));
        let step = confidences.len().div_ceil(THRESHOLDS).max(1);
        // The last threshold answers all that is familiar.
        let mut thresholds: Vec<f32> = confidences.into_iter().step_by(step).chain([0.0]).collect();
        thresholds.dedup();
        let points = |cases| thresholds.iter().map(|&at| Point::new(at, cases)).collect();
        Self {
            forecast: points(forecast),
            forecast_rows: forecast.len(),
            points: points(cases),
            rows: cases.len(),
        }
    }

    /// The laxest threshold that keeps the promise with a margin, or else the laxest that keeps it.
    /// Every threshold that the search passes is valid, but the last is right at the bound, where a
    /// sample of real traffic often falls just short.
    pub(crate) fn search(&self, target: f64) -> Option<Point> {
        // The strictest thresholds answer too few rows to prove anything, and would end the search
        // at once. So it starts where the forecast says that a test is least likely to fail.
        let failure = |point: &Point| {
            let share = point.answered as f64 / self.forecast_rows as f64;
            chance_of_failure(self.rows, share, point.error_rate(), target)
        };
        let failures = self.forecast.iter().map(failure).enumerate();
        let (start, _) = failures.rev().min_by(|a, b| a.1.total_cmp(&b.1))?;
        let passes = |point: &&Point| binomial::proves(point.right, point.answered, target);
        let passed = || self.points[start..].iter().take_while(passes);
        let has_margin =
            |point: &&Point| binomial::proves_with_margin(point.right, point.answered, target);
        (passed().filter(has_margin).last())
            .or_else(|| passed().last())
            .copied()
    }

    /// The highest whole percentage below `target`, and from 50, that can be promised.
    pub(crate) fn best_below(&self, target: f64) -> Option<(f64, Point)> {
        let lower = (50..100).rev().map(|percent| f64::from(percent) / 100.0);
        (lower.filter(|lower| *lower < target)).find_map(|lower| Some((lower, self.search(lower)?)))
    }

    /// About how many distinct texts in all would be enough for `target`, if the head got no
    /// better. It is more than the `distinct` that there are now, or `None` if no number would do.
    pub(crate) fn rows_needed(&self, distinct: usize, target: f64) -> Option<usize> {
        let all = self.rows + self.forecast_rows;
        let pooled = self.points.iter().zip(&self.forecast).map(|(a, b)| Point {
            threshold: a.threshold,
            answered: a.answered + b.answered,
            right: a.right + b.right,
            expected_errors: a.expected_errors + b.expected_errors,
        });
        // A threshold that answers less than a tenth rests on too few rows, and saves too little.
        let pooled: Vec<Point> = pooled.filter(|it| it.answered * 10 >= all).collect();
        let is_enough = |rows: &usize| {
            pooled
                .iter()
                .step_by(pooled.len().div_ceil(20).max(1))
                .any(|point| {
                    let (count, share) = (
                        split::calibration_rows(*rows),
                        point.answered as f64 / all as f64,
                    );
                    chance_of_failure(count, share, point.error_rate(), target) <= PLANNED_FAILURE
                })
        };
        let grow = |rows: &usize| Some(rows + rows / 10 + 10);
        let sizes = std::iter::successors(grow(&distinct), grow);
        sizes
            .take_while(|&rows| rows <= split::MOST_ROWS)
            .find(is_enough)
    }
}

/// For a threshold that answers about `share` of `rows`. The chance jumps with the count of
/// answers, which is itself random, so this is the mean over some likely counts.
fn chance_of_failure(rows: usize, share: f64, error_rate: f64, target: f64) -> f64 {
    let mean = rows as f64 * share;
    // The share is an estimate too, which about doubles the variance.
    let deviation = (2.0 * mean * (1.0 - share)).sqrt();
    let chances = [-1.5, -0.5, 0.5, 1.5].map(|steps| {
        let count = ((mean + steps * deviation) as usize).min(rows);
        binomial::chance_of_failure(count, error_rate, target)
    });
    chances.iter().sum::<f64>() / chances.len() as f64
}

impl Point {
    fn new(threshold: f32, cases: &[Case]) -> Self {
        let mut point = Self {
            threshold,
            ..Self::default()
        };
        for case in cases {
            if let Some(confidence) = case.confidence.filter(|&it| it >= threshold) {
                point.answered += 1;
                point.right += usize::from(case.is_right);
                point.expected_errors += 1.0 - f64::from(confidence);
            }
        }
        point
    }

    pub(crate) fn accuracy(&self) -> f64 {
        self.right as f64 / self.answered.max(1) as f64
    }

    pub(crate) fn lower_bound(&self) -> f64 {
        binomial::lower_bound(self.right, self.answered)
    }

    /// A cautious estimate. A count of few errors is noisy, so the expected errors steady it.
    fn error_rate(&self) -> f64 {
        let errors = (self.answered - self.right) as f64;
        (0.75 * errors + 0.25 * self.expected_errors + 0.5) / (self.answered + 1) as f64
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::SmallRng};

    use super::*;

    /// Confidence is uniform from 0.5 to 1, and a world gives the chance of an error at each.
    type World = fn(f64) -> f64;

    fn draw(world: World, count: usize, rng: &mut SmallRng) -> Vec<Case> {
        let case = |_| {
            let confidence: f32 = rng.random_range(0.5..1.0);
            Case {
                confidence: rng.random_bool(0.99).then_some(confidence),
                is_right: !rng.random_bool(world(confidence.into())),
            }
        };
        (0..count).map(case).collect()
    }

    fn true_accuracy(world: World, threshold: f32) -> f64 {
        let from = f64::from(threshold).max(0.5);
        let errors =
            (0..1000).map(|step| world(from + (1.0 - from) * (f64::from(step) + 0.5) / 1e3));
        1.0 - errors.sum::<f64>() / 1e3
    }

    #[test]
    fn at_most_one_promise_in_twenty_is_false() {
        let worlds: [(World, usize); 3] = [
            // Errors grow as confidence falls, and nearly every split should give a student.
            (|confidence| 4.0 * (1.0 - confidence).powi(3), 340),
            // Every threshold just misses the target: the worst case for a search over many.
            (|_| 0.101, 0),
            // The surest answers are the worst.
            (|confidence| if confidence > 0.9 { 0.2 } else { 0.077 }, 0),
        ];
        for (seed, (world, least_made)) in (0..).zip(worlds) {
            let mut rng = SmallRng::seed_from_u64(seed);
            let thresholds = (0..400).filter_map(|_| {
                let (forecast, cases) = (draw(world, 60, &mut rng), draw(world, 300, &mut rng));
                Some(Calibration::new(&forecast, &cases).search(0.9)?.threshold)
            });
            let made: Vec<f64> = thresholds.map(|at| true_accuracy(world, at)).collect();
            let broken = made.iter().filter(|&&accuracy| accuracy < 0.9).count();
            // 20 are expected at worst, and more than 30 would have a chance of 1%.
            assert!(broken <= 30, "world {seed}: {broken} of 400 were false");
            assert!(made.len() >= least_made, "world {seed}: {}", made.len());
        }
    }

    #[test]
    fn a_head_that_is_good_enough_answers_all_that_is_familiar() {
        let mut rng = SmallRng::seed_from_u64(1);
        let world: World = |_| 0.005;
        let (forecast, cases) = (draw(world, 300, &mut rng), draw(world, 320, &mut rng));
        let point = Calibration::new(&forecast, &cases).search(0.95).unwrap();
        assert_eq!(point.threshold, 0.0);
    }

    #[test]
    fn the_threshold_keeps_a_margin_where_the_rows_allow_one() {
        // Of 2,000 answers, the least confident 200 are wrong every other time.
        let case = |n: u16| Case {
            confidence: Some(1.0 - f32::from(n) / 4000.0),
            is_right: n < 1800 || n % 2 == 1,
        };
        let cases: Vec<Case> = (0..2000).map(case).collect();
        let point = Calibration::new(&cases, &cases).search(0.98).unwrap();
        // By the binomial sum, 26 errors in 1,851 pass at 95%, and 23 in 1,846 are the most at 99%.
        assert_eq!((point.answered, point.right), (1846, 1823));
    }

    #[test]
    fn too_few_rows_say_what_would_do() {
        let case = |is_right| Case {
            confidence: Some(0.999),
            is_right,
        };
        let perfect = Calibration::new(&[case(true); 40], &[case(true); 40]);
        assert_eq!(perfect.search(0.95), None);
        // 0.05 to the power of 1/40 is 0.928.
        assert_eq!(perfect.best_below(0.95).unwrap().0, 0.92);
        assert!((118..=240).contains(&perfect.rows_needed(80, 0.95).unwrap()));
        // Texts that are too long, or that a teacher gave no label, are in neither part.
        assert!(perfect.rows_needed(300, 0.95).unwrap() > 300);

        let noisy: Vec<Case> = (0..500).map(|n| case(n % 8 > 0)).collect();
        assert_eq!(
            Calibration::new(&noisy, &noisy).rows_needed(1000, 0.95),
            None
        );
    }
}
