//! Lays out a line chart. The page's template draws it, and escapes its text.

use serde::Serialize;

const HEIGHT: f64 = 320.0;
const LEFT: f64 = 68.0;
const RIGHT: f64 = 30.0;
const TOP: f64 = 30.0;
const BOTTOM: f64 = 48.0;

/// An axis with its ticks.
pub struct Axis {
    title: &'static str,
    is_log: bool,
    ends: [f64; 2],
    ticks: Vec<f64>,
    show: fn(f64) -> String,
}

/// The values of one line.
#[derive(Default)]
pub struct Series {
    /// The side whose colour it takes.
    pub side: usize,
    /// Whether the line is dashed.
    pub is_dashed: bool,
    /// Each point, across and up.
    pub points: Vec<(f64, f64)>,
    /// The least that the values might be. The space between this and `points` is shaded.
    pub floor: Vec<(f64, f64)>,
    /// Points that get a dot, each with its tooltip.
    pub dots: Vec<(f64, f64, String)>,
}

/// A chart in the coordinates of its picture.
#[derive(Serialize)]
pub struct Chart {
    width: f64,
    height: f64,
    left: f64,
    right: f64,
    top: f64,
    bottom: f64,
    x_title: &'static str,
    y_title: &'static str,
    x_ticks: Vec<Mark>,
    y_ticks: Vec<Mark>,
    x_rules: Vec<Mark>,
    y_rules: Vec<Mark>,
    lines: Vec<Line>,
}

#[derive(Serialize)]
struct Mark {
    at: f64,
    text: String,
}

#[derive(Serialize)]
struct Line {
    side: usize,
    is_dashed: bool,
    points: String,
    shade: Option<String>,
    dots: Vec<(f64, f64, String)>,
}

impl Axis {
    /// Spans the values that are above zero, from one round number to another.
    pub fn log(
        title: &'static str,
        values: impl Iterator<Item = f64>,
        show: fn(f64) -> String,
    ) -> Option<Self> {
        let values: Vec<f64> = values.filter(|v| (1e-15..1e15).contains(v)).collect();
        let least = values.iter().copied().reduce(f64::min)?;
        let most = values.iter().copied().fold(least * 1.5, f64::max);
        let steps: &[f64] = match most / least {
            ..4.0 => &[1.0, 1.5, 2.0, 3.0, 4.0, 5.0, 7.0],
            4.0..300.0 => &[1.0, 2.0, 5.0],
            _ => &[1.0],
        };
        let round = (-16..=16).flat_map(|n| steps.iter().map(move |step| step * 10f64.powi(n)));
        let round: Vec<f64> = round.collect();
        let first = round.iter().rposition(|tick| *tick <= least * 1.000_001)?;
        let last = round.iter().position(|tick| *tick >= most * 0.999_999)?;
        let ticks = round[first..=last].iter().copied();
        Some(Self {
            title,
            is_log: true,
            ends: [round[first], round[last]],
            ticks: ticks.step_by((last - first).div_ceil(10)).collect(),
            show,
        })
    }

    /// From zero to a round number that is at least `most`.
    pub fn linear(title: &'static str, most: f64, show: fn(f64) -> String) -> Option<Self> {
        let power = 10f64.powf((most / 5.0).log10().floor());
        let steps = [1.0, 2.0, 5.0, 10.0].map(|step| step * power);
        let step = (steps.into_iter()).find(|step| *step > 0.0 && most / step <= 5.000_001)?;
        let count = (most / step - 1e-6).ceil() as u32;
        Some(Self {
            title,
            is_log: false,
            ends: [0.0, f64::from(count) * step],
            ticks: (0..=count).map(|n| f64::from(n) * step).collect(),
            show,
        })
    }

    /// From a round number that is at most `least`, up to one.
    pub fn up_to_one(title: &'static str, least: f64, show: fn(f64) -> String) -> Option<Self> {
        let mut axis = Self::linear(title, 1.0 - least, show)?;
        axis.ends = [1.0 - axis.ends[1], 1.0];
        axis.ticks = axis.ticks.iter().rev().map(|tick| 1.0 - tick).collect();
        Some(axis)
    }

    /// The coordinate of `value`, between `from` and `to`. A value beyond the axis is put at its
    /// end.
    fn place(&self, value: f64, from: f64, to: f64) -> f64 {
        let scale = |value: f64| if self.is_log { value.ln() } else { value };
        let [low, high] = self.ends;
        let share = (scale(value.max(low).min(high)) - scale(low)) / (scale(high) - scale(low));
        ((from + share * (to - from)) * 10.0).round() / 10.0
    }
}

impl Chart {
    /// Lays out a chart. Each axis comes with its rules: labelled lines across the chart.
    pub fn new(
        width: f64,
        (x, x_rules): (Axis, Vec<(f64, String)>),
        (y, y_rules): (Axis, Vec<(f64, String)>),
        series: Vec<Series>,
    ) -> Self {
        let (right, bottom) = (width - RIGHT, HEIGHT - BOTTOM);
        let across = |value| x.place(value, LEFT, right);
        let up = |value| y.place(value, bottom, TOP);
        let ticks = |axis: &Axis| axis.ticks.iter().map(|v| (*v, (axis.show)(*v))).collect();
        let marks = |values: Vec<(f64, String)>, place: &dyn Fn(f64) -> f64| {
            let mark = |(value, text)| Mark {
                at: place(value),
                text,
            };
            values.into_iter().map(mark).collect()
        };
        let point = |(x, y): &(f64, f64)| format!("{},{} ", across(*x), up(*y));
        let line = |series: Series| Line {
            side: series.side,
            is_dashed: series.is_dashed,
            points: series.points.iter().map(point).collect(),
            shade: (!series.floor.is_empty()).then(|| {
                let outline = series.points.iter().chain(series.floor.iter().rev());
                outline.map(point).collect()
            }),
            dots: (series.dots.into_iter())
                .map(|(x, y, text)| (across(x), up(y), text))
                .collect(),
        };
        Self {
            width,
            height: HEIGHT,
            left: LEFT,
            right,
            top: TOP,
            bottom,
            x_title: x.title,
            y_title: y.title,
            x_ticks: marks(ticks(&x), &across),
            y_ticks: marks(ticks(&y), &up),
            x_rules: marks(x_rules, &across),
            y_rules: marks(y_rules, &up),
            lines: series.into_iter().map(line).collect(),
        }
    }
}
