//! Finds a document's subschemas, following its references.

use std::{collections::HashMap, error::Error, fmt::Display, ptr};

use referencing::{Draft, Registry, Resolver, Retrieve, Uri, uri};
use serde_json::Value;

use crate::keywords::{Holds, Written};
use crate::schema::fault;
use crate::{Id, Keyword, Schema, Subschema, brief, keywords};

const BASE_URI: &str = "json-schema:///";
const MOST_SUBSCHEMAS: usize = 20_000;
/// The limit on the `$id`s along one path, since every subschema's address repeats those above it.
const LONGEST_ADDRESS: usize = 2048;
const TYPES: [&str; 7] = [
    "array", "boolean", "integer", "null", "number", "object", "string",
];

/// Stands in for every other document, so that a reference to one fails where it is written.
struct NoDocuments;

impl Retrieve for NoDocuments {
    fn retrieve(&self, _: &Uri<String>) -> Result<Value, Box<dyn Error + Send + Sync>> {
        Ok(Value::Null)
    }
}

impl<'a> Schema<'a> {
    /// Resolves the document's references. The error says where it is at fault, and how.
    pub fn read(document: &'a Value) -> Result<Self, String> {
        let subschemas = subschemas(document)?;
        Ok(Self {
            document,
            subschemas,
        })
    }
}

fn subschemas(document: &Value) -> Result<Vec<Subschema<'_>>, String> {
    if !document.is_object() && !document.is_boolean() {
        return Err("it must be a JSON object".into());
    }
    if address_bytes(document) > LONGEST_ADDRESS {
        return Err(format!("its `$id` is over {LONGEST_ADDRESS} bytes"));
    }
    let draft = match Draft::default().detect(document) {
        Draft::Unknown => Draft::default(),
        known => known,
    };
    let registry = (Registry::new().retriever(NoDocuments).draft(draft))
        .add(BASE_URI, draft.create_resource_ref(document))
        .and_then(|builder| builder.prepare())
        .map_err(brief)?;
    let start = registry.resolver(uri::from_str(BASE_URI).map_err(brief)?);
    let (_, start, _) = start.lookup("#").map_err(brief)?.into_inner();

    let mut reader = Reader {
        document,
        draft,
        parts: HashMap::new(),
        ids: HashMap::new(),
        found: Vec::new(),
        scopes: Vec::new(),
        is_dynamic: false,
    };
    reader.index(document);
    reader.id(document, start.clone());
    let mut next = 0;
    while next < reader.found.len() {
        if reader.found.len() > MOST_SUBSCHEMAS {
            return Err(format!("it has more than {MOST_SUBSCHEMAS} subschemas"));
        }
        reader.found[next].keywords = reader.keywords(next)?;
        next += 1;
    }
    // Within one resource, a dynamic reference is an ordinary one.
    let is_elsewhere = |scope: &Resolver| scope.base_uri() != start.base_uri();
    if reader.is_dynamic && reader.scopes.iter().any(is_elsewhere) {
        return Err("it has dynamic references and more than one `$id`".into());
    }
    spell_numeric_keys(&mut reader.found);
    Ok(reader.found)
}

/// Turns a numeric enum of keys into strings. pydantic lists the keys of a `dict[IntEnum, …]` as
/// numbers, which no JSON key can be, and parses them from strings.
fn spell_numeric_keys(found: &mut Vec<Subschema>) {
    let mut spelled: HashMap<Id, Option<Id>> = HashMap::new();
    for map in 0..found.len() {
        let &[names] = found[map].ids("propertyNames") else {
            continue;
        };
        let names = match found[names].keywords[..] {
            [("$ref", Keyword::One(target))] => target,
            _ => names,
        };
        // The enum is copied, since values may refer to it too.
        let copy = spelled.entry(names).or_insert_with(|| {
            let numbers = found[names].data("enum").as_array()?.iter();
            let keys = numbers.map(|key| key.as_number().map(ToString::to_string));
            let keys = keys.collect::<Option<Value>>()?;
            found.push(Subschema {
                keywords: vec![("enum", Keyword::Data(keys))],
                is_referenced: true,
                written: found[names].written,
            });
            Some(found.len() - 1)
        });
        let mut keywords = found[map].keywords.iter_mut();
        if let Some(copy) = *copy
            && let Some((_, keyword)) = keywords.find(|(name, _)| *name == "propertyNames")
        {
            *keyword = Keyword::One(copy);
        }
    }
}

struct Reader<'a, 'r> {
    document: &'a Value,
    draft: Draft,
    /// What a reference may lead to, by address. The registry also holds the meta-schemas.
    parts: HashMap<*const Value, &'a Value>,
    ids: HashMap<*const Value, Id>,
    found: Vec<Subschema<'a>>,
    /// What the references of each subschema are relative to.
    scopes: Vec<Resolver<'r>>,
    is_dynamic: bool,
}

impl<'a, 'r> Reader<'a, 'r> {
    fn index(&mut self, value: &'a Value) {
        if value.is_object() || value.is_boolean() {
            self.parts.insert(ptr::from_ref(value), value);
        }
        children(value).for_each(|child| self.index(child));
    }

    /// The id of a subschema. A new one is queued to be read.
    fn id(&mut self, written: &'a Value, scope: Resolver<'r>) -> Id {
        *self.ids.entry(ptr::from_ref(written)).or_insert_with(|| {
            self.scopes.push(scope);
            self.found.push(Subschema {
                keywords: Vec::new(),
                is_referenced: false,
                written,
            });
            self.found.len() - 1
        })
    }

    fn keywords(&mut self, id: Id) -> Result<Vec<(&'a str, Keyword<'a>)>, String> {
        let given = match self.found[id].written {
            Value::Object(given) => keywords::effective(given, self.draft),
            // In `dependencies`, a list of names is short for requiring them.
            value @ Value::Array(_) => vec![Written {
                name: "required",
                holds: Holds::Data,
                value,
            }],
            _ => Vec::new(),
        };
        let mut keywords: Vec<(&str, Keyword)> = Vec::new();
        for written in given {
            let name = match written.holds {
                Holds::Reference => "$ref",
                _ => written.name,
            };
            if keywords.iter().any(|(earlier, _)| *earlier == name) {
                return Err(self.fault(written.value, format_args!("it is a second `{name}`")));
            }
            keywords.push((name, self.keyword(id, written)?));
        }
        Ok(keywords)
    }

    fn keyword(&mut self, id: Id, written: Written<'a>) -> Result<Keyword<'a>, String> {
        let Written { name, holds, value } = written;
        Ok(match (holds, value) {
            (Holds::Data, _) => {
                if name == "type" {
                    self.check_type(value)?;
                }
                Keyword::Data(keywords::data(name, value))
            }
            (Holds::Reference, Value::String(reference)) => {
                self.is_dynamic |= name != "$ref";
                let target = self.target(id, reference);
                let why = "is not a schema in this document, and nothing is fetched";
                Keyword::One(target.ok_or_else(|| self.fault(value, format!("{value} {why}")))?)
            }
            (Holds::One, _) => Keyword::One(self.inner(id, value)?),
            (Holds::List, Value::Array(items)) => {
                let ids = items.iter().map(|item| self.inner(id, item));
                Keyword::List(ids.collect::<Result<_, _>>()?)
            }
            (Holds::Named, Value::Object(members)) => {
                let member = |(key, value): (&'a String, &'a Value)| match (name, value) {
                    ("dependencies", Value::Array(_)) => {
                        Ok((key.as_str(), self.id(value, self.scopes[id].clone())))
                    }
                    _ => Ok((key.as_str(), self.inner(id, value)?)),
                };
                Keyword::Named(members.iter().map(member).collect::<Result<_, String>>()?)
            }
            (Holds::Reference, _) => return Err(self.fault(value, "it must be a string")),
            (Holds::List, _) => return Err(self.fault(value, "it must be a list of schemas")),
            (Holds::Named, _) => return Err(self.fault(value, "it must be an object of schemas")),
        })
    }

    fn inner(&mut self, outer: Id, value: &'a Value) -> Result<Id, String> {
        if !value.is_object() && !value.is_boolean() {
            return Err(self.fault(value, format_args!("{value} is not a schema")));
        }
        let outer = &self.scopes[outer];
        let scope = outer.in_subresource(self.draft.create_resource_ref(value));
        let scope = scope.unwrap_or_else(|_| outer.clone());
        Ok(self.id(value, scope))
    }

    fn target(&mut self, from: Id, reference: &str) -> Option<Id> {
        // Authors often point from the document's root, unaware that an `$id` has moved the base.
        let found = [from, Schema::ROOT]
            .into_iter()
            .find_map(|id| self.scopes[id].lookup(reference).ok());
        let (target, scope, _) = found?.into_inner();
        let target = *self.parts.get(&ptr::from_ref(target))?;
        let id = self.id(target, scope);
        self.found[id].is_referenced = true;
        Some(id)
    }

    fn check_type(&self, value: &Value) -> Result<(), String> {
        let names = value
            .as_array()
            .map_or(std::slice::from_ref(value), Vec::as_slice);
        match names
            .iter()
            .find(|name| TYPES.iter().all(|known| **name != *known))
        {
            Some(name) => {
                Err(self.fault(name, format_args!("{name} is not a type of JSON Schema")))
            }
            None => Ok(()),
        }
    }

    fn fault(&self, part: &Value, why: impl Display) -> String {
        fault(self.document, part, "", why)
    }
}

fn children(value: &Value) -> impl Iterator<Item = &Value> {
    let members = value.as_object().into_iter().flat_map(|it| it.values());
    members.chain(value.as_array().into_iter().flatten())
}

/// The most bytes of `$id` on any path through the document.
fn address_bytes(value: &Value) -> usize {
    let id = |key| value.get(key).and_then(Value::as_str).map_or(0, str::len);
    id("$id") + id("id") + children(value).map(address_bytes).max().unwrap_or(0)
}
