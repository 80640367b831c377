use llguidance::Matcher;
use llguidance::toktrie::{SimpleVob, TokEnv};

use super::error::CompileError;
use crate::text::Error;
use llguidance::api::ParserLimits;

// llguidance limits the parser's items in a step, but an item costs as much as its row is long, and
// an ambiguous grammar lengthens the rows with every token. So work, as items times row length, is
// limited too. llama.cpp's JSON grammar needs about a quarter of a step's allowance.
const FREE_ITEMS: usize = 10_000;
const WORK_PER_STEP: usize = 500_000;
const MAX_DEBT: usize = 10_000_000;

/// A compiled grammar, and the position that an answer has reached in it.
pub(super) struct Grammar {
    matcher: Matcher,
    tokens: TokEnv,
    /// The work done beyond the allowance of `WORK_PER_STEP`.
    debt: usize,
    /// The request field that it came from.
    param: &'static str,
}

impl Clone for Grammar {
    /// Copies the lexer too. Its limits count cached states, so a shared one would let one answer
    /// affect another.
    fn clone(&self) -> Self {
        Self {
            matcher: self.matcher.deep_clone(),
            tokens: self.tokens.clone(),
            debt: self.debt,
            param: self.param,
        }
    }
}

impl Grammar {
    pub(super) fn start(
        mut matcher: Matcher,
        tokens: TokEnv,
        param: &'static str,
    ) -> Result<Self, String> {
        // Computing the first mask shows whether the grammar can run at all, and every clone reuses
        // the work.
        matcher.compute_mask_or_eos().map_err(|e| e.to_string())?;
        Ok(Self {
            matcher,
            tokens,
            debt: 0,
            param,
        })
    }

    pub(super) fn param(&self) -> &'static str {
        self.param
    }

    pub(super) fn allowed(&mut self) -> Result<SimpleVob, MatchError> {
        let param = self.param;
        let mask = self.matcher.compute_mask_or_eos();
        let mask = mask.map_err(|error| MatchError::describe(param, error))?;
        let step = self.matcher.last_step_stats();
        let step = step.map_err(|error| MatchError::describe(param, error))?;
        if step.all_items > FREE_ITEMS {
            self.debt += step.all_items.pow(2) / step.rows.max(1);
        }
        self.debt = self.debt.saturating_sub(WORK_PER_STEP);
        if self.debt > MAX_DEBT {
            let why = "it is too costly: the same text can be parsed in too many ways".into();
            return Err(MatchError { param, why });
        }
        Ok(mask)
    }

    /// The canonical tokens of the text that must come next.
    pub(super) fn forced(&mut self) -> Vec<u32> {
        self.matcher.compute_ff_tokens()
    }

    pub(super) fn take(&mut self, token: u32) -> Result<(), MatchError> {
        let taken = self.matcher.consume_token(token);
        taken.map_err(|error| MatchError::describe(self.param, error))
    }

    pub(super) fn take_bytes(&mut self, bytes: &[u8]) -> Result<(), MatchError> {
        let tokens = self.tokens.tok_trie().greedy_tokenize(bytes);
        tokens.into_iter().try_for_each(|token| self.take(token))
    }

    pub(super) fn allows_bytes(&mut self, bytes: &[u8]) -> bool {
        let tokens = self.tokens.tok_trie().greedy_tokenize(bytes);
        self.matcher
            .validate_tokens(&tokens)
            .is_ok_and(|count| count == tokens.len())
    }
}

/// Why an answer cannot go on, and the request field that this is blamed on.
#[derive(Clone)]
pub struct MatchError {
    pub param: &'static str,
    pub why: String,
}

impl MatchError {
    fn describe(param: &'static str, error: impl ToString) -> Self {
        let why = CompileError::new(&error.to_string()).message;
        Self { param, why }
    }
}

impl From<MatchError> for Error {
    fn from(MatchError { param, why }: MatchError) -> Self {
        Self::request(
            param,
            format!("the answer cannot be kept to its format: {why}"),
        )
    }
}

/// llguidance's limits. They count work, not time, so every worker refuses the same requests.
pub(super) fn limits() -> ParserLimits {
    ParserLimits {
        initial_lexer_fuel: 400_000,
        // Each optional property takes four items.
        max_items_in_row: 5000,
        step_max_items: 100_000,
        max_lexer_states: 100_000,
        verbose_errors: false,
        ..ParserLimits::default()
    }
}
