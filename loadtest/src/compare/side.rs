//! A side of a comparison: one measured run, or one machine whose figures the user states.

use std::{collections::BTreeMap, fmt};

use super::{Stated, cost_model::CostModel};
use crate::{
    Results,
    results::{Capacity, Record, Stage},
    units::{per_minute, percent, percent_beside, printable},
};

#[derive(Debug)]
pub(super) struct Side {
    pub label: String,
    /// The run, or `None` if its figures are stated.
    pub results: Option<Results>,
    pub capacity: Option<Capacity>,
    pub offer: Result<CostModel, NoCost>,
    /// Why `--min-accuracy` leaves it out, if it does.
    pub exclusion: Option<String>,
}

/// Why a side has no cost for each accepted request.
#[derive(Clone, Copy, Debug)]
pub(super) enum NoCost {
    /// No stage had this share on time.
    NotOnTime(f64),
    Unpriced,
    NoneAccepted,
    ImpossibleFigures,
}

impl Side {
    pub(super) fn measured(results: Results, on_time_share: f64) -> Self {
        let capacity = Capacity::of(&results, on_time_share);
        Self {
            label: printable(&results.label),
            offer: (capacity.ok_or(NoCost::NotOnTime(on_time_share)))
                .and_then(|capacity| offer(&results, capacity)),
            capacity,
            results: Some(results),
            exclusion: None,
        }
    }

    pub(super) fn stated(stated: &Stated, assumed_share: f64) -> Self {
        Self {
            label: format!("{} (stated)", printable(&stated.label)),
            results: None,
            capacity: None,
            offer: Ok(CostModel {
                capacity: stated.rate,
                ceiling: stated.rate,
                hourly_usd: stated.hourly_usd,
                metered_usd: 0.0,
                accepted_share: stated.accepted_share.unwrap_or(assumed_share),
            }),
            exclusion: None,
        }
    }

    pub(super) fn is_stated(&self) -> bool {
        self.results.is_none()
    }

    /// Its measured accuracy. For a stated side it is the accepted share.
    pub(super) fn accuracy(&self) -> Option<f64> {
        match &self.results {
            Some(run) => run.summary.accuracy,
            None => self.offer.ok().map(|offer| offer.accepted_share),
        }
    }

    /// Excludes the side if its accuracy is below `least`. An unknown accuracy passes.
    pub(super) fn require_accuracy(&mut self, least: f64) {
        let accuracy = self.accuracy().filter(|accuracy| *accuracy < least - 1e-12);
        self.exclusion = accuracy.map(|accuracy| {
            let (least, own) = (
                percent_beside(least, accuracy),
                percent_beside(accuracy, least),
            );
            format!("under {least} accurate, at {own}")
        });
    }

    /// The stage that served the most on time.
    pub(super) fn best_stage(&self) -> Option<&Stage> {
        self.results.as_ref()?.stages.get(self.capacity?.stage)
    }

    /// A phrase that says how uncertain its capacity is, if that affects its cost.
    pub(super) fn capacity_doubt(&self) -> Option<String> {
        let offer = (self.offer.ok()).filter(|o| o.ceiling > o.capacity && o.hourly_usd > 0.0)?;
        let (label, capacity) = (&self.label, per_minute(offer.capacity));
        Some(match offer.ceiling.is_finite() {
            true => {
                let ceiling = per_minute(offer.ceiling);
                format!("{label} has a capacity between {capacity} and {ceiling}")
            }
            false => format!("{label} was not tested above {capacity}"),
        })
    }

    /// The first scored answer to each row. A row that was sent again is no new evidence.
    pub(super) fn answers(&self) -> BTreeMap<usize, &Record> {
        let records = self.results.iter().flat_map(|run| &run.requests);
        let mut answers = BTreeMap::new();
        for record in records.filter(|record| record.right.is_some()) {
            answers.entry(record.row).or_insert(record);
        }
        answers
    }
}

impl NoCost {
    /// A few words to show in place of the cost.
    pub(super) fn headline(self) -> &'static str {
        match self {
            Self::NotOnTime(_) => "Not on time",
            Self::NoneAccepted => "None accepted",
            Self::Unpriced | Self::ImpossibleFigures => "Cost unknown",
        }
    }
}

impl fmt::Display for NoCost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotOnTime(share) => write!(f, "at no load was it {} on time", percent(*share)),
            Self::Unpriced => f.write_str("its run has no price, such as --hourly-usd gives"),
            Self::NoneAccepted => f.write_str("none of its answers was accepted"),
            Self::ImpossibleFigures => f.write_str("its file holds an impossible time or cost"),
        }
    }
}

fn offer(results: &Results, capacity: Capacity) -> Result<CostModel, NoCost> {
    let (hourly_usd, metered_usd) =
        (capacity.hourly_usd.zip(capacity.metered_usd)).ok_or(NoCost::Unpriced)?;
    let accepted_share = capacity.accepted_share();
    if !(accepted_share > 0.0 && accepted_share <= 1.0) {
        return Err(NoCost::NoneAccepted);
    }
    let prices = results.settings.prices;
    let limits = [
        Some(capacity.requests_per_second),
        capacity.ceiling_per_second,
    ];
    let is_paid_by_use = prices.are_given() && prices.hourly_usd.is_none();
    let [capacity, ceiling] =
        limits.map(|limit| limit.filter(|_| !is_paid_by_use).unwrap_or(f64::INFINITY));
    let is_price = |usd: f64| (0.0..1e12).contains(&usd);
    match capacity > 1e-9 && is_price(hourly_usd) && is_price(metered_usd) {
        true => Ok(CostModel {
            capacity,
            ceiling,
            hourly_usd,
            metered_usd,
            accepted_share,
        }),
        false => Err(NoCost::ImpossibleFigures),
    }
}
