//! Prompts, and inputs to embed: a text, token ids, or a list of either.

use drover_proto::v1::{self, input::Kind};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Lazy, List, Shape};
use crate::api::{error::Result, openapi::Either};

/// One input, or a list of at most `MAX`.
pub(crate) type Inputs<'a, const MAX: usize> =
    Lazy<'a, Either<Input<'a>, List<Lazy<'a, Input<'a>>, MAX, 1>>>;

pub(crate) type TokenIds<'a> = Lazy<'a, Vec<u32>>;

/// A text, or its token ids.
#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "a string or a list of token ids")]
#[schemars(untagged)]
pub(crate) enum Input<'a> {
    String(String),
    List(#[serde(borrow)] TokenIds<'a>),
}

pub(crate) fn inputs<const MAX: usize>(field: Inputs<MAX>) -> Result<Vec<v1::Input>> {
    let (one, several) = field.split();
    let items = field.inside().unwrap_or_default();
    let has_ids = items.starts_with(|first: char| first == '-' || first.is_ascii_digit());
    if field.shape() != Shape::List || has_ids {
        return Ok(vec![input(one)?]);
    }
    several.read()?.0.into_iter().map(input).collect()
}

fn input<'a>(field: Lazy<'a, Input<'a>>) -> Result<v1::Input> {
    let kind = match field.read()? {
        Input::String(text) => Kind::Text(text),
        Input::List(ids) => Kind::Tokens(v1::TokenIds {
            ids: token_ids(ids.not_empty()?)?,
        }),
    };
    Ok(v1::Input { kind: Some(kind) })
}

/// The number of ids has no limit but the body's.
pub(crate) fn token_ids(field: TokenIds) -> Result<Vec<u32>> {
    // On an error, the list is read again item by item, to name the item at fault.
    serde_json::from_str(field.raw()).or_else(|_| field.read())
}
