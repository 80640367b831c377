//! Compiles a request's format or tools, and words a failure for its client.

use std::fmt::Debug;
use std::slice::from_ref;

use super::compiler::GrammarSpec;
use super::error::CompileError;
use super::grammar::Grammar;
use super::schema::Unenforceable;
use super::{Compiler, ToolCalling, lark};
use crate::text::{Error, Format};

/// The size limit of a format, and of all of a request's tools together.
const MAX_SOURCE_BYTES: usize = 512 << 10;
/// About the length of the shortest GBNF rule that refers to another.
const BYTES_PER_RULE: usize = 16;

pub(super) fn format(
    compiler: &Compiler,
    format: &Format,
    unenforceable: Unenforceable,
) -> Result<Grammar, Error> {
    let (param, noun, texts) = match format {
        Format::JsonSchema(text) => ("response_format", "the JSON schema", from_ref(text)),
        Format::Choice(labels) => ("choice", "the list of labels", &labels[..]),
        Format::Regex(text) => ("regex", "the regular expression", from_ref(text)),
        Format::Gbnf(text) => ("grammar", "the grammar", from_ref(text)),
    };
    let levels = match format {
        Format::JsonSchema(text) => schema_levels(text),
        _ => texts.iter().map(String::len).sum::<usize>() / BYTES_PER_RULE,
    };
    let compiled = key((param, unenforceable), texts.iter()).and_then(|key| {
        let write = |attempt: &mut _| Ok(lark::format(format, unenforceable, attempt)?);
        compiler.compile(GrammarSpec { param, key, levels }, write)
    });
    compiled.map_err(|fault| refusal(param, noun, fault))
}

pub(super) fn calls(
    compiler: &Compiler,
    calling: &ToolCalling,
    opening: bool,
    if_strict: Unenforceable,
) -> Result<Grammar, Error> {
    let tools = calling.callable().map(|function| function.tool);
    let names: Vec<_> = tools.map(|tool| (&tool.name, tool.strict)).collect();
    let settings = (
        &names,
        calling.syntax,
        calling.is_single(),
        opening,
        if_strict,
    );
    let schemas = calling
        .callable()
        .map(|function| &function.tool.parameters_json);
    let schemas: Vec<&String> = schemas.collect();
    let (param, levels) = (
        "tools",
        schemas.iter().map(|text| schema_levels(text)).sum(),
    );
    let compiled = key(settings, schemas.into_iter()).and_then(|key| {
        compiler.compile(GrammarSpec { param, key, levels }, |attempt| {
            lark::calls(calling, opening, if_strict, compiler.tokenizer(), attempt)
        })
    });
    compiled.map_err(|fault| {
        let culprit = match fault.line.and_then(|line| names.get(line.checked_sub(1)?)) {
            Some((name, _)) => format!("the parameters of {name:?}"),
            None => "the list of tools".into(),
        };
        refusal(param, &culprit, fault)
    })
}

/// A bound on how deep compiling a schema recurses. References can chain all of its objects. Each
/// item of a list or an object is a level too, with a far smaller stack frame.
fn schema_levels(text: &str) -> usize {
    text.matches('{').count() + text.matches(',').count() / 8
}

/// The cache key of a grammar. It includes the texts' lengths, so different inputs never collide.
fn key<'a>(
    settings: impl Debug,
    texts: impl Iterator<Item = &'a String>,
) -> Result<String, CompileError> {
    let texts: Vec<&str> = texts.map(String::as_str).collect();
    let lengths: Vec<usize> = texts.iter().map(|text| text.len()).collect();
    match lengths.iter().sum() {
        ..=MAX_SOURCE_BYTES => Ok(format!("{settings:?}{lengths:?}{}", texts.concat())),
        bytes => Err(format!("it has {bytes} bytes; the limit is {MAX_SOURCE_BYTES}").into()),
    }
}

fn refusal(param: &'static str, culprit: &str, fault: CompileError) -> Error {
    Error::request(
        param,
        format!("{culprit} cannot be enforced: {}", fault.message),
    )
}
