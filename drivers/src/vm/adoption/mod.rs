//! Takes over libvirt domains that Hostler has not started.

mod findings;
mod placeholder;
pub(super) mod portable;
mod survey;
mod takeover;

pub use takeover::Takeover;
