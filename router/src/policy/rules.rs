//! The quality rules that a model sets, and that a request may tighten.

use std::collections::HashSet;

use regex::Regex;

use super::{Policy, Trigger};

/// A request's own rules. See the fields of these names in [`Policy`].
pub(crate) struct Rules {
    pub pattern: Option<Regex>,
    pub labels: Option<Vec<String>>,
    pub min_confidence: Option<f64>,
    pub min_choice_mass: Option<f64>,
}

impl Policy {
    /// A policy whose answers meet both its own rules and `rules`. `None` if no label is in both.
    pub(crate) fn tightened(mut self, rules: Rules) -> Option<Self> {
        if let Some(mut labels) = rules.labels {
            let allowed: HashSet<_> = self.labels.iter().collect();
            labels.retain(|label| allowed.is_empty() || allowed.contains(label));
            self.labels = Some(labels).filter(|labels| !labels.is_empty())?;
        }
        let higher = |a: Option<f64>, b| a.into_iter().chain(b).reduce(f64::max);
        Some(Self {
            further_pattern: rules.pattern,
            min_confidence: higher(self.min_confidence, rules.min_confidence),
            min_choice_mass: higher(self.min_choice_mass, rules.min_choice_mass),
            ..self
        })
    }

    pub(super) fn reads_text(&self) -> bool {
        self.patterns().next().is_some() || !self.labels.is_empty()
    }

    /// The first rule that an answer's text fails.
    pub(crate) fn text_fault(&self, text: &str) -> Option<Trigger> {
        let text = text.trim();
        if !self.patterns().all(|pattern| pattern.is_match(text)) {
            return Some(Trigger::Pattern);
        }
        let is_label = self.labels.is_empty() || self.labels.iter().any(|label| label == text);
        (!is_label).then_some(Trigger::Labels)
    }

    /// The first rule that an answer's probabilities fail. A probability that was not measured
    /// passes.
    pub(crate) fn probability_fault(
        &self,
        confidence: Option<f64>,
        choice_mass: Option<f64>,
    ) -> Option<Trigger> {
        let is_below =
            |value: Option<f64>, least| value.zip(least).is_some_and(|(is, least)| is < least);
        if is_below(confidence, self.min_confidence) {
            return Some(Trigger::Confidence);
        }
        is_below(choice_mass, self.min_choice_mass).then_some(Trigger::ChoiceMass)
    }

    fn patterns(&self) -> impl Iterator<Item = &Regex> {
        self.pattern.iter().chain(&self.further_pattern)
    }
}
