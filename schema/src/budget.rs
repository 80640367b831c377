//! Refuses, before any compiling, a schema whose grammar would take too much time or memory.
//!
//! A grammar has one rule for all the subschemas that a value must meet, so compiling multiplies
//! out `allOf` and `anyOf`. This takes the same walk but only counts, and stops when the budget is
//! spent. It counts work, not time, so every machine refuses the same schemas.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde_json::Value;

use crate::{Id, Keyword, Schema, Subschema};

/// The whole budget. A plain subschema costs one unit each time that it is compiled.
const UNITS: usize = 250_000;
const BYTES_PER_UNIT: usize = 64;
const FORMAT_UNITS: usize = 25;
const PATTERN_UNITS: usize = 50;
/// The cost of a character class that may expand to hundreds of ranges.
const UNICODE_CLASS_UNITS: usize = 250;
/// Compiling an object takes time in the square of its properties.
const SQUARED_PROPERTIES_PER_UNIT: usize = 200;

const MOST_PROPERTIES: usize = 5000;
/// The limit on optional properties, all of which the parser follows at once.
const MOST_OPTIONAL_PROPERTIES: usize = 1000;
const DEEPEST: usize = 500;
const APPLICATORS: [&str; 4] = ["$ref", "allOf", "anyOf", "oneOf"];

/// The work that compiling may still take, for a format or for all of a request's tools.
pub struct Budget {
    left: usize,
}

impl Default for Budget {
    fn default() -> Self {
        Self { left: UNITS }
    }
}

impl Budget {
    /// Pays for a schema. The error names the limit, and the place where it was reached.
    pub fn pay_for(&mut self, schema: &Schema) -> Result<(), String> {
        let mut walk = Walk {
            schema,
            left: &mut self.left,
            compiled: HashSet::new(),
            open: HashSet::new(),
            depth: 0,
        };
        walk.value(vec![Schema::ROOT])
    }

    /// The units that have been paid.
    pub fn spent(&self) -> usize {
        UNITS - self.left
    }

    /// Pays the units that another budget has spent, if that many are left.
    pub fn pay_again(&mut self, units: usize) -> Result<(), String> {
        let why = || format!("it is too costly: with the others, it is over {UNITS} units of work");
        self.left = self.left.checked_sub(units).ok_or_else(why)?;
        Ok(())
    }

    /// Pays for a regular expression that stands alone.
    pub fn pay_for_regex(&mut self, pattern: &str) -> Result<(), String> {
        let left = self.left.checked_sub(pattern_units(pattern));
        self.left = left.ok_or("it is too costly: it has too many Unicode classes")?;
        Ok(())
    }
}

struct Walk<'a> {
    schema: &'a Schema<'a>,
    left: &'a mut usize,
    /// Targets of plain references that have been paid for. Each is compiled only once.
    compiled: HashSet<Id>,
    /// The values that the walk is now inside. Meeting one again ends a recursion.
    open: HashSet<Vec<Id>>,
    depth: usize,
}

/// The subschemas that are known so far to apply to one value.
#[derive(Clone, Default)]
struct Merger<'a> {
    parts: BTreeSet<Id>,
    /// The `anyOf` and `oneOf` lists from which a branch is yet to be chosen.
    choices: Vec<&'a [Id]>,
}

impl<'a> Walk<'a> {
    /// Walks a value that must meet all of `ids`.
    fn value(&mut self, mut ids: Vec<Id>) -> Result<(), String> {
        ids.sort_unstable();
        ids.dedup();
        while let [id] = ids[..]
            && let [(name @ ("$ref" | "allOf"), _)] = self.schema[id].keywords[..]
            && let [target] = *self.schema[id].ids(name)
        {
            self.pay(id, 1)?;
            if name == "$ref" && !self.compiled.insert(target) {
                return Ok(());
            }
            ids = vec![target];
            // Compilers recurse for each link of a chain of references.
            self.depth += 1;
        }
        if self.open.insert(ids.clone()) {
            self.merge(Merger::default(), ids.clone())?;
            self.open.remove(&ids);
        }
        Ok(())
    }

    /// Adds subschemas to a merger, and walks each combination of its branches.
    fn merge(&mut self, mut merger: Merger<'a>, mut added: Vec<Id>) -> Result<(), String> {
        let (schema, place) = (self.schema, added[0]);
        while let Some(id) = added.pop() {
            self.pay(id, 1)?;
            if merger.parts.insert(id) {
                let part = &schema[id];
                self.depth += part.ids("$ref").len();
                added.extend([part.ids("$ref"), part.ids("allOf")].concat());
                let choices = [part.ids("anyOf"), part.ids("oneOf")];
                merger
                    .choices
                    .extend(choices.into_iter().filter(|it| !it.is_empty()));
            }
        }
        self.depth += 1;
        let depth = self.depth;
        if depth > DEEPEST {
            let why = format!("with its references, it is nested over {DEEPEST} levels deep");
            return Err(schema.fault(place, "", why));
        }
        let parts: Vec<_> = merger.parts.iter().map(|&id| &schema[id]).collect();
        let Some(branches) = merger.choices.pop() else {
            return self.merged(place, &parts);
        };
        let mut keywords = parts.iter().flat_map(|part| &part.keywords);
        let is_plain_choice =
            merger.choices.is_empty() && keywords.all(|(name, _)| APPLICATORS.contains(name));
        for &branch in branches {
            self.depth = depth;
            self.pay(branch, parts.len())?;
            match is_plain_choice {
                true => self.value(vec![branch])?,
                false => self.merge(merger.clone(), vec![branch])?,
            }
        }
        Ok(())
    }

    /// Walks a value whose subschemas are all known, and the values inside it.
    fn merged(&mut self, place: Id, parts: &[&'a Subschema<'a>]) -> Result<(), String> {
        let before = *self.left;
        self.pay(place, parts.iter().map(|part| own_units(part)).sum())?;
        let mut inner = self.properties(place, parts)?;
        let all = |name| Vec::from_iter(parts.iter().flat_map(|part| part.ids(name)).copied());
        let (items, others) = (all("items"), all("additionalProperties"));
        let beside = |id, others: &[Id]| [&[id], others].concat();
        for part in parts {
            let patterned = part.named("patternProperties");
            let tuple = part.ids("prefixItems");
            self.pay(
                place,
                patterned.len() * others.len() + tuple.len() * items.len(),
            )?;
            inner.extend(patterned.iter().map(|&(_, id)| beside(id, &others)));
            inner.extend(tuple.iter().map(|&id| beside(id, &items)));
            for &names in part.ids("propertyNames") {
                let names = self.schema.resolved(names);
                self.pay(place, own_units(names) + units(names.data("enum")))?;
            }
        }
        inner.extend([items, others].into_iter().filter(|ids| !ids.is_empty()));
        let depth = self.depth;
        for ids in inner {
            self.depth = depth;
            self.value(ids)?;
        }
        // All of this is merged with each value of an enum.
        let values = parts.iter().filter_map(|part| part.data("enum").as_array());
        let copies = values.map(Vec::len).fold(1, usize::saturating_mul);
        let once = before - *self.left;
        self.pay(place, copies.saturating_sub(1).saturating_mul(once))?;
        self.pay(
            place,
            parts.iter().map(|part| units(part.data("enum"))).sum(),
        )
    }

    /// The subschemas of each listed property.
    fn properties(&mut self, place: Id, parts: &[&Subschema]) -> Result<Vec<Vec<Id>>, String> {
        let required = parts
            .iter()
            .filter_map(|part| part.data("required").as_array());
        let required: HashSet<_> = required.flatten().filter_map(Value::as_str).collect();
        let mut listed = BTreeMap::<&str, Vec<Id>>::new();
        for &(name, id) in parts.iter().flat_map(|part| part.named("properties")) {
            listed.entry(name).or_default().push(id);
        }
        let optional = listed
            .keys()
            .filter(|name| !required.contains(*name))
            .count();
        let count = optional + required.len();
        for (kind, count, limit) in [
            ("optional properties", optional, MOST_OPTIONAL_PROPERTIES),
            ("properties", count, MOST_PROPERTIES),
        ] {
            if count > limit {
                let why = format!("the object has {count} {kind}; the limit is {limit}");
                return Err(self.schema.fault(place, "", why));
            }
        }
        let patterns: usize = parts
            .iter()
            .map(|it| it.named("patternProperties").len())
            .sum();
        let is_counted = |part: &&Subschema| {
            part.get("minProperties").is_some() || part.get("maxProperties").is_some()
        };
        // To enforce a property count, the grammar lists the properties again for each optional
        // one.
        let listings = if parts.iter().any(is_counted) {
            1 + optional
        } else {
            1
        };
        let listing = count + count.pow(2) / SQUARED_PROPERTIES_PER_UNIT;
        // Patterns are compared with each other, and with each name.
        let comparisons = patterns.saturating_mul(patterns * PATTERN_UNITS / 2 + count);
        self.pay(place, comparisons.saturating_add(listings * listing))?;

        for part in parts.iter().filter(|_| parts.len() > 1) {
            if let [others] = *part.ids("additionalProperties") {
                self.pay(place, count)?;
                let own: HashSet<_> = part.named("properties").iter().map(|it| it.0).collect();
                let unlisted = listed.iter_mut().filter(|(name, _)| !own.contains(*name));
                unlisted.for_each(|(_, ids)| ids.push(others));
            }
        }
        Ok(listed.into_values().collect())
    }

    fn pay(&mut self, place: Id, units: usize) -> Result<(), String> {
        *self.left = self.left.checked_sub(units).ok_or_else(|| {
            let why = format!(
                "it is too costly: with its branches multiplied out, the limit of {UNITS} units \
                 of work is reached here"
            );
            self.schema.fault(place, "", why)
        })?;
        Ok(())
    }
}

/// The cost of a subschema without those inside it, and without its enum.
fn own_units(subschema: &Subschema) -> usize {
    let each = subschema.keywords.iter().map(|keyword| match keyword {
        ("pattern", Keyword::Data(Value::String(pattern))) => pattern_units(pattern),
        ("patternProperties", Keyword::Named(members)) => {
            members.iter().map(|(key, _)| pattern_units(key)).sum()
        }
        ("properties", Keyword::Named(members)) => {
            members.iter().map(|(key, _)| key.len()).sum::<usize>() / BYTES_PER_UNIT
        }
        ("format", _) => FORMAT_UNITS,
        ("const" | "required", Keyword::Data(value)) => units(value),
        _ => 0,
    });
    1 + each.sum::<usize>()
}

fn units(value: &Value) -> usize {
    match value {
        Value::Null => 0,
        Value::Array(items) => items.iter().map(|item| 1 + units(item)).sum(),
        Value::Object(members) => {
            let member = |(key, value): (&String, _)| 1 + key.len() / BYTES_PER_UNIT + units(value);
            members.iter().map(member).sum()
        }
        other => other.as_str().map_or(0, str::len) / BYTES_PER_UNIT,
    }
}

fn pattern_units(pattern: &str) -> usize {
    let mut classes = pattern.matches(r"\p").count() + pattern.matches(r"\P").count();
    let mut flags = pattern.split("(?").skip(1);
    if flags.any(|rest| {
        rest.chars()
            .take_while(char::is_ascii_lowercase)
            .any(|c| c == 'i')
    }) {
        // Ignoring case looks up every character of a class.
        classes += pattern.matches('[').count();
    }
    PATTERN_UNITS + pattern.len() / BYTES_PER_UNIT + classes * UNICODE_CLASS_UNITS
}
