//! Quantities formatted for people to read.

/// A number with three significant digits, or its whole part with commas between the thousands.
pub fn number(value: f64) -> String {
    if value == 0.0 || !value.is_finite() {
        return format!("{}", value.abs());
    }
    if value.abs() < 999.5 {
        let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 15.0) as usize;
        let text = format!("{value:.decimals$}");
        return match text.contains('.') {
            true => text.trim_end_matches('0').trim_end_matches('.').into(),
            false => text,
        };
    }
    let mut text = format!("{value:.0}");
    let first = usize::from(value < 0.0) + 1;
    for place in (first..text.len().saturating_sub(2)).rev().step_by(3) {
        text.insert(place, ',');
    }
    text
}

/// A price, with at least its cents if it has any.
pub fn dollars(usd: f64) -> String {
    let mut text = number(usd);
    if text.split_once('.').is_some_and(|(_, end)| end.len() == 1) {
        text.push('0');
    }
    format!("${text}")
}

pub(crate) fn seconds(seconds: f64) -> String {
    match seconds < 0.9995 {
        true => format!("{} ms", number(seconds * 1000.0)),
        false => format!("{} s", number(seconds)),
    }
}

/// A share to a tenth of a percent, but never rounded to 0% or 100%.
pub fn percent(share: f64) -> String {
    percent_beside(share, share)
}

/// A share with as many digits as it takes to tell it from `other`, from 0% and from 100%.
pub(crate) fn percent_beside(share: f64, other: f64) -> String {
    let show = |share: f64, decimals: usize| format!("{:.decimals$}", share * 100.0);
    let is_clear = |decimals: &usize| {
        let differs = |mark: f64| show(mark, *decimals) != show(share, *decimals);
        ([0.0, 1.0, other].into_iter()).all(|mark| (mark - share).abs() < 1e-12 || differs(mark))
    };
    let text = show(share, (1..10).find(is_clear).unwrap_or(10));
    format!("{}%", text.trim_end_matches('0').trim_end_matches('.'))
}

/// A cost for each request, shown for a thousand.
pub(crate) fn thousand(usd: f64) -> String {
    dollars(usd * 1000.0)
}

pub(crate) fn per_minute(per_second: f64) -> String {
    format!("{}/min", number(per_second * 60.0))
}

/// A count and its noun, as "2 rows".
pub fn counted(count: usize, noun: &str) -> String {
    let ending = if count == 1 { "" } else { "s" };
    format!("{} {noun}{ending}", number(count as f64))
}

/// Names from a file or a server, as "`a`, `b`". A long list is cut short.
pub fn quoted(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let names = names.into_iter().map(|name| format!("`{}`", name.as_ref()));
    shortened(&names.collect::<Vec<_>>().join(", "), 200)
}

pub(crate) fn or_dash<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| "-".into(), show)
}

/// Replaces control characters, so that text from a file or a server cannot steer a terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// The start of a text, with an ellipsis if there is more.
pub fn shortened(text: &str, most_characters: usize) -> String {
    match text.char_indices().nth(most_characters) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{parse_dollars, parse_share};

    #[test]
    fn numbers_keep_three_digits() {
        let values = [0.0, 0.000_123_46, 0.5, 99.96, 100.0, 999.7, 1_234_567.0];
        let shown = ["0", "0.000123", "0.5", "100", "100", "1,000", "1,234,567"];
        assert_eq!(values.map(number), shown);
        assert_eq!([0.5, 2.0, 0.357].map(dollars), ["$0.50", "$2", "$0.357"]);
        assert_eq!([0.25, 0.9999].map(seconds), ["250 ms", "1 s"]);
    }

    #[test]
    fn a_share_is_never_rounded_across_a_line() {
        let shares = [0.0, 0.000_04, 0.5, 0.8333, 0.9996, 0.999_999, 1.0];
        let shown = ["0%", "0.004%", "50%", "83.3%", "99.96%", "99.9999%", "100%"];
        assert_eq!(shares.map(percent), shown);
        assert_eq!(percent_beside(0.7996, 0.8), "79.96%");
    }

    #[test]
    fn quantities_are_read_with_their_units_or_refused() {
        assert_eq!(parse_share("95%").unwrap(), 0.95);
        assert_eq!(parse_dollars("$0.29").unwrap(), 0.29);
        for bad in ["", "-1", "NaN", "inf", "1e99", "1,5", "2/week"] {
            assert!(parse_share(bad).is_err(), "{bad}");
            assert!(parse_dollars(bad).is_err(), "{bad}");
        }
    }
}
