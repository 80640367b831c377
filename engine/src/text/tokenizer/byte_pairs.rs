//! Byte-level BPE: GPT-2, Llama 3, Qwen, SmolLM and Falcon.

use std::borrow::Cow;

use foldhash::HashMap;
use unicode_normalization::UnicodeNormalization;

use super::lower_bound::LowerBound;
use super::merge::{Merge, Merger, Symbol};
use super::split::PreTokenizer;
use super::vocabulary::{Vocabulary, unescape_bytes};
use crate::gguf::Metadata;
use crate::text::Error;

pub(super) struct BytePairs {
    pre_tokenizer: PreTokenizer,
    merges: HashMap<(u32, u32), Merge>,
    /// The token of each byte. SmolLM has none for a few, and drops them.
    bytes: Vec<Option<u32>>,
    composes: bool,
    pub lower_bound: LowerBound,
}

impl BytePairs {
    pub(super) fn new(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Self, Error> {
        let name = metadata.get::<&str>("tokenizer.ggml.pre")?;
        let name = name.filter(|name| !name.is_empty());
        let name = name.map_or_else(|| infer_pre_tokenizer(metadata, vocabulary), Ok)?;
        let pre_tokenizer = PreTokenizer::named(name)?;

        let lines: Vec<&str> = metadata.require("tokenizer.ggml.merges")?;
        let mut merges = HashMap::default();
        merges.reserve(lines.len());
        let mut unusable = 0;
        for (rank, line) in (0..).zip(&lines) {
            let (left, right) = line.split_once(' ').ok_or_else(|| {
                Error::Tokenizer(format!("merge {rank}, {line:?}, is not a pair of tokens"))
            })?;
            let (left, right) = (unescape_bytes(left), unescape_bytes(right));
            let joined = [&left[..], &right].concat();
            match [left, right, joined].map(|piece| vocabulary.find(&piece)) {
                [Some(left), Some(right), Some(token)] => {
                    merges.entry((left, right)).or_insert(Merge { rank, token });
                }
                _ => unusable += 1,
            }
        }
        // A few merges may name tokens that a fine-tune has turned into control tokens.
        if unusable > lines.len() / 100 {
            return Err(Error::Tokenizer(format!(
                "{unusable} of its {} merges name tokens that it does not have",
                lines.len()
            )));
        }
        let bytes: Vec<_> = (0..=255).map(|byte| vocabulary.find(&[byte])).collect();
        Ok(Self {
            pre_tokenizer,
            merges,
            lower_bound: LowerBound::new(vocabulary, |byte| bytes[usize::from(byte)].is_some()),
            bytes,
            composes: metadata.get("tokenizer.ggml.normalizer.nfc")? == Some(true),
        })
    }

    pub(super) fn adds_bos(&self) -> bool {
        self.pre_tokenizer.adds_bos
    }

    pub(super) fn normalize<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match self.composes && !text.is_ascii() {
            true => Cow::Owned(text.nfc().collect()),
            false => Cow::Borrowed(text),
        }
    }

    pub(super) fn encode(&self, text: &str, vocabulary: &Vocabulary, tokens: &mut Vec<u32>) {
        let mut merger = Merger::default();
        let rule = |a: Symbol, b: Symbol| self.merges.get(&(a.token?, b.token?)).copied();
        self.pre_tokenizer.split(text, &mut |word| {
            if self.pre_tokenizer.whole_words
                && let Some(token) = vocabulary.find(word.as_bytes())
            {
                return tokens.push(token);
            }
            let symbols = word.bytes().enumerate().map(|(start, byte)| Symbol {
                start,
                end: start + 1,
                token: self.bytes[usize::from(byte)],
            });
            tokens.extend(
                merger
                    .merge(symbols, rule)
                    .filter_map(|symbol| symbol.token),
            );
        });
    }
}

/// Infers the pre-tokenizer for a file that names none, as files from before May 2024 do.
fn infer_pre_tokenizer(
    metadata: &Metadata,
    vocabulary: &Vocabulary,
) -> Result<&'static str, Error> {
    let first = vocabulary.bos.map(|bos| vocabulary.piece(bos));
    Ok(match metadata.get("general.architecture")? {
        Some("falcon") => "falcon",
        Some("qwen2") => "qwen2",
        Some("llama") if first == Some(b"<|begin_of_text|>") => "llama-bpe",
        _ => {
            tracing::warn!(
                "the model file names no pre-tokenizer, so text may be split differently than in \
                 training; a file from a newer converter does not have this fault"
            );
            "default"
        }
    })
}
