//! Turns a file that a user saved into text.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

/// The detector is slow, so it gets only this much from the first byte that is not ASCII.
const SAMPLE_BYTES: usize = 64 << 10;
/// Makes the detector prefer Windows-1252. Without a hint, it reads a lone `£5` as Polish `Ł5`.
const WESTERN_DOMAIN: &[u8] = b"uk";

/// A file's contents.
pub struct Text {
    /// The text, with no byte order mark and with `\n` for every line break.
    pub contents: String,
    /// The code page that the file was read in, such as `windows-1252`, if it is not Unicode.
    pub code_page: Option<&'static str>,
}

/// Why a file cannot be read as text. Each message is meant to follow the file's name.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages describe the variants")]
pub enum Error {
    #[error("cannot be read: {0}")]
    Unreadable(io::Error),
    #[error("is larger than {0} MiB")]
    TooLarge(u64),
    #[error("is a workbook or an archive; save it as CSV")]
    Archive,
    #[error("line {0}: is not UTF-8 text; save the file as UTF-8")]
    Malformed(usize),
    #[error("line {0}: holds a NUL character; save the file as UTF-8")]
    Nul(usize),
}

/// Reads a file of at most `max_mib` MiB.
pub fn read(path: &Path, max_mib: u64) -> Result<Text, Error> {
    let file = File::open(path).map_err(Error::Unreadable)?;
    if file.metadata().is_ok_and(|file| file.len() > max_mib << 20) {
        return Err(Error::TooLarge(max_mib));
    }
    read_from(file, max_mib)
}

/// Reads a stream, such as a pipe, of at most `max_mib` MiB.
pub fn read_from(stream: impl Read, max_mib: u64) -> Result<Text, Error> {
    let (mut bytes, limit) = (Vec::new(), max_mib << 20);
    match stream.take(limit + 1).read_to_end(&mut bytes) {
        Ok(len) if len as u64 > limit => Err(Error::TooLarge(max_mib)),
        Ok(_) => decode(&bytes),
        Err(error) => Err(Error::Unreadable(error)),
    }
}

fn decode(bytes: &[u8]) -> Result<Text, Error> {
    if bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"\xd0\xcf\x11\xe0") {
        return Err(Error::Archive);
    }
    let end = (Encoding::ascii_valid_up_to(bytes) + SAMPLE_BYTES).min(bytes.len());
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(&bytes[..end], end == bytes.len());
    let detected = detector.guess(Some(WESTERN_DOMAIN), Utf8Detection::Allow);
    let (text, encoding, is_malformed) = detected.decode(bytes);

    let code_page = (![UTF_8, UTF_16LE, UTF_16BE].contains(&encoding)).then(|| encoding.name());
    // No one encoding reads a file that is partly UTF-8, as when two files were joined.
    if code_page.is_some() && bytes.utf8_chunks().any(|chunk| !chunk.valid().is_ascii()) {
        let start = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        return Err(Error::Malformed(normalize(start).split('\n').count()));
    }
    let contents = normalize(&text);
    let line_of = |c| Some(contents[..contents.find(c)?].split('\n').count());
    match (line_of(char::REPLACEMENT_CHARACTER), line_of('\0')) {
        (Some(line), _) if is_malformed => Err(Error::Malformed(line)),
        (_, Some(line)) => Err(Error::Nul(line)),
        _ => Ok(Text {
            contents,
            code_page,
        }),
    }
}

/// Unifies line breaks, and drops DOS's end mark and the byte order marks of joined files.
fn normalize(text: &str) -> String {
    let text = text
        .trim_start_matches('\u{feff}')
        .trim_end_matches('\u{1a}');
    (text.replace("\r\r\n", "\n").replace("\r\n", "\n"))
        .replace('\r', "\n")
        .replace("\n\u{feff}", "\n")
}

#[test]
fn excels_code_pages_are_read_even_from_a_few_characters() {
    let western = ["£5", "naïve", "œuvre", "¥100", "±2 µm", "It’s €20"];
    let western = western.map(|text| (encoding_rs::WINDOWS_1252, text));
    let russian = (encoding_rs::WINDOWS_1251, "Где мой заказ?");
    for (encoding, wanted) in western.into_iter().chain([russian]) {
        let text = decode(&encoding.encode(wanted).0).unwrap();
        assert_eq!(text.contents, wanted);
        assert_eq!(text.code_page, Some(encoding.name()));
    }
}
