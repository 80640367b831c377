//! The report as one HTML page, with no script and nothing to fetch.

use drover_loadtest::report::{Axis, Chart, Series, percent, render};
use serde_json::json;

use super::{Report, bound, capitalized, exact_percent, measure, promise_lines, share};
use crate::calibration::Point;

impl Report {
    /// The page. It names labels and line numbers, and holds no example's text.
    pub fn to_html(&self) -> String {
        let promise = &self.description.promise;
        let cards = self.chosen.map(|point| {
            json!([
                [
                    "Answered",
                    share(point.answered, self.calibration.rows),
                    "The rest goes to the fallback."
                ],
                [
                    capitalized(measure(promise)),
                    percent(point.accuracy()),
                    "On the texts that it answered."
                ],
                [
                    "Lower bound",
                    bound(point.lower_bound()),
                    "Exact binomial, at 95% confidence."
                ],
            ])
        });
        let context = json!({
            "version": env!("CARGO_PKG_VERSION"),
            "dataset": self.dataset,
            "measure": measure(promise),
            "cards": cards,
            "promise": self.chosen.map(|_| promise_lines(promise)),
            "shortfall": self.chosen.is_none().then(|| self.shortfall()),
            "curve": self.curve(),
            "trade": self.trade(),
            "labels": self.worst_labels(usize::MAX),
            "notes": Vec::from_iter(self.warnings.iter().chain(&self.cautions)),
        });
        render(include_str!("page.html"), &context)
    }

    /// How often the answers are right, against the share of texts that are answered.
    fn curve(&self) -> Option<Chart> {
        let (rows, points) = (self.calibration.rows, &self.calibration.points);
        let points: Vec<&Point> = points
            .iter()
            .filter(|it| it.answered * 20 >= rows.max(1))
            .collect();
        let across = |point: &Point| point.answered as f64 / rows as f64;
        let line =
            |height: fn(&Point) -> f64| points.iter().map(|it| (across(it), height(it))).collect();
        let dot = |point: &Point| {
            let text = format!("Threshold {:.3}", point.threshold);
            (across(point), point.accuracy(), text)
        };
        let series = Series {
            points: line(Point::accuracy),
            floor: line(Point::lower_bound),
            dots: self.chosen.iter().map(dot).collect(),
            ..Series::default()
        };
        let title = match self.description.promise.teacher {
            Some(_) => "Agreement with the teacher",
            None => "Accuracy",
        };
        let least = points.last()?.lower_bound().min(self.target) - 0.005;
        let x = Axis::linear("Share of texts answered (coverage)", 1.0, percent)?;
        let y = Axis::up_to_one(title, least.max(0.0), percent)?;
        let target = (
            self.target,
            format!("Target {}", exact_percent(self.target)),
        );
        Some(Chart::new(
            1000.0,
            (x, Vec::new()),
            (y, vec![target]),
            vec![series],
        ))
    }
}
