use std::collections::BTreeMap;

use super::{Error, FromValue, Value};

const DEFAULT_ALIGNMENT: usize = 32;
const MAX_ALIGNMENT: usize = 1 << 24;

/// A model's keys and values.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metadata {
    values: BTreeMap<String, Value>,
}

impl Metadata {
    /// The value of `key`, if there is one. An integer of any width converts if it fits.
    pub fn get<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<Option<T>, Error> {
        let Some(value) = self.values.get(key) else {
            return Ok(None);
        };
        let converted = T::from_value(value).ok_or_else(|| Error::WrongType {
            key: key.to_owned(),
            expected: T::EXPECTED,
            found: value.describe(),
        })?;
        Ok(Some(converted))
    }

    /// Like [`get`](Self::get), but a missing key is an error.
    pub fn require<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<T, Error> {
        self.get(key)?.ok_or_else(|| Error::MissingKey {
            key: key.to_owned(),
        })
    }

    /// Whether `key` has a value.
    pub fn contains(&self, key: &str) -> bool {
        self.values.contains_key(key)
    }

    /// Adds `key`, or replaces its value.
    pub fn set(&mut self, key: impl Into<String>, value: impl Into<Value>) {
        self.values.insert(key.into(), value.into());
    }

    /// Removes `key`, and returns the value that it had.
    pub fn remove(&mut self, key: &str) -> Option<Value> {
        self.values.remove(key)
    }

    /// Every entry, sorted by key.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Value)> {
        self.values.iter().map(|(key, value)| (key.as_str(), value))
    }

    /// The alignment of tensor data, or what is wrong with it.
    pub(super) fn alignment(&self) -> Result<usize, String> {
        match self.get::<usize>("general.alignment") {
            Ok(None) => Ok(DEFAULT_ALIGNMENT),
            Ok(Some(bytes)) if bytes.is_power_of_two() && bytes <= MAX_ALIGNMENT => Ok(bytes),
            Ok(Some(bytes)) => Err(format!(
                "general.alignment is {bytes}, not a power of two up to {MAX_ALIGNMENT}"
            )),
            Err(error) => Err(error.to_string()),
        }
    }
}
