//! Tells switches and other nodes that a guest's NICs are on this node.
//!
//! A switch forwards a MAC address to the port on which it last saw that address. After a guest has booted on another
//! node, the switch may see no frame from it for minutes, since the node answers its DHCP requests itself.

use serde_json::json;

use super::monitor::ask;

/// Has QEMU broadcast a RARP frame from each NIC five times within a second, as it does after a live migration.
///
/// A held domain must not be announced before its release, since its VM may still be running on another node.
/// The guest runs whether or not this works, so a failure is only logged.
pub(super) fn announce_nics(handle: &virt::domain::Domain) {
    let schedule = json!({"rounds": 5, "initial": 50, "step": 100, "max": 550});
    if let Err(fault) = ask(handle, "announce-self", &schedule) {
        let domain = handle.get_name().unwrap_or_default();
        tracing::warn!(domain, "cannot announce a guest's NICs to the network: {fault}");
    }
}
