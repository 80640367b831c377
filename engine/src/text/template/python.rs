//! What templates borrow from Python.

use jiff::Timestamp;
use jiff::fmt::strtime;
use minijinja::value::{ValueKind, from_args};
use minijinja::{Error, ErrorKind, State, Value};
use minijinja_contrib::pycompat;

/// Adds the string methods that `pycompat` lacks.
pub(super) fn call_method(
    state: &mut State,
    value: &Value,
    method: &str,
    args: &[Value],
) -> Result<Value, Error> {
    match (value.as_str(), method) {
        (Some(text), "removeprefix") => {
            let (prefix,): (&str,) = from_args(args)?;
            Ok(text.strip_prefix(prefix).unwrap_or(text).into())
        }
        (Some(text), "removesuffix") => {
            let (suffix,): (&str,) = from_args(args)?;
            Ok(text.strip_suffix(suffix).unwrap_or(text).into())
        }
        (Some(text), "partition") => {
            let (mark,): (&str,) = from_args(args)?;
            let parts = text.split_once(mark).map(|(a, b)| [a, mark, b]);
            Ok(Value::from_iter(parts.unwrap_or([text, "", ""])))
        }
        (Some(text), "rpartition") => {
            let (mark,): (&str,) = from_args(args)?;
            let parts = text.rsplit_once(mark).map(|(a, b)| [a, mark, b]);
            Ok(Value::from_iter(parts.unwrap_or(["", "", text])))
        }
        (Some(text), "rsplit") => {
            let (mark, cuts): (&str, Option<i64>) = from_args(args)?;
            let cuts = cuts.and_then(|cuts| usize::try_from(cuts).ok());
            let parts = cuts.map_or(usize::MAX, |cuts| cuts.saturating_add(1));
            let parts: Vec<&str> = text.rsplitn(parts, mark).collect();
            Ok(Value::from_iter(parts.into_iter().rev()))
        }
        _ => pycompat::unknown_method_callback(state, value, method, args),
    }
}

/// Jinja's `int` filter. It gives the default for a value that is not a number, where MiniJinja's
/// fails. Mistral's templates rely on that.
pub(super) fn int(value: &Value, default: Option<Value>) -> Value {
    let exact = || value.to_string().trim().parse::<i128>().ok();
    let cut = || number(value).filter(|n| n.is_finite()).map(|n| n as i128);
    let found = number(value).and_then(|_| exact().or_else(cut));
    found.map(Value::from).or(default).unwrap_or(0.into())
}

/// Jinja's `float` filter, which also gives the default for a value that is not a number.
pub(super) fn float(value: &Value, default: Option<Value>) -> Value {
    let found = number(value).map(Value::from);
    found.or(default).unwrap_or(0.0.into())
}

fn number(value: &Value) -> Option<f64> {
    match value.kind() {
        ValueKind::Bool => Some(value.is_true().into()),
        ValueKind::Number | ValueKind::String => value.to_string().trim().parse().ok(),
        _ => None,
    }
}

/// Formats a time in UTC, so that every worker writes the same prompt.
pub(super) fn strftime(format: &str, unix_seconds: i64) -> Result<String, Error> {
    Timestamp::from_second(unix_seconds)
        .and_then(|time| strtime::format(format, time))
        .map_err(|error| Error::new(ErrorKind::InvalidOperation, error.to_string()))
}
