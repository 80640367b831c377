use std::time::Duration;

use super::*;
use crate::{
    Plan, Prices, Shape,
    run::simulation::{Simulation, assert_near, plan},
};

fn question(stated: &[&str], demands: &[f64]) -> Question {
    Question {
        stated: stated.iter().map(|text| text.parse().unwrap()).collect(),
        demands: demands.into(),
        on_time_share: 0.95,
        min_accuracy: None,
    }
}

fn labelled(label: &str, clients: &[usize]) -> Plan {
    Plan {
        label: label.into(),
        ..plan(Shape::Clients(clients.into()))
    }
}

/// Ten a second for $3.60 an hour. Every other answer is wrong, and less confident.
async fn small(plan: &Plan) -> Results {
    let server = Simulation::new(1, |row, reply| {
        reply.confidence = Some([0.8, 0.4][row % 2]);
        reply.text = ["yes", "no"][row % 2].into();
        100
    });
    server.run(40, plan).await
}

/// Single-spaced, so that a test need not know the columns' widths.
fn words(comparison: &Comparison) -> String {
    let text = comparison.to_string();
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[tokio::test(start_paused = true)]
async fn the_cheapest_fleet_is_made_of_whole_instances() {
    let mut plan = labelled("cpu", &[1, 20]);
    plan.instances = 2;
    let gpu = "label=gpu,hourly-usd=6,rate=100";
    let comparison = Comparison::new(vec![small(&plan).await], question(&[gpu], &[11.0, 16.0]));
    let text = words(&comparison);
    // One instance serves 5 a second for $1.80, so the fourth is dearer than the other machine.
    for wanted in [
        "cpu 40 50% 300/min 100 ms 100 ms - $1.80/h $0.20",
        "Break-even at 900/min: below it cpu is cheaper, and above it gpu (stated) is.",
        "660/min 3 × cpu 73.3% 50% $5.40/h $0.273 1 × gpu (stated), $0.303",
        "960/min 1 × gpu (stated) 16% 50% $6/h $0.208 4 × cpu, $0.25",
        "gpu (stated): its figures are stated, not measured. Its accepted share is assumed",
    ] {
        assert!(text.contains(wanted), "{wanted}\n{comparison}");
    }
    assert!(comparison.to_html().contains("Stated, not measured"));
}

#[tokio::test(start_paused = true)]
async fn a_capacity_is_found_only_by_a_run_that_reaches_it() {
    let is_found = async |slots, shape| {
        let run = Simulation::new(slots, |_, _| 100)
            .run(400, &plan(shape))
            .await;
        Side::measured(run, 0.95).capacity_doubt().is_none()
    };
    assert!(is_found(1, Shape::Sweep(1.0)).await);
    assert!(is_found(1, Shape::Rates(vec![9.5, 40.0])).await);
    assert!(is_found(1, Shape::Clients(vec![1, 2])).await);
    assert!(!is_found(1, Shape::Rates(vec![1.0, 2.0])).await);
    assert!(!is_found(1, Shape::Rates(vec![1.0, 40.0])).await);
    assert!(!is_found(4, Shape::Clients(vec![1, 2])).await);
}

#[tokio::test(start_paused = true)]
async fn a_paid_api_costs_the_same_at_any_demand() {
    let mut api = labelled("api", &[1]);
    api.prices = Prices {
        input_usd_per_million: Some(4.0),
        output_usd_per_million: Some(10.0),
        ..Prices::default()
    };
    let runs = vec![small(&api).await, small(&labelled("cpu", &[1])).await];
    let text = words(&Comparison::new(runs, question(&[], &[1.0])));
    // A request costs the API's user what half a second of the machine does.
    assert!(
        text.contains("Break-even at 120/min: below it api"),
        "{text}"
    );
    assert!(
        text.contains("60/min api - 50% $1.80/h $1 1 × cpu, $2"),
        "{text}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_threshold_is_replayed_from_both_runs_answers() {
    let large = Simulation::new(1, |_, _| 1000);
    let large = large.run(40, &labelled("large", &[1])).await;
    let runs = vec![large, small(&labelled("small", &[1])).await];
    let comparison = Comparison::new(runs.clone(), question(&[], &[]));
    let [curve] = &comparison.thresholds.curves[..] else {
        panic!("{comparison}");
    };
    assert_eq!((curve.first, curve.second, curve.rows), (1, Some(0), 40));
    for (step, accuracy, cost) in [(40, 0.5, 2e-4), (41, 1.0, 6e-4), (81, 1.0, 11e-4)] {
        assert_near(curve.points[step].accuracy, accuracy);
        assert_near(curve.points[step].cost.unwrap(), cost);
    }
    assert_eq!(comparison.to_html().matches("<svg").count(), 4);
    assert!(words(&comparison).contains("× small"));
    let mut strict = question(&[], &[]);
    strict.min_accuracy = Some(0.6);
    let text = words(&Comparison::new(runs, strict));
    assert!(!text.contains("× small") && text.contains("small is under 60% accurate"));
}

#[tokio::test(start_paused = true)]
async fn a_side_without_a_cost_says_why() {
    let mut unpriced = labelled("a", &[1]);
    unpriced.prices = Prices::default();
    let failing = Simulation::new(1, |_, reply| reply.error.insert("down".into()).len() as u64);
    let failed = failing.run(40, &labelled("a", &[1])).await;
    let comparison = Comparison::new(vec![failed, small(&unpriced).await], question(&[], &[]));
    let page = comparison.to_html();
    assert!(page.contains("a has no cost curve: at no load was it 95% on time"));
    assert!(page.contains("a (2) has no cost curve: its run has no price"));
    assert!(!page.contains("NaN") && !page.contains("The cheapest fleet"));
}

#[tokio::test(start_paused = true)]
async fn other_data_deadlines_or_scoring_are_refused() {
    let mut plan = labelled("a", &[1]);
    let base = small(&plan).await;
    let differs = |other: &Results| difference(&base, other).unwrap_or_default();
    assert_eq!(differs(&small(&labelled("b", &[2])).await), "");
    let fewer = Simulation::new(1, |_, _| 2).run(39, &plan).await;
    assert!(differs(&fewer).starts_with("their data differs"));
    let mut lenient = base.clone();
    lenient.dataset.scoring.ignore_case = true;
    assert!(differs(&lenient).starts_with("their scoring differs"));
    let mut relabelled = base.clone();
    relabelled.dataset.expectations_sha256 = "other".into();
    assert!(differs(&relabelled).starts_with("their scoring differs"));
    plan.deadline = Some(Duration::from_secs(2));
    let wanted = "their deadlines differ: a deadline of 1 s, and a deadline of 2 s";
    assert_eq!(differs(&small(&plan).await), wanted);
}

#[tokio::test(start_paused = true)]
async fn labels_stay_text() {
    let mut run = small(&labelled("<i a=\"\x1b[2J", &[1])).await;
    run.dataset.name = "<i>".into();
    run.warnings.push("<i>\x1b".into());
    let comparison = Comparison::new(vec![run], question(&["label=<i>,hourly-usd=1,rate=1"], &[]));
    let page = comparison.to_html();
    assert!(!page.contains("<i") && page.contains("&lt;i a=&quot;"));
    assert!(!comparison.to_string().contains('\x1b'));
}

#[test]
fn a_stated_side_needs_both_its_price_and_its_rate() {
    for bad in [
        "",
        "hourly-usd=1",
        "rate=1",
        "hourly-usd=1,rate=1,rate=2",
        "hourly-usd=1,speed=1",
    ] {
        assert!(bad.parse::<Stated>().is_err(), "{bad}");
    }
}
