//! What a daemon tells systemd. Under any other supervisor these do nothing.

use std::time::Duration;

use sd_notify::NotifyState;

/// A message that is lost has the effect that its absence should have, so a failure needs no handling.
fn tell(state: NotifyState<'_>) {
    drop(sd_notify::notify(&[state]));
}

pub fn ready() {
    tell(NotifyState::Ready);
}

/// Feeds the watchdog. Call it where work has come round, never from a timer of its own.
pub fn progressed() {
    tell(NotifyState::Watchdog);
}

/// Asks for this much more time to stop in.
pub fn needs(time: Duration) {
    tell(NotifyState::ExtendTimeoutUsec(time.as_micros().try_into().unwrap_or(u32::MAX)));
}
