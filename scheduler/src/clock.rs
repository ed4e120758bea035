//! The scheduler's wall clock.

use std::time::SystemTime;

/// Seconds since 1970 by the scheduler's clock. No other host's clock is ever compared with it.
pub type Timestamp = u64;
pub fn now() -> Timestamp {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
