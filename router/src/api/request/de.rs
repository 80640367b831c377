//! Reads serde types from a body, with errors that name the field at fault.
//!
//! It is more lenient than serde_json: a null counts as absent, the last of equal keys wins, and
//! `16.0` is an integer. serde's `flatten`, `untagged` and `tag` would copy the body into a tree
//! and lose its paths, so request types use two conventions in their place:
//!
//! - A struct field whose name begins with `..` is read from the same object as the struct.
//! - An enum whose variants are named after [`Shape`]s takes the variant of the value's shape.
//!
//! A struct is offered only its own keys, so `deny_unknown_fields` has no effect.

use serde::{
    Deserialize, Deserializer,
    de::{
        self, DeserializeSeed, Expected, IntoDeserializer, MapAccess, SeqAccess, Visitor,
        value::{BorrowedStrDeserializer, MapAccessDeserializer, SeqDeserializer},
    },
    forward_to_deserialize_any,
};

use super::json::{Field, Object, Shape};
use crate::api::{error::ApiError, limits};

type Result<T> = std::result::Result<T, Error>;

/// serde's errors carry no path, so they get that of the innermost value that was being read.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("lacks {0}")]
    Missing(&'static str),
    #[error("{}", .0.message)]
    Named(ApiError),
}

impl Error {
    fn at(self, field: Field) -> ApiError {
        match self {
            Self::Invalid(problem) => field.invalid(problem),
            Self::Missing(key) => field.missing(key),
            Self::Named(error) => error,
        }
    }

    fn expected(what: &dyn Expected) -> Self {
        Self::Invalid(format!("must be {what}"))
    }
}

impl From<ApiError> for Error {
    fn from(error: ApiError) -> Self {
        Self::Named(error)
    }
}

impl de::Error for Error {
    fn custom<T: std::fmt::Display>(problem: T) -> Self {
        Self::Invalid(problem.to_string())
    }

    fn missing_field(key: &'static str) -> Self {
        Self::Missing(key)
    }
}

impl<'a> Object<'a> {
    pub(crate) fn parse<T: Deserialize<'a>>(&self) -> std::result::Result<T, ApiError> {
        T::deserialize(self).map_err(|error| error.at(self.field))
    }
}

impl<'a> Field<'a> {
    pub(crate) fn parse<T: Deserialize<'a>>(self) -> std::result::Result<T, ApiError> {
        T::deserialize(self).map_err(|error| error.at(self))
    }

    fn feed<S: DeserializeSeed<'a>>(self, seed: S) -> Result<S::Value> {
        Ok(seed.deserialize(self).map_err(|error| error.at(self))?)
    }
}

macro_rules! integers {
    ($($method:ident $visit:ident $type:ty),*) => {$(
        fn $method<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
            visitor.$visit(self.integer(<$type>::MIN..=<$type>::MAX)?)
        }
    )*};
}

impl<'a> Deserializer<'a> for Field<'a> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        let value = self.tree()?.deserialize_any(visitor);
        Ok(value.map_err(|error| self.unreadable(&error))?)
    }

    forward_to_deserialize_any! {
        <W: Visitor<'a>>
        i8 i16 u8 u16 f32 f64 char str bytes byte_buf unit unit_struct identifier ignored_any
    }

    integers!(deserialize_i32 visit_i32 i32, deserialize_i64 visit_i64 i64);
    integers!(deserialize_u32 visit_u32 u32, deserialize_u64 visit_u64 u64);

    fn deserialize_bool<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_bool(self.bool()?)
    }

    fn deserialize_string<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_string(self.string()?)
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        match self.shape() {
            Shape::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_tuple_struct("", limits::ITEMS, visitor)
    }

    fn deserialize_tuple<V: Visitor<'a>>(self, length: usize, visitor: V) -> Result<V::Value> {
        self.deserialize_tuple_struct("", length, visitor)
    }

    /// Reads a list of at most `limit` items, which is how [`List`](super::List) passes its limit.
    fn deserialize_tuple_struct<V>(self, _: &str, limit: usize, visitor: V) -> Result<V::Value>
    where
        V: Visitor<'a>,
    {
        visitor.visit_seq(Items(self.list(limit)?.into_iter()))
    }

    fn deserialize_map<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        let object = self.object()?;
        let members = object.members().map(|(key, it)| (key, Member::Own(it)));
        visitor.visit_map(Members(members, None))
    }

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        name: &'static str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        // A `Field` is left unread.
        if name == "$Field" {
            let parts = [self.body, self.text].map(BorrowedStrDeserializer::new);
            return visitor.visit_seq(SeqDeserializer::new(parts.into_iter()));
        }
        self.object()?.deserialize_struct(name, keys, visitor)
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        let shape = self.shape().name();
        if variants.contains(&shape) {
            let only = Members([(shape, Member::Own(self))].into_iter(), None);
            return visitor.visit_enum(MapAccessDeserializer::new(only));
        }
        if Shape::NAMES.iter().any(|name| variants.contains(name)) {
            return Err(Error::expected(&visitor));
        }
        // `other` is the variant with `#[serde(other)]`.
        let word = self.string()?;
        if !variants.contains(&&*word) && !variants.contains(&"other") {
            return Err(Error::expected(&visitor));
        }
        visitor.visit_enum(word.into_deserializer())
    }
}

impl<'a> Deserializer<'a> for &Object<'a> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        self.field.deserialize_map(visitor)
    }

    forward_to_deserialize_any! {
        <W: Visitor<'a>>
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }

    /// Reads the struct's fields in their own order, so the client's does not change an error.
    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _: &'static str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        let member = |&key: &&'static str| match key.starts_with("..") {
            true => Some((key, Member::Flattened(self))),
            false => Some((key, Member::Own(self.get(key)?))),
        };
        visitor.visit_map(Members(keys.iter().filter_map(member), None))
    }
}

struct Items<'a>(std::vec::IntoIter<Field<'a>>);

impl<'a> SeqAccess<'a> for Items<'a> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.0.next().map(|item| item.feed(seed)).transpose()
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.0.len())
    }
}

enum Member<'o, 'a> {
    Own(Field<'a>),
    Flattened(&'o Object<'a>),
}

/// The members that are left, and the one whose key has just been read.
struct Members<'o, 'a, I>(I, Option<Member<'o, 'a>>);

impl<'o, 'a, I: Iterator<Item = (&'o str, Member<'o, 'a>)>> MapAccess<'a> for Members<'o, 'a, I> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let key;
        (key, self.1) = self.0.next().unzip();
        key.map(|key| seed.deserialize(key.into_deserializer()))
            .transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<S::Value> {
        match self.1.take().expect("serde reads a key before its value") {
            Member::Own(field) => field.feed(seed),
            Member::Flattened(object) => seed.deserialize(object),
        }
    }
}
