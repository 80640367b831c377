//! The web page: its files, and its relay to MCP servers.

mod files;
mod relay;

use axum::routing::post;

use super::{
    names::{FILE, PAGE, RELAY},
    openapi::Endpoint,
    request::AnyObject,
};

pub(super) fn routes() -> Vec<(&'static [&'static str], Endpoint)> {
    let page = Endpoint::get(files::page, "Get the web page, unless it is turned off");
    let file = Endpoint::get(files::file, "Get a file of the web page");
    let list = Endpoint::get(relay::list, "List the MCP servers that the page can reach");
    let forward = post(relay::forward).delete(relay::forward);
    let about = "Relay a JSON-RPC message to a listed MCP server, and its answer back";
    let relay = Endpoint::new(&["post", "delete"], forward, about).reply::<AnyObject>();
    vec![
        (&[PAGE], page.content::<String>("text/html")),
        (&[FILE], file.content::<String>("*/*")),
        (&["/mcp-proxy"], list.reply::<relay::McpServers>()),
        (&[RELAY], relay.content::<AnyObject>("text/event-stream")),
    ]
}
