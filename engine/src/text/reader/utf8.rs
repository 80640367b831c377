//! Joins characters that tokens have split.

#[derive(Clone, Default)]
pub(super) struct Utf8 {
    /// The start of a character: at most three bytes.
    held: Vec<u8>,
}

impl Utf8 {
    /// The characters that `bytes` complete. Invalid bytes become U+FFFD.
    pub(super) fn push(&mut self, bytes: &[u8]) -> String {
        self.held.extend_from_slice(bytes);
        let last = self.held.utf8_chunks().last();
        let tail = last.map_or(&[][..], |chunk| chunk.invalid());
        let unfinished = str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
        let whole = self.held.len() - if unfinished { tail.len() } else { 0 };
        let text = String::from_utf8_lossy(&self.held[..whole]).into_owned();
        self.held.drain(..whole);
        text
    }

    pub(super) fn finish(&mut self) -> String {
        String::from_utf8_lossy(&std::mem::take(&mut self.held)).into_owned()
    }
}
