//! Backs off while the scheduler is out of reach, and logs each cause once.

use std::time::Duration;

use hostler_client::ClientError;

const FIRST_RETRY: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Outage {
    delay: Option<Duration>,
    cause: String,
}

impl Outage {
    pub async fn wait(&mut self, error: &ClientError, longest: Duration) {
        let cause = error.to_string();
        if cause != self.cause {
            tracing::warn!("{cause}");
        }
        let delay = self.delay.map_or(FIRST_RETRY, |delay| (delay * 2).min(longest));
        *self = Self { delay: Some(delay), cause };
        // The delay is random, so that a fleet does not return all at once.
        tokio::time::sleep(delay.mul_f64(0.5 + f64::from(uuid::Uuid::new_v4().as_bytes()[0]) / 512.0)).await;
    }

    /// Returns whether there was an outage.
    pub fn end(&mut self) -> bool {
        std::mem::take(self).delay.is_some()
    }
}
