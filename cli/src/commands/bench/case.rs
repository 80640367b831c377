//! One of llama-bench's tests, and its timing.

use std::time::{Duration, Instant};

use anyhow::Result;
use drover_engine::{Cpu, Model, Session};

/// The tokens to read and to generate, after `depth` tokens that are in the context already.
#[derive(Clone, Copy)]
pub(crate) struct Test {
    pub prompt: usize,
    pub generated: usize,
    pub depth: usize,
}

impl Test {
    pub(crate) fn context(self) -> usize {
        self.depth + self.prompt + self.generated
    }

    /// Times each repetition. As in llama-bench, the tokens are random, and nothing is sampled.
    pub(crate) fn time(self, model: &Model, cpu: &Cpu, repetitions: u32) -> Result<Vec<Duration>> {
        let random = |len| {
            (0..len)
                .map(|_| rand::random_range(0..model.vocab_size() as u32))
                .collect::<Vec<_>>()
        };
        let mut session = Session::new(model, cpu, self.context())?;
        session.feed(&random(self.depth), 0, |_| ())?;
        let mut run = |generated| {
            let (prompt, answer, began) = (random(self.prompt), random(generated), Instant::now());
            session.truncate(self.depth);
            session.feed(&prompt, 1, |_| ())?;
            answer
                .chunks(1)
                .try_for_each(|token| session.feed(token, 1, |_| ()))?;
            Ok(began.elapsed())
        };
        run(self.generated.min(1))?;
        (0..repetitions).map(|_| run(self.generated)).collect()
    }
}
