//! The OpenAPI document, made from the table of routes and the types that they read and write.

mod document;
mod endpoint;

use schemars::JsonSchema;
use serde::Serialize;

pub(crate) use self::{document::document, endpoint::Endpoint};

/// A value with one of two shapes.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline, description = "")]
pub(crate) enum Either<A, B> {
    First(A),
    Second(B),
}

/// Gives a schema to a type that cannot derive one. It is written out wherever the type is used.
macro_rules! inline_schema {
    ([$($generics:tt)*] $type:ty, |$types:pat_param| $schema:expr) => {
        impl<$($generics)*> schemars::JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> std::borrow::Cow<'static, str> {
                std::any::type_name::<Self>().into()
            }

            fn json_schema($types: &mut schemars::SchemaGenerator) -> schemars::Schema {
                $schema
            }
        }
    };
}
pub(crate) use inline_schema;
