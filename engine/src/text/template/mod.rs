//! Jinja, set up as transformers sets it up for chat templates.

mod growth;
mod json;
mod python;

use std::ops::RangeInclusive;
use std::{io, thread};

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Serde, ValueKind};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, Value};
use regex_automata::meta::Regex;

use self::growth::MAX_OUTPUT_BYTES;
pub(super) use self::json::to_python_json;

const NAME: &str = "chat";
/// The range of a render's fuel. One unit is about an instruction or 64 bytes of output, and a
/// message takes a few hundred. A render gets the minimum, plus more for each value and byte of its
/// variables.
const FUEL: RangeInclusive<u64> = 500_000..=10_000_000;
const FUEL_PER_VALUE: u64 = 500;
const BYTES_PER_FUEL: u64 = 4;
/// The size limit of a template. Real ones have a few tens of KiB at most.
const MAX_SOURCE_BYTES: usize = 256 << 10;
/// The compiler recurses along chains such as `a.b.c`, so its stack must grow with the source. The
/// stack is only reserved, not touched.
const STACK_PER_SOURCE_BYTE: usize = 4 << 10;

pub(super) type Variables = serde_json::Map<String, serde_json::Value>;

pub(super) struct Template(Environment<'static>);

/// Why a template gave no text.
#[derive(Debug, thiserror::Error)]
pub(super) enum TemplateError {
    #[error("{0}")]
    Invalid(String),
    /// It took too many steps, wrote too much or went too deep.
    #[error("{0}")]
    OverLimit(String),
}

/// Marks an error that the template raised on purpose.
#[derive(Debug, thiserror::Error)]
#[error("raised by the template")]
struct Raised;

impl Template {
    pub(super) fn compile(source: &str) -> Result<Self, String> {
        let bytes = source.len();
        if bytes > MAX_SOURCE_BYTES {
            return Err(format!(
                "the chat template has {bytes} bytes; the limit is {MAX_SOURCE_BYTES}"
            ));
        }
        growth::check_operators(source)?;
        let roomy = thread::Builder::new().stack_size((2 << 20) + bytes * STACK_PER_SOURCE_BYTE);
        thread::scope(|scope| {
            let compiler = roomy.spawn_scoped(scope, || Self::compile_here(source));
            let compiler =
                compiler.map_err(|why| format!("cannot compile the chat template: {why}"))?;
            (compiler.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    fn compile_here(source: &str) -> Result<Self, String> {
        let mut env = Environment::new();
        let syntax = SyntaxConfig::builder()
            .trim_blocks(true)
            .lstrip_blocks(true)
            .build();
        env.set_syntax(syntax.map_err(|error| error.to_string())?);
        env.set_debug(false);
        env.set_auto_escape_callback(|_| AutoEscape::None);
        env.set_unknown_method_callback(python::call_method);
        env.add_filter("tojson", json::filter);
        env.add_filter("int", python::int);
        env.add_filter("float", python::float);
        env.add_function(
            "raise_exception",
            |message: Value| -> Result<Value, Error> {
                Err(Error::new(ErrorKind::InvalidOperation, message.to_string())
                    .with_source(Raised))
            },
        );
        // In Python, None cannot be iterated, and whatever has items is a sequence.
        env.add_test("iterable", |v: &Value| !v.is_none() && v.try_iter().is_ok());
        env.add_test("sequence", |v: &Value| {
            use ValueKind::{Map, Seq, String, Undefined};
            matches!(v.kind(), Map | Seq | String | Undefined)
        });
        let source = without_generation_tags(&source.replace("\r\n", "\n"))?;
        env.add_template_owned(NAME, growth::with_checks(&source))
            .map_err(|error| describe(error).to_string())?;
        Ok(Self(env))
    }

    pub(super) fn render(
        &self,
        variables: &Variables,
        unix_seconds: i64,
    ) -> Result<String, TemplateError> {
        let mut env = self.0.clone();
        let earned: u64 = variables.values().map(fuel_for).sum();
        let fuel = (FUEL.start() + earned).min(*FUEL.end());
        env.set_fuel(Some(fuel));
        let now = Value::from_function(move |format: &str| python::strftime(format, unix_seconds));
        let variables = (variables.iter()).map(|(name, v)| (name.as_str(), Value::from(Serde(v))));
        let variables = [("strftime_now", now)].into_iter().chain(variables);
        let context = Value::from_pairs(variables.chain([(growth::CHECK, growth::check(fuel))]));
        let mut output = Bounded(Vec::new());
        let template = env.get_template(NAME).map_err(describe)?;
        (template.render_captured_to(context, &mut output)).map_err(describe)?;
        String::from_utf8(output.0).map_err(|error| TemplateError::Invalid(error.to_string()))
    }
}

fn fuel_for(value: &serde_json::Value) -> u64 {
    use serde_json::Value::{Array, Object, String};
    FUEL_PER_VALUE
        + match value {
            String(text) => text.len() as u64 / BYTES_PER_FUEL,
            Array(items) => items.iter().map(fuel_for).sum(),
            Object(fields) => fields.values().map(fuel_for).sum(),
            _ => 0,
        }
}

fn describe(error: Error) -> TemplateError {
    let raised = std::error::Error::source(&error).is_some_and(|source| source.is::<Raised>());
    let over = |what: &str| TemplateError::OverLimit(format!("the chat template {what}"));
    match (error.kind(), error.detail()) {
        (_, Some(message)) if raised => TemplateError::Invalid(message.to_owned()),
        (ErrorKind::OutOfFuel, _) => over("needs too many steps"),
        (ErrorKind::WriteFailure, _) => over(&format!("writes more than {MAX_OUTPUT_BYTES} bytes")),
        (_, Some(detail)) if detail.contains("recursion limit") => {
            over("exceeds the limit on recursion")
        }
        _ => TemplateError::Invalid(format!("the model's chat template failed: {error}")),
    }
}

/// Replaces `{% generation %}`, which only marks text for training, with an empty `with`. That has
/// the same scope and spacing.
fn without_generation_tags(source: &str) -> Result<String, String> {
    let tag = Regex::new(r"(?-u)\{%[-+]?\s*(end)?generation\s*[-+]?%\}");
    let (mut plain, mut done) = (String::new(), 0);
    for found in tag.map_err(|error| error.to_string())?.find_iter(source) {
        plain.push_str(&source[done..found.start()]);
        plain.push_str(&source[found.range()].replace("generation", "with"));
        done = found.end();
    }
    Ok(plain + &source[done..])
}

struct Bounded(Vec<u8>);

impl io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_OUTPUT_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
