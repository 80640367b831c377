//! Worked examples, which go before each row's own message as turns of the chat.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::Row;
use super::contents::FileError;
use crate::{score::expected_answer, units::counted};

const MOST_EXAMPLES: usize = 1000;

#[derive(Debug, Default)]
pub(super) struct FewShot {
    turns: Vec<Value>,
    inputs: HashSet<String>,
}

impl FewShot {
    /// Each example's last message becomes the user's turn, and what it expects the assistant's.
    pub(super) fn new(examples: Vec<Row>) -> Result<Self, FileError> {
        if examples.len() > MOST_EXAMPLES {
            return Err(FileError::whole(format!(
                "has {}, and --few-shot puts every one in each request: keep {MOST_EXAMPLES} at most",
                counted(examples.len(), "row")
            )));
        }
        let mut few_shot = Self::default();
        for example in examples {
            let fault = |why: &str| FileError::whole(format!("the example `{}` {why}", example.id));
            let question = (example.messages().and_then(|messages| messages.last()))
                .filter(|message| message["role"] == "user")
                .ok_or_else(|| fault("does not end with a message from the user"))?;
            let answer = expected_answer(&example.checks).ok_or_else(|| {
                fault("has no answer to show: it must expect a text or JSON, as with --expect")
            })?;
            let answer = json!({"role": "assistant", "content": answer});
            few_shot.turns.extend([question.clone(), answer]);
            few_shot.inputs.insert(example.input);
        }
        Ok(few_shot)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.turns.is_empty()
    }

    /// Puts the turns after the system message, where every row shares them in a prefix cache.
    pub(super) fn apply(&self, row: &mut Row) {
        if let Some(Value::Array(messages)) = row.body.get_mut("messages") {
            let is_system = |m: &&Value| m["role"] == "system" || m["role"] == "developer";
            let place = messages.iter().take_while(is_system).count();
            messages.splice(place..place, self.turns.iter().cloned());
        }
    }

    /// Warns of rows whose answers the examples give away.
    pub(super) fn leak(&self, rows: &[Row]) -> Option<String> {
        let shown = rows.iter().filter(|row| self.inputs.contains(&row.input));
        let (count, all) = (shown.count(), counted(rows.len(), "row"));
        (count > 0).then(|| {
            format!("The --few-shot examples include {count} of {all}, which flatters accuracy.")
        })
    }
}
