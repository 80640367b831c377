//! Builds the validator of a schema.
//!
//! Subschema `N` becomes `$defs/N`, behind the [`meter`]. So no costly part of a check escapes its limits.

use std::{collections::HashSet, thread};

use drover_schema::{Budget, Id, Keyword, Schema, Subschema, brief};
use jsonschema::{ValidationError, Validator};
use serde_json::{Map, Value, json};

use super::{
    meter,
    patterns::{self, Patterns, Refusal},
    turn::MemoryReservation,
};

/// An estimate of the memory that one compiled subschema takes.
const SUBSCHEMA_BYTES: usize = 2 << 10;
/// An estimate of the memory that compiling takes, as a multiple of the source's size.
pub(crate) const SOURCE_FACTOR: usize = 100;
/// The jsonschema crate bounds its recursion, but can still overflow a thread's usual stack.
const STACK_BYTES: usize = 8 << 20;
/// The most malformed keywords that are omitted. Finding each, other than a pattern, takes another
/// compile.
const MOST_MALFORMED: usize = 8;

/// What to do with a malformed keyword, such as the pattern `(`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Malformed {
    Refuse,
    Omit,
}

pub(crate) struct Compiled {
    pub source: String,
    pub validator: Validator,
    /// An estimate of its memory.
    pub bytes: usize,
    /// The units of a [`Budget`] that it uses.
    pub units: usize,
    /// The first malformed keyword that was omitted, as an error.
    pub fault: Option<String>,
}

/// Compiles a schema. An error says where the schema is wrong, and how.
pub(crate) fn compile(source: &str, malformed: Malformed) -> Result<Compiled, String> {
    let mut memory = MemoryReservation::default();
    memory.grow_to(SOURCE_FACTOR * source.len())?;
    let document = serde_json::from_str(source).map_err(|error| error.to_string())?;
    let schema = Schema::read(&document)?;
    // Workers would refuse it too, but only after a wait, and they do not know the client's field.
    let mut budget = Budget::default();
    budget.pay_for(&schema)?;

    let (mut definitions, mut patterns) = (Map::new(), Patterns::default());
    let mut fault = None;
    let listed = schema
        .subschemas()
        .iter()
        .flat_map(|it| it.named("properties"));
    let properties: HashSet<Id> = listed.map(|&(_, id)| id).collect();
    for (id, subschema) in schema.subschemas().iter().enumerate() {
        if is_plain(subschema) && properties.contains(&id) {
            continue;
        }
        let meter = json!({meter::KEYWORD: subschema.named("patternProperties").len()});
        let mut body = body(&schema, subschema);
        admit_patterns(&mut body, |keyword, pattern| {
            let locate = |why| schema.fault(id, &format!("/{keyword}"), why);
            match patterns.admit(pattern, &mut memory) {
                Ok(pattern) => Ok(Some(pattern)),
                Err(Refusal::Malformed(why)) if malformed == Malformed::Omit => {
                    fault.get_or_insert_with(|| locate(why));
                    Ok(None)
                }
                Err(Refusal::Malformed(why) | Refusal::Costly(why)) => Err(locate(why)),
            }
        })?;
        let metered = Value::from(vec![meter, body]);
        definitions.insert(id.to_string(), Value::from_iter([("allOf", metered)]));
    }
    let bytes = 4 * source.len() + schema.subschemas().len() * SUBSCHEMA_BYTES + patterns.bytes();
    let mut flat = Value::from_iter([
        ("$ref", address(Schema::ROOT)),
        ("$defs", definitions.into()),
    ]);
    let validator = thread::scope(|scope| {
        let builder = thread::Builder::new().name("validator".into());
        let task = builder.stack_size(STACK_BYTES).spawn_scoped(scope, || {
            let options = patterns::options()
                .offline()
                .should_validate_formats(true)
                .with_keyword(meter::KEYWORD, meter::keyword);
            let mut omitted = 0;
            loop {
                let (place, why) = match options.build(&flat) {
                    Ok(validator) => return Ok(validator),
                    Err(error) => (error.instance_path().to_string(), explain(&schema, &error)),
                };
                if malformed == Malformed::Refuse
                    || omitted == MOST_MALFORMED
                    || remove(&mut flat, &place).is_none()
                {
                    return Err(why);
                }
                omitted += 1;
                fault.get_or_insert(why);
            }
        });
        let task = task.map_err(|error| format!("its compiler cannot start: {error}"))?;
        task.join()
            .unwrap_or_else(|_| Err("its compiler failed".into()))
    })?;
    Ok(Compiled {
        source: source.to_owned(),
        validator,
        bytes,
        units: budget.spent(),
        fault,
    })
}

/// Replaces each pattern of a subschema with what `admit` returns for it, or omits it for `None`.
fn admit_patterns(
    body: &mut Value,
    mut admit: impl FnMut(&str, &str) -> Result<Option<String>, String>,
) -> Result<(), String> {
    let Value::Object(keywords) = body else {
        return Ok(());
    };
    if let Some(Value::String(written)) = keywords.get("pattern") {
        match admit("pattern", written)? {
            Some(pattern) => keywords.insert("pattern".into(), pattern.into()),
            None => keywords.remove("pattern"),
        };
    }
    let Some(Value::Object(members)) = keywords.remove("patternProperties") else {
        return Ok(());
    };
    let mut admitted = Map::new();
    for (written, member) in members {
        let Some(pattern) = admit("patternProperties", &written)? else {
            // Without the pattern, the keys that it matched would count as additional, so those are
            // allowed.
            keywords.insert("additionalProperties".into(), true.into());
            continue;
        };
        // Two patterns may have become equal when they were rewritten.
        let entry = admitted.entry(pattern).or_insert(json!({"allOf": []}));
        if let Value::Array(all) = &mut entry["allOf"] {
            all.push(member);
        }
    }
    keywords.insert("patternProperties".into(), admitted.into());
    Ok(())
}

/// Removes the client's keyword that a JSON pointer leads to, or into whose list it leads.
fn remove(flat: &mut Value, pointer: &str) -> Option<Value> {
    let (parent, key) = pointer.rsplit_once('/')?;
    match flat
        .pointer_mut(parent)
        .filter(|_| parent.contains("/allOf/1"))?
    {
        Value::Object(keywords) => keywords.remove(key),
        _ => remove(flat, parent),
    }
}

/// Whether a subschema is so cheap to check that, as a property, it needs no meter or definition of
/// its own.
fn is_plain(subschema: &Subschema) -> bool {
    let is_cheap = |(name, keyword): &(&str, Keyword)| {
        matches!(keyword, Keyword::Data(_)) && !["pattern", "format", "uniqueItems"].contains(name)
    };
    !subschema.is_referenced && subschema.keywords.iter().all(is_cheap)
}

fn body(schema: &Schema, subschema: &Subschema) -> Value {
    if subschema.is_false() {
        return false.into();
    }
    let keywords = subschema.keywords.iter().map(|keyword| match keyword {
        ("$ref", Keyword::One(id)) => ("$ref", address(*id)),
        (name, keyword) => {
            let inner = |id| match *name == "properties" && is_plain(&schema[id]) {
                true => body(schema, &schema[id]),
                false => json!({"$ref": address(id)}),
            };
            (*name, keyword.to_json(inner))
        }
    });
    keywords.collect()
}

fn address(id: usize) -> Value {
    format!("#/$defs/{id}").into()
}

/// Describes an error in the flattened schema in terms of the client's schema.
fn explain(schema: &Schema, error: &ValidationError) -> String {
    let path = error.instance_path().as_str().strip_prefix("/$defs/");
    let place = path.and_then(|path| path.split_once("/allOf/1"));
    match place.map(|(id, within)| (id.parse(), within)) {
        Some((Ok(id), within)) => schema.fault(id, within, error),
        _ => brief(error),
    }
}
