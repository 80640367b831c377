//! Prompts of a given length that no cache has seen.

use std::str::FromStr;

use sha2::{Digest, Sha256};

use crate::Error;

const LONGEST: u32 = 1_000_000;

/// Words that are common enough to be one token each in the usual vocabularies.
const WORDS: &str = "time year people way day man thing woman life child world school state \
    family student group country problem hand part place case week company system program \
    question work night point home water room mother area money story fact month lot right study \
    book eye job word business issue side kind head house service friend father power hour game \
    line end member law car city";

/// The tokens in each synthetic prompt and answer, written `512:128`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lengths {
    pub(super) prompt: u32,
    pub(super) output: u32,
}

impl FromStr for Lengths {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let length = |text: &str| (text.trim().parse().ok()).filter(|n| (1..=LONGEST).contains(n));
        (text.split_once(':'))
            .and_then(|(prompt, output)| length(prompt).zip(length(output)))
            .map(|(prompt, output)| Self { prompt, output })
            .ok_or_else(|| Error::new(format!("write PROMPT:OUTPUT, each from 1 to {LONGEST}")))
    }
}

/// A prompt of `words` random words. They are drawn with a hash, which unlike a library's generator
/// is the same in every version.
pub(super) fn prompt(words: u32, seed: u64, index: usize) -> String {
    let vocabulary: Vec<&str> = WORDS.split(' ').collect();
    let chosen: Vec<&str> = (0u32..)
        .flat_map(|block| Sha256::digest(format!("{seed} {index} {block}")))
        .map(|byte| vocabulary[usize::from(byte) % vocabulary.len()])
        .take(words as usize)
        .collect();
    chosen.join(" ")
}
