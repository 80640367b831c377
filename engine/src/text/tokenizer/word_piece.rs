//! BERT's WordPiece.

use unicode_normalization::UnicodeNormalization;
use unicode_properties::{GeneralCategory, GeneralCategoryGroup, UnicodeGeneralCategory};

use super::vocabulary::Vocabulary;
use crate::gguf::Metadata;
use crate::text::Error;

/// The longest word, in characters. BERT reads a longer one as unknown.
const LONGEST_WORD: usize = 100;

pub(super) struct WordPiece {
    lowercases: bool,
    strips_accents: bool,
    unknown: u32,
}

impl WordPiece {
    pub(super) fn new(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Self, Error> {
        let (Some(_), Some(_), Some(unknown)) =
            (vocabulary.bos, vocabulary.eos, vocabulary.unknown)
        else {
            let fault = "it lacks one of [CLS], [SEP] and [UNK]";
            return Err(Error::Tokenizer(fault.into()));
        };
        // Older files do not say, but only a cased vocabulary has capitals.
        let lowercases = metadata.get("tokenizer.ggml.normalizer.lowercase")?;
        let lowercases = lowercases.unwrap_or(vocabulary.find(b" A").is_none());
        let strips_accents = metadata.get("tokenizer.ggml.normalizer.strip_accents")?;
        Ok(Self {
            lowercases,
            strips_accents: strips_accents.unwrap_or(lowercases),
            unknown,
        })
    }

    pub(super) fn encode(&self, text: &str, vocabulary: &Vocabulary, tokens: &mut Vec<u32>) {
        let mut word = String::new();
        for letters in self.normalize(text).split_whitespace() {
            // The vocabulary marks the start of a word with a space.
            word.clear();
            word.extend([" ", letters]);
            let before = tokens.len();
            if letters.chars().count() > LONGEST_WORD || spell(&word, vocabulary, tokens).is_none()
            {
                tokens.truncate(before);
                tokens.push(self.unknown);
            }
        }
    }

    /// Cleans the text, and puts spaces around whatever is a word by itself.
    fn normalize(&self, text: &str) -> String {
        let mut normal = String::with_capacity(text.len());
        let mut push = |letter: char| {
            if stands_alone(letter) {
                normal.extend([' ', letter, ' ']);
            } else if self.lowercases {
                normal.extend(letter.to_lowercase());
            } else {
                normal.push(letter);
            }
        };
        let visible = text.chars().filter(|&letter| !is_dropped(letter));
        if self.strips_accents {
            let is_accent = |c: char| c.general_category() == GeneralCategory::NonspacingMark;
            (visible.nfd().filter(|&c| c.is_ascii() || !is_accent(c))).for_each(&mut push);
        } else {
            visible.for_each(&mut push);
        }
        normal
    }
}

/// Whether `text` has more than `limit` words, each of which is at least one token. It stops
/// reading as soon as the answer is yes.
pub(super) fn has_more_words_than(text: &str, limit: usize) -> bool {
    use GeneralCategoryGroup::{Letter, Number, Symbol};
    let mut is_in_word = false;
    let mut word_starts = text
        .chars()
        .filter(|&letter| !is_dropped(letter))
        .filter(|&letter| {
            if letter.is_whitespace() || stands_alone(letter) {
                is_in_word = false;
                return !letter.is_whitespace();
            }
            // An accent alone may be stripped, and so makes no word.
            !is_in_word && {
                is_in_word = matches!(letter.general_category_group(), Letter | Number | Symbol);
                is_in_word
            }
        });
    word_starts.nth(limit).is_some()
}

/// Tokenizes a word by greedy longest match. Returns `None` if some part has no token.
fn spell(mut word: &str, vocabulary: &Vocabulary, tokens: &mut Vec<u32>) -> Option<()> {
    while !word.is_empty() {
        let (end, token) = (1..=word.len())
            .rev()
            .find_map(|end| Some((end, vocabulary.find(word.get(..end)?.as_bytes())?)))?;
        tokens.push(token);
        word = &word[end..];
    }
    Some(())
}

fn is_dropped(letter: char) -> bool {
    use GeneralCategory::{Control, Format, PrivateUse};
    match letter {
        '\t' | '\n' | '\r' | ' '..='~' => false,
        char::REPLACEMENT_CHARACTER => true,
        _ => matches!(letter.general_category(), Control | Format | PrivateUse),
    }
}

/// Whether a character is a word by itself: punctuation, or a Chinese character.
fn stands_alone(letter: char) -> bool {
    match letter as u32 {
        0..=0x7F => letter.is_ascii_punctuation(),
        0x3400..=0x4DBF | 0x4E00..=0x9FFF | 0xF900..=0xFAFF => true,
        0x20000..=0x2A6DF | 0x2A700..=0x2B81F | 0x2B920..=0x2CEAF | 0x2F800..=0x2FA1F => true,
        _ => letter.general_category_group() == GeneralCategoryGroup::Punctuation,
    }
}
