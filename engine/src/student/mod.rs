//! Students: an encoder with a head that picks a label, and knows when to pass a text on.
//!
//! A text is cut into windows (windows.rs), the encoder's states for each become features
//! (features.rs), and the head scores them against the stored examples (head.rs). Training and
//! serving share that path, so a student's promise is about the very bits that are served.

mod chat;
mod description;
mod encoder;
mod examples;
mod features;
mod file;
mod fitting;
mod head;
mod matrices;
mod ridge;
mod tuning;
mod windows;

pub use chat::split_chat;
pub use description::{Description, Promise, Rule};
pub use encoder::Encoder;
pub(crate) use features::Reader;
pub(crate) use file::TENSOR_PREFIX;
pub use fitting::FittedHead;
pub use head::Prediction;
pub use windows::TooLong;

use crate::gguf::Gguf;
use crate::request::Passage;
use crate::text::Tokenizer;
use crate::{Cpu, Error};
use head::Head;

/// What a student's file holds beside its encoder.
pub struct Student {
    description: Description,
    window: usize,
    head: Head,
}

/// A student's answer for one text. It stands only if it is both `confident` and `familiar`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Verdict {
    /// In the order of the labels. They sum to 1.
    pub probabilities: Vec<f32>,
    /// The index of the likeliest label.
    pub label: usize,
    /// That label's probability.
    pub confidence: f32,
    /// Whether the confidence reaches the student's threshold.
    pub confident: bool,
    /// The cosine similarity to the nearest training example.
    pub similarity: f32,
    /// Whether that example is near enough.
    pub familiar: bool,
}

impl Student {
    /// `None` if the file is not a student's. `context` is the most tokens that its encoder reads.
    pub(crate) fn load(
        file: &Gguf,
        cpu: &Cpu,
        hidden_size: usize,
        context: usize,
    ) -> Result<Option<Self>, Error> {
        let Some(description) = Description::read(file.metadata())? else {
            return Ok(None);
        };
        let (window, weights) = file::read(file, hidden_size, description.labels.len())?;
        if !(windows::SHORTEST..=context).contains(&window) {
            return Err(Error::damaged_student(format!("its window is {window}")));
        }
        Ok(Some(Self {
            description,
            window,
            head: Head::new(&cpu.0, &weights)?,
        }))
    }

    /// Its labels: two or more, all different.
    pub fn labels(&self) -> &[String] {
        &self.description.labels
    }

    /// The digest, from [`split_chat`], of the only instructions that it answers under. `None` if
    /// it takes any.
    pub fn instructions(&self) -> Option<&str> {
        self.description.instructions.as_deref()
    }

    /// What was promised of its answers.
    pub fn promise(&self) -> &Promise {
        &self.description.promise
    }

    /// The most tokens in one of its windows.
    pub fn window(&self) -> usize {
        self.window
    }

    /// The whole of a text, as passages to encode with
    /// [`Readout::Student`](crate::scheduler::Readout::Student).
    pub fn windows(&self, tokenizer: &Tokenizer, text: &str) -> Result<Vec<Passage>, TooLong> {
        let windows = windows::cut(tokenizer, text, self.window)?;
        Ok(windows.into_iter().map(Passage::new).collect())
    }

    /// Judges a text by the vectors of its windows, in order. It runs on the calling thread.
    pub fn judge(&self, windows: &[Vec<f32>]) -> Verdict {
        let (prediction, probabilities) = self.head.predict(windows);
        let rule = self.description.rule;
        Verdict {
            probabilities,
            label: prediction.label,
            confidence: prediction.confidence,
            confident: rule.is_confident(&prediction),
            similarity: prediction.similarity,
            familiar: rule.is_familiar(&prediction),
        }
    }
}
