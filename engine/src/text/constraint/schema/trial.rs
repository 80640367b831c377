//! Finds out whether llguidance takes a schema, without the cost of a lexer or a vocabulary.

use std::panic;

use drover_schema::Id;
use llguidance::{GrammarBuilder, JsonCompileOptions};
use serde_json::Value;

use crate::text::constraint::{error::CompileError, grammar};

const UNSATISFIABLE: &str = "Unsatisfiable schema: ";
const IN_DEFINITION: &str = "while processing json-schema:///#/$defs/";

pub(super) enum TrialError {
    /// No value meets the schema.
    Unsatisfiable(String),
    /// No value meets this target of a reference. llguidance refuses that even where it is optional.
    UnsatisfiableTarget(Id, String),
    Unsupported(String),
}

pub(super) fn compile(schema: &Value) -> Result<(), TrialError> {
    // Its arithmetic can overflow, as when it merges two large divisors.
    let outcome = panic::catch_unwind(|| {
        let builder = GrammarBuilder::new(None, grammar::limits());
        let options = JsonCompileOptions::default();
        options
            .json_to_llg_with_overrides(builder, schema.clone())
            .err()
    });
    let overflow = |_| TrialError::Unsupported("a grammar cannot hold it".into());
    let Some(error) = outcome.map_err(overflow)? else {
        return Ok(());
    };
    let causes = format!("{error:#}");
    if !causes.contains(UNSATISFIABLE) {
        let fault = CompileError::new(&error.root_cause().to_string());
        return Err(TrialError::Unsupported(fault.message));
    }
    let causes = causes.replace(UNSATISFIABLE, "");
    let target = causes.split_once(IN_DEFINITION).and_then(|(_, rest)| {
        let (id, why) = rest.split_once(": ")?;
        Some(TrialError::UnsatisfiableTarget(
            id.parse().ok()?,
            why.into(),
        ))
    });
    Err(target.unwrap_or(TrialError::Unsatisfiable(causes)))
}
