//! Talks to `qemu-guest-agent` through libvirt.
//!
//! The guest may be silent, or may say anything. So each call has a deadline, libvirt bounds the size of an answer, and
//! only numbers, addresses and bounded output are taken from it.

mod exec;
mod freeze;

use std::net::IpAddr;

use hostler_model::value::{Creation, Id, MacAddr};
use serde_json::{Value, json};
use virt::error::ErrorNumber;

pub use exec::{Ended, Output};
pub use freeze::FreezeNote;

use super::{Libvirt, RunState, read};
use crate::Fault;

/// The seconds that the agent has for a command that needs no work.
const QUICK_SECONDS: i32 = 3;
/// The most addresses that are taken from one guest.
const ADDRESSES: usize = 64;

struct GuestAgent<'a>(&'a virt::domain::Domain);

impl GuestAgent<'_> {
    fn ask(&self, command: &str, arguments: &Value, seconds: i32) -> Result<Value, Fault> {
        // JSON escapes every NUL, on which the bindings would panic.
        let request = json!({"execute": command, "arguments": arguments}).to_string();
        let answer = self.0.qemu_agent_command(&request, seconds, 0).map_err(|error| match error.code() {
            ErrorNumber::AgentUnresponsive | ErrorNumber::AgentUnsynced => {
                Fault::passing("its guest agent does not answer")
            }
            _ => {
                let why = error.message().rsplit_once("': ").map_or(error.message(), |(_, why)| why);
                Fault::passing(format!("its guest agent has failed: {}", Fault::one_line(why)))
            }
        })?;
        let mut answer: Value = serde_json::from_str(&answer).map_err(|_| garbled())?;
        answer.get_mut("return").map(Value::take).ok_or_else(garbled)
    }
}

fn garbled() -> Fault {
    Fault::passing("the answer of its guest agent makes no sense")
}

impl Libvirt {
    fn with_guest_agent<T>(
        &self,
        vm: Id,
        creation: Creation,
        work: impl FnOnce(&GuestAgent<'_>) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        self.with_domain(
            vm,
            |mark| mark.creation == creation,
            |handle, xml| {
                if !xml.contains(super::GUEST_AGENT_CHANNEL) {
                    return Err(Fault::lasting(
                        "it has no port for a guest agent; run `hostler upgrade vm`, and restart it",
                    ));
                }
                if !read(xml, RunState::Running)?.hardware.has_guest_agent {
                    return Err(Fault::passing(
                        "no guest agent is running in it; install and start qemu-guest-agent",
                    ));
                }
                work(&GuestAgent(handle))
            },
        )
    }

    /// The addresses that the guest says that its NICs with these MACs have.
    pub fn guest_addresses(
        &self,
        vm: Id,
        creation: Creation,
        macs: &[MacAddr],
    ) -> Result<Vec<(MacAddr, IpAddr)>, Fault> {
        let ask =
            |agent: &GuestAgent<'_>| agent.ask("guest-network-get-interfaces", &json!({}), QUICK_SECONDS);
        Ok(addresses_in(&self.with_guest_agent(vm, creation, ask)?, macs))
    }
}

/// Whether another host could reach a guest at this address.
fn is_reachable(address: &IpAddr) -> bool {
    let is_on_link_only = match address {
        IpAddr::V4(address) => address.is_link_local() || address.is_broadcast(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    !(is_on_link_only || address.is_loopback() || address.is_multicast() || address.is_unspecified())
}

/// IPv4 addresses come first.
fn addresses_in(interfaces: &Value, macs: &[MacAddr]) -> Vec<(MacAddr, IpAddr)> {
    let mut found = Vec::new();
    for interface in interfaces.as_array().into_iter().flatten() {
        let mac = interface["hardware-address"].as_str().and_then(|mac| mac.parse().ok());
        let Some(mac) = mac.filter(|mac| macs.contains(mac)) else { continue };
        let listed = interface["ip-addresses"].as_array().into_iter().flatten();
        let addresses = listed.filter_map(|entry| entry["ip-address"].as_str()?.parse::<IpAddr>().ok());
        for address in addresses.map(|address| address.to_canonical()).filter(is_reachable) {
            if found.len() < ADDRESSES && !found.contains(&(mac, address)) {
                found.push((mac, address));
            }
        }
    }
    found.sort_by_key(|(_, address)| address.is_ipv6());
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAC: MacAddr = MacAddr([0x52, 0, 0, 0, 0, 1]);

    fn interface(mac: &str, addresses: impl IntoIterator<Item = String>) -> Value {
        let entries: Value = addresses.into_iter().map(|address| json!({"ip-address": address})).collect();
        json!({"hardware-address": mac, "ip-addresses": entries})
    }

    #[test]
    fn only_reachable_addresses_of_the_vms_own_nics_are_taken() {
        let own =
            ["fd00::5", "127.0.0.1", "::ffff:127.0.0.1", "169.254.7.7", "fe80::1", "$(reboot)", "10.0.0.5"];
        let said = json!([
            interface("02:42:00:00:00:09", ["172.17.0.1".to_owned()]),
            interface("52:00:00:00:00:01", own.map(str::to_owned)),
            7
        ]);
        let found: Vec<_> =
            addresses_in(&said, &[MAC]).iter().map(|(_, address)| address.to_string()).collect();
        assert_eq!(found, ["10.0.0.5", "fd00::5"]);
    }

    #[test]
    fn a_flood_of_addresses_is_cut_short() {
        let flood = (0..10_000).map(|number| format!("fd00::{number:x}"));
        assert_eq!(addresses_in(&json!([interface("52:00:00:00:00:01", flood)]), &[MAC]).len(), ADDRESSES);
    }
}
