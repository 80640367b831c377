//! What each fallback threshold would give, replayed from runs that had no fallback: an answer
//! below the threshold is replaced by the other run's answer to the same row.

use super::side::Side;
use crate::{
    Results,
    results::{Outcome, Record},
    table::Table,
    units::{counted, number, or_dash, percent, thousand},
};

const STEPS: u32 = 100;

#[derive(Debug)]
pub(super) struct Thresholds {
    pub curves: Vec<Curve>,
    /// A sentence for each reason why a side has no curve, or one without a fallback.
    pub gaps: Vec<String>,
}

#[derive(Debug)]
pub(super) struct Curve {
    /// The index of the side that answers first.
    pub first: usize,
    /// The index of its fallback. Without one, answers below the threshold are dropped.
    pub second: Option<usize>,
    pub rows: usize,
    pub points: Vec<Point>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Point {
    pub threshold: f64,
    pub share_below: f64,
    /// The accuracy of the answers that are given.
    pub accuracy: f64,
    /// The cost of an accepted request, on fully used machines.
    pub cost: Option<f64>,
}

impl Thresholds {
    pub(super) fn of(sides: &[Side]) -> Self {
        let runs = sides.iter().flat_map(|side| &side.results).enumerate();
        let fallbacks: Vec<_> = runs
            .map(|(first, run)| check_replayable(run).map(|()| fallback_for(sides, first, run)))
            .collect();
        let has_a_pair = fallbacks.iter().any(|found| matches!(found, Ok(Ok(_))));
        let (mut curves, mut gaps) = (Vec::new(), Vec::<((&str, &str), Vec<&str>)>::new());
        for (first, fallback) in fallbacks.into_iter().enumerate() {
            let gap = match fallback {
                Ok(Ok(second)) => {
                    curves.extend(curve(sides, first, Some(second)));
                    continue;
                }
                Ok(Err(reason)) if !has_a_pair => {
                    curves.extend(curve(sides, first, None));
                    ("No fallback is replayed", reason)
                }
                Ok(Err(reason)) | Err(reason) => ("No threshold table", reason),
            };
            match gaps.iter_mut().find(|(known, _)| *known == gap) {
                Some((_, labels)) => labels.push(&sides[first].label),
                None => gaps.push((gap, vec![&sides[first].label])),
            }
        }
        let sentence = |((what, reason), labels): (_, Vec<&str>)| {
            format!("{what} for {}: {reason}.", labels.join(" or "))
        };
        let gaps = gaps.into_iter().map(sentence).collect();
        Self { curves, gaps }
    }
}

impl Curve {
    pub(super) fn title(&self, sides: &[Side]) -> String {
        let (first, rows) = (&sides[self.first].label, counted(self.rows, "row"));
        match self.second.map(|second| &sides[second].label) {
            Some(second) => format!("{first}, falling back to {second} ({rows})"),
            None => format!("{first}, dropping answers below the threshold ({rows})"),
        }
    }

    pub(super) fn table(&self) -> Table {
        let shown = [0.0, 0.3, 0.5, 0.7, 0.9, 1.0];
        let points = (self.points.iter()).filter(|point| shown.contains(&point.threshold));
        let rows = points.map(|point| {
            vec![
                number(point.threshold),
                percent(point.share_below),
                percent(point.accuracy),
                or_dash(point.cost, thousand),
            ]
        });
        let head = ["Threshold", "Below it", "Accuracy", "Per 1,000 accepted"];
        Table::new(&head, rows)
    }
}

fn check_replayable(run: &Results) -> Result<(), &'static str> {
    let has_both = |record: &Record| record.right.is_some() && record.confidence.is_some();
    if run.summary.scored == 0 {
        Err("no answer was scored, as with `expect` or --expect")
    } else if run.summary.fallbacks > 0 {
        Err("a fallback replaced some answers. Run with --header 'x-drover-fallback: off'")
    } else if !run.requests.iter().any(has_both) {
        Err("the answers have no confidence, which only Drover reports")
    } else {
        Ok(())
    }
}

/// Chooses the run to replay as a fallback for `first`: of the dearer and more accurate models, the
/// cheapest that is not clearly worse than the best. The error is the first requirement that no
/// other run met.
fn fallback_for(sides: &[Side], first: usize, own: &Results) -> Result<usize, &'static str> {
    let (own_usd, own_answers) = (busy_usd(&sides[first]), sides[first].answers());
    let is_confident = |row| {
        own_answers
            .get(&row)
            .is_some_and(|r| r.confidence.is_some())
    };
    type Need<'a> = (&'a dyn Fn(&Side, &Results) -> bool, &'static str);
    let needs: [Need; 6] = [
        (
            &|_, run| run.settings.model != own.settings.model,
            "no other run is of a model with another name",
        ),
        (
            &|_, run| run.dataset.requests_sha256 == own.dataset.requests_sha256,
            "no other model had the same requests, as a fallback would",
        ),
        (
            &|_, run| run.summary.fallbacks == 0,
            "every other model's run had a fallback of its own",
        ),
        (
            &|side, _| side.answers().into_keys().any(is_confident),
            "no other model answered the same rows",
        ),
        (
            &|_, run| run.summary.accuracy > own.summary.accuracy,
            "no other model is more accurate",
        ),
        (
            &|side, _| {
                busy_usd(side)
                    .zip(own_usd)
                    .is_none_or(|(usd, own)| usd > own)
            },
            "a more accurate model costs no more, so use that alone",
        ),
    ];
    let runs = sides.iter().flat_map(|side| &side.results);
    let mut candidates: Vec<(usize, &Results)> = runs.enumerate().collect();
    for (is_met, reason) in needs {
        candidates.retain(|(index, run)| is_met(&sides[*index], run));
        if candidates.is_empty() {
            return Err(reason);
        }
    }
    let floors = (candidates.iter()).filter_map(|(_, run)| Some(run.summary.accuracy_interval?[0]));
    let floor = floors.reduce(f64::max);
    let good = (candidates.iter()).filter(|(_, run)| run.summary.accuracy >= floor);
    let usd = |index: &usize| busy_usd(&sides[*index]).unwrap_or(f64::INFINITY);
    (good.map(|(index, _)| *index))
        .min_by(|a, b| usd(a).total_cmp(&usd(b)))
        .ok_or("another run's file holds an impossible accuracy")
}

fn busy_usd(side: &Side) -> Option<f64> {
    side.offer.ok().map(|offer| offer.busy_usd())
}

fn curve(sides: &[Side], first: usize, second: Option<usize>) -> Option<Curve> {
    let is_good = |record: &Record| record.right == Some(true) && record.outcome != Outcome::Cut;
    let others = second.map(|second| sides[second].answers());
    let rows: Vec<(f64, bool, Option<bool>)> = (sides[first].answers().into_iter())
        .filter_map(|(row, record)| {
            let other = match &others {
                Some(others) => Some(is_good(others.get(&row)?)),
                None => None,
            };
            Some((record.confidence?, is_good(record), other))
        })
        .collect();
    let second_usd = second.map_or(Some(0.0), |second| busy_usd(&sides[second]));
    let prices = busy_usd(&sides[first]).zip(second_usd);
    let point = |step: u32| {
        let threshold = f64::from(step) / f64::from(STEPS);
        let (mut below, mut given, mut right) = (0.0, 0.0, 0.0);
        for (confidence, own, other) in &rows {
            let is_below = *confidence < threshold;
            let answer = if is_below { *other } else { Some(*own) };
            below += f64::from(is_below);
            given += f64::from(answer.is_some());
            right += f64::from(answer == Some(true));
        }
        let total = rows.len() as f64;
        (given > 0.0).then(|| Point {
            threshold,
            share_below: below / total,
            accuracy: right / given,
            cost: (prices.filter(|_| right > 0.0)).map(|(a, b)| (total * a + below * b) / right),
        })
    };
    (!rows.is_empty()).then(|| Curve {
        first,
        second,
        rows: rows.len(),
        points: (0..=STEPS).filter_map(point).collect(),
    })
}
