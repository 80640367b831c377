//! Keeps a run from reading what an earlier one left in the server's prefix cache.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Row;
use crate::Error;

pub(super) const SALT_FIELD: &str = "cache_salt";

/// How a run keeps from hitting what earlier runs left in the server's prefix cache. Its own
/// requests still share prefixes with each other.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FreshCache {
    /// Sends a new `cache_salt`, which Drover and vLLM honour. The prompts do not change.
    Salt,
    /// Puts a tag at the start of each prompt. That works with any server, but answers may change.
    Prefix,
}

impl FreshCache {
    /// Tags a row. Requests with different tags share nothing in the cache.
    pub(crate) fn apply(self, row: &mut Row, tag: u32) {
        let tag = format!("{tag:08x}");
        match self {
            Self::Salt => {
                // Rows that have salts of their own stay apart.
                let own = row.body.get(SALT_FIELD).and_then(Value::as_str);
                let salt = format!("{}{tag}", own.unwrap_or_default());
                row.body.insert(SALT_FIELD.into(), salt.into());
            }
            Self::Prefix => {
                let start = ["instructions", row.endpoint.input_field()]
                    .into_iter()
                    .find(|name| row.body.get(*name).is_some_and(|value| !value.is_null()));
                if let Some(start) = start {
                    prepend(&mut row.body[start], &format!("[{tag}] "));
                }
            }
        }
    }
}

impl FromStr for FreshCache {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text {
            "salt" => Ok(Self::Salt),
            "prefix" => Ok(Self::Prefix),
            _ => Err(Error::new("the ways are salt and prefix")),
        }
    }
}

/// Puts `tag` before the first text of a prompt, or of each prompt in a list.
fn prepend(prompt: &mut Value, tag: &str) {
    match prompt {
        Value::String(text) => text.insert_str(0, tag),
        Value::Array(items) if items.iter().all(Value::is_string) => {
            items.iter_mut().for_each(|item| prepend(item, tag));
        }
        Value::Array(items) => prepend(&mut items[0], tag),
        Value::Object(fields) => {
            let mut texts = fields.iter_mut();
            if let Some((_, text)) = texts.find(|(name, _)| *name == "content" || *name == "text") {
                prepend(text, tag);
            }
        }
        _ => {}
    }
}
