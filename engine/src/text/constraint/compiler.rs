//! Compiles grammars with llguidance, and caches the most recently used.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread;

use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{TokEnv, TokRxInfo, TokTrie, TokenizerEnv};
use llguidance::{Matcher, ParserFactory};

use super::error::CompileError;
use super::grammar::Grammar;
use super::grammar::limits;
use super::schema::Attempt;
use crate::text::Tokenizer;

const CACHED_GRAMMARS: usize = 64;
/// The cache's size limit. A compiled grammar is counted as its source plus its compile work.
const CACHED_SOURCE_BYTES: usize = 2 << 20;
const SOURCE_BYTES_PER_UNIT: usize = 4;
/// The compiler thread's stack grows with the input, over which llguidance recurses. Only touched
/// pages are committed, but all of them count against a limit on address space.
const LEAST_STACK_BYTES: usize = 4 << 20;
const STACK_BYTES_PER_LEVEL: usize = 8 << 10;
const MOST_STACK_BYTES: usize = 256 << 20;
/// A source that may recurse deeper than this is large, and waits for [`LARGE_COMPILE`].
const SMALL_SOURCE_LEVELS: usize = 1000;

/// Held while a large source compiles, so that only one at a time takes much stack and heap.
static LARGE_COMPILE: Mutex<()> = Mutex::new(());

pub(crate) struct Compiler {
    tokenizer: Arc<Tokenizer>,
    /// llguidance's index of the whole vocabulary. It is slow to make, so it is made on first use.
    factory: OnceLock<Result<ParserFactory, String>>,
    /// Compiled grammars, the most recently used first.
    cache: Mutex<VecDeque<Cached>>,
}

/// A description of a grammar to compile.
pub(super) struct GrammarSpec {
    /// The request field that it is for.
    pub param: &'static str,
    /// The cache key: everything that the grammar depends on.
    pub key: String,
    /// A bound on how deep compiling it recurses.
    pub levels: usize,
}

struct Cached {
    key: String,
    grammar: Grammar,
    /// Its size, as counted against [`CACHED_SOURCE_BYTES`].
    bytes: usize,
}

impl Compiler {
    pub(crate) fn new(tokenizer: Arc<Tokenizer>) -> Self {
        Self {
            tokenizer,
            factory: OnceLock::new(),
            cache: Mutex::default(),
        }
    }

    pub(crate) fn tokenizer(&self) -> &Arc<Tokenizer> {
        &self.tokenizer
    }

    /// Compiles the Lark text that `write` returns. If the grammar is cached, `write` is not
    /// called.
    pub(super) fn compile(
        &self,
        source: GrammarSpec,
        write: impl Fn(&mut Attempt) -> Result<String, CompileError> + Sync,
    ) -> Result<Grammar, CompileError> {
        let GrammarSpec { param, key, levels } = source;
        if let Some(grammar) = self.cached(&key) {
            return Ok(grammar);
        }
        let turn = (levels > SMALL_SOURCE_LEVELS).then(|| LARGE_COMPILE.lock());
        // Another request may have compiled it during the wait.
        if let Some(grammar) = turn.as_ref().and_then(|_| self.cached(&key)) {
            return Ok(grammar);
        }
        let mut attempt = Attempt::default();
        let grammar = thread::scope(|scope| {
            let stack_bytes = LEAST_STACK_BYTES + STACK_BYTES_PER_LEVEL * levels;
            let builder = thread::Builder::new()
                .name("grammar".into())
                .stack_size(stack_bytes.min(MOST_STACK_BYTES));
            let task =
                builder.spawn_scoped(scope, || self.build_relaxing(&write, &mut attempt, param));
            let task = task.map_err(|error| format!("the compiler cannot start: {error}"))?;
            let outcome = task.join();
            outcome.unwrap_or_else(|_| Err("the grammar compiler failed".to_owned().into()))
        })?;
        self.remember(Cached {
            bytes: key.len() + SOURCE_BYTES_PER_UNIT * attempt.budget.spent(),
            key,
            grammar: grammar.clone(),
        });
        Ok(grammar)
    }

    /// Compiles what `write` returns. If that fails, it tries again with schemas checked one by
    /// one, and then without fractional `multipleOf`s (see [`Attempt`]).
    fn build_relaxing(
        &self,
        write: &impl Fn(&mut Attempt) -> Result<String, CompileError>,
        first: &mut Attempt,
        param: &'static str,
    ) -> Result<Grammar, CompileError> {
        let lark = write(first)?;
        let error = match self.build(&lark, param) {
            Err(error) if !error.is_too_large() => error,
            outcome => return outcome,
        };
        let again = |omits_fractions| {
            write(&mut Attempt {
                tries_schemas: true,
                omits_fractions,
                ..Attempt::default()
            })
        };
        let outcome = again(false).and_then(|second| match second == lark {
            true => Err(error),
            false => self.build(&second, param),
        });
        match outcome {
            Err(_) if first.met_fractions => self.build(&again(true)?, param),
            outcome => outcome,
        }
    }

    fn cached(&self, key: &str) -> Option<Grammar> {
        let mut cache = self.cache();
        let place = cache.iter().position(|entry| entry.key == key)?;
        cache.make_contiguous()[..=place].rotate_right(1);
        Some(cache[0].grammar.clone())
    }

    fn remember(&self, entry: Cached) {
        let mut cache = self.cache();
        cache.retain(|known| known.key != entry.key);
        cache.push_front(entry);
        while cache.len() > CACHED_GRAMMARS
            || cache.iter().map(|entry| entry.bytes).sum::<usize>() > CACHED_SOURCE_BYTES
        {
            cache.pop_back();
        }
    }

    fn cache(&self) -> MutexGuard<'_, VecDeque<Cached>> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn build(&self, lark: &str, param: &'static str) -> Result<Grammar, CompileError> {
        let factory = self.factory.get_or_init(|| factory(&self.tokenizer));
        let factory = factory.as_ref().map_err(String::clone)?;
        let parser = factory.create_parser(TopLevelGrammar::from_lark(lark.to_owned()));
        let grammar = Grammar::start(Matcher::new(parser), factory.tok_env().clone(), param);
        grammar.map_err(|error| CompileError::new(&error))
    }
}

/// Our tokenizer, as llguidance wants it.
struct TokenizerAdapter {
    tokenizer: Arc<Tokenizer>,
    trie: TokTrie,
}

impl TokenizerEnv for TokenizerAdapter {
    fn tok_trie(&self) -> &TokTrie {
        &self.trie
    }

    fn tokenize_bytes(&self, bytes: &[u8]) -> Vec<u32> {
        let mut tokens = Vec::new();
        for chunk in bytes.utf8_chunks() {
            let canonical = self.tokenizer.encode_fragment(chunk.valid());
            // A tokenizer that normalizes would not give back the text that the grammar wants.
            let is_exact = self.tokenizer.decode(&canonical) == chunk.valid();
            let exact = || self.trie.greedy_tokenize(chunk.valid().as_bytes());
            tokens.extend(if is_exact { canonical } else { exact() });
            tokens.extend(self.trie.greedy_tokenize(chunk.invalid()));
        }
        tokens
    }
}

fn factory(tokenizer: &Arc<Tokenizer>) -> Result<ParserFactory, String> {
    let end = tokenizer
        .main_end()
        .ok_or("the model has no token that ends an answer")?;
    let count = tokenizer.vocab_size() as u32;
    let word = |token| match tokenizer.piece(token) {
        spelling if tokenizer.is_control(token) => {
            [&[TokTrie::SPECIAL_TOKEN_MARKER], spelling].concat()
        }
        // No UTF-8 text has this byte, and llguidance would take it for its special-token marker.
        piece if piece.contains(&TokTrie::SPECIAL_TOKEN_MARKER) => Vec::new(),
        piece => piece.to_vec(),
    };
    let words: Vec<Vec<u8>> = (0..count).map(word).collect();
    let tokens: TokEnv = Arc::new(TokenizerAdapter {
        tokenizer: tokenizer.clone(),
        trie: TokTrie::from(&TokRxInfo::new(count, end), &words),
    });
    let mut factory = ParserFactory::new_simple(&tokens).map_err(|e| e.to_string())?;
    *factory.quiet().limits_mut() = limits();
    Ok(factory)
}
