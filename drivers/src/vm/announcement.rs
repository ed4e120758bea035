//! Tells switches and other nodes that a guest's NICs are on this node.
//!
//! They send a NIC's frames to where they last heard from it. A guest that has booted on another node may say nothing for
//! minutes, since even its DHCP requests go no further than its node.

use serde_json::json;

use super::monitor::ask;

/// Has QEMU broadcast a RARP frame from each NIC five times within a second, as it does after a live migration.
///
/// Only a domain that may run is announced, or a launch that is then refused would draw away a running guest's traffic.
/// The guest runs whether or not this works, so a failure is only logged.
pub(super) fn announce_nics(handle: &virt::domain::Domain) {
    let schedule = json!({"rounds": 5, "initial": 50, "step": 100, "max": 550});
    if let Err(fault) = ask(handle, "announce-self", &schedule) {
        let domain = handle.get_name().unwrap_or_default();
        tracing::warn!(domain, "cannot announce a guest's NICs to the network: {fault}");
    }
}
