//! An OpenAI-compatible server outside the fleet.
//!
//! Its request is written afresh from the one that workers get, so no header and no unknown field
//! of the client's can reach it.

pub(crate) mod decision;
mod error_body;
mod exchange;
mod reply;
mod request;

use std::time::Duration;

use drover_common::{base_url::BaseUrl, http};
use drover_proto::transport::root_cause;
use reqwest::{Client, Url, header::HeaderValue};

pub(crate) use self::{exchange::Exchange, reply::Reply, request::Request};

/// The fields that an operator may leave out, for a server that refuses them.
const DROPPABLE_FIELDS: &[&str] = &[
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "presence_penalty",
    "frequency_penalty",
    "repeat_penalty",
    "repetition_penalty",
    "repeat_last_n",
    "seed",
    "stop",
    "cache_salt",
    "reasoning_effort",
    "chat_template_kwargs",
    "parallel_tool_calls",
    "response_format",
];

const CONNECT_LIMIT: Duration = Duration::from_secs(5);

/// A cloud API or a GPU server that a model can fall back on.
#[derive(Debug)]
#[non_exhaustive]
pub struct Upstream {
    /// Its name in responses and logs.
    pub name: String,
    /// The model to ask it for.
    pub model: String,
    /// What it charges.
    pub price: Price,
    /// The time limit for a whole answer.
    pub timeout: Duration,
    /// The most tokens that it is asked for in each choice.
    pub max_tokens: u32,
    /// Whether a chat sends that limit as `max_completion_tokens`, as OpenAI's reasoning models
    /// need.
    pub uses_max_completion_tokens: bool,
    /// Turns thinking off through `chat_template_kwargs`, in place of `reasoning_effort: "none"`.
    pub uses_enable_thinking: bool,
    dropped_fields: Vec<&'static str>,
    url: BaseUrl,
    authorization: Option<HeaderValue>,
    client: Client,
}

/// What an upstream costs.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Price {
    /// Dollars for a million tokens.
    Tokens {
        /// The price of prompt tokens.
        input_usd: f64,
        /// The price of completion tokens.
        output_usd: f64,
    },
    /// Dollars an hour, used or not.
    Hourly(f64),
}

/// Settings that cannot be used. None of these quotes a secret.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum UpstreamError {
    /// The base URL cannot be used.
    #[error("expected an http:// or https:// URL without a user or password")]
    Url,
    /// The API key is empty, or has a character that a header cannot carry.
    #[error("an API key must be one or more visible ASCII characters, without spaces")]
    ApiKey,
    /// TLS cannot be set up, for this reason.
    #[error("cannot use TLS: {0}")]
    Tls(String),
    /// The field is not one that may be dropped.
    #[error("only these fields can be dropped: {}", DROPPABLE_FIELDS.join(", "))]
    Field,
}

impl Upstream {
    /// An upstream with default settings. `url` is an OpenAI base URL. If it has no path, `/v1` is
    /// added.
    pub fn new(
        name: String,
        url: &str,
        model: String,
        price: Price,
    ) -> Result<Self, UpstreamError> {
        let url = BaseUrl::parse_exact(url).and_then(BaseUrl::without_login);
        let url = url.map_err(|_| UpstreamError::Url)?;
        Ok(Self {
            name,
            model,
            price,
            timeout: Duration::from_secs(60),
            max_tokens: 4096,
            uses_max_completion_tokens: false,
            uses_enable_thinking: false,
            dropped_fields: Vec::new(),
            client: client(url.url()).map_err(|error| UpstreamError::Tls(root_cause(&error)))?,
            url,
            authorization: None,
        })
    }

    /// Sets the API key, which is sent as a bearer token.
    pub fn set_api_key(&mut self, key: &str) -> Result<(), UpstreamError> {
        let is_plain = !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic());
        let value = HeaderValue::from_str(&format!("Bearer {key}")).ok();
        let mut value = value.filter(|_| is_plain).ok_or(UpstreamError::ApiKey)?;
        value.set_sensitive(true);
        self.authorization = Some(value);
        Ok(())
    }

    /// Leaves a field out of every request, for a server that refuses it.
    pub fn drop_field(&mut self, name: &str) -> Result<(), UpstreamError> {
        let field = DROPPABLE_FIELDS.iter().find(|field| **field == name);
        self.dropped_fields.push(field.ok_or(UpstreamError::Field)?);
        Ok(())
    }
}

pub(crate) fn client(url: &Url) -> reqwest::Result<Client> {
    http::client(url, &[])
        .connect_timeout(CONNECT_LIMIT)
        .build()
}
