//! Keeps what Drover logs, at every level, from all tests together.

use std::{
    fmt::{Debug, Write},
    sync::Mutex,
};

use tracing::{Event, Metadata, Subscriber, field::Field, span};

static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());

pub(crate) fn capture() {
    // Only the first test to come sets it.
    let _ = tracing::subscriber::set_global_default(Capture);
}

pub(crate) fn containing(text: &str) -> Vec<String> {
    let lines = LINES.lock().unwrap();
    lines
        .iter()
        .filter(|line| line.contains(text))
        .cloned()
        .collect()
}

/// Waits for the API's line about a request, which must be its only one.
pub(crate) async fn line_for(id: &str) -> String {
    let mark = format!("message=request request_id={id:?}");
    super::eventually("the request is logged", || !containing(&mark).is_empty()).await;
    let [line] = containing(&mark).try_into().unwrap();
    line
}

struct Capture;

impl Subscriber for Capture {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && metadata.target().starts_with("drover")
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = String::new();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            write!(line, "{field}={value:?} ").unwrap()
        });
        LINES.lock().unwrap().push(line);
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
