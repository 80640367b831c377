//! From examples to a student: encode, fit, calibrate.

use drover_engine::Cpu;
use drover_engine::student::{Description, Encoder, FittedHead, Prediction, Rule};
use drover_loadtest::report::counted;

use crate::calibration::{self, Calibration, Case};
use crate::report::{Answer, Report, measure};
use crate::split::{self, Group};
use crate::{Error, Examples, repeats};

/// What [`distill`] is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// Running the encoder: so many texts are done, of so many.
    Encoding(usize, usize),
    /// Fitting the head.
    Fitting,
    /// Choosing the threshold.
    Calibrating,
}

/// What came of the examples.
#[non_exhaustive]
pub struct Distilled {
    /// The student's GGUF file. `None` if the target cannot be promised.
    pub file: Option<Vec<u8>>,
    /// How well the student does, or why there is none.
    pub report: Report,
}

/// Makes a student that is right on at least `target` of the texts that it answers.
pub fn distill(
    examples: &Examples,
    encoder: &Encoder,
    cpu: &Cpu,
    target: f64,
    progress: &dyn Fn(Stage),
) -> Result<Distilled, Error> {
    let labels = examples.labels.as_ref();
    let labels = labels.ok_or_else(|| Error::in_file(&examples.path, "has no labels"))?;
    let texts: Vec<&str> = examples.groups.iter().map(Group::text).collect();
    let features = encoder.read(&texts, |done| progress(Stage::Encoding(done, texts.len())));
    let features = features.map_err(Error::new)?;
    let all: Vec<_> = examples.groups.iter().zip(&features).collect();
    let (calibration_rows, training_rows) = all.split_at(split::calibration_rows(all.len()));

    progress(Stage::Fitting);
    let training = (training_rows.iter())
        .filter_map(|(group, text)| Some((text.as_deref()?, group.commonest_label(labels)?)));
    let training: Vec<(&[f32], usize)> = training.collect();
    if training.is_empty() {
        let message = "has no text that is labelled and short enough to train on";
        return Err(Error::in_file(&examples.path, message));
    }
    let head = FittedHead::fit(cpu, &training, labels.names.len()).map_err(Error::new)?;

    // The check for unfamiliar input is fixed here, so that it is part of what is calibrated.
    progress(Stage::Calibrating);
    let mut rule = Rule::default();
    let similarities = head
        .held_out()
        .iter()
        .map(|prediction| prediction.similarity);
    rule.min_similarity = calibration::min_similarity(similarities.collect());
    let case = |prediction: Option<Prediction>, label: Option<usize>| Case {
        confidence: (prediction.filter(|it| rule.is_familiar(it))).map(|it| it.confidence),
        is_right: prediction.is_some_and(|prediction| Some(prediction.label) == label),
    };
    let forecast = head.held_out().iter().zip(&training);
    let forecast = forecast.map(|(prediction, (_, label))| case(Some(*prediction), Some(*label)));
    let predictions = (calibration_rows.iter()).map(|(_, text)| Some(head.predict(text.as_ref()?)));
    let predictions: Vec<Option<Prediction>> = predictions.collect();
    let answers = (examples.groups.iter().zip(&predictions)).map(|(group, &prediction)| {
        let label = group.label(labels);
        Answer {
            label,
            prediction: prediction.map(|prediction| prediction.label),
            case: case(prediction, label),
        }
    });
    let answers: Vec<Answer> = answers.collect();
    let cases: Vec<Case> = answers.iter().map(|answer| answer.case).collect();
    let calibration = Calibration::new(&forecast.collect::<Vec<_>>(), &cases);
    let chosen = calibration.search(target);

    let mut description = Description::default();
    description.labels = labels.names.clone();
    description.instructions = examples.instructions.clone();
    rule.min_confidence = chosen.map_or(0.0, |point| point.threshold);
    description.rule = rule;
    let promise = &mut description.promise;
    (promise.target, promise.teacher) = (target as f32, examples.teacher.clone());
    (promise.training_rows, promise.calibration_rows) = (training.len(), cases.len());
    (promise.answered, promise.right) = chosen.map_or((0, 0), |it| (it.answered, it.right));
    let mut file = chosen.map(|_| Vec::new());
    if let Some(file) = &mut file {
        (head.write(encoder, &description, file)).map_err(Error::new)?;
    }

    let mut cautions = Vec::new();
    if chosen.is_some() {
        // A text that came once is judged by a head that did not learn it. One that came again is
        // likely to recur, and the head will then know it.
        let mut held_out = head.held_out().iter();
        let on_training = training_rows.iter().map(|(group, text)| {
            let text = text.as_deref()?;
            group.commonest_label(labels)?;
            let unseen = *held_out.next()?;
            Some(match group.rows.len() {
                1 => unseen,
                _ => head.predict(text),
            })
        });
        let everywhere = predictions.iter().copied().chain(on_training);
        let answered =
            (examples.groups.iter().zip(everywhere)).filter_map(|(group, prediction)| {
                let answer =
                    prediction.filter(|it| rule.is_familiar(it) && rule.is_confident(it))?;
                Some((group, answer.label))
            });
        let (answered, measure) = (Vec::from_iter(answered), measure(&description.promise));
        cautions.extend(repeats::frequent_mistakes(
            &answered, labels, target, measure,
        ));

        let similarities = (texts.iter().zip(&predictions))
            .filter_map(|(text, prediction)| Some((*text, prediction.as_ref()?.similarity)));
        let learnt = training_rows.iter().map(|(group, _)| group.text());
        cautions.extend(repeats::near_copies(learnt, &Vec::from_iter(similarities)));
    }
    let too_long = features.iter().filter(|text| text.is_none()).count();
    cautions.extend((too_long > 0).then(|| {
        let texts = counted(too_long, "text");
        format!("Too long for a student, which passes such texts on: {texts}.")
    }));
    let report = Report {
        dataset: (examples
            .path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy())
        .into(),
        distinct: all.len(),
        target,
        description,
        calibration,
        chosen,
        answers,
        warnings: examples.warnings.clone(),
        cautions,
    };
    Ok(Distilled { file, report })
}
