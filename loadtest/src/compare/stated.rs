//! A machine whose figures the user gives.

use std::str::FromStr;

use crate::{Error, parse_dollars, parse_rate, parse_share};

const FORM: &str = "write label=NAME,hourly-usd=PRICE,rate=RATE and optionally ,accepted=SHARE";

/// A machine that was not measured, such as a GPU, written as
/// `label=NAME,hourly-usd=PRICE,rate=RATE` with an optional `,accepted=SHARE`.
#[derive(Clone, Debug, PartialEq)]
pub struct Stated {
    pub(super) label: String,
    pub(super) hourly_usd: f64,
    /// Requests a second that one instance answers in time.
    pub(super) rate: f64,
    pub(super) accepted_share: Option<f64>,
}

impl FromStr for Stated {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (mut label, mut price, mut rate, mut share) = (None, None, None, None);
        for pair in pairs(text) {
            let (key, value) = pair.split_once('=').ok_or_else(|| Error::new(FORM))?;
            let is_repeated = match key.trim() {
                "label" => label.replace(value.trim()).is_some(),
                "hourly-usd" => price.replace(parse_dollars(value)?).is_some(),
                "rate" => rate.replace(parse_rate(value)?).is_some(),
                "accepted" => share.replace(parse_share(value)?).is_some(),
                _ => return Err(Error::new(format!("`{key}` is unknown: {FORM}"))),
            };
            if is_repeated {
                return Err(Error::new(format!("`{key}` is given twice")));
            }
        }
        let (hourly_usd, rate) = price.zip(rate).ok_or_else(|| Error::new(FORM))?;
        Ok(Self {
            label: label.filter(|l| !l.is_empty()).unwrap_or("GPU").into(),
            hourly_usd,
            rate,
            accepted_share: share,
        })
    }
}

/// A comma ends a pair only if a key follows, since a value such as `1,500/min` may hold one.
fn pairs(text: &str) -> Vec<&str> {
    let starts_pair = |rest: &str| {
        rest.split(',')
            .next()
            .is_some_and(|part| part.contains('='))
    };
    let commas = text.match_indices(',').map(|(place, _)| place);
    let ends = commas.filter(|place| starts_pair(&text[place + 1..]));
    let mut start = 0;
    let pair = |end| &text[std::mem::replace(&mut start, end + 1)..end];
    ends.chain([text.len()]).map(pair).collect()
}
