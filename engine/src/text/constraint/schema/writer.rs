//! Writes a schema in the keywords that llguidance knows.

use drover_schema::{Id, Keyword, Schema, Subschema};
use foldhash::HashSet;
use serde_json::{Map, Value, json};

use super::{formats, numbers, pattern};

/// No grammar can enforce these, apart from the simple forms that [`SchemaWriter`] rewrites.
pub(super) const CHECKED_ONLY: [&str; 13] = [
    "contains",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
    "else",
    "if",
    "maxContains",
    "minContains",
    "not",
    "then",
    "unevaluatedItems",
    "unevaluatedProperties",
    "uniqueItems",
];

/// What is done with a keyword that a grammar cannot enforce.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Unenforceable {
    Refuse,
    Omit,
}

type Object = Map<String, Value>;

const COMBINERS: [&str; 4] = ["$ref", "allOf", "anyOf", "oneOf"];
/// The longest enum of a map's keys that is enforced. With a longer one, any keys are generated.
const MOST_LISTED_KEYS: usize = 500;

/// The parts of a schema that are left out because the grammar cannot enforce them.
#[derive(Default)]
pub(super) struct Omitted {
    pub keywords: HashSet<(Id, &'static str)>,
    pub everywhere: &'static [&'static str],
    /// A reference back to an enclosing subschema admits any value.
    pub recursion: bool,
    /// Every `multipleOf` that is not a whole number.
    pub fractions: bool,
    /// Targets of references that no value meets, with the cause.
    pub unsatisfiable: Vec<(Id, String)>,
}

impl Omitted {
    fn contains(&self, id: Id, name: &str) -> bool {
        self.everywhere.contains(&name) || self.keywords.contains(&(id, name))
    }
}

pub(super) struct SchemaWriter<'a> {
    schema: &'a Schema<'a>,
    unenforceable: Unenforceable,
    omitted: &'a Omitted,
    closes_objects: bool,
    /// Whether inner schemas are written as `true`, to test one subschema alone.
    is_shallow: bool,
    /// The targets of references, by id. One that is being written is null.
    definitions: Object,
}

impl<'a> SchemaWriter<'a> {
    pub(super) fn new(
        schema: &'a Schema,
        unenforceable: Unenforceable,
        omitted: &'a Omitted,
    ) -> Self {
        Self {
            schema,
            unenforceable,
            omitted,
            closes_objects: false,
            is_shallow: false,
            definitions: Object::new(),
        }
    }

    pub(super) fn whole(mut self, root_type: Option<&str>) -> Value {
        // Where subschemas are merged, closing one would forbid the other's properties.
        self.closes_objects = !self.schema.subschemas().iter().any(is_merger);
        let root = self.inner(Schema::ROOT);
        self.finish(root, root_type)
    }

    /// One subschema, without those inside it.
    pub(super) fn alone(mut self, id: Id) -> Value {
        self.is_shallow = true;
        let subschema = self.subschema(id);
        self.finish(subschema, None)
    }

    fn finish(self, root: Value, root_type: Option<&str>) -> Value {
        let mut root = match root {
            Value::Object(root) => root,
            boolean => Object::from_iter([("allOf".into(), json!([boolean]))]),
        };
        root.extend(root_type.map(|name| ("type".into(), name.into())));
        root.insert("$defs".into(), self.definitions.into());
        let options = json!({
            "item_separator": ", ", "key_separator": ": ", "whitespace_flexible": false,
            "coerce_one_of": self.unenforceable == Unenforceable::Omit,
        });
        root.insert("x-guidance".into(), options);
        root.into()
    }

    fn inner(&mut self, id: Id) -> Value {
        match self.schema[id].is_referenced || self.is_shallow {
            true => self.reference(id),
            false => self.subschema(id),
        }
    }

    fn reference(&mut self, id: Id) -> Value {
        let name = id.to_string();
        match self.definitions.get(&name) {
            _ if self.is_shallow => return true.into(),
            // llguidance refuses such a definition, even where nothing requires it.
            _ if self.admits_nothing(id) => return false.into(),
            Some(Value::Null) if self.omitted.recursion => return true.into(),
            Some(_) => {}
            None => {
                self.definitions.insert(name.clone(), Value::Null);
                self.definitions[&name] = self.subschema(id);
            }
        }
        json!({"$ref": format!("#/$defs/{name}")})
    }

    fn subschema(&mut self, id: Id) -> Value {
        let (subschema, omitted) = (&self.schema[id], self.omitted);
        if self.admits_nothing(id)
            || subschema
                .ids("$ref")
                .iter()
                .any(|&id| self.admits_nothing(id))
        {
            return false.into();
        }
        let is_omitted = |name: &str| omitted.contains(id, name);
        let omits_key_patterns =
            subschema.get("patternProperties").is_some() && is_omitted("patternProperties");
        let keys = self
            .keys(subschema)
            .filter(|_| !is_omitted("propertyNames"));
        let (mut written, mut further) = (Object::new(), Vec::new());
        for (name, keyword) in &subschema.keywords {
            match (*name, keyword) {
                _ if is_omitted(name) || CHECKED_ONLY.contains(name) => {}
                // Without `patternProperties`, its keys would count as additional. For a map with
                // `propertyNames`, this keyword is written below.
                ("additionalProperties", _) if omits_key_patterns || keys.is_some() => {}
                ("propertyNames", _) => {}
                ("const" | "enum", Keyword::Data(value)) if numbers::has_long_integer(value) => {}
                ("multipleOf", Keyword::Data(divisor))
                    if self.omits_divisor(divisor, subschema) => {}
                ("maxLength" | "maxItems" | "maxProperties", Keyword::Data(bound))
                    if numbers::is_out_of_reach(bound) => {}
                ("$ref", Keyword::One(target)) => {
                    if let Value::Object(reference) = self.reference(*target) {
                        written.extend(reference);
                    }
                }
                ("format", _) => {
                    written.extend(formats::keyword(subschema).map(|(key, it)| (key.into(), it)));
                }
                ("pattern", Keyword::Data(Value::String(source))) => {
                    let mut patterns = self.patterns(source).into_iter();
                    written.extend(
                        patterns
                            .next()
                            .map(|first| ("pattern".into(), first.into())),
                    );
                    further.extend(patterns.map(|pattern| json!({"pattern": pattern})));
                }
                ("patternProperties", Keyword::Named(members)) => {
                    let member = |&(key, id)| (pattern::translate(key), self.inner(id));
                    written.insert((*name).into(), members.iter().map(member).collect());
                }
                _ => {
                    let name = self.name_for(name, subschema);
                    written.insert(name.into(), keyword.to_json(|id| self.inner(id)));
                }
            }
        }
        if self.unenforceable == Unenforceable::Omit {
            numbers::align_bounds(&mut written);
        }
        if !further.is_empty()
            && let Value::Array(all) = written.entry("allOf").or_insert(json!([]))
        {
            all.extend(further);
        }
        if let Some((keyword, keys)) = keys {
            let values = subschema.ids("additionalProperties").first();
            let values = values.map_or(true.into(), |&id| self.reference(id));
            let members = keys.into_iter().map(|key| (key, values.clone()));
            written.insert(keyword.into(), members.collect());
            written.insert("additionalProperties".into(), false.into());
        }
        if self.closes_objects && !omits_key_patterns {
            if is_patterned_map(subschema) {
                written.insert("additionalProperties".into(), false.into());
            } else if subschema.get("minProperties").is_none() {
                close(&mut written);
            }
        }
        written.into()
    }

    fn omits_divisor(&self, divisor: &Value, subschema: &Subschema) -> bool {
        let is_listed = subschema.get("const").or(subschema.get("enum")).is_some();
        let omits_fraction =
            self.unenforceable == Unenforceable::Omit && (is_listed || self.omitted.fractions);
        numbers::is_long_divisor(divisor) || omits_fraction && numbers::is_fraction(divisor)
    }

    fn admits_nothing(&self, id: Id) -> bool {
        self.omitted
            .unsatisfiable
            .iter()
            .any(|(known, _)| *known == id)
            || self.schema[id].is_false()
            || forbids_everything(self.schema, &self.schema[id])
    }

    fn patterns(&self, source: &str) -> Vec<String> {
        match self.unenforceable {
            Unenforceable::Refuse => vec![pattern::translate(source)],
            Unenforceable::Omit => pattern::widen(source),
        }
    }

    /// The name under which a keyword is written. `oneOf` becomes `anyOf` where branches may
    /// overlap, to spare llguidance comparing every two of them.
    fn name_for(&self, name: &'a str, subschema: &Subschema) -> &'a str {
        let may_overlap = self.unenforceable == Unenforceable::Omit;
        match name {
            "oneOf" if may_overlap && subschema.get("anyOf").is_none() => "anyOf",
            _ => name,
        }
    }

    /// The keys that a map's `propertyNames` allows, as `properties` or `patternProperties`.
    fn keys(&self, map: &Subschema) -> Option<(&'static str, Vec<String>)> {
        let is_map = map.named("properties").is_empty() && map.get("patternProperties").is_none();
        let names = self
            .schema
            .resolved(*map.ids("propertyNames").first().filter(|_| is_map)?);
        let listed = match (names.data("enum"), names.data("const")) {
            (Value::Array(names), _) if names.len() <= MOST_LISTED_KEYS => &names[..],
            (_, name @ Value::String(_)) => std::slice::from_ref(name),
            _ => return Some(("patternProperties", vec![self.key_pattern(names)?])),
        };
        let listed = listed.iter().filter_map(Value::as_str);
        Some(("properties", listed.map(str::to_owned).collect()))
    }

    fn key_pattern(&self, names: &Subschema) -> Option<String> {
        if let Some(source) = names.data("pattern").as_str() {
            return self.patterns(source).into_iter().next();
        }
        let lengths = ["minLength", "maxLength"].map(|name| names.data(name).as_u64());
        let by_length = match lengths {
            [None, None] => None,
            [least, None] => Some(format!("^(?s:.){{{},}}$", least.unwrap_or(0))),
            [least, Some(most)] => Some(format!("^(?s:.){{{},{most}}}$", least.unwrap_or(0))),
        };
        let format = names.data("format").as_str();
        format.and_then(formats::pattern).or(by_length)
    }
}

/// Whether a subschema has `"not": {}`, which is how zod writes `undefined` and `never`.
pub(super) fn forbids_everything(schema: &Schema, subschema: &Subschema) -> bool {
    subschema.ids("not").iter().any(|&id| schema[id].is_true())
}

/// Whether a subschema's `propertyNames` says no more than that keys are strings.
pub(super) fn allows_any_name(schema: &Schema, subschema: &Subschema) -> bool {
    subschema.ids("propertyNames").iter().all(|&id| {
        let names = &schema[id];
        names.is_true() || names.keywords.len() == 1 && names.data("type") == "string"
    })
}

/// Whether one object must meet several lists of properties here.
fn is_merger(subschema: &Subschema) -> bool {
    let own = ["properties", "required", "minProperties"];
    let own = own.iter().any(|name| subschema.get(name).is_some());
    let others = COMBINERS.iter().map(|&name| match name {
        "allOf" => subschema.ids(name).len(),
        _ => usize::from(subschema.get(name).is_some()),
    });
    usize::from(own) + others.sum::<usize>() > 1
}

/// Whether only patterns describe an object's keys. pydantic writes a `dict` with a key pattern
/// this way, and accepts no other keys.
fn is_patterned_map(subschema: &Subschema) -> bool {
    let about_keys = [
        "type",
        "patternProperties",
        "minProperties",
        "maxProperties",
    ];
    !subschema.named("patternProperties").is_empty()
        && (subschema.keywords.iter()).all(|(name, _)| about_keys.contains(name))
}

/// Allows only the listed properties unless the schema mentions others, as llama.cpp does. A small
/// model that may invent keys seldom stops.
fn close(object: &mut Object) {
    let Some(Value::Object(listed)) = object.get("properties") else {
        return;
    };
    let is_listed = |name: &Value| name.as_str().is_some_and(|name| listed.contains_key(name));
    let required = object.get("required").and_then(Value::as_array);
    let others = ["additionalProperties", "patternProperties", "enum", "const"];
    if required.is_none_or(|names| names.iter().all(is_listed))
        && !others.iter().any(|key| object.contains_key(*key))
    {
        object.insert("additionalProperties".into(), false.into());
    }
}
