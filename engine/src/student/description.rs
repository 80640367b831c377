//! What a student's metadata says to people: its labels, its rule and its promise.

use std::collections::HashSet;

use super::Prediction;
use crate::Error;
use crate::gguf::Metadata;

/// Rises with any change to the keys, the tensors, the features or the head's forward pass.
const VERSION: u32 = 1;
const VERSION_KEY: &str = "student.version";

/// A student, apart from its weights.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Description {
    /// Two or more, all different.
    pub labels: Vec<String>,
    /// The digest of the instructions that it was trained under, if it was trained from requests.
    pub instructions: Option<String>,
    /// Which texts it answers.
    pub rule: Rule,
    /// How often those answers are right.
    pub promise: Promise,
}

/// A student answers a text if it is both confident and familiar.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Rule {
    /// The least probability of the likeliest label.
    pub min_confidence: f32,
    /// The least cosine similarity to the nearest training example.
    pub min_similarity: f32,
}

/// The promise, and the calibration rows that it rests on.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Promise {
    /// At least this share of its answers are right, with 95% confidence.
    pub target: f32,
    /// The model that gave the labels, if one did. Then "right" means agreeing with it.
    pub teacher: Option<String>,
    /// The distinct texts that it was fitted to.
    pub training_rows: usize,
    /// The distinct texts that chose its threshold.
    pub calibration_rows: usize,
    /// How many of those it answered.
    pub answered: usize,
    /// How many of those answers were right.
    pub right: usize,
}

impl Rule {
    /// Whether the prediction passes the rule `confidence`.
    pub fn is_confident(self, prediction: &Prediction) -> bool {
        prediction.confidence >= self.min_confidence
    }

    /// Whether the prediction passes the rule `unfamiliar`. A text with no token never does.
    pub fn is_familiar(self, prediction: &Prediction) -> bool {
        prediction.similarity >= self.min_similarity && prediction.similarity > super::head::UNLIKE
    }
}

impl Description {
    pub(crate) fn is_in(metadata: &Metadata) -> bool {
        metadata.contains(VERSION_KEY)
    }

    /// `None` if the metadata is not a student's.
    pub fn read(metadata: &Metadata) -> Result<Option<Self>, Error> {
        match metadata.get::<u32>(VERSION_KEY)? {
            None => return Ok(None),
            Some(VERSION) => {}
            Some(version) => {
                return Err(Error::Student(format!(
                    "has format version {version}, and this Drover reads version {VERSION}; \
                     upgrade Drover"
                )));
            }
        }
        let text = |key| Ok::<_, Error>(metadata.get::<&str>(key)?.map(String::from));
        let labels: Vec<&str> = metadata.require("student.labels")?;
        if labels.len() < 2 || labels.iter().collect::<HashSet<_>>().len() < labels.len() {
            return Err(Error::damaged_student(
                "it needs two or more distinct labels",
            ));
        }
        Ok(Some(Self {
            labels: labels.into_iter().map(String::from).collect(),
            instructions: text("student.instructions_sha256")?,
            rule: Rule {
                min_confidence: metadata.require("student.min_confidence")?,
                min_similarity: metadata.require("student.min_similarity")?,
            },
            promise: Promise {
                target: metadata.require("student.promise.target")?,
                teacher: text("student.promise.teacher")?,
                training_rows: metadata.require("student.promise.training_rows")?,
                calibration_rows: metadata.require("student.promise.calibration_rows")?,
                answered: metadata.require("student.promise.answered")?,
                right: metadata.require("student.promise.right")?,
            },
        }))
    }

    pub(super) fn write(&self, metadata: &mut Metadata) {
        let Self { rule, promise, .. } = self;
        metadata.set(VERSION_KEY, VERSION);
        metadata.set("student.labels", self.labels.clone());
        metadata.set("student.min_confidence", rule.min_confidence);
        metadata.set("student.min_similarity", rule.min_similarity);
        metadata.set("student.promise.target", promise.target);
        for (name, count) in [
            ("training_rows", promise.training_rows),
            ("calibration_rows", promise.calibration_rows),
            ("answered", promise.answered),
            ("right", promise.right),
        ] {
            metadata.set(format!("student.promise.{name}"), count as u64);
        }
        if let Some(digest) = &self.instructions {
            metadata.set("student.instructions_sha256", digest.as_str());
        }
        if let Some(teacher) = &promise.teacher {
            metadata.set("student.promise.teacher", teacher.as_str());
        }
    }
}
