//! 95% confidence intervals for sampling error.

const Z: f64 = 1.959_964;

/// Wilson's interval for a share, which stays sound near 0 and 1. `total` is above 0.
pub(super) fn share(share: f64, total: usize) -> [f64; 2] {
    let total = total as f64;
    let pull = Z * Z / total;
    let spread = Z * (share * (1.0 - share) / total + pull / (4.0 * total)).sqrt();
    [-spread, spread].map(|step| ((share + pull / 2.0 + step) / (1.0 + pull)).clamp(0.0, 1.0))
}

/// The interval of the cost of an accepted request. `costs` has an entry for each request, and
/// `accepted` is above 0. The errors of the mean cost and of the accepted share are added in
/// quadrature, on a log scale.
pub(super) fn cost(costs: &[f64], accepted: usize) -> [f64; 2] {
    let (count, sum) = (costs.len() as f64, costs.iter().sum::<f64>());
    if sum <= 0.0 {
        return [0.0; 2];
    }
    let mean = sum / count;
    let squares: f64 = costs.iter().map(|cost| (cost / mean - 1.0).powi(2)).sum();
    let cost_doubt = Z * (squares / (count - 1.0).max(1.0) / count).sqrt();
    let factor = |bound: f64| {
        (bound * count / accepted as f64)
            .ln()
            .hypot(cost_doubt)
            .exp()
    };
    let [fewest, most] = share(accepted as f64 / count, costs.len());
    let estimate = sum / accepted as f64;
    [estimate / factor(most), estimate * factor(fewest)]
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::SmallRng};

    #[test]
    fn a_share_matches_newcombes_worked_example() {
        // Statistics in Medicine 17 (1998): 81 of 263 gives 0.2553 to 0.3662.
        let bounds = super::share(81.0 / 263.0, 263).map(|bound| (bound * 1e4).round());
        assert_eq!(bounds, [2553.0, 3662.0]);
    }

    #[test]
    fn the_cost_interval_holds_the_true_cost_95_times_in_100() {
        let mut rng = SmallRng::seed_from_u64(1);
        for share in [0.3, 0.85, 0.99] {
            let covers = |_: &u32| {
                let costs: Vec<f64> = (0..100).map(|_| rng.random_range(0.0..2.0)).collect();
                let accepted = (0..100).filter(|_| rng.random_bool(share)).count();
                let [low, high] = super::cost(&costs, accepted);
                (low..=high).contains(&(1.0 / share))
            };
            let covered = (0..1000).filter(covers).count();
            assert!((925..=975).contains(&covered), "{covered} at {share}");
        }
    }
}
