//! Judges an answer's quality from its events.

use std::sync::Arc;

use drover_proto::v1::{
    Delta, GenerateRequest, finished::Reason, generate_request::Prompt, tool_choice::Mode,
};

use super::{Policy, Trigger, schema::Expected};

#[derive(Default)]
pub(crate) struct Review {
    policy: Option<Arc<Policy>>,
    expected: Expected,
    is_upstream: bool,
    must_call: bool,
    has_choice_mass: bool,
    keeps_text: bool,
    choices: Vec<ChoiceState>,
}

#[derive(Clone, Default)]
struct ChoiceState {
    text: String,
    log_confidence: f64,
    log_choice_mass: f64,
    is_cut: bool,
    /// The rule that a student says its own answer fails.
    doubt: Option<Trigger>,
    /// Each call's name and arguments.
    calls: Vec<(String, String)>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Verdict {
    /// The lowest confidence among the choices. An upstream gives none.
    pub confidence: Option<f64>,
    /// The lowest choice mass among the choices, if it was measured.
    pub choice_mass: Option<f64>,
    /// The first rule that some choice failed.
    pub failed_rule: Option<Trigger>,
}

impl Review {
    /// Reviews an answer from the fleet.
    pub(crate) fn new(
        policy: Option<Arc<Policy>>,
        request: &GenerateRequest,
        choices: usize,
    ) -> Self {
        Self {
            has_choice_mass: request.measure_choice_mass,
            ..Self::with(policy, Expected::new(request, false), choices)
        }
    }

    /// Reviews an upstream's answer. No grammar of ours constrained it, so every format is checked.
    pub(crate) fn for_upstream(
        policy: Option<Arc<Policy>>,
        request: &GenerateRequest,
        choices: usize,
    ) -> Self {
        let choice = match &request.prompt {
            Some(Prompt::Chat(chat)) => chat.tool_choice.as_ref(),
            _ => None,
        };
        Self {
            is_upstream: true,
            must_call: choice.is_some_and(|it| matches!(it.mode(), Mode::Required | Mode::Named)),
            ..Self::with(policy, Expected::new(request, true), choices)
        }
    }

    fn with(policy: Option<Arc<Policy>>, expected: Expected, choices: usize) -> Self {
        let reads_text = |rules: &Arc<Policy>| rules.reads_text();
        Self {
            keeps_text: expected.checks_text() || policy.as_ref().is_some_and(reads_text),
            policy,
            expected,
            choices: vec![ChoiceState::default(); choices],
            ..Self::default()
        }
    }

    pub(crate) fn add(&mut self, choice: usize, delta: &Delta) {
        let Some(seen) = self.choices.get_mut(choice) else {
            return;
        };
        seen.log_confidence += delta.log_confidence;
        seen.log_choice_mass += delta.log_choice_mass;
        seen.doubt = delta.verdict.as_ref().and_then(Trigger::of_verdict);
        if self.keeps_text {
            seen.text += &delta.text;
        }
        for piece in &delta.tool_calls {
            match (&piece.name, seen.calls.last_mut()) {
                (None, Some((_, arguments))) => *arguments += &piece.arguments,
                (name, _) => {
                    let name = name.clone().unwrap_or_default();
                    seen.calls.push((name, piece.arguments.clone()));
                }
            }
        }
    }

    pub(crate) fn finish(&mut self, choice: usize, reason: Reason) {
        if let Some(seen) = self.choices.get_mut(choice) {
            seen.is_cut = reason == Reason::Length;
        }
    }

    pub(crate) fn verdict(&self) -> Verdict {
        let least =
            |log: fn(&ChoiceState) -> f64| self.choices.iter().map(log).fold(0.0, f64::min).exp();
        let confidence = (!self.is_upstream).then(|| least(|seen| seen.log_confidence));
        let choice_mass = self
            .has_choice_mass
            .then(|| least(|seen| seen.log_choice_mass));
        let fault = self.choices.iter().find_map(|seen| self.fault(seen));
        Verdict {
            confidence,
            choice_mass,
            failed_rule: fault.or_else(|| {
                self.policy
                    .as_ref()?
                    .probability_fault(confidence, choice_mass)
            }),
        }
    }

    fn fault(&self, seen: &ChoiceState) -> Option<Trigger> {
        if seen.doubt.is_some() {
            return seen.doubt;
        }
        if seen.is_cut {
            return Some(Trigger::Length);
        }
        // The rules on text are for answers that are text.
        if !seen.calls.is_empty() {
            let mut calls = seen.calls.iter();
            let are_valid =
                calls.all(|(name, arguments)| self.expected.admits_call(name, arguments));
            return (!are_valid).then_some(Trigger::Schema);
        }
        if self.must_call || !self.expected.admits_text(&seen.text) {
            return Some(Trigger::Schema);
        }
        self.policy.as_ref()?.text_fault(&seen.text)
    }
}

#[cfg(test)]
mod tests;
