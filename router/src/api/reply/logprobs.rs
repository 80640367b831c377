//! Log probabilities, in the shape of the chat API and in that of the completions API.

use std::{borrow::Cow, collections::BTreeMap, fmt::Write};

use drover_proto::v1::{Echo, TokenLogprob, TokenLogprobs};
use schemars::JsonSchema;
use serde::{Serialize, Serializer};

use crate::api::openapi::inline_schema;

/// OpenAI's stand-in for minus infinity, which JSON cannot write.
const IMPOSSIBLE: f32 = -9999.0;

fn logprob(token: &TokenLogprob) -> Option<f32> {
    token.logprob.map(|logprob| logprob.max(IMPOSSIBLE))
}

/// The chat API's shape: an object for each token.
pub(crate) struct Entries<'a>(pub &'a [TokenLogprobs]);

/// A token, with its log probability.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "TokenLogprob")]
struct Entry<'a> {
    id: u32,
    token: Cow<'a, str>,
    /// The token's exact bytes, which may be part of a character.
    bytes: &'a [u8],
    /// Minus infinity is written -9999.
    logprob: f32,
    /// The likeliest tokens at this position.
    #[serde(skip_serializing_if = "Option::is_none")]
    top_logprobs: Option<Vec<Entry<'a>>>,
}

impl<'a> Entry<'a> {
    fn new(token: &'a TokenLogprob) -> Self {
        Self {
            id: token.id,
            token: String::from_utf8_lossy(&token.bytes),
            bytes: &token.bytes,
            logprob: logprob(token).unwrap_or(IMPOSSIBLE),
            top_logprobs: None,
        }
    }
}

inline_schema!([] Entries<'_>, |types| types.subschema_for::<Vec<Entry>>());

impl Serialize for Entries<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().filter_map(|position| {
            let top_logprobs = Some(position.top.iter().map(Entry::new).collect());
            Some(Entry {
                top_logprobs,
                ..Entry::new(position.token.as_ref()?)
            })
        }))
    }
}

/// Log probabilities in the completions API's shape: a list for each property.
#[derive(Default, Serialize, JsonSchema)]
#[schemars(rename = "TextLogprobs")]
pub(crate) struct Columns {
    /// Part of a character is written like `bytes:\xf0\x9f`.
    tokens: Vec<String>,
    /// Null for an echoed prompt's first token.
    token_logprobs: Vec<Option<f32>>,
    top_logprobs: Vec<Option<Alternatives>>,
    /// In characters of the choice's text. A token that starts inside a character has its offset.
    text_offset: Vec<usize>,
    /// Characters begun so far.
    #[serde(skip)]
    characters: usize,
}

struct Alternatives(Vec<(String, Option<f32>)>);

inline_schema!([] Alternatives, |types| types.subschema_for::<BTreeMap<String, Option<f32>>>());

impl Serialize for Alternatives {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(token, logprob)| (token, logprob)))
    }
}

impl Columns {
    /// Comes before any other tokens.
    pub(crate) fn add_echo(&mut self, echo: &Echo) {
        self.add(&echo.logprobs);
        // A BOS, or the space that SentencePiece puts first, is in the tokens but not in the text.
        let characters = echo.text.chars().count();
        let unseen = self.characters.saturating_sub(characters);
        for offset in &mut self.text_offset {
            *offset = offset.saturating_sub(unseen);
        }
        self.characters = characters;
    }

    pub(crate) fn add(&mut self, positions: &[TokenLogprobs]) {
        let continues = |byte: &u8| byte & 0xc0 == 0x80;
        for position in positions {
            let Some(token) = &position.token else {
                continue;
            };
            let inside = token.bytes.first().is_some_and(continues);
            self.text_offset
                .push(self.characters.saturating_sub(usize::from(inside)));
            self.characters += token.bytes.iter().filter(|byte| !continues(byte)).count();
            self.tokens.push(spelling(&token.bytes));
            self.token_logprobs.push(logprob(token));
            self.top_logprobs
                .push(token.logprob.map(|_| alternatives(&position.top, token)));
        }
    }

    /// Hands over the tokens so far, and goes on counting offsets from where they end.
    pub(crate) fn take(&mut self) -> Self {
        let rest = Self {
            characters: self.characters,
            ..Self::default()
        };
        std::mem::replace(self, rest)
    }
}

/// As at OpenAI, the chosen token is always among them.
fn alternatives(top: &[TokenLogprob], chosen: &TokenLogprob) -> Alternatives {
    let mut entries = Vec::with_capacity(top.len() + 1);
    for token in top.iter().chain([chosen]) {
        let key = spelling(&token.bytes);
        if entries.iter().all(|(earlier, _)| *earlier != key) {
            entries.push((key, logprob(token)));
        }
    }
    Alternatives(entries)
}

/// Parts of characters are written as OpenAI writes them, `bytes:\xf0\x9f`, which loses nothing.
fn spelling(bytes: &[u8]) -> String {
    str::from_utf8(bytes)
        .map(str::to_owned)
        .unwrap_or_else(|_| {
            bytes.iter().fold("bytes:".into(), |mut text, byte| {
                let _ = write!(text, "\\x{byte:02x}");
                text
            })
        })
}
