//! llguidance's errors, put in words for a client.

const LONGEST_MESSAGE: usize = 400;
/// The words in llguidance's messages that mean one of its limits was reached.
const LIMITS: [&str; 3] = ["too many ", "too big", "too large"];
const TOO_LARGE: &str = "it is too costly: compiling it takes over 50000 steps";

/// Why a grammar does not compile.
pub(super) struct CompileError {
    /// The line of the Lark text that is at fault, counted from 1.
    pub line: Option<usize>,
    pub message: String,
}

impl From<String> for CompileError {
    fn from(message: String) -> Self {
        Self {
            line: None,
            message,
        }
    }
}

impl CompileError {
    /// Whether a schema has too many parts, which no omitted keyword would change.
    pub(super) fn is_too_large(&self) -> bool {
        self.message == TOO_LARGE
    }

    /// Rewords llguidance's `error`, without its positions in and excerpts of the Lark text, which
    /// the client never saw.
    pub(super) fn new(error: &str) -> Self {
        let located = error.split_once('(').and_then(|(line, rest)| {
            let line = line.trim_start_matches("at ");
            Some((line.parse().ok()?, rest.split_once("): ")?.1))
        });
        let is_excerpt = |line: &str| {
            let margin = line.trim_start_matches(|c: char| c == ' ' || c.is_ascii_digit());
            margin.starts_with('|') || line.starts_with('<')
        };
        let lines = located.map_or(error, |(_, rest)| rest).lines();
        let lines: Vec<&str> = lines
            .take_while(|line| !is_excerpt(line))
            .map(str::trim)
            .collect();
        let mut message = lines
            .join(" ")
            .replace("failed to compile JSON schema: ", "");
        if message.len() > LONGEST_MESSAGE {
            // The cause may stand at either end of a long quotation.
            let start = message.floor_char_boundary(LONGEST_MESSAGE / 2);
            let end = message.floor_char_boundary(message.len() - LONGEST_MESSAGE / 2);
            message.replace_range(start..end, " … ");
        }
        if message.contains("NoExtension") {
            message = "no text can match it".into();
        } else if message.contains("coerce_one_of") {
            message = "the branches of a oneOf may overlap; use anyOf".into();
        } else if message.contains("schema too large") {
            message = TOO_LARGE.into();
        } else if message.contains("items; max is") {
            message = "it is too costly: too many alternatives are open at once".into();
        } else if LIMITS
            .iter()
            .any(|words| message.to_lowercase().contains(words))
        {
            let limit = message.split("; try ").next().unwrap_or_default();
            message = format!("it is too costly: {limit}");
        }
        let line = located.map(|(line, _)| line);
        Self { line, message }
    }
}
