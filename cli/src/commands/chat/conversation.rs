//! What has been said, and how much of it still fits the context.

use std::io;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::client::{Chunks, Client, TooLong};
use super::screen::{Screen, note};

/// The tokens to keep free for an answer, or a quarter of a small context. Old exchanges are
/// dropped to make this room.
const ANSWER_ROOM: u64 = 1024;
/// Used to estimate the tokens of a message that the server has not counted yet.
const BYTES_PER_TOKEN: u64 = 3;

pub(crate) struct Conversation {
    pub client: Client,
    pub system: Option<String>,
    /// Questions and their answers, oldest first.
    exchanges: Vec<(String, String)>,
    /// The conversation's length in tokens, if the server counted them.
    tokens: Option<u64>,
    verbose: bool,
}

pub(crate) enum Ending {
    Finished,
    Interrupted,
}

#[derive(Default)]
struct StreamedAnswer {
    text: String,
    /// How many of the oldest exchanges were left out of its prompt.
    forgotten: usize,
    finish_reason: Option<String>,
    usage: Value,
    timings: Value,
}

impl Conversation {
    pub(crate) fn new(client: Client, system: Option<String>, verbose: bool) -> Self {
        Self {
            client,
            system: system.filter(|text| !text.is_empty()),
            exchanges: Vec::new(),
            tokens: None,
            verbose,
        }
    }

    pub(crate) fn clear(&mut self) {
        (self.exchanges, self.tokens) = (Vec::new(), None);
    }

    /// Asks a question, and shows the answer as it comes. What was shown joins the conversation,
    /// even if it was cut short. If nothing was, the conversation stays as it was.
    pub(crate) async fn say(&mut self, question: &str) -> Result<Ending> {
        let (mut answer, mut screen) = (StreamedAnswer::default(), Screen::default());
        let outcome = tokio::select! {
            // Polled first, so that the signal's handler is in place before the question is sent.
            biased;
            signal = tokio::signal::ctrl_c() => signal.map(|()| Ending::Interrupted).map_err(Into::into),
            received = self.receive(question, &mut answer, &mut screen) => received.map(|()| Ending::Finished),
        };
        screen.end_line();
        self.remark_on(&answer);
        if !answer.text.is_empty() {
            self.exchanges.drain(..answer.forgotten);
            self.exchanges.push((question.into(), answer.text));
            self.tokens = answer.usage["total_tokens"].as_u64();
        }
        match outcome {
            // A reader such as `head` has closed the pipe, which is no error.
            Err(error) if is_broken_pipe(&error) => Ok(Ending::Finished),
            outcome => outcome,
        }
    }

    async fn receive(
        &self,
        question: &str,
        answer: &mut StreamedAnswer,
        screen: &mut Screen,
    ) -> Result<()> {
        let mut chunks = self.ask(question, &mut answer.forgotten).await?;
        if answer.forgotten > 0 {
            let (forgotten, all) = (answer.forgotten, self.exchanges.len());
            note(&format!(
                "The context is full: forgetting the oldest {forgotten} of {all} exchanges."
            ));
        }
        while let Some(chunk) = chunks.next().await? {
            let (choice, delta) = (&chunk["choices"][0], &chunk["choices"][0]["delta"]);
            let reasoning = delta["reasoning_content"]
                .as_str()
                .or(delta["reasoning"].as_str());
            screen.think(reasoning.unwrap_or_default());
            let text = delta["content"].as_str().or(delta["refusal"].as_str());
            answer.text.extend(text);
            screen.answer(text.unwrap_or_default())?;
            if let Some(reason) = choice["finish_reason"].as_str() {
                answer.finish_reason = Some(reason.into());
            }
            for (kept, field) in [
                (&mut answer.usage, "usage"),
                (&mut answer.timings, "timings"),
            ] {
                if chunk[field].is_object() {
                    kept.clone_from(&chunk[field]);
                }
            }
        }
        ensure!(
            answer.finish_reason.is_some(),
            "the server's stream ended before the answer did"
        );
        Ok(())
    }

    /// Sends the question, dropping old exchanges until it fits. It drops half of them at a time,
    /// since each drop invalidates the prefix cache.
    async fn ask(&self, question: &str, forgotten: &mut usize) -> Result<Chunks> {
        let (all, mut is_full) = (self.exchanges.len(), self.is_nearly_full(question));
        loop {
            if is_full {
                *forgotten += (all - *forgotten).div_ceil(2);
            }
            match self.client.ask(self.messages(*forgotten, question)).await {
                Err(error) if error.is::<TooLong>() && *forgotten < all => is_full = true,
                outcome => return outcome,
            }
        }
    }

    fn is_nearly_full(&self, question: &str) -> bool {
        (self.tokens.zip(self.client.context)).is_some_and(|(tokens, context)| {
            let coming = question.len() as u64 / BYTES_PER_TOKEN + ANSWER_ROOM.min(context / 4);
            tokens.saturating_add(coming) > context
        })
    }

    fn messages(&self, forgotten: usize, question: &str) -> Vec<Value> {
        let system = self.system.iter().map(|text| ("system", text.as_str()));
        let earlier = self.exchanges[forgotten..].iter();
        let earlier =
            earlier.flat_map(|(asked, said)| [("user", &**asked), ("assistant", &**said)]);
        let messages = system.chain(earlier).chain([("user", question)]);
        (messages.map(|(role, content)| json!({"role": role, "content": content}))).collect()
    }

    fn remark_on(&self, answer: &StreamedAnswer) {
        if answer.finish_reason.as_deref() == Some("length") {
            let used = answer.usage["total_tokens"]
                .as_u64()
                .zip(self.client.context);
            note(match used.is_some_and(|(used, context)| used >= context) {
                true => "The answer stops here, as the context is full.",
                false => "The answer stops here, at its limit of tokens.",
            });
        }
        let part = |label, count: &str, rate: &str| {
            let rate = answer.timings[rate].as_f64();
            let rate = rate.map_or(String::new(), |rate| format!(", {rate:.1} a second"));
            Some(format!(
                "{label}: {} tokens{rate}.",
                answer.usage[count].as_u64()?
            ))
        };
        let prompt = part("Prompt", "prompt_tokens", "prompt_per_second");
        let reply = part("Answer", "completion_tokens", "predicted_per_second");
        if let Some((prompt, reply)) = prompt.zip(reply).filter(|_| self.verbose) {
            note(&format!("{prompt} {reply}"));
        }
    }
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    (error.downcast_ref::<io::Error>()).is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe)
}
