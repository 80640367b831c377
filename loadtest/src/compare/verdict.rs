//! Says in words which of two sides is the cheaper, and no more than their runs show.

use super::{
    cost_model::CostModel,
    leads::{Lead, leads},
    side::Side,
};
use crate::units::per_minute;

#[derive(Debug)]
pub(super) struct Verdict {
    /// The indices of the two sides.
    pub sides: [usize; 2],
    /// The demand at which the first lead ends, and whether the other side surely leads next.
    pub break_even: Option<(f64, bool)>,
    pub text: String,
}

/// A side that has a cost and is accurate enough, with its index.
pub(super) type Contender<'a> = (usize, &'a Side, CostModel);

/// Compares the side that is cheapest on full machines, and the one that is cheapest at a low
/// demand, with each of the others. Stated sides are compared with every side too.
pub(super) fn verdicts(mut contenders: Vec<Contender>) -> Vec<Verdict> {
    contenders.sort_by(|a, b| a.2.least_cost().total_cmp(&b.2.least_cost()));
    let at_low_demand = |contender: &Contender| contender.2.cost_at(1e-9);
    let opener = (contenders.iter()).min_by(|a, b| at_low_demand(a).total_cmp(&at_low_demand(b)));
    let stands_out = |side: &Contender| side.1.is_stated() || opener.is_some_and(|o| o.0 == side.0);
    let mut verdicts = Vec::new();
    for (place, a) in contenders.iter().enumerate() {
        let is_wanted = |b: &&Contender| place == 0 || stands_out(a) || stands_out(b);
        let others = contenders[place + 1..].iter().filter(is_wanted);
        verdicts.extend(others.map(|b| Pair::new(*a, *b).verdict()));
    }
    verdicts
}

struct Pair<'a> {
    sides: [Contender<'a>; 2],
    /// The changes of leader, with ties left out.
    leads: Vec<(f64, Lead)>,
    /// The demand at which the last tie begins.
    last_tie: Option<f64>,
    ends_in_a_tie: bool,
}

impl<'a> Pair<'a> {
    fn new(a: Contender<'a>, b: Contender<'a>) -> Self {
        let mut leads = leads(&a.2, &b.2);
        let is_tie = |(_, lead): &(f64, Lead)| *lead == Lead::Tie;
        let last_tie = leads.iter().copied().rfind(is_tie).map(|(from, _)| from);
        let ends_in_a_tie = leads.last().is_some_and(is_tie);
        leads.retain(|lead| !is_tie(lead));
        leads.dedup_by_key(|(_, lead)| *lead);
        Self {
            sides: [a, b],
            leads,
            last_tie,
            ends_in_a_tie,
        }
    }

    fn verdict(&self) -> Verdict {
        let unknown = (self.leads.iter()).position(|(_, lead)| *lead == Lead::Unknown);
        Verdict {
            sides: self.sides.map(|side| side.0),
            break_even: (self.leads.get(1))
                .map(|(demand, _)| (*demand, unknown.is_none_or(|at| at > 1))),
            text: match unknown {
                None => self.at_every_demand(),
                Some(at) => format!("{} {}", self.up_to(at), self.beyond()),
            },
        }
    }

    /// The leader, and then the other.
    fn ranked(&self, lead: Lead) -> [Contender<'a>; 2] {
        let [a, b] = self.sides;
        if lead == Lead::Second { [b, a] } else { [a, b] }
    }

    fn labels(&self, lead: Lead) -> [&str; 2] {
        self.ranked(lead).map(|side| side.1.label.as_str())
    }

    fn at_every_demand(&self) -> String {
        let [leader, other] = self.labels(self.leads.first().map_or(Lead::Tie, |first| first.1));
        match self.leads[..] {
            [] => format!("{leader} and {other} cost the same."),
            [_] if self.last_tie.is_some() => format!("{leader} is never dearer than {other}."),
            [_] => format!("{leader} is cheaper than {other} at every demand."),
            [_, _] => format!("{}.", self.changes(2)),
            _ if self.ends_in_a_tie => {
                format!(
                    "{}, and neither stays ahead.",
                    self.changes(self.leads.len())
                )
            }
            [.., last] => format!(
                "{}, and from {}.",
                self.changes(self.leads.len()),
                self.always(last)
            ),
        }
    }

    /// Describes the leads before the first unknown one, which is at index `unknown`.
    fn up_to(&self, unknown: usize) -> String {
        let (demand, first_lead) = (self.leads[unknown].0, self.leads[0].1);
        let ([leader, other], limit) = (self.labels(first_lead), per_minute(demand));
        let [a, b] = (self.ranked(first_lead)).map(|side| side.2.cost_at(demand * (1.0 + 1e-6)));
        match unknown {
            0 => format!("{leader} and {other} cost the same up to {limit}."),
            // The measured costs cross here, and a higher capacity can only move that to a higher
            // demand.
            1 if a > b => format!(
                "Break-even at {limit} or higher: below it {leader} is cheaper than {other}."
            ),
            1 => format!("{leader} is cheaper than {other} up to {limit}."),
            _ => format!("{}, up to {limit}.", self.changes(unknown)),
        }
    }

    /// Describes what follows the first unknown lead.
    fn beyond(&self) -> String {
        let doubts: Vec<String> = self
            .sides
            .iter()
            .filter_map(|side| side.1.capacity_doubt())
            .collect();
        let doubts = doubts.join(", and ");
        match self.leads.last().filter(|last| last.1 != Lead::Unknown) {
            Some(last) => format!(
                "From {}. In between the runs do not settle it: {doubts}.",
                self.always(*last)
            ),
            None => format!("Above that the runs do not settle it: {doubts}."),
        }
    }

    /// Describes the first `count` leads. There are at least two, and all are known.
    fn changes(&self, count: usize) -> String {
        let ([leader, other], at) = (self.labels(self.leads[0].1), per_minute(self.leads[1].0));
        let opening = format!("Break-even at {at}: below it {leader} is cheaper");
        match count {
            2 => format!("{opening}, and above it {other} is"),
            _ => format!("{opening} than {other}. They then trade places as instances are added"),
        }
    }

    fn always(&self, (from, lead): (f64, Lead)) -> String {
        let [winner, _] = self.labels(lead);
        match self.last_tie > Some(from) {
            true => format!("{} {winner} is never dearer", per_minute(from)),
            false => format!("{} {winner} is always cheaper", per_minute(from)),
        }
    }
}
