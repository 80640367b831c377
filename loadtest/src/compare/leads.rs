//! Which of two offers is the cheaper at each demand, as far as their measurements show.

use super::cost_model::CostModel;

/// The highest demand considered, in requests a second. The leader there is taken to stay ahead.
const HIGHEST_DEMAND: f64 = 1e12;
/// Costs or demands that differ by less than this share are equal.
pub(super) const ROUNDING: f64 = 1e-9;

/// Which of two offers is cheaper at some demand.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Lead {
    First,
    Second,
    Tie,
    /// It depends on a capacity that was not found.
    Unknown,
}

/// Which offer is cheaper at `demand`. One leads only if it beats the other's best case.
fn lead_at(first: &CostModel, second: &CostModel, demand: f64) -> Lead {
    let cost = |offer: &CostModel| {
        let (fixed, flat) = offer.terms(demand);
        fixed / demand + flat
    };
    let [a, b] = [first, second].map(|offer| cost(&offer.at_best())..=cost(offer));
    let is_below = |x: &f64, y: &f64| *x < y * (1.0 - ROUNDING);
    if is_below(a.end(), b.start()) {
        Lead::First
    } else if is_below(b.end(), a.start()) {
        Lead::Second
    } else if is_below(a.start(), b.end()) || is_below(b.start(), a.end()) {
        Lead::Unknown
    } else {
        Lead::Tie
    }
}

/// Each change of leader, with the demand from which it holds. The first holds from 0, and the last
/// for all higher demands.
pub(super) fn leads(first: &CostModel, second: &CostModel) -> Vec<(f64, Lead)> {
    let rivals = [[*first, second.at_best()], [first.at_best(), *second]];
    let steps = (rivals.iter().flatten()).flat_map(|offer| offer.steps(HIGHEST_DEMAND));
    let mut edges: Vec<f64> = steps.chain([0.0, HIGHEST_DEMAND]).collect();
    // Between two steps, two costs cross once at most.
    let crossing = |(from, to): (f64, f64), pair: [CostModel; 2]| {
        let [a, b] = pair.map(|offer| offer.terms(from.midpoint(to)));
        Some((a.0 - b.0) / (b.1 - a.1)).filter(|demand| (from..to).contains(demand))
    };
    for stretch in stretches(edges.clone()) {
        edges.extend(rivals.iter().filter_map(|pair| crossing(stretch, *pair)));
    }
    let lead = |(from, to): (f64, f64)| (from, lead_at(first, second, from.midpoint(to)));
    let mut leads: Vec<_> = stretches(edges).into_iter().map(lead).collect();
    leads.dedup_by_key(|(_, lead)| *lead);
    leads
}

fn stretches(mut edges: Vec<f64>) -> Vec<(f64, f64)> {
    edges.sort_by(f64::total_cmp);
    let pairs = edges.windows(2).map(|pair| (pair[0], pair[1]));
    (pairs.filter(|(from, to)| *to > from * (1.0 + ROUNDING))).collect()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::{Lead::*, *};

    fn machine(capacity: f64, hourly_usd: f64) -> CostModel {
        CostModel {
            capacity,
            ceiling: capacity,
            hourly_usd,
            metered_usd: 0.0,
            accepted_share: 1.0,
        }
    }

    #[test]
    fn a_large_machine_wins_once_enough_small_ones_cost_more() {
        // Three small ones cost 0.90 and four cost 1.20.
        let (small, large) = (machine(2.0, 0.3), machine(50.0, 1.0));
        assert_eq!(leads(&small, &large), [(0.0, First), (6.0, Second)]);
        assert_eq!(leads(&small, &small), [(0.0, Tie)]);
    }

    #[test]
    fn a_break_even_is_found_however_many_instances_it_takes() {
        let found = leads(&machine(1.0, 1e-6), &machine(1e8, 1.0));
        assert_eq!((found[1].0.round(), found.len()), (1e6, 2));
    }

    #[test]
    fn a_machine_passes_an_api_where_the_bills_are_equal() {
        let api = CostModel {
            metered_usd: 0.0001,
            ..machine(f64::INFINITY, 0.0)
        };
        let found = leads(&api, &machine(1.5, 0.36)).into_iter();
        let found: Vec<_> = found.map(|(at, lead)| ((at * 1e6).round(), lead)).collect();
        // 0.36 an hour buys 3,600 requests. The second machine pays for itself at twice that.
        let wanted = [(0.0, First), (1e6, Second), (1.5e6, First), (2e6, Second)];
        assert_eq!(found, wanted);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 24,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_lead_is_known_just_when_it_holds_at_any_capacity_that_is_possible(
            offers in prop::array::uniform2((
                0.1..20.0,
                prop::sample::select(vec![1.0, 1.5, f64::INFINITY]),
                0.05..2.0,
                0.0..1e-4,
                0.3..1.0,
            )),
        ) {
            let [a, b] = offers.map(|(capacity, room, hourly_usd, metered_usd, accepted_share)| {
                CostModel { capacity, ceiling: capacity * room, hourly_usd, metered_usd, accepted_share }
            });
            let found = leads(&a, &b);
            for demand in (0..950).map(|step| 1e-3 * 1.014f64.powi(step)) {
                let wins = |x: &CostModel, y: &CostModel| x.cost_at(demand) < y.at_best().cost_at(demand);
                let lead = found[found.partition_point(|(from, _)| *from < demand) - 1].1;
                prop_assert_eq!([lead == First, lead == Second], [wins(&a, &b), wins(&b, &a)]);
            }
        }
    }
}
