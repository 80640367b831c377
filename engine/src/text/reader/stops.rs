//! Ends an answer's text at the first stop string.

use std::sync::Arc;

use super::piece::Piece;
use crate::text::Error;

const MAX_STOPS: usize = 256;
const MAX_STOP_BYTES: usize = 1024;

#[derive(Clone)]
pub(super) struct Stops {
    strings: Arc<[String]>,
    /// The longest suffix of the text that could be the start of a stop string.
    held: String,
    matched: bool,
    /// Whether the stop string stays in the text.
    pub keeps_match: bool,
    /// Whether stop strings are ignored for now, as they are before `min_tokens`.
    pub is_muted: bool,
}

impl Stops {
    pub(super) fn new(strings: &[String]) -> Result<Self, Error> {
        if strings.len() > MAX_STOPS || strings.iter().any(|stop| stop.len() > MAX_STOP_BYTES) {
            let message = format!(
                "there may be {MAX_STOPS} stop strings, of up to {MAX_STOP_BYTES} bytes each"
            );
            return Err(Error::request("stop", message));
        }
        Ok(Self {
            strings: strings.iter().filter(|s| !s.is_empty()).cloned().collect(),
            held: String::new(),
            matched: false,
            keeps_match: false,
            is_muted: false,
        })
    }

    /// Adds a stop string of our own, which does not count towards the client's limit.
    pub(super) fn add(&mut self, string: &str) {
        self.strings = (self.strings.iter().cloned().chain([string.into()])).collect();
    }

    pub(super) fn matched(&self) -> bool {
        self.matched
    }

    /// Checks the piece's text from byte `start` on. It removes what must be held back, and what
    /// follows a stop string.
    pub(super) fn check(&mut self, piece: &mut Piece, start: usize) {
        if self.strings.is_empty() {
            return;
        }
        for letter in piece.text.split_off(start).chars() {
            self.held.push(letter);
            let matches = self.strings.iter().filter(|s| self.held.ends_with(*s));
            if let Some(stop) = matches.max_by_key(|s| s.len()).filter(|_| !self.is_muted) {
                if !self.keeps_match {
                    self.held.truncate(self.held.len() - stop.len());
                }
                piece.stop_string = Some(stop.clone());
                (self.matched, piece.stopped) = (true, true);
                return self.finish(piece);
            }
            while !self.strings.iter().any(|s| s.starts_with(&self.held)) {
                piece.text.push(self.held.remove(0));
            }
        }
    }

    pub(super) fn finish(&mut self, piece: &mut Piece) {
        piece.text.push_str(&self.held);
        self.held.clear();
    }
}
