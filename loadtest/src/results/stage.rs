//! One stage of a run, as the result file has it.

use serde::{Deserialize, Serialize};

use super::summary::Summary;
use crate::run::Arrivals;
use crate::units::{counted, per_minute};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Stage {
    pub load: Load,
    pub summary: Summary,
    pub ledger: Option<LedgerDelta>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Load {
    Rate { rate: f64, arrivals: Arrivals },
    Concurrency { concurrency: usize },
}

/// What Drover's routers counted during a stage.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct LedgerDelta {
    pub seconds: f64,
    pub requests: u64,
    /// The requests that the routers accepted. Their rules cannot see the right answer.
    pub router_accepted: u64,
    /// The cost, or `None` if any worker has no price.
    pub usd: Option<f64>,
    pub fallback_usd: f64,
    /// What the fleet's other models cost meanwhile, which is no part of `usd`.
    #[serde(default)]
    pub other_models_usd: f64,
}

impl Load {
    pub(crate) fn describe(self) -> String {
        match self {
            Self::Rate { rate, .. } => per_minute(rate),
            Self::Concurrency { concurrency } => counted(concurrency, "client"),
        }
    }
}
