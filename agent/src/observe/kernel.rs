//! What the kernel can do for guests' networks. It is found out once, when the agent starts.

use hostler_drivers::Fault;
use hostler_drivers::network::{Feature, Tracker, are_bridges_filtered};
use hostler_model::capability::{Capabilities, Capability};
use hostler_model::node::Facts;
use hostler_model::value::OverlayKey;

/// Only the lab sets this variable, on its own hosts.
pub const IN_LAB: &str = "HOSTLER_IN_LAB";

#[derive(Clone, Copy, Debug)]
pub struct Kernel {
    pub tracker: Option<Tracker>,
    pub has_ipv6: bool,
    /// The node has a key only if it can use one.
    pub overlay_key: Option<OverlayKey>,
}

/// How firewalls are enforced here, or why they cannot be. It blocks.
pub fn tracker() -> Result<Tracker, Fault> {
    // A second try tells a lack from a mishap, such as a fork that has failed.
    match Feature::Tracking.try_out().or_else(|_| Feature::Tracking.try_out()) {
        Ok(()) => Ok(Tracker::Bridge),
        Err(_) if std::env::var_os(IN_LAB).is_some() && are_bridges_filtered() => Ok(Tracker::StandIn),
        Err(fault) => Err(fault),
    }
}

impl Kernel {
    pub fn describe(self, facts: &mut Facts) {
        let Self { tracker, has_ipv6, overlay_key } = self;
        let own = Capability::Firewalls.when(tracker.is_some())
            | Capability::Ipv6.when(has_ipv6)
            | Capability::Encryption.when(overlay_key.is_some());
        facts.capabilities = (facts.capabilities - Self::capabilities()) | own;
        facts.overlay_key = overlay_key;
    }

    /// The capabilities that depend on the kernel.
    pub fn capabilities() -> Capabilities {
        [Capability::Firewalls, Capability::Ipv6, Capability::Encryption]
            .into_iter()
            .map(Capabilities::from)
            .collect()
    }
}
