//! An OpenAI-compatible server that says what it is told to, and remembers what it was asked.

use std::sync::{Arc, Mutex};

use axum::{
    Router,
    http::{HeaderMap, StatusCode, Uri},
};
use drover_router::policy::{Price, Upstream};
use serde_json::{Value, json};
use tokio::sync::RwLock;

/// Each reply then costs $0.12.
pub(crate) const BY_THE_TOKEN: Price = Price::Tokens {
    input_usd: 1000.0,
    output_usd: 2000.0,
};

pub(crate) struct Asked {
    pub path: String,
    pub headers: HeaderMap,
    pub body: Value,
}

pub(crate) struct Cloud {
    pub url: String,
    /// Replies wait while this is held.
    pub reply: RwLock<(u16, String)>,
    pub asked: Mutex<Vec<Asked>>,
}

impl Cloud {
    pub(crate) async fn start() -> Arc<Self> {
        let (listener, address) = super::listen().await;
        let cloud = Arc::new(Self {
            url: format!("http://{address}"),
            reply: RwLock::new((200, completion(json!({"content": "Bonjour"})).to_string())),
            asked: Mutex::default(),
        });
        let shared = cloud.clone();
        let answer = move |uri: Uri, headers: HeaderMap, body: String| async move {
            let (path, body) = (uri.to_string(), serde_json::from_str(&body).unwrap());
            shared.asked.lock().unwrap().push(Asked {
                path,
                headers,
                body,
            });
            let (status, text) = shared.reply.read().await.clone();
            (
                StatusCode::from_u16(status).unwrap(),
                [("location", "/moved")],
                text,
            )
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
        cloud
    }

    pub(crate) fn upstream(&self, price: Price) -> Upstream {
        let mut upstream = Upstream::new("cloud".into(), &self.url, "large".into(), price).unwrap();
        upstream.max_tokens = 100;
        upstream
    }

    pub(crate) async fn say(&self, status: u16, body: impl ToString) {
        *self.reply.write().await = (status, body.to_string());
    }

    pub(crate) fn calls(&self) -> usize {
        self.asked.lock().unwrap().len()
    }

    pub(crate) fn last(&self) -> Asked {
        self.asked.lock().unwrap().pop().unwrap()
    }
}

pub(crate) fn completion(message: Value) -> Value {
    json!({
        "choices": [{"message": message, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 100, "completion_tokens": 10},
    })
}
