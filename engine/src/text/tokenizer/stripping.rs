//! The special tokens that absorb the whitespace beside them (`lstrip` and `rstrip`).

use foldhash::HashSet;

use super::specials::Part;
use super::vocabulary::{Family, Kind, Vocabulary};
use crate::gguf::Metadata;
use crate::text::Error;

pub(super) struct Stripping {
    before: HashSet<u32>,
    after: HashSet<u32>,
}

impl Stripping {
    pub(super) fn new(
        metadata: &Metadata,
        family: Family,
        vocabulary: &Vocabulary,
    ) -> Result<Self, Error> {
        let listed = |side| metadata.get::<Vec<u32>>(&format!("drover.tokenizer.{side}_token_ids"));
        // Only our converter lists them. In other Phi-3 files, assume all special tokens but three.
        let after = match listed("rstrip")? {
            Some(tokens) => tokens.into_iter().collect(),
            None if family == Family::SentencePiece && is_phi3(metadata)? => (vocabulary
                .of_kind(Kind::Control))
            .chain(vocabulary.of_kind(Kind::UserDefined))
            .filter(|(_, piece)| !matches!(*piece, b"<unk>" | b"<s>" | b"<|endoftext|>"))
            .map(|(token, _)| token)
            .collect(),
            None => HashSet::default(),
        };
        let before = listed("lstrip")?.into_iter().flatten().collect();
        Ok(Self { before, after })
    }

    /// Trims `text` on each side where the neighbouring token absorbs whitespace.
    pub(super) fn trim<'a>(
        &self,
        last: Option<&Part>,
        mut text: &'a str,
        next: Option<&Part>,
    ) -> &'a str {
        if matches!(last, Some(Part::Token(token)) if self.after.contains(token)) {
            text = text.trim_start();
        }
        if matches!(next, Some(Part::Token(token)) if self.before.contains(token)) {
            text = text.trim_end();
        }
        text
    }
}

/// Whether the model is a Phi-3. The name is checked too, since early files say `llama`.
fn is_phi3(metadata: &Metadata) -> Result<bool, Error> {
    let name = metadata.get::<&str>("general.name")?.unwrap_or_default();
    let name = name.to_lowercase();
    let architecture = metadata.get("general.architecture")?;
    Ok(architecture == Some("phi3") || name.contains("phi-3") || name.contains("phi3"))
}
