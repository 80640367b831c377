//! Bounds the values that a template builds up, which minijinja's fuel does not: joining lists and
//! sharing their items are free, and a deep or cyclic value overflows the stack when it is printed.
//!
//! A value can grow far only by being assigned again and again. So a check is written into the
//! source after each tag that binds names, and it measures their values.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use minijinja::value::{Rest, ValueKind};
use minijinja::{Error, ErrorKind, Value};
use regex_automata::meta::Regex;

pub(super) const MAX_OUTPUT_BYTES: usize = 64 << 20;

/// The deepest nesting of a value. It is above what a request's own JSON may have.
pub(super) const MAX_DEPTH: usize = 200;

/// The variable under which templates find [`check`].
pub(super) const CHECK: &str = "__check_growth";
/// How many values the checks may measure for each unit of fuel. It leaves room for a template that
/// measures a long chat again for each of its messages.
const VALUES_PER_FUEL: u64 = 8;
const MAX_TAG_OPERATORS: usize = 2000;
const STRING: &str = r#"'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*""#;

/// A comment, a raw block, an expression, or a tag with its keyword and the rest of its text.
static MARKUP: LazyLock<Regex> = LazyLock::new(|| {
    let (code, raw) = (
        format!(r#"(?:{STRING}|[^'"])*?"#),
        r"\{%[-+]?\s*raw\s*[-+]?%\}.*?endraw\s*[-+]?%\}",
    );
    compile(&format!(
        r"(?s)\{{#.*?#\}}|{raw}|\{{\{{(?<expression>{code})\}}\}}|\{{%[-+]?\s*(?<keyword>[a-z]+)(?<rest>{code})[-+]?%\}}"
    ))
});
/// The targets of a `set` or `for` tag. A `set` with no value only captures text, and is not
/// matched.
static TARGETS: LazyLock<Regex> = LazyLock::new(|| compile(r"^([\w\s.,()]+?)(?:=|\bin\b)"));
static NAME: LazyLock<Regex> = LazyLock::new(|| compile(r"(\w+(?:\s*\.\s*\w+)?)"));
/// The names that `macro` and `with` bind. It may also match a few that they only read.
static PARAMETER: LazyLock<Regex> =
    LazyLock::new(|| compile(&format!(r"(?s){STRING}|([A-Za-z_]\w*)\s*[=,)]")));

fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is fixed")
}

/// Refuses a tag with far more operators than any real one. A chain such as `a + b + c` takes
/// quadratic time to compile, and a chain of filters can nest a value without naming it.
pub(super) fn check_operators(source: &str) -> Result<(), String> {
    let operator = compile(&format!(
        r"(?s){STRING}|([-+*/%~<>|]|[=!]=|\b(?:and|or|not|in)\b)"
    ));
    for markup in MARKUP.captures_iter(source) {
        let code = markup
            .get_group_by_name("expression")
            .or(markup.get_group_by_name("rest"));
        let operators = code.map_or(Vec::new(), |code| captured(&operator, &source[code]));
        let filters = operators.iter().filter(|&&it| it == "|").count();
        for (count, what, limit) in [
            (filters, "filters", MAX_DEPTH),
            (operators.len(), "operators", MAX_TAG_OPERATORS),
        ] {
            if count > limit {
                return Err(format!(
                    "a tag has {count} {what}, a recursion too deep; the limit is {limit}"
                ));
            }
        }
    }
    Ok(())
}

/// `source`, with a call of [`CHECK`] after each tag that binds names.
pub(super) fn with_checks(source: &str) -> String {
    let (mut checked, mut done) = (String::new(), 0);
    for tag in MARKUP.captures_iter(source) {
        let (Some(keyword), Some(rest)) = (
            tag.get_group_by_name("keyword"),
            tag.get_group_by_name("rest"),
        ) else {
            continue;
        };
        let names = match &source[keyword] {
            "set" | "for" => captured(
                &NAME,
                captured(&TARGETS, &source[rest]).first().unwrap_or(&""),
            ),
            "macro" | "with" => captured(&PARAMETER, &source[rest]),
            _ => continue,
        };
        if names.is_empty() {
            continue;
        }
        // The tag's own end, which controls the whitespace after it, now ends the check.
        checked += &source[done..rest.end];
        checked += &format!(" %}}{{% if {CHECK}({}) %}}{{% endif ", names.join(", "));
        done = rest.end;
    }
    checked + &source[done..]
}

/// The first group of each match that has one.
fn captured<'a>(regex: &Regex, text: &'a str) -> Vec<&'a str> {
    let groups = regex
        .captures_iter(text)
        .filter_map(|found| found.get_group(1));
    groups.map(|group| &text[group]).collect()
}

/// The check function for one render. It fails once it has measured more values than `fuel` allows.
pub(super) fn check(fuel: u64) -> Value {
    let left = AtomicU64::new(fuel * VALUES_PER_FUEL);
    Value::from_function(move |values: Rest<Value>| {
        values.iter().try_for_each(|value| measure(value, 0, &left))
    })
}

fn measure(value: &Value, depth: usize, left: &AtomicU64) -> Result<(), Error> {
    if depth > MAX_DEPTH {
        return Err(Error::new(
            ErrorKind::InvalidOperation,
            "recursion limit exceeded",
        ));
    }
    let spent = left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1));
    spent.map_err(|_| ErrorKind::OutOfFuel)?;
    let inner = |item: Value| measure(&item, depth + 1, left);
    match value.kind() {
        ValueKind::Seq | ValueKind::Iterable => value.try_iter()?.try_for_each(inner),
        ValueKind::Map => (value.try_iter()?).try_for_each(|key| inner(value.get_item(&key)?)),
        _ => Ok(()),
    }
}

#[test]
fn only_tags_that_bind_names_gain_a_check() {
    let untouched =
        "{{ '{% set a.b = 1 %}' }}{# {% set c = 1 %} #}{% raw %}{% for d in e %}{% endraw %}";
    assert_eq!(with_checks(untouched), untouched);
    for (tag, names) in [
        ("set x, ns.a = 1, '%}'", "x, ns.a"),
        ("for (index, input) in pairs if index", "index, input"),
        ("macro f(a, b='c)')", "a, b"),
        ("with a = 1, b = 2", "a, b"),
    ] {
        let expected = format!("{{%- {tag}  %}}{{% if {CHECK}({names}) %}}{{% endif -%}}");
        assert_eq!(with_checks(&format!("{{%- {tag} -%}}")), expected);
    }
}
