//! Exact one-sided binomial bounds (Clopper and Pearson) at 95% confidence.

use special::Beta;

/// The chance, over the draw of the calibration rows, that a promise is false.
const RISK: f64 = 0.05;
/// The stricter risk at which a threshold has room to spare.
const SMALL_RISK: f64 = 0.01;

/// The chance of `hits` or more in `count` tries that each hit at `rate`.
fn chance_of_at_least(hits: usize, count: usize, rate: f64) -> f64 {
    if hits == 0 {
        return 1.0;
    }
    let (a, b) = (hits as f64, (count - hits + 1) as f64);
    rate.clamp(0.0, 1.0).inc_beta(a, b, a.ln_beta(b))
}

/// Whether so many right answers show that the accuracy is at least `target`.
pub(crate) fn proves(right: usize, count: usize, target: f64) -> bool {
    chance_of_at_least(right, count, target) <= RISK
}

/// Whether they show it even with 99% confidence.
pub(crate) fn proves_with_margin(right: usize, count: usize, target: f64) -> bool {
    chance_of_at_least(right, count, target) <= SMALL_RISK
}

/// The highest accuracy that so many right answers show.
pub(crate) fn lower_bound(right: usize, count: usize) -> f64 {
    if right == 0 {
        return 0.0;
    }
    let (a, b) = (right as f64, (count - right + 1) as f64);
    RISK.inv_inc_beta(a, b, a.ln_beta(b))
}

/// The fewest answers that can show `target`, if all are right.
pub(crate) fn fewest_answers(target: f64) -> usize {
    (RISK.ln() / target.ln()).ceil() as usize
}

/// The chance that `count` answers, each wrong at `error_rate`, fail to show `target`.
pub(crate) fn chance_of_failure(count: usize, error_rate: f64, target: f64) -> f64 {
    // Bisects for the fewest errors that are too many.
    let (mut allowed, mut too_many) = (0, count);
    if !proves(count, count, target) {
        return 1.0;
    }
    while too_many - allowed > 1 {
        let middle = (allowed + too_many) / 2;
        match proves(count - middle, count, target) {
            true => allowed = middle,
            false => too_many = middle,
        }
    }
    chance_of_at_least(too_many, count, error_rate)
}

#[test]
fn bounds_are_those_of_scipy() {
    // scipy.stats.beta.ppf(0.05, right, count - right + 1)
    for (right, count, bound) in [
        (59, 59, 0.950_492),
        (7, 10, 0.393_376),
        (1830, 1900, 0.955_234),
        (9900, 10000, 0.988_203),
    ] {
        assert!((lower_bound(right, count) - bound).abs() < 1e-6, "{right}");
        assert!(proves(right, count, bound - 1e-5) && !proves(right, count, bound + 1e-5));
    }
    assert_eq!([lower_bound(0, 0), lower_bound(0, 9)], [0.0; 2]);
    assert!(!proves(0, 0, 0.5));
    assert_eq!([0.95, 0.98, 0.99].map(fewest_answers), [59, 149, 299]);
    // 100 answers allow one error: scipy.stats.binom.sf(1, 100, 0.01).
    assert!((chance_of_failure(100, 0.01, 0.95) - 0.264_238).abs() < 1e-6);
}
