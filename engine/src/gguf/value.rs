//! Metadata values, and their conversions.

/// Calls a macro with GGUF's number types, as `Variant(type) = id in the file`.
macro_rules! with_numbers {
    ($callback:ident) => {
        $callback! {
            U8(u8) = 0, I8(i8) = 1, U16(u16) = 2, I16(i16) = 3, U32(u32) = 4,
            I32(i32) = 5, F32(f32) = 6, U64(u64) = 10, I64(i64) = 11, F64(f64) = 12
        }
    };
}
pub(super) use with_numbers;

pub(super) const BOOL_ID: u32 = 7;
pub(super) const STRING_ID: u32 = 8;
pub(super) const ARRAY_ID: u32 = 9;

macro_rules! conversions {
    ($($variant:ident($type:ty)),*) => {$(
        impl From<$type> for Value {
            fn from(value: $type) -> Self {
                Self::$variant(value)
            }
        }

        impl From<Vec<$type>> for Value {
            fn from(values: Vec<$type>) -> Self {
                Self::Array(Array::$variant(values))
            }
        }
    )*};
}

macro_rules! values {
    ($($variant:ident($type:ty) = $id:literal),*) => {
        /// One metadata value, in the type that the file gives it.
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub enum Value {
            $(#[doc = concat!("A number stored as `", stringify!($type), "`.")] $variant($type),)*
            /// A boolean.
            Bool(bool),
            /// UTF-8 text.
            String(String),
            /// A list of values.
            Array(Array),
        }

        /// A list of values of one type.
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub enum Array {
            $(#[doc = concat!("Numbers stored as `", stringify!($type), "`.")] $variant(Vec<$type>),)*
            /// Booleans.
            Bool(Vec<bool>),
            /// UTF-8 texts.
            String(Vec<String>),
            /// Lists, which may differ in type.
            Array(Vec<Array>),
        }

        conversions!($($variant($type),)* Bool(bool), String(String), Array(Array));

        impl Value {
            /// The type, and a number's value, for error messages.
            pub(super) fn describe(&self) -> String {
                match self {
                    $(Self::$variant(value) => format!("the {} {value}", stringify!($type)),)*
                    Self::Bool(value) => format!("the bool {value}"),
                    Self::String(_) => "a string".into(),
                    $(Self::Array(Array::$variant(_)) => {
                        format!("an array of {}", stringify!($type))
                    })*
                    Self::Array(Array::Bool(_)) => "an array of bool".into(),
                    Self::Array(Array::String(_)) => "an array of strings".into(),
                    Self::Array(Array::Array(_)) => "an array of arrays".into(),
                }
            }
        }
    };
}
with_numbers!(values);

impl From<&str> for Value {
    fn from(value: &str) -> Self {
        value.to_owned().into()
    }
}

impl From<Vec<&str>> for Value {
    fn from(values: Vec<&str>) -> Self {
        Self::Array(Array::String(values.into_iter().map(Into::into).collect()))
    }
}

/// A type that [`Metadata::get`](super::Metadata::get) can return.
pub trait FromValue<'a>: Sized {
    /// The type in words, for error messages.
    const EXPECTED: &'static str;

    /// Converts `value`, unless it has another type or does not fit.
    fn from_value(value: &'a Value) -> Option<Self>;
}

/// Matches every integer variant of `Value` or `Array`, evaluating `$then` for each.
macro_rules! match_integer {
    ($enum:ident, $subject:expr, $inner:ident => $then:expr) => {
        match $subject {
            $enum::U8($inner) => $then,
            $enum::I8($inner) => $then,
            $enum::U16($inner) => $then,
            $enum::I16($inner) => $then,
            $enum::U32($inner) => $then,
            $enum::I32($inner) => $then,
            $enum::U64($inner) => $then,
            $enum::I64($inner) => $then,
            _ => None,
        }
    };
}

fn fit<T: TryFrom<i128>>(number: impl Into<i128>) -> Option<T> {
    T::try_from(number.into()).ok()
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl FromValue<'_> for $type {
            const EXPECTED: &'static str = concat!("an integer that fits ", stringify!($type));

            fn from_value(value: &Value) -> Option<Self> {
                match_integer!(Value, value, number => fit(*number))
            }
        }

        impl FromValue<'_> for Vec<$type> {
            const EXPECTED: &'static str =
                concat!("an array of integers that fit ", stringify!($type));

            fn from_value(value: &Value) -> Option<Self> {
                let Value::Array(array) = value else { return None };
                match_integer!(Array, array, numbers => numbers.iter().map(|&n| fit(n)).collect())
            }
        }
    )*};
}
integers!(u32, u64, usize, i32);

impl FromValue<'_> for f32 {
    const EXPECTED: &'static str = "a number";

    fn from_value(value: &Value) -> Option<Self> {
        match value {
            Value::F32(number) => Some(*number),
            Value::F64(number) => Some(*number as f32),
            _ => i32::from_value(value).map(|number| number as f32),
        }
    }
}

impl FromValue<'_> for Vec<f32> {
    const EXPECTED: &'static str = "an array of numbers";

    fn from_value(value: &Value) -> Option<Self> {
        match value {
            Value::Array(Array::F32(numbers)) => Some(numbers.clone()),
            Value::Array(Array::F64(numbers)) => Some(numbers.iter().map(|&n| n as f32).collect()),
            _ => Vec::<i32>::from_value(value).map(|all| all.iter().map(|&n| n as f32).collect()),
        }
    }
}

impl FromValue<'_> for bool {
    const EXPECTED: &'static str = "a bool";

    fn from_value(value: &Value) -> Option<Self> {
        match value {
            Value::Bool(flag) => Some(*flag),
            _ => None,
        }
    }
}

impl<'a> FromValue<'a> for &'a str {
    const EXPECTED: &'static str = "a string";

    fn from_value(value: &'a Value) -> Option<Self> {
        match value {
            Value::String(text) => Some(text),
            _ => None,
        }
    }
}

impl<'a> FromValue<'a> for Vec<&'a str> {
    const EXPECTED: &'static str = "an array of strings";

    fn from_value(value: &'a Value) -> Option<Self> {
        match value {
            Value::Array(Array::String(texts)) => Some(texts.iter().map(String::as_str).collect()),
            _ => None,
        }
    }
}
