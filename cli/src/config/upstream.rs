//! `[[upstream]]` tables.

use std::{env, path::Path, path::PathBuf, time::Duration};

use anyhow::Result;
use drover_router::policy::{Price, Upstream};
use serde::Deserialize;
use toml::Spanned;

use super::values;
use crate::{config_file::Text, secrets::read_secret};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct UpstreamConfig {
    pub name: Spanned<String>,
    url: Spanned<String>,
    model: String,
    api_key_env: Option<Spanned<String>>,
    api_key_file: Option<Spanned<PathBuf>>,
    #[serde(default, deserialize_with = "values::dollars")]
    input_usd_per_million: Option<f64>,
    #[serde(default, deserialize_with = "values::dollars")]
    output_usd_per_million: Option<f64>,
    #[serde(default, deserialize_with = "values::dollars")]
    hourly_usd: Option<f64>,
    #[serde(default, deserialize_with = "values::duration")]
    timeout: Option<Duration>,
    max_tokens: Option<std::num::NonZeroU32>,
    max_tokens_field: Option<LimitField>,
    reasoning_off_field: Option<ReasoningOffField>,
    #[serde(default)]
    drop_fields: Vec<Spanned<String>>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum ReasoningOffField {
    ReasoningEffort,
    EnableThinking,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum LimitField {
    MaxTokens,
    MaxCompletionTokens,
}

impl UpstreamConfig {
    pub(crate) fn price(&self) -> Result<Price, &'static str> {
        match (
            self.input_usd_per_million,
            self.output_usd_per_million,
            self.hourly_usd,
        ) {
            (Some(input_usd), Some(output_usd), None) => Ok(Price::Tokens {
                input_usd,
                output_usd,
            }),
            (None, None, Some(usd)) => Ok(Price::Hourly(usd)),
            _ => Err(
                "give `input_usd_per_million` and `output_usd_per_million`, or else `hourly_usd`",
            ),
        }
    }

    /// Builds the upstream and reads its API key, which only a router needs.
    pub(crate) fn build(&self, price: Price, text: Text, folder: &Path) -> Result<Upstream> {
        let (name, url) = (self.name.get_ref().clone(), self.url.get_ref());
        let mut upstream = Upstream::new(name, url, self.model.clone(), price)
            .map_err(|error| text.fault(self.url.span(), &error.to_string()))?;
        upstream.timeout = self.timeout.unwrap_or(upstream.timeout);
        upstream.max_tokens = self.max_tokens.map_or(upstream.max_tokens, Into::into);
        upstream.uses_max_completion_tokens =
            self.max_tokens_field == Some(LimitField::MaxCompletionTokens);
        upstream.uses_enable_thinking =
            self.reasoning_off_field == Some(ReasoningOffField::EnableThinking);
        for field in &self.drop_fields {
            (upstream.drop_field(field.get_ref()))
                .map_err(|error| text.fault(field.span(), &error.to_string()))?;
        }
        let (span, key) = match (&self.api_key_env, &self.api_key_file) {
            (None, None) => return Ok(upstream),
            (Some(_), Some(file)) => {
                let problem = "give `api_key_env` or `api_key_file`, not both";
                (file.span(), Err(problem.to_owned()))
            }
            // The error does not quote the name, which may be the key itself, written there by
            // mistake.
            (Some(variable), None) => {
                let unset = |_| "no environment variable of that name is set".to_owned();
                (variable.span(), env::var(variable.get_ref()).map_err(unset))
            }
            (None, Some(file)) => {
                let key = read_secret(None, Some(&folder.join(file.get_ref())));
                let key = key.map(|key| key.map(|key| key.expose().to_owned()).unwrap_or_default());
                (file.span(), key.map_err(|error| format!("{error:#}")))
            }
        };
        key.and_then(|key| {
            upstream
                .set_api_key(key.trim())
                .map_err(|it| it.to_string())
        })
        .map_err(|problem| text.fault(span, &problem))?;
        Ok(upstream)
    }
}
