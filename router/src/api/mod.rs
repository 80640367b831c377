//! The HTTP API.
//!
//! A request passes `server` (connections) and `guard` (ids, keys, origins). Its `dialect`
//! translates it, with the parsers in `request`, into a request for the `inference` layer, and
//! translates the events back, with the writers in `reply`.

mod app;
mod body;
mod dialect;
mod error;
mod guard;
mod history;
mod limits;
mod names;
mod openapi;
mod options;
mod reply;
mod request;
mod routes;
mod server;
mod web;

use std::sync::Arc;

use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use self::{
    app::{App, off_thread},
    body::BodyReader,
    server::Server,
};
pub use self::{
    options::{ApiOptions, Error},
    server::reload::Reloader,
};
use crate::{fleet::Fleet, inference::unix_seconds};

/// Answers HTTP requests from `fleet` until `shutdown` is cancelled, and then drains: after
/// [`ApiOptions::drain_delay`] it stops accepting, and it returns once no request is in flight.
pub async fn serve(
    listener: TcpListener,
    fleet: Fleet,
    mut options: ApiOptions,
    shutdown: CancellationToken,
) -> Result<(), Error> {
    options.check()?;
    let metrics_listener = options.metrics_listener.take();
    let app = Arc::new(App {
        fleet,
        bodies: BodyReader::new(&options),
        options,
        shutdown,
        started_at: unix_seconds(),
    });
    let (closing, drained) = (CancellationToken::new(), CancellationToken::new());
    let options = &app.options;

    let api_routes = routes::api(&app, metrics_listener.is_none());
    let api = async {
        Server::new(api_routes, options, options.tls.clone(), closing.clone())
            .run(listener)
            .await;
        drained.cancel();
    };
    // Metrics outlast the API, so that a drain can be watched.
    let metrics = async {
        if let Some(listener) = metrics_listener {
            Server::new(routes::metrics(&app), options, None, drained.clone())
                .run(listener)
                .await;
        }
    };
    let delay = async {
        app.shutdown.cancelled().await;
        tokio::time::sleep(options.drain_delay).await;
        closing.cancel();
    };
    let idleness = drained.run_until_cancelled(app.fleet.watch_idleness());
    tokio::join!(api, metrics, delay, idleness);
    Ok(())
}
