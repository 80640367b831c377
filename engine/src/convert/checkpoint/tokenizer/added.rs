//! The tokens that a model adds to its vocabulary, which are found in text by their spelling.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::Json;
use crate::{convert::Error, gguf::Metadata};

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a token's text")]
pub(super) enum Named<'a> {
    Plain(&'a str),
    Detailed { content: &'a str },
}

impl<'a> Named<'a> {
    pub(super) fn text(&self) -> &'a str {
        let (Self::Plain(text) | Self::Detailed { content: text }) = self;
        text
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Token<'a> {
    id: Option<usize>,
    pub content: &'a str,
    special: bool,
    /// Whether the token absorbs the whitespace before it. `rstrip` is for the whitespace after it.
    lstrip: bool,
    rstrip: bool,
}

impl Token<'_> {
    pub(super) fn is_control(&self) -> bool {
        // Some models leave their chat markers unflagged.
        self.special || self.content.starts_with("<|") && self.content.ends_with("|>")
    }
}

/// The added tokens, by id.
pub(super) struct Added<'a>(pub BTreeMap<usize, Token<'a>>);

impl<'a> Added<'a> {
    pub(super) fn in_tokenizer(tokenizer: &'a Json, settings: &'a Json) -> Result<Self, Error> {
        let mut added = BTreeMap::new();
        let listed: Vec<Token> = tokenizer.get("added_tokens")?.unwrap_or_default();
        for token in listed {
            let missing = || tokenizer.refuse(format!("the token {:?} has no id", token.content));
            added.insert(token.id.ok_or_else(missing)?, token);
        }
        Self(added).amended(settings)
    }

    /// From added_tokens.json, which leaves it to the other files to say which are special.
    pub(super) fn in_list(
        list: &'a Json,
        settings: &'a Json,
        token_map: &Json,
    ) -> Result<Self, Error> {
        let mut specials = Vec::new();
        for file in [settings, token_map] {
            for role in ["bos_token", "eos_token", "unk_token", "pad_token"] {
                specials.extend(file.get::<Named>(role)?);
            }
            let further = file.get::<Vec<Named>>("additional_special_tokens")?;
            specials.extend(further.unwrap_or_default());
        }
        let mut added = BTreeMap::new();
        for (content, id) in list.fields() {
            let id = usize::deserialize(id)
                .map_err(|_| list.refuse(format!("the token {content:?} has the id {id}")))?;
            let token = Token {
                content,
                special: specials.iter().any(|special| special.text() == content),
                ..Token::default()
            };
            added.insert(id, token);
        }
        Self(added).amended(settings)
    }

    /// As in transformers, tokenizer_config.json may add tokens or override them.
    fn amended(mut self, settings: &'a Json) -> Result<Self, Error> {
        let by_id: Option<BTreeMap<usize, Token>> = settings.get("added_tokens_decoder")?;
        self.0.extend(by_id.unwrap_or_default());
        match self.0.iter().find(|(_, token)| token.content.is_empty()) {
            Some((id, _)) => Err(settings.refuse(format!("the added token {id} has no content"))),
            None => Ok(self),
        }
    }

    /// Records which tokens strip whitespace, in keys of Drover's own because GGUF has none. Phi-3
    /// always gets the key, since a reader that finds none assumes that its tokens strip.
    pub(super) fn describe_stripping(
        &self,
        size: usize,
        metadata: &mut Metadata,
    ) -> Result<(), Error> {
        let ids = |strips: fn(&Token) -> bool| -> Vec<u32> {
            let found = self.0.range(..size).filter(|(_, token)| strips(token));
            found.map(|(&id, _)| id as u32).collect()
        };
        let (before, after) = (ids(|token| token.lstrip), ids(|token| token.rstrip));
        if !before.is_empty() {
            metadata.set("drover.tokenizer.lstrip_token_ids", before);
        }
        if !after.is_empty() || metadata.get("general.architecture")? == Some("phi3") {
            metadata.set("drover.tokenizer.rstrip_token_ids", after);
        }
        Ok(())
    }
}
