//! When a request that failed is worth repeating.

use std::thread;

use crate::{client::Client, error::Error};

const RETRIES: u32 = 4;

/// The failures in a row of one piece of work.
#[derive(Default)]
pub(crate) struct Retries(u32);

impl Retries {
    /// Waits until another try is due, or gives `error` back if none is.
    pub(crate) fn wait(&mut self, client: &Client, error: Error) -> Result<(), Error> {
        let Error::Unreachable { cause, .. } = &error else {
            return Err(error);
        };
        let may_retry = self.0 < RETRIES && !client.fails_fast;
        let Some(asked) = cause.retry_after.filter(|_| may_retry) else {
            return Err(error);
        };
        // The backoff is added to the wait asked for, which a server rounds to whole seconds.
        let wait = asked + client.settings.retry_delay * (1 << self.0);
        let endpoint = &client.settings.endpoint;
        tracing::warn!("{endpoint} failed ({cause}); trying again in {wait:.1?}");
        thread::sleep(wait);
        self.0 += 1;
        Ok(())
    }
}
