//! What a daemon tells systemd. Under any other supervisor these do nothing.

use std::time::Duration;

use sd_notify::NotifyState;

/// A failure needs no handling, since systemd acts rightly on a message that never comes.
fn tell(state: NotifyState<'_>) {
    drop(sd_notify::notify(&[state]));
}

pub fn ready() {
    tell(NotifyState::Ready);
}

/// Feeds the watchdog. Call it when real work has been done, and never from a timer of its own.
pub fn progressed() {
    tell(NotifyState::Watchdog);
}

/// Asks systemd for this much more time to stop in.
pub fn needs(time: Duration) {
    tell(NotifyState::ExtendTimeoutUsec(time.as_micros().try_into().unwrap_or(u32::MAX)));
}
