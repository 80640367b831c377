//! What a comparison is asked to work out.

use super::stated::Stated;

/// What a [`Comparison`](crate::Comparison) should work out, beyond what the runs measured.
#[derive(Clone, Debug)]
pub struct Question {
    /// Further machines to compare, whose figures the user gives.
    pub stated: Vec<Stated>,
    /// Requests a second for which to find the cheapest fleet. If empty, a range is shown.
    pub demands: Vec<f64>,
    /// A load counts toward a side's capacity if this share of its requests was on time.
    pub on_time_share: f64,
    /// The accuracy below which a side is never recommended as the cheapest.
    pub min_accuracy: Option<f64>,
}
