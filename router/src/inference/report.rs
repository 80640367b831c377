//! A reply's `drover` object: who answered, why, and how the router counted it.

use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    ledger::{FallbackResult, Outcome},
    policy::Trigger,
};

/// The `drover` object: who answered, and how the router counted the request.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Report {
    pub outcome: Outcome,
    /// The name of the model or fallback whose answer this is.
    pub answered_by: String,
    /// The model's probability for the answer, if it was measured.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub confidence: Option<f64>,
    /// How much of its probability the model gave to the choices that the format allowed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub choice_mass: Option<f64>,
    /// The quality rule that the answer failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_rule: Option<Trigger>,
    /// Present if a fallback was triggered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fallback: Option<FallbackReport>,
}

/// Why a fallback was triggered, and what came of it.
#[derive(Clone, Copy, Serialize, JsonSchema)]
pub(crate) struct FallbackReport {
    pub reason: Trigger,
    pub result: FallbackResult,
    /// The confidence of the model that was asked first, if it finished an answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub local_confidence: Option<f64>,
}
