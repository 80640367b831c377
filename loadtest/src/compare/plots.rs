//! What each of the page's charts shows. `None` means that there is nothing to draw.

use super::{
    Comparison,
    cost_model::CostModel,
    threshold::{Curve, Point},
};
use crate::{
    report::{Axis, Chart, Series},
    results::{Load, Stage},
    units::{dollars, number, per_minute, percent, seconds},
};

const WIDE: f64 = 1000.0;
const NARROW: f64 = 490.0;
const SAMPLES: u32 = 200;
/// How many steps of a cost curve are drawn. Later ones are narrower than a line.
const STEPS_DRAWN: usize = 100;
const COST_TITLE: &str = "Cost of 1,000 accepted requests";

impl Comparison {
    pub(super) fn cost_chart(&self) -> Option<Chart> {
        let (range, offers) = (self.demand_range(), self.contenders());
        let series: Vec<Series> = (offers.iter())
            .map(|(index, side, offer)| Series {
                side: *index,
                is_dashed: side.is_stated(),
                points: cost_line(offer, range),
                floor: (side.capacity_doubt())
                    .map_or(Vec::new(), |_| cost_line(&offer.at_best(), range)),
                ..Series::default()
            })
            .collect();
        let demands = range.into_iter().map(|rate| rate * 60.0);
        let x = Axis::log("Demand, in requests a minute", demands, number)?;
        let y = Axis::log(COST_TITLE, heights(&series), dollars)?;
        // The first demand at which the cheapest side of all is known to change.
        let cost = |offer: &CostModel| offer.cost_at(range[0]);
        let (leader, ..) = offers
            .iter()
            .min_by(|a, b| cost(&a.2).total_cmp(&cost(&b.2)))?;
        let rule = (self
            .verdicts
            .iter()
            .filter(|verdict| verdict.sides.contains(leader)))
        .filter_map(|verdict| verdict.break_even)
        .min_by(|a, b| a.0.total_cmp(&b.0))
        .filter(|(demand, is_sure)| *is_sure && (range[0]..range[1]).contains(demand))
        .map(|(demand, _)| (demand * 60.0, format!("break-even, {}", per_minute(demand))));
        let x = (x, rule.into_iter().collect());
        Some(Chart::new(WIDE, x, (y, Vec::new()), series))
    }

    pub(super) fn latency_chart(&self) -> Option<Chart> {
        let mut series = Vec::new();
        for (index, (side, run)) in self.runs().enumerate() {
            let mut stages: Vec<&Stage> = run.stages.iter().collect();
            stages.sort_by(|a, b| order(a).total_cmp(&order(b)));
            for (name, is_dashed) in [("p50", false), ("p95", true)] {
                let dot = |stage: &&Stage| {
                    let latency = stage.summary.latency()?;
                    let time = if is_dashed { latency.p95 } else { latency.p50 };
                    let (label, load) = (&side.label, stage.load.describe());
                    let text = format!("{label} at {load}: {name} {}", seconds(time));
                    Some((rate(stage) * 60.0, time, text))
                };
                let dots: Vec<_> = stages.iter().filter_map(dot).collect();
                series.push(Series {
                    side: index,
                    is_dashed,
                    points: dots.iter().map(|(x, y, _)| (*x, *y)).collect(),
                    dots,
                    ..Series::default()
                });
            }
        }
        let deadline = self.runs().next()?.1.settings.deadline_seconds;
        let loads = series.iter().flat_map(|s| &s.points).map(|point| point.0);
        let x = Axis::log("Load, in requests a minute", loads, number)?;
        let times = heights(&series).chain(deadline.map(|deadline| deadline * 1.1));
        let y = Axis::log("Time to the whole answer", times, seconds)?;
        let rule = deadline.map(|time| (time, format!("deadline, {}", seconds(time))));
        let y = (y, rule.into_iter().collect());
        Some(Chart::new(WIDE, (x, Vec::new()), y, series))
    }

    /// The charts of accuracy and of cost against the threshold.
    pub(super) fn threshold_charts(curve: &Curve) -> Vec<Chart> {
        let chart = |y: Option<Axis>, value: fn(&Point) -> Option<f64>| {
            let points = curve.points.iter();
            let series = Series {
                side: curve.first,
                points: (points.filter_map(|p| Some((p.threshold, value(p)?)))).collect(),
                ..Series::default()
            };
            let x = Axis::linear("Least confidence (min_confidence)", 1.0, number)?;
            Some(Chart::new(NARROW, (x, vec![]), (y?, vec![]), vec![series]))
        };
        let cost = |point: &Point| Some(point.cost? * 1000.0);
        let dearest = curve.points.iter().filter_map(cost).fold(0.0, f64::max);
        let charts = [
            chart(Axis::linear("Accuracy", 1.0, percent), |p| Some(p.accuracy)),
            chart(Axis::linear(COST_TITLE, dearest, dollars), cost),
        ];
        charts.into_iter().flatten().collect()
    }
}

/// A cost curve's points: evenly spaced, and on both sides of each step so that it is drawn
/// upright.
fn cost_line(offer: &CostModel, [low, high]: [f64; 2]) -> Vec<(f64, f64)> {
    let even = (0..=SAMPLES).map(|n| low * (high / low).powf(f64::from(n) / f64::from(SAMPLES)));
    let steps = offer.steps(high).take(STEPS_DRAWN);
    let mut demands: Vec<f64> = (steps.flat_map(|step| [step, step * (1.0 + 1e-6)]))
        .filter(|demand| (low..high).contains(demand))
        .chain(even)
        .collect();
    demands.sort_by(f64::total_cmp);
    let point = |demand: f64| (demand * 60.0, offer.cost_at(demand) * 1000.0);
    demands.into_iter().map(point).collect()
}

fn heights(series: &[Series]) -> impl Iterator<Item = f64> {
    series.iter().flat_map(|s| &s.points).map(|point| point.1)
}

fn rate(stage: &Stage) -> f64 {
    match stage.load {
        Load::Rate { rate, .. } => rate,
        Load::Concurrency { .. } => stage.summary.per_second(),
    }
}

fn order(stage: &Stage) -> f64 {
    match stage.load {
        Load::Rate { rate, .. } => rate,
        Load::Concurrency { concurrency } => concurrency as f64,
    }
}
