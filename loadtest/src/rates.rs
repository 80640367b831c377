//! Rates, shares and prices as users type them. In a list of rates, a comma may separate two rates
//! or group thousands.

use std::str::FromStr;

use crate::Error;

const FORM: &str = "a rate is written 5/s, 1,500/min or 100/h, from 1/day to 1000000/s";

/// Neighbours within this factor, as in `100,200`, look like the stages of a test.
const LARGEST_STEP: f64 = 10.0;

/// Rates with commas between them, such as `1,2,4` or `300/min,1,500/min`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rates {
    per_second: Vec<f64>,
    warning: Option<String>,
}

/// Requests a second, from `5`, `5/s`, `1,500/min`, `100/h` or `2000/day`.
pub fn parse_rate(text: &str) -> Result<f64, Error> {
    let (count, unit) = text.split_once('/').unwrap_or((text, "s"));
    let count = match has_thousands(count.trim()) {
        true => count.replace(',', ""),
        false => count.into(),
    };
    (count.trim().parse::<f64>().ok().zip(seconds_in(unit)))
        .map(|(count, seconds)| count / seconds)
        .filter(|rate| (1.0 / 86_400.0..=1e6).contains(rate))
        .ok_or_else(|| Error::new(FORM))
}

impl Rates {
    /// Parses a list of demands. These are often copied from a report, so `24,150/min` is one rate
    /// here. As a run's rates it is two, since a mistake there would flood a server.
    pub fn demands(text: &str) -> Result<Self, Error> {
        Self::parse(text, true)
    }

    /// The rates, in requests a second.
    pub fn per_second(&self) -> &[f64] {
        &self.per_second
    }

    /// Says how the text was read, if its writer may have meant something else.
    pub fn warning(&self) -> Option<&str> {
        self.warning.as_deref()
    }

    fn parse(text: &str, prefers_one: bool) -> Result<Self, Error> {
        let mut rates = Self::default();
        let parts: Vec<&str> = text.split(',').collect();
        // A unit ends a rate, so the comma after one is never in doubt.
        for parts in parts.split_inclusive(|part| part.contains('/')) {
            rates.read(parts.join(",").trim(), prefers_one)?;
        }
        Ok(rates)
    }

    /// Reads numbers of which only the last can have a unit.
    fn read(&mut self, text: &str, prefers_one: bool) -> Result<(), Error> {
        let (numbers, unit) = text.split_once('/').unzip();
        let numbers = numbers.unwrap_or(text).trim();
        let parts: Vec<&str> = numbers.split(',').collect();
        let is_padded = |part: &&str| matches!(part.as_bytes(), [b'0', b'0'..=b'9', ..]);
        let has_padding = parts[1..].iter().any(is_padded);
        let looks_like_one = has_thousands(numbers) && (has_padding || !are_steps(&parts));
        if parts.len() == 1 || (looks_like_one && (unit.is_some() || has_padding)) {
            self.per_second.push(parse_rate(text)?);
            return Ok(());
        }
        let has_longer_unit = unit.is_some_and(|unit| seconds_in(unit) != Some(1.0));
        if prefers_one && has_longer_unit && has_thousands(numbers) {
            self.per_second.push(parse_rate(text)?);
            self.warning = Some(format!(
                "`{text}` is read as one rate; for several, give each its unit, as in 30/min,60/min"
            ));
            return Ok(());
        }
        if has_padding {
            return Err(Error::new(format!(
                "`{text}` could be one rate or several. Give each rate its unit, as in \
                 30/min,60/min, and write one number without commas, as in 1500/min or 2.5/s"
            )));
        }
        if looks_like_one {
            let (count, joined) = (parts.len(), parts.concat());
            self.warning = Some(format!(
                "`{text}` is read as {count} rates; for one, write {joined}/s"
            ));
        }
        if has_longer_unit {
            self.warning = Some(format!(
                "in `{text}` only the last rate has that unit, and the others are for a second; \
                 give each rate its unit, as in 30/min,60/min, and write one number without commas"
            ));
        }
        for rate in text.split(',') {
            self.per_second.push(parse_rate(rate)?);
        }
        Ok(())
    }
}

impl FromStr for Rates {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse(text, false)
    }
}

fn seconds_in(unit: &str) -> Option<f64> {
    match unit.trim() {
        "s" | "sec" | "second" => Some(1.0),
        "m" | "min" | "minute" => Some(60.0),
        "h" | "hour" => Some(3600.0),
        "d" | "day" => Some(86_400.0),
        _ => None,
    }
}

/// Whether its commas stand where those of `1,500` and `12,000.5` do.
fn has_thousands(number: &str) -> bool {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let Some((first, groups)) = whole.split_once(',') else {
        return false;
    };
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    matches!(first.as_bytes(), [b'1'..=b'9', rest @ ..] if rest.len() < 3)
        && (groups.split(',')).all(|group| group.len() == 3 && is_digits(group))
        && is_digits(first)
        && is_digits(fraction)
}

fn are_steps(parts: &[&str]) -> bool {
    let numbers: Vec<f64> = parts.iter().filter_map(|part| part.parse().ok()).collect();
    (numbers.windows(2)).all(|pair| pair[0].max(pair[1]) <= LARGEST_STEP * pair[0].min(pair[1]))
}

/// A share above 0 and up to 1, from `0.95` or `95%`.
pub fn parse_share(text: &str) -> Result<f64, Error> {
    let text = text.trim();
    let (number, whole) = text.strip_suffix('%').map_or((text, 1.0), |n| (n, 100.0));
    (number.trim().parse::<f64>().ok())
        .map(|number| number / whole)
        .filter(|share| *share > 0.0 && *share <= 1.0)
        .ok_or_else(|| Error::new("a share is written 0.95 or 95%, above 0 and up to 100%"))
}

/// A price, from `0.29` or `$0.29`.
pub fn parse_dollars(text: &str) -> Result<f64, Error> {
    (text.trim().trim_start_matches('$').parse::<f64>().ok())
        .filter(|usd| (0.0..=1e6).contains(usd))
        .ok_or_else(|| Error::new("a price is written 0.29, from 0 to 1000000"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_read_with_its_unit_or_refused() {
        for rate in ["2", "2/s", "120/min", "7,200 / h", "172,800.0/day"] {
            assert_eq!(parse_rate(rate).unwrap(), 2.0);
        }
        for bad in ["", "-1", "NaN", "1e99", "1,5", "0,500", "1,50/s", "2/week"] {
            assert!(parse_rate(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_comma_parts_rates_or_sets_thousands_apart() {
        for (text, wanted) in [
            ("1,500/min", &[25.0][..]),
            ("1,500/s", &[1500.0]),
            ("1,000", &[1000.0]),
            ("1,728,000/day", &[20.0]),
            ("60/min,1,500/min, 12,000/min,7", &[1.0, 25.0, 200.0, 7.0]),
            ("1,2,4", &[1.0, 2.0, 4.0]),
            ("0.5,0.75/s", &[0.5, 0.75]),
            ("100,200,400", &[100.0, 200.0, 400.0]),
            ("50,100/s", &[50.0, 100.0]),
        ] {
            let rates: Rates = text.parse().unwrap();
            assert_eq!((rates.per_second(), rates.warning()), (wanted, None));
        }
    }

    #[test]
    fn every_demand_is_read_as_a_report_writes_it() {
        for per_minute in (1..2_000_000).step_by(997).map(f64::from) {
            let text = crate::units::per_minute(per_minute / 60.0);
            let demands = Rates::demands(&text).unwrap();
            assert_eq!(demands.per_second(), [per_minute / 60.0], "{text}");
        }
        let demands = Rates::demands("50,100/s").unwrap();
        assert_eq!(demands.per_second(), [50.0, 100.0]);
    }

    #[test]
    fn a_list_in_doubt_is_refused_or_pointed_out() {
        let error = "5,1,000".parse::<Rates>().unwrap_err().to_string();
        assert!(error.contains("one rate or several"));
        let rates: Rates = "30,60/min".parse().unwrap();
        assert_eq!(rates.per_second(), [30.0, 1.0]);
        assert!(rates.warning().unwrap().contains("only the last rate"));
        let rates: Rates = "1,500".parse().unwrap();
        assert_eq!(rates.per_second(), [1.0, 500.0]);
        assert!(rates.warning().unwrap().contains("write 1500/s"));
    }
}
