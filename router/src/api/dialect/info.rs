//! The routes that describe the server.

use std::sync::Arc;

use axum::{
    extract::State,
    http::header,
    response::{IntoResponse, Response},
};
use drover_common::exposition;
use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    api::{
        App,
        error::{ApiError, Result},
        openapi::Endpoint,
        reply,
    },
    fleet::{ScrapeTarget, Status},
};

type Shared = State<Arc<App>>;

#[derive(Serialize, JsonSchema)]
struct Health {
    #[schemars(extend("const" = "ok"))]
    status: &'static str,
}

pub(crate) fn health_endpoint() -> Endpoint {
    Endpoint::get(health, "Check that a model can be served").reply::<Health>()
}

async fn health(State(app): Shared) -> Result<Response> {
    if app.shutdown.is_cancelled() {
        let message = "The server is shutting down.";
        return Err(ApiError::unavailable("draining", message));
    }
    if !app.fleet.is_ready() {
        return Err(not_ready());
    }
    Ok(reply::json(&Health { status: "ok" }))
}

pub(super) fn not_ready() -> ApiError {
    ApiError::unavailable("unavailable", "No model is ready yet.")
}

pub(crate) fn metrics_endpoint() -> Endpoint {
    let get = async |State(app): Shared| {
        let content_type = [(header::CONTENT_TYPE, exposition::CONTENT_TYPE)];
        (content_type, app.fleet.render_metrics()).into_response()
    };
    let about = "Get Prometheus metrics, unless they have a port of their own";
    Endpoint::get(get, about).content::<String>("text/plain")
}

pub(crate) fn targets_endpoint() -> Endpoint {
    let get = async |State(app): Shared| reply::json(&app.fleet.metrics_targets());
    Endpoint::get(get, "List the workers for Prometheus to scrape").reply::<Vec<ScrapeTarget>>()
}

pub(crate) fn fleet_endpoint() -> Endpoint {
    let get = async |State(app): Shared| reply::json(&app.fleet.status());
    Endpoint::get(get, "Get the workers and models that this router sees").reply::<Status>()
}
