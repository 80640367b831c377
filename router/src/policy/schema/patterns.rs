//! Bounds the memory and time of a schema's regular expressions.

use std::collections::HashSet;

use drover_schema::{pattern_fault, portable_pattern};
use jsonschema::{PatternOptions, ValidationOptions};
use serde_json::json;

use super::turn::MemoryReservation;

/// The size limits to try for a pattern. It is charged the first that it compiles within.
const SIZES: [usize; 4] = [8 << 10, 64 << 10, 512 << 10, 8 << 20];
const ALL_PATTERNS_BYTES: usize = 64 << 20;
const MOST_BACKTRACKS: usize = 50_000;
/// Syntax that may make a pattern compile to many automata, or fold the case of large classes.
const COSTLY_SYNTAX: [&str; 9] = [
    "(?=", "(?!", "(?<", "(?>", "(?i", r"\b", r"\B", r"\c", r"\k",
];
const LONGEST_COSTLY_PATTERN: usize = 4 << 10;

/// The distinct patterns of one schema.
#[derive(Default)]
pub(crate) struct Patterns {
    seen: HashSet<String>,
    bytes: usize,
}

/// Why a pattern cannot be checked.
pub(crate) enum Refusal {
    /// It is not a regular expression.
    Malformed(String),
    Costly(String),
}

/// The validator's options, for a schema whose patterns have all been admitted.
pub(crate) fn options() -> ValidationOptions<'static> {
    options_within(SIZES[SIZES.len() - 1])
}

fn options_within(bytes: usize) -> ValidationOptions<'static> {
    let patterns = PatternOptions::fancy_regex()
        .backtrack_limit(MOST_BACKTRACKS)
        .size_limit(bytes)
        .dfa_size_limit(SIZES[1]);
    jsonschema::options().with_pattern_options(patterns)
}

impl Patterns {
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Charges a pattern to the memory limit, and rewrites it in the validator's syntax.
    pub(crate) fn admit(
        &mut self,
        written: &str,
        memory: &mut MemoryReservation,
    ) -> Result<String, Refusal> {
        let pattern = portable_pattern(written);
        if self.seen.contains(&pattern) {
            return Ok(pattern);
        }
        if self.charge(&pattern, memory).map_err(Refusal::Costly)? {
            self.seen.insert(pattern.clone());
            return Ok(pattern);
        }
        Err(match pattern_fault(&pattern) {
            Some(why) => {
                Refusal::Malformed(format!("{written:?} is not a regular expression: {why}"))
            }
            None => Refusal::Costly(format!(
                "{written:?} takes the schema's patterns over {} MiB, or is not a regular expression",
                ALL_PATTERNS_BYTES >> 20
            )),
        })
    }

    /// Charges a pattern's compiled size. Returns whether it compiles within the memory that is
    /// left.
    fn charge(&mut self, pattern: &str, memory: &mut MemoryReservation) -> Result<bool, String> {
        let refers_back =
            (pattern.split('\\').skip(1)).any(|rest| rest.starts_with(char::is_numeric));
        let is_costly = refers_back || COSTLY_SYNTAX.iter().any(|it| pattern.contains(it));
        if is_costly && pattern.len() > LONGEST_COSTLY_PATTERN {
            return Err(format!(
                "a pattern with look-around, a back-reference, a word boundary or a flag may have \
                 at most {LONGEST_COSTLY_PATTERN} bytes"
            ));
        }
        let automata = if is_costly { 1 + pattern.len() / 16 } else { 1 };
        let unicode_classes = pattern.matches(r"\p").count() + pattern.matches(r"\P").count();
        let alone = json!({"pattern": pattern});
        for size in SIZES {
            let bytes = self.bytes + size * automata + SIZES[1] * unicode_classes;
            if bytes > ALL_PATTERNS_BYTES {
                break;
            }
            memory.grow_to(bytes)?;
            if options_within(size).build(&alone).is_ok() {
                self.bytes = bytes;
                return Ok(true);
            }
        }
        Ok(false)
    }
}
