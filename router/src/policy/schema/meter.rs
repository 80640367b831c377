//! Ends a check that takes too long or goes too deep.
//!
//! The validator has no such limits, so a keyword of our own stands in front of every subschema.
//! Once a limit is reached, it fails them all, and the check unwinds at once.

use std::{
    cell::Cell,
    ptr,
    time::{Duration, Instant},
};

use jsonschema::{Keyword, ValidationError, Validator, paths::Location};
use serde_json::{Map, Value};

/// The keyword that checks the limits. Its value is the number of the subschema's
/// `patternProperties`.
pub(crate) const KEYWORD: &str = "x-meter";

const LONGEST_CHECK: Duration = Duration::from_secs(2);
/// Half of the stack that a thread has by default.
const MOST_STACK_BYTES: usize = 1 << 20;
/// The most matches of an object's keys against `patternProperties`. These need their own limit,
/// since no meter runs between them.
const MOST_KEY_MATCHES: usize = 20_000;

thread_local! {
    /// The deadline of this thread's check and where its stack began. `None` once it is over a limit.
    static LIMITS: Cell<Option<(Instant, usize)>> = const { Cell::new(None) };
}

/// Whether the value meets the schema. A check that reaches a limit fails.
pub(crate) fn is_valid(validator: &Validator, value: &Value) -> bool {
    LIMITS.set(Some((Instant::now() + LONGEST_CHECK, stack_address())));
    validator.is_valid(value) && LIMITS.get().is_some()
}

pub(crate) fn keyword<'a>(
    _: &'a Map<String, Value>,
    value: &'a Value,
    _: Location,
) -> Result<Box<dyn for<'i> Keyword<'i>>, ValidationError<'a>> {
    let key_patterns = value.as_u64().unwrap_or(0) as usize;
    Ok(Box::new(Meter { key_patterns }))
}

struct Meter {
    key_patterns: usize,
}

impl<'i> Keyword<'i> for Meter {
    fn is_valid(&self, value: &'i Value) -> bool {
        let key_matches = self.key_patterns * value.as_object().map_or(0, Map::len);
        let limits = LIMITS.get().filter(|&(deadline, stack_start)| {
            key_matches <= MOST_KEY_MATCHES
                && stack_start.abs_diff(stack_address()) <= MOST_STACK_BYTES
                && Instant::now() < deadline
        });
        LIMITS.set(limits);
        limits.is_some()
    }

    fn validate(&self, value: &'i Value) -> Result<(), ValidationError<'i>> {
        match self.is_valid(value) {
            true => Ok(()),
            false => Err(ValidationError::custom("it is too costly to check")),
        }
    }
}

fn stack_address() -> usize {
    let local = 0_u8;
    ptr::from_ref(&local).addr()
}
