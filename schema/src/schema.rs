//! A schema as a flat list of subschemas.

use std::fmt::Display;
use std::ops::Index;
use std::ptr;

use serde_json::Value;

const LONGEST_QUOTATION: usize = 200;

/// The position of a subschema in its [`Schema`].
pub type Id = usize;

/// Every subschema that a schema's root can reach.
pub struct Schema<'a> {
    pub(crate) document: &'a Value,
    pub(crate) subschemas: Vec<Subschema<'a>>,
}

/// One JSON object or boolean of a schema, without its annotations.
pub struct Subschema<'a> {
    /// Its keywords, in the order in which they were written.
    pub keywords: Vec<(&'a str, Keyword<'a>)>,
    /// Whether a `$ref` leads here.
    pub is_referenced: bool,
    pub(crate) written: &'a Value,
}

/// A keyword's value.
pub enum Keyword<'a> {
    /// Plain JSON, as in `enum` or `minimum`.
    Data(Value),
    /// A schema, as in `items`, or the target of `$ref`.
    One(Id),
    /// A list of schemas, as in `anyOf`.
    List(Vec<Id>),
    /// Schemas by name, as in `properties`.
    Named(Vec<(&'a str, Id)>),
}

impl<'a> Schema<'a> {
    /// The subschema that a whole answer must meet.
    pub const ROOT: Id = 0;

    /// All the subschemas, in the order of their ids.
    pub fn subschemas(&self) -> &[Subschema<'a>] {
        &self.subschemas
    }

    /// The subschema or, if it is nothing but a `$ref`, its target.
    pub fn resolved(&self, id: Id) -> &Subschema<'a> {
        match self[id].keywords[..] {
            [("$ref", Keyword::One(target))] => &self[target],
            _ => &self[id],
        }
    }

    /// Words an error for a client. `within` is a JSON pointer from the subschema to the fault.
    pub fn fault(&self, id: Id, within: &str, why: impl Display) -> String {
        fault(self.document, self[id].written, within, why)
    }
}

impl<'a> Index<Id> for Schema<'a> {
    type Output = Subschema<'a>;

    fn index(&self, id: Id) -> &Self::Output {
        &self.subschemas[id]
    }
}

impl<'a> Subschema<'a> {
    /// Whether it is the schema `false`, which no value meets.
    pub fn is_false(&self) -> bool {
        *self.written == false
    }

    /// Whether it has nothing that a value could fail.
    pub fn is_true(&self) -> bool {
        self.keywords.is_empty() && !self.is_false()
    }

    /// The value of a keyword.
    pub fn get(&self, name: &str) -> Option<&Keyword<'a>> {
        let (_, keyword) = self.keywords.iter().find(|(known, _)| *known == name)?;
        Some(keyword)
    }

    /// The value of a keyword that holds plain JSON, or null.
    pub fn data(&self, name: &str) -> &Value {
        match self.get(name) {
            Some(Keyword::Data(value)) => value,
            _ => &Value::Null,
        }
    }

    /// The members of a keyword that holds schemas by name.
    pub fn named(&self, name: &str) -> &[(&'a str, Id)] {
        match self.get(name) {
            Some(Keyword::Named(members)) => members,
            _ => &[],
        }
    }

    /// The schemas of a keyword that holds one, or a list of them.
    pub fn ids(&self, name: &str) -> &[Id] {
        match self.get(name) {
            Some(Keyword::One(id)) => std::slice::from_ref(id),
            Some(Keyword::List(ids)) => ids,
            _ => &[],
        }
    }
}

impl Keyword<'_> {
    /// The value as JSON, with what `write` gives for each schema in it.
    pub fn to_json(&self, mut write: impl FnMut(Id) -> Value) -> Value {
        match self {
            Self::Data(value) => value.clone(),
            Self::One(id) => write(*id),
            Self::List(ids) => ids.iter().copied().map(write).collect(),
            Self::Named(members) => members.iter().map(|&(key, id)| (key, write(id))).collect(),
        }
    }
}

/// Shortens a part of a message that may quote any amount of a schema.
pub fn brief(text: impl Display) -> String {
    let mut text = text.to_string();
    if text.len() > LONGEST_QUOTATION {
        let start = text.floor_char_boundary(LONGEST_QUOTATION / 2);
        let end = text.floor_char_boundary(text.len() - LONGEST_QUOTATION / 2);
        text.replace_range(start..end, " … ");
    }
    text
}

pub(crate) fn fault(document: &Value, part: &Value, within: &str, why: impl Display) -> String {
    let pointer = pointer(document, part).unwrap_or_default();
    format!("at #{}: {}", brief(pointer + within), brief(why))
}

/// The JSON pointer from `value` to a part of it. Only errors need one, so it is searched for.
fn pointer(value: &Value, part: &Value) -> Option<String> {
    let through = |key: &dyn ToString, inner| {
        let rest = pointer(inner, part)?;
        let key = key.to_string().replace('~', "~0").replace('/', "~1");
        Some(format!("/{key}{rest}"))
    };
    match value {
        _ if ptr::eq(value, part) => Some(String::new()),
        Value::Object(members) => members.iter().find_map(|(key, inner)| through(key, inner)),
        Value::Array(items) => (0..).zip(items).find_map(|(at, item)| through(&at, item)),
        _ => None,
    }
}
