//! A request's own quality rules, under the names that a model's have in the configuration file.

use regex::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Lazy, List, Probability, Shape, Text};
use crate::{
    api::{error::Result, limits},
    policy::Rules,
};

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Fields<'a> {
    /// A quality rule: a regular expression that must be found in the answer.
    #[serde(borrow)]
    pattern: Option<Lazy<'a, Text<{ limits::PATTERN_BYTES }>>>,
    /// A quality rule: the answer must be one of these. An object is ignored, since other APIs tag
    /// a request for billing with one.
    labels: Option<Lazy<'a, List<String, { limits::ITEMS }, 1>>>,
    /// A quality rule: the least probability that the model may have for its answer.
    min_confidence: Option<Probability>,
    /// A quality rule: the least probability that the model may give to the format's choices.
    min_choice_mass: Option<Probability>,
}

impl Fields<'_> {
    /// `None` if the request sets no rule.
    pub(crate) fn into_rules(self) -> Result<Option<Rules>> {
        let labels = self.labels.filter(|it| it.shape() != Shape::Object);
        let labels = labels.map(|it| it.at_most(limits::SETTING_BYTES)?.read());
        let trim = |label: &String| label.trim().to_owned();
        let rules = Rules {
            pattern: self.pattern.map(pattern).transpose()?,
            labels: labels
                .transpose()?
                .map(|it| it.0.iter().map(trim).collect()),
            min_confidence: self.min_confidence.map(|it| it.0),
            min_choice_mass: self.min_choice_mass.map(|it| it.0),
        };
        let is_set = rules.pattern.is_some()
            || rules.labels.is_some()
            || rules.min_confidence.or(rules.min_choice_mass).is_some();
        Ok(is_set.then_some(rules))
    }
}

fn pattern(field: Lazy<Text<{ limits::PATTERN_BYTES }>>) -> Result<Regex> {
    let compiled = RegexBuilder::new(&field.read()?.0)
        .size_limit(limits::COMPILED_PATTERN_BYTES)
        .build();
    compiled.map_err(|error| field.invalid(format_args!("cannot be used: {error}")))
}
