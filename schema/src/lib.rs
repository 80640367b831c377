//! Reads a client's JSON schema, of any draft, as a flat list of subschemas in draft 2020-12.
//!
//! Workers make a grammar of that list, and routers check answers against it, so both take a schema
//! to mean the same. Nothing is ever fetched for a reference.

mod budget;
mod enumeration;
mod keywords;
mod pattern;
mod read;
mod schema;

pub use self::schema::{Id, Keyword, Schema, Subschema, brief};
pub use self::{
    budget::Budget,
    enumeration::Enumeration,
    pattern::{pattern_fault, portable_pattern},
};
