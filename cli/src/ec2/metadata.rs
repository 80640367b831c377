//! A client of IMDSv2.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use ureq::http::{Response, StatusCode};
use ureq::{Agent, Body};

const TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_AFTER: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(1)];
/// The token's lifetime, which is the longest that the service allows.
const TOKEN_SECONDS: &str = "21600";
const MOST_BYTES: u64 = 4096;

pub(crate) struct Metadata {
    agent: Agent,
    url: String,
    token: Option<String>,
}

pub(crate) struct Instance {
    /// The instance type, such as `c8g.xlarge`.
    pub kind: String,
    pub region: String,
    pub is_spot: bool,
}

#[derive(Deserialize)]
struct SpotAction {
    action: String,
    time: String,
}

impl Metadata {
    pub(crate) fn new(url: &str) -> Self {
        // No proxy is used: it would answer for its own instance, and would see the token.
        let config = drover_common::http::blocking_client()
            .proxy(None)
            .timeout_global(Some(TIMEOUT));
        Self {
            agent: config.build().new_agent(),
            url: url.to_owned(),
            token: None,
        }
    }

    /// Reads this instance's type, region and market. It retries twice, since the service
    /// throttles.
    pub(crate) fn instance(&mut self) -> Result<Instance> {
        for wait in RETRY_AFTER {
            match self.read_instance() {
                Ok(instance) => return Ok(instance),
                Err(_) => thread::sleep(wait),
            }
        }
        self.read_instance()
    }

    /// The reason why the instance is about to end, if it is. If one of the two sources fails, the
    /// other is still read.
    pub(crate) fn notice(&mut self) -> Result<Option<String>> {
        match self.spot_notice() {
            Ok(None) => self.scaling_notice(),
            Ok(notice) => Ok(notice),
            Err(error) => (self.scaling_notice().ok().flatten().map(Some)).ok_or(error),
        }
    }

    fn read_instance(&mut self) -> Result<Instance> {
        Ok(Instance {
            kind: self.word("instance-type")?,
            region: self.word("placement/region")?,
            is_spot: self.word("instance-life-cycle")? == "spot",
        })
    }

    fn spot_notice(&mut self) -> Result<Option<String>> {
        let Some(text) = self.get("spot/instance-action")? else {
            return Ok(None);
        };
        let SpotAction { action, time } =
            serde_json::from_str(&text).context("spot/instance-action is not a notice")?;
        Ok(Some(format!(
            "EC2 will {} this Spot instance at {}",
            action.escape_debug(),
            time.escape_debug()
        )))
    }

    fn scaling_notice(&mut self) -> Result<Option<String>> {
        let state = self.get("autoscaling/target-lifecycle-state")?;
        // An instance that is detached or on standby goes on running, and may come back.
        let is_ending = matches!(state.as_deref(), Some("Terminated" | "Warmed:Terminated"));
        Ok(is_ending.then(|| "Auto Scaling is terminating this instance".to_owned()))
    }

    fn word(&mut self, item: &str) -> Result<String> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-".contains(&byte);
        let text = self.get(item)?.unwrap_or_default();
        ensure!(
            !text.is_empty() && text.bytes().all(is_plain),
            "the metadata service at {} has no proper {item}",
            self.url
        );
        Ok(text)
    }

    /// Reads a metadata item, or `None` if it does not exist.
    fn get(&mut self, item: &str) -> Result<Option<String>> {
        let read = |this: &mut Self| {
            let mut reply = this.request(item)?;
            if reply.status() == StatusCode::UNAUTHORIZED {
                this.token = None;
                reply = this.request(item)?;
            }
            match reply.status() {
                StatusCode::NOT_FOUND => Ok(None),
                _ => text(reply).map(Some),
            }
        };
        read(self).with_context(|| format!("asking {} for {item}", self.url))
    }

    fn request(&mut self, item: &str) -> Result<Response<Body>> {
        let token = match self.token.take() {
            Some(token) => token,
            None => self.new_token().context("no IMDSv2 token")?,
        };
        let request = self
            .agent
            .get(format!("{}/latest/meta-data/{item}", self.url));
        // The token is kept only if the request gets a reply, since it may be why a request failed.
        let reply = request.header("x-aws-ec2-metadata-token", &token).call()?;
        self.token = Some(token);
        Ok(reply)
    }

    fn new_token(&self) -> Result<String> {
        let request = self.agent.put(format!("{}/latest/api/token", self.url));
        let request = request.header("x-aws-ec2-metadata-token-ttl-seconds", TOKEN_SECONDS);
        text(request.send_empty()?)
    }
}

fn text(mut reply: Response<Body>) -> Result<String> {
    if reply.status() != StatusCode::OK {
        bail!("it answered {}", reply.status());
    }
    let body = reply.body_mut().with_config().limit(MOST_BYTES);
    Ok(body.read_to_string()?.trim().to_owned())
}
