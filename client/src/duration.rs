//! Durations, as people type them in flags and runbooks.

use std::time::Duration;

/// Reads `90s`, `5m` or `1h30m`. The bound keeps every deadline within what a clock can hold.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);
    match humantime::parse_duration(&text.to_ascii_lowercase()) {
        Ok(duration) if duration <= LONGEST => Ok(duration),
        Ok(_) => Err("the limit is 100 years".to_owned()),
        Err(_) => Err("write a duration with a unit, such as 90s, 5m or 24h".to_owned()),
    }
}
