//! Reads a `pattern` as its author meant it.
//!
//! JSON Schema asks for JavaScript's syntax, but pydantic passes on Python's and Rust's, and the
//! libraries that compile patterns know only JavaScript's strict form.

use regex_syntax::{
    Error,
    ast::ErrorKind,
    hir::{Class, HirKind},
};

/// How far ahead the end of a class is searched for. The limit keeps the time linear.
const LOOKAHEAD_BYTES: usize = 256;
const SET_OPERATIONS: [&str; 7] = ["&&[", "--[", "~~[", r"&&\p", r"--\p", r"&&\P", r"--\P"];

/// Rewrites a pattern so that JavaScript's, Python's and Rust's syntaxes all read it alike.
pub fn portable_pattern(pattern: &str) -> String {
    let (mut written, mut rest) = (String::new(), pattern);
    while let Some(token) = take_token(&mut rest) {
        match token {
            "[" => match take_nested_class(&mut rest) {
                Some(class) => written += &class,
                None => copy_class(&mut rest, &mut written),
            },
            "{" => written += take_counts(&mut rest).as_deref().unwrap_or(r"\{"),
            "}" => written += r"\}",
            r"\Z" => written += r"\z",
            _ => written += without_idle_escape(token),
        }
    }
    written
}

/// What is wrong with the syntax of a portable pattern that does not compile, if that can be told.
pub fn pattern_fault(pattern: &str) -> Option<String> {
    match regex_syntax::parse(pattern).err()? {
        Error::Parse(error) => match error.kind() {
            ErrorKind::UnsupportedLookAround | ErrorKind::UnsupportedBackreference => None,
            kind => Some(kind.to_string()),
        },
        Error::Translate(error) => Some(error.kind().to_string()),
        _ => None,
    }
}

/// Takes the next character, or an escape with its argument, such as `\p{L}`.
fn take_token<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let mut characters = rest.chars();
    if characters.next()? == '\\'
        && let Some(letter @ ('p' | 'P' | 'u' | 'U' | 'x')) = characters.next()
    {
        if characters.as_str().starts_with('{') {
            characters.find(|&character| character == '}');
        } else if matches!(letter, 'p' | 'P') {
            characters.next();
        }
    }
    let (token, after) = rest.split_at(rest.len() - characters.as_str().len());
    *rest = after;
    Some(token)
}

/// Drops a needless backslash. Rust would read `\<` and `\>` as word boundaries, and refuses an
/// escaped character that is not ASCII.
fn without_idle_escape(token: &str) -> &str {
    match token.strip_prefix('\\') {
        Some(plain) if plain.starts_with(|it: char| it == '<' || it == '>' || !it.is_ascii()) => {
            plain
        }
        _ => token,
    }
}

/// Takes the rest of a repetition after its `{`, if it is one. Python's `{,2}` becomes `{0,2}`.
fn take_counts(rest: &mut &str) -> Option<String> {
    let after = rest.trim_start_matches(|it: char| it.is_ascii_digit() || it == ',' || it == ' ');
    let counts = rest[..rest.len() - after.len()].replace(' ', "");
    if counts.matches(',').count() > 1 || counts.trim_matches(',').is_empty() {
        return None;
    }
    *rest = after.strip_prefix('}')?;
    let least = if counts.starts_with(',') { "0" } else { "" };
    Some(format!("{{{least}{counts}}}"))
}

/// Copies the class that a `[` began. A `-` beside a set such as `\w` is a hyphen.
fn copy_class(rest: &mut &str, written: &mut String) {
    written.push('[');
    if let Some(after) = rest.strip_prefix('^') {
        written.push('^');
        *rest = after;
    }
    // In `[^]a]` the first `]` is a member. In JavaScript's `[^]` it ends the class.
    if let Some(after) = rest.strip_prefix(']').filter(|after| closes_class(after)) {
        *written += r"\]";
        *rest = after;
    }
    let mut follows_set = false;
    while let Some(token) = take_token(rest) {
        if token == "-" && (follows_set || begins_with_set(rest)) {
            *written += r"\-";
            continue;
        }
        *written += without_idle_escape(token);
        if token == "]" {
            return;
        }
        follows_set = begins_with_set(token);
    }
}

fn begins_with_set(text: &str) -> bool {
    let escaped = text.strip_prefix('\\');
    escaped.is_some_and(|it| it.starts_with(['d', 'D', 's', 'S', 'w', 'W', 'p', 'P']))
}

/// Whether a `]` comes before the next class.
fn closes_class(text: &str) -> bool {
    let mut rest = lookahead(text);
    while let Some(token) = take_token(&mut rest) {
        match token {
            "]" => return true,
            "[" => return rest.starts_with(']'),
            _ => {}
        }
    }
    false
}

/// Takes the rest of a class that is built of others, such as `[[:alpha:]_]` or `[a-z&&[^aeiou]]`,
/// and returns it as plain ranges. JavaScript would end such a class at its first `]`.
fn take_nested_class(rest: &mut &str) -> Option<String> {
    let ahead = lookahead(rest);
    let (mut unread, mut class) = (ahead, String::from("["));
    let (mut depth, mut is_nested) = (1, false);
    while depth > 0 {
        is_nested |= SET_OPERATIONS.iter().any(|it| unread.starts_with(it));
        let token = take_token(&mut unread)?;
        match token {
            "[" => {
                depth += 1;
                is_nested |= unread.starts_with(':');
            }
            "]" => {
                depth -= 1;
                is_nested |= depth > 0 && unread.starts_with(']');
            }
            _ => {}
        }
        class += match token {
            r"\d" => "[[:digit:]]",
            r"\D" => "[[:^digit:]]",
            r"\w" => "[[:word:]]",
            r"\W" => "[[:^word:]]",
            _ => without_idle_escape(token),
        };
    }
    if !is_nested {
        return None;
    }
    let spell = |it: char| match it.is_ascii_alphanumeric() {
        true => it.to_string(),
        false => it.escape_unicode().to_string(),
    };
    let ranges: String = match regex_syntax::parse(&class).ok()?.kind() {
        HirKind::Class(Class::Unicode(class)) => (class.iter())
            .map(|range| format!("{}-{}", spell(range.start()), spell(range.end())))
            .collect(),
        HirKind::Literal(only) => str::from_utf8(&only.0).ok()?.chars().map(spell).collect(),
        _ => String::new(),
    };
    *rest = &rest[ahead.len() - unread.len()..];
    Some(format!("[{ranges}]"))
}

fn lookahead(text: &str) -> &str {
    &text[..text.floor_char_boundary(LOOKAHEAD_BYTES)]
}
