//! One chat request to the teacher, with retries.

use std::time::Duration;

use drover_common::base_url::BaseUrl;
use drover_common::http::{self, cause};
use drover_common::{Backoff, Secret};
use drover_loadtest::report::{quoted, shortened};
use reqwest::{RequestBuilder, header};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::Error;

const LARGEST_REPLY: usize = 16 << 20;
const TIMEOUT: Duration = Duration::from_secs(300);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The tries for a request that fails, which take about 5 seconds in all.
const TRIES: usize = 8;
/// The tries for one that is told to slow down, which outlast a limit by the minute.
const TRIES_WHEN_LIMITED: usize = 60;
const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub(super) struct Client {
    http: reqwest::Client,
    address: BaseUrl,
    key: Option<Secret>,
}

pub(super) struct Reply {
    pub answer: String,
    pub usage: Option<Usage>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Usage {
    pub prompt: u64,
    /// The part of the prompt that came from the server's cache.
    pub cached: u64,
    pub completion: u64,
}

pub(super) enum Failure {
    /// The server will not answer this request, though it may answer others.
    Refused(String),
    /// No other request would fare better.
    Fatal(String),
    Stopped,
}

/// Why one try failed.
struct Miss {
    /// `None` if no usable response came.
    status: Option<u16>,
    message: String,
    retry_after: Option<Duration>,
}

impl Client {
    pub(super) fn new(url: &str, key: Option<&Secret>) -> Result<Self, Error> {
        let address = BaseUrl::parse(url).and_then(BaseUrl::without_login);
        let address = address.map_err(|error| Error::new(format!("--teacher: {error}")))?;
        let builder = http::client(address.url(), &[]).timeout(TIMEOUT);
        let http = builder.connect_timeout(CONNECT_TIMEOUT).build();
        Ok(Self {
            http: http.map_err(|error| Error::new(cause(error)))?,
            address,
            key: key.filter(|key| !key.expose().trim().is_empty()).cloned(),
        })
    }

    pub(super) fn url(&self) -> String {
        self.address.shown()
    }

    pub(super) async fn only_model(&self) -> Result<String, Error> {
        let list = self.send(self.http.get(self.address.route("models"))).await;
        let list = list.map_err(|miss| {
            let (url, why) = (self.url(), miss.message);
            Error::new(format!(
                "cannot list the models at {url}, so give --teacher-model or check --teacher: {why}"
            ))
        })?;
        let models = list["data"].as_array().into_iter().flatten();
        match Vec::from_iter(models.filter_map(|model| model["id"].as_str()))[..] {
            [only] => Ok(only.into()),
            [] => Err(Error::new(
                "the teacher lists no model: give --teacher-model",
            )),
            ref all => Err(Error::new(format!(
                "give --teacher-model, one of {}",
                quoted(all)
            ))),
        }
    }

    pub(super) async fn ask(
        &self,
        body: &Value,
        stop: &CancellationToken,
    ) -> Result<Reply, Failure> {
        let (mut backoff, mut tries) = (Backoff::default(), 0);
        loop {
            let request = self.http.post(self.address.route("chat/completions"));
            let miss = match self
                .send(request.json(body))
                .await
                .and_then(|it| reply(&it))
            {
                Ok(reply) => return Ok(reply),
                Err(miss) => miss,
            };
            tries += 1;
            let allowed = match miss.status {
                Some(400 | 413 | 422) => return Err(Failure::Refused(miss.message)),
                Some(429) => TRIES_WHEN_LIMITED,
                None | Some(408 | 409 | 500..) => TRIES,
                Some(_) => 1,
            };
            if tries >= allowed {
                return Err(Failure::Fatal(miss.message));
            }
            let wait = backoff
                .next_delay()
                .max(miss.retry_after.unwrap_or_default());
            let waited = stop.run_until_cancelled(tokio::time::sleep(wait.min(LONGEST_WAIT)));
            waited.await.ok_or(Failure::Stopped)?;
        }
    }

    async fn send(&self, mut request: RequestBuilder) -> Result<Value, Miss> {
        let key = self.key.as_ref().map(|key| key.expose().trim());
        if let Some(key) = key {
            request = request.bearer_auth(key);
        }
        let lost = |error| Miss::unusable(cause(error));
        let response = request.send().await.map_err(lost)?;
        let (status, headers) = (response.status(), response.headers());
        let wait = headers
            .get(header::RETRY_AFTER)
            .and_then(|it| it.to_str().ok()?.parse().ok());
        let body = http::read_at_most(LARGEST_REPLY, response)
            .await
            .map_err(lost)?;
        let json = serde_json::from_slice::<Value>(&body);
        if status.is_success() {
            return json.map_err(|_| Miss::unusable("the response is not JSON".into()));
        }
        let message = json
            .ok()
            .and_then(|json| Some(json["error"]["message"].as_str()?.to_owned()));
        let mut message = message.unwrap_or_else(|| String::from_utf8_lossy(&body).into());
        // Some servers quote the key that they refuse.
        if let Some(key) = key.filter(|key| key.len() >= 8) {
            message = message.replace(key, "<key>");
        }
        Err(Miss {
            status: Some(status.as_u16()),
            message: format!("{status}: {}", shortened(message.trim(), 300)),
            retry_after: wait.map(Duration::from_secs),
        })
    }
}

impl Miss {
    fn unusable(message: String) -> Self {
        Self {
            status: None,
            message,
            retry_after: None,
        }
    }
}

/// The first choice's text, or else the arguments of its first tool call.
fn reply(body: &Value) -> Result<Reply, Miss> {
    let message = &body["choices"][0]["message"];
    if !message.is_object() {
        return Err(Miss::unusable("the response holds no answer".into()));
    }
    let content = message["content"]
        .as_str()
        .filter(|it| !it.trim().is_empty());
    let answer = content.or(message["tool_calls"][0]["function"]["arguments"].as_str());
    let usage = &body["usage"];
    Ok(Reply {
        answer: answer.unwrap_or_default().into(),
        usage: usage["prompt_tokens"].as_u64().map(|prompt| Usage {
            prompt,
            cached: (usage["prompt_tokens_details"]["cached_tokens"].as_u64())
                .unwrap_or(0)
                .min(prompt),
            completion: usage["completion_tokens"].as_u64().unwrap_or(0),
        }),
    })
}
