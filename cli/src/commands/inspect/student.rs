//! What `inspect` says of a student.

use drover_engine::student::Description;
use serde::{Serialize, Serializer};
use serde_json::json;

use crate::terminal::plain;

pub(crate) struct Student(Description);

impl From<Description> for Student {
    fn from(description: Description) -> Self {
        Self(description)
    }
}

impl Student {
    /// A name and a value for each line.
    pub(super) fn rows(&self) -> Vec<Vec<String>> {
        let Self(student) = self;
        let instructions = match student.instructions {
            Some(_) => "only those of the requests that it was trained from",
            None => "any, or none",
        };
        let rule = format!(
            "answers at a confidence of {:.3} and a similarity of {:.3}, or more",
            student.rule.min_confidence, student.rule.min_similarity
        );
        let mut rows = drover_distill::promise_lines(&student.promise);
        rows.extend([
            vec!["rule".into(), rule],
            vec!["instructions".into(), instructions.into()],
            vec!["labels".into(), student.labels.join(", ")],
        ]);
        rows.iter_mut()
            .flatten()
            .for_each(|cell| *cell = plain(cell));
        rows
    }
}

impl Serialize for Student {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (student, promise) = (&self.0, &self.0.promise);
        // Through text, so that 0.95 does not become 0.949999988.
        let decimal = |value: f32| value.to_string().parse::<f64>().ok();
        let facts = json!({
            "labels": student.labels,
            "instructions_sha256": student.instructions,
            "min_confidence": decimal(student.rule.min_confidence),
            "min_similarity": decimal(student.rule.min_similarity),
            "target": decimal(promise.target),
            "teacher": promise.teacher,
            "training_rows": promise.training_rows,
            "calibration_rows": promise.calibration_rows,
            "answered": promise.answered,
            "right": promise.right,
        });
        facts.serialize(serializer)
    }
}
