//! Why a worker's connection fails, in words that an operator can act on.

/// What the connections to one worker have shown so far.
#[derive(Debug, Default)]
pub(crate) struct Diagnosis {
    /// Whether it has ever answered. If so, its TLS settings suit the router's, and a hang-up means
    /// only that it went away.
    has_answered: bool,
    /// Consecutive hang-ups. A worker that is killed hangs up once, and then refuses connections.
    hang_ups: u32,
    /// A worker that rejects the router's TLS also hangs up, and which is seen first is chance. The
    /// rejection is remembered, so that the status holds still and the log has it once.
    rejection: Option<String>,
}

impl Diagnosis {
    /// The worker sent a report.
    pub(crate) fn note_answer(&mut self) {
        *self = Self {
            has_answered: true,
            ..Self::default()
        };
    }

    /// Explains a failed connection. `cause` is the innermost error's text, which is all that the
    /// HTTP/2 library keeps.
    pub(crate) fn of(&mut self, cause: &str) -> String {
        const SUSPECTED: &str =
            "it hangs up before it answers, as it would if its TLS settings differed";
        let signs = ["closed", "reset", "roken pipe", "handshake eof"];
        if signs.iter().any(|sign| cause.contains(sign)) {
            self.hang_ups = self.hang_ups.saturating_add(1);
            return match &self.rejection {
                Some(rejection) => rejection.clone(),
                None if !self.has_answered && self.hang_ups > 1 => SUSPECTED.to_owned(),
                None => "it closed the connection".to_owned(),
            };
        }
        self.hang_ups = 0;
        self.rejection = match cause.strip_prefix("received fatal alert: ") {
            Some(alert) => Some(format!("it refuses this router's TLS: {alert}")),
            // The TLS alert of a worker, read as HTTP/2.
            None if cause.contains("frame with invalid size") => Some(SUSPECTED.to_owned()),
            None => None,
        };
        self.rejection.as_deref().unwrap_or(cause).to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLOSED: &str = "it closed the connection";

    #[test]
    fn an_alert_explains_later_hang_ups_until_something_else_goes_wrong() {
        let mut diagnosis = Diagnosis::default();
        let alert = diagnosis.of("received fatal alert: UnknownCA");
        assert_eq!(alert, "it refuses this router's TLS: UnknownCA");
        assert_eq!(
            diagnosis.of("stream closed because of a broken pipe"),
            alert
        );
        assert_eq!(diagnosis.of("Connection refused"), "Connection refused");
        assert_eq!(diagnosis.of("connection closed"), CLOSED);
    }

    #[test]
    fn tls_is_suspected_only_of_a_worker_that_keeps_hanging_up_and_never_answered() {
        let mut diagnosis = Diagnosis::default();
        assert_eq!(diagnosis.of("connection reset"), CLOSED);
        assert!(diagnosis.of("connection reset").contains("TLS"));
        diagnosis.note_answer();
        for cause in ["connection reset", "connection closed", "tls handshake eof"] {
            assert_eq!(diagnosis.of(cause), CLOSED);
        }
    }
}
