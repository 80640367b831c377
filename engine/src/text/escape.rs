//! Keeps control tokens that a client typed from counting as control tokens.
//!
//! Before rendering, a mark is put after the first character of each such spelling. It travels
//! through whatever the template does, and is taken out again before tokenizing. So the prompt is
//! tokenized as one string, exactly as it would be otherwise, but for the marked spellings.

use std::ops::Range;

use aho_corasick::AhoCorasick;
use foldhash::HashSet;
use serde_json::Value;

use crate::text::tokenizer::check_length;
use crate::text::{Error, Tokenizer};

// The mark and its escape are rare characters, but printable, so that no template filter changes
// them.
const MARK: char = '\u{2BFF}';
/// Followed by a digit, it stands for a `MARK` or `ESCAPE` that the client typed.
const ESCAPE: char = '\u{2BFE}';

pub(super) fn is_escape_mark(letter: char) -> bool {
    letter == MARK || letter == ESCAPE
}

pub(super) struct ControlTokenEscaper {
    spellings: AhoCorasick,
    /// Proper prefixes of the spellings, which the next message could complete.
    beginnings: HashSet<Box<[u8]>>,
}

/// The longest unfinished spelling that is looked for at the end of a text.
const LONGEST_BEGINNING: usize = 64;

impl ControlTokenEscaper {
    pub(super) fn new(tokenizer: &Tokenizer) -> Result<Self, Error> {
        let spellings = || tokenizer.control_tokens().map(|(_, spelling)| spelling);
        // `<|x|>` is matched as `|x|`, since some templates add the angle brackets to a client's
        // text.
        let cores = spellings().map(|spelling| match spelling {
            [b'<', core @ .., b'>'] if core.starts_with(b"|") => core,
            _ => spelling,
        });
        let cores: HashSet<&[u8]> = cores.collect();
        let beginnings = spellings()
            .flat_map(|s| (1..s.len().min(LONGEST_BEGINNING)).map(|end| Box::from(&s[..end])));
        Ok(Self {
            spellings: AhoCorasick::new(cores).map_err(|e| Error::Tokenizer(e.to_string()))?,
            beginnings: beginnings.collect(),
        })
    }

    pub(super) fn text(&self, text: &str) -> String {
        let found = self.spellings.find_overlapping_iter(text);
        let mut starts: HashSet<usize> = found.map(|found| found.start()).collect();
        let trimmed = text.trim_end().as_bytes();
        let tail = trimmed.len().saturating_sub(LONGEST_BEGINNING)..trimmed.len();
        starts.extend(tail.filter(|&start| self.beginnings.contains(&trimmed[start..])));
        if starts.is_empty() && !text.contains([MARK, ESCAPE]) {
            return text.to_owned();
        }
        let mut marked = String::with_capacity(text.len());
        for (index, letter) in text.char_indices() {
            match letter {
                MARK => marked.extend([ESCAPE, '0']),
                ESCAPE => marked.extend([ESCAPE, '1']),
                _ => marked.push(letter),
            }
            if starts.contains(&index) {
                marked.push(MARK);
            }
        }
        marked
    }

    /// Escapes every string and key.
    pub(super) fn json(&self, value: Value) -> Value {
        match value {
            Value::String(text) => self.text(&text).into(),
            Value::Array(items) => items.into_iter().map(|item| self.json(item)).collect(),
            Value::Object(fields) => (fields.into_iter())
                .map(|(key, value)| (self.text(&key), self.json(value)))
                .collect(),
            other => other,
        }
    }
}

/// Rendered text with its marks taken out.
pub(super) struct Unescaped {
    pub text: String,
    /// Where the marks were, in ascending order.
    marks: Vec<usize>,
}

impl Unescaped {
    pub(super) fn new(marked: &str) -> Self {
        let (mut text, mut marks) = (String::with_capacity(marked.len()), Vec::new());
        let mut letters = marked.chars();
        while let Some(letter) = letters.next() {
            match letter {
                MARK => marks.push(text.len()),
                ESCAPE if letters.next() == Some('0') => text.push(MARK),
                _ => text.push(letter),
            }
        }
        Self { text, marks }
    }

    /// Tokenizes the text, with marked spellings as plain text. Refuses more than `context` tokens.
    pub(super) fn tokens(&self, tokenizer: &Tokenizer, context: usize) -> Result<Vec<u32>, Error> {
        let is_unmarked = |spelling: Range<usize>| {
            let next = self.marks.partition_point(|&mark| mark <= spelling.start);
            self.marks.get(next).is_none_or(|&mark| mark > spelling.end)
        };
        let mut tokens = tokenizer.encode_where(&self.text, is_unmarked, context)?;
        tokenizer.begin(&mut tokens);
        check_length(tokens, context)
    }
}
