//! The types of request fields. Each states its bounds once, for the parser and for the document.

use std::{
    collections::BTreeMap,
    fmt::{self, Display},
    marker::PhantomData,
    ops::Deref,
};

use schemars::{JsonSchema, json_schema};
use serde::{
    Deserialize, Deserializer,
    de::{Error, SeqAccess, Visitor, value::SeqAccessDeserializer},
};

use super::json::Field;
use crate::api::{
    error::ApiError,
    openapi::{Either, inline_schema},
};

/// A `T` that is left in the body until it is [read](Self::read).
///
/// It suits a field that is checked against others, since it can still name itself in an error;
/// a field that is read only in some cases; and the items of a long list.
#[derive(Deserialize)]
#[serde(transparent, bound = "")]
pub(crate) struct Lazy<'a, T>(#[serde(borrow)] Field<'a>, PhantomData<T>);

impl<'a, T: Deserialize<'a>> Lazy<'a, T> {
    pub(crate) fn read(self) -> Result<T, ApiError> {
        self.0.parse()
    }
}

impl<T> Lazy<'_, T> {
    pub(crate) fn at_most(self, bytes: usize) -> Result<Self, ApiError> {
        self.0.at_most(bytes).map(|_| self)
    }

    pub(crate) fn not_empty(self) -> Result<Self, ApiError> {
        self.0.not_empty().map(|_| self)
    }
}

impl<'a, A, B> Lazy<'a, Either<A, B>> {
    /// The value as each of its alternatives, for a caller that can tell them apart.
    pub(crate) fn split(self) -> (Lazy<'a, A>, Lazy<'a, B>) {
        (Lazy(self.0, PhantomData), Lazy(self.0, PhantomData))
    }
}

impl<'a, T: Deserialize<'a>> Lazy<'a, BTreeMap<String, T>> {
    /// Reads an object's members in the order in which the client wrote them.
    pub(crate) fn in_order(self) -> Result<Vec<(String, T)>, ApiError> {
        let member = |(key, value): (&str, Field<'a>)| Ok((key.to_owned(), value.parse()?));
        self.object()?.members().map(member).collect()
    }
}

impl<'a, T> Deref for Lazy<'a, T> {
    type Target = Field<'a>;

    fn deref(&self) -> &Field<'a> {
        &self.0
    }
}

impl<T> Copy for Lazy<'_, T> {}

impl<T> Clone for Lazy<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

/// Reads a lazy field that may be absent.
pub(crate) fn optional<'a, T>(field: Option<Lazy<'a, T>>) -> Result<Option<T>, ApiError>
where
    T: Deserialize<'a>,
{
    field.map(Lazy::read).transpose()
}

/// A number from `MIN / PER` to `MAX / PER`.
#[derive(Clone, Copy)]
pub(crate) struct Number<const MIN: i32, const MAX: i32, const PER: i32 = 1>(pub f32);

impl<const MIN: i32, const MAX: i32, const PER: i32> Number<MIN, MAX, PER> {
    const BOUNDS: [f64; 2] = [MIN as f64 / PER as f64, MAX as f64 / PER as f64];
}

impl<'a, const MIN: i32, const MAX: i32, const PER: i32> Deserialize<'a> for Number<MIN, MAX, PER> {
    fn deserialize<D: Deserializer<'a>>(json: D) -> Result<Self, D::Error> {
        let [least, most] = Self::BOUNDS.map(|bound| bound as f32);
        let number = Field::deserialize(json)?.check_number(least..=most);
        number.map(Self).map_err(Error::custom)
    }
}

/// A number from 0 to 1, with all of its digits.
pub(crate) struct Probability(pub f64);

impl<'a> Deserialize<'a> for Probability {
    fn deserialize<D: Deserializer<'a>>(json: D) -> Result<Self, D::Error> {
        let number = Field::deserialize(json)?.check_number(0.0..=1.0);
        number.map(Self).map_err(Error::custom)
    }
}

/// A whole number from `MIN` to `MAX`.
#[derive(Clone, Copy)]
pub(crate) struct Integer<T, const MIN: i128, const MAX: i128>(pub T);

impl<'a, T, const MIN: i128, const MAX: i128> Deserialize<'a> for Integer<T, MIN, MAX>
where
    T: TryFrom<i128, Error: Display>,
{
    fn deserialize<D: Deserializer<'a>>(json: D) -> Result<Self, D::Error> {
        let whole = Field::deserialize(json)?.check_integer(MIN..=MAX);
        let whole = T::try_from(whole.map_err(Error::custom)?);
        whole.map(Self).map_err(Error::custom)
    }
}

/// A JSON object that is passed on as it is, such as a schema.
pub(crate) type AnyObject = serde_json::Map<String, serde_json::Value>;

/// A count, or -1 for all.
pub(crate) type Count = Integer<i32, -1, { i32::MAX as _ }>;

/// A string of at most `MAX` bytes as the client wrote it. A `MIN` of 1 refuses an empty one.
pub(crate) struct Text<const MAX: usize, const MIN: usize = 0>(pub String);

impl<'a, const MAX: usize, const MIN: usize> Deserialize<'a> for Text<MAX, MIN> {
    fn deserialize<D: Deserializer<'a>>(json: D) -> Result<Self, D::Error> {
        let field = Field::deserialize(json)?;
        field.check_size(MIN, MAX).map_err(Error::custom)?;
        field.check_string().map(Self).map_err(Error::custom)
    }
}

/// A list of at most `MAX` items. A `MIN` of 1 refuses an empty one.
pub(crate) struct List<T, const MAX: usize, const MIN: usize = 0>(pub Vec<T>);

impl<'a, T: Deserialize<'a>, const MAX: usize, const MIN: usize> Deserialize<'a>
    for List<T, MAX, MIN>
{
    fn deserialize<D: Deserializer<'a>>(json: D) -> Result<Self, D::Error> {
        let items = json.deserialize_tuple_struct("List", MAX, Items(PhantomData))?;
        if items.len() < MIN {
            return Err(Error::custom("must not be empty"));
        }
        Ok(Self(items))
    }
}

struct Items<T>(PhantomData<T>);

impl<'a, T: Deserialize<'a>> Visitor<'a> for Items<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'a>>(self, items: A) -> Result<Vec<T>, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(items))
    }
}

inline_schema!([] Field<'_>, |_| json_schema!({}));
inline_schema!([] Probability, |types| types.subschema_for::<Number<0, 1>>());
inline_schema!([T: JsonSchema] Lazy<'_, T>, |types| types.subschema_for::<T>());
inline_schema!(
    [const MIN: i32, const MAX: i32, const PER: i32] Number<MIN, MAX, PER>,
    |_| json_schema!({"type": "number", "minimum": Self::BOUNDS[0], "maximum": Self::BOUNDS[1]})
);
inline_schema!(
    [T, const MIN: i128, const MAX: i128] Integer<T, MIN, MAX>,
    |_| json_schema!({"type": "integer", "minimum": MIN, "maximum": MAX})
);
inline_schema!(
    [const MAX: usize, const MIN: usize] Text<MAX, MIN>,
    |_| json_schema!({"type": "string", "minLength": MIN, "maxLength": MAX})
);
inline_schema!([T: JsonSchema, const MAX: usize, const MIN: usize] List<T, MAX, MIN>, |types| {
    let items = types.subschema_for::<T>();
    json_schema!({"type": "array", "items": items, "minItems": MIN, "maxItems": MAX})
});
