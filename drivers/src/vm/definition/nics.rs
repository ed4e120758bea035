//! A domain's NICs.

use hostler_model::assigned::Nic;
use hostler_model::value::{MacAddr, digest};

use super::DeviceModels;
use super::addresses::behind_port;
use crate::network::tap_name;
use crate::vm::NIC_ALIAS_PREFIX;
use crate::vm::element::{Element, element};

/// A NIC as the guest sees it.
#[derive(Clone, Debug, PartialEq)]
pub struct Plug {
    pub nic: Nic,
    pub mtu: Option<u32>,
}

impl Plug {
    /// The device's name in the domain. It changes with whatever a guest learns only when the NIC is plugged in.
    pub fn alias(&self) -> String {
        let Nic { id, network, slot, mac, addresses, .. } = &self.nic;
        let first = addresses.first().map(ToString::to_string).unwrap_or_default();
        let facts = format!("{id} {network} {slot} {mac} {first} {}", self.mtu.unwrap_or_default());
        format!("{NIC_ALIAS_PREFIX}{:016x}", digest(facts.as_bytes()))
    }

    pub(in crate::vm) fn element(&self, models: DeviceModels) -> Element {
        self.unplaced()
            .child(element("model").set("type", models.nic_model))
            .children(models.nic_queues.map(|queues| element("driver").set("queues", queues)))
            .child(behind_port(self.nic.slot))
    }

    /// Without its model and its address.
    pub(super) fn unplaced(&self) -> Element {
        interface(self.nic.mac)
            .child(element("target").set("dev", tap_name(self.nic.id)).set("managed", "no"))
            .children(self.mtu.map(|mtu| element("mtu").set("size", mtu)))
            // No boot ROM: it differs between hosts, which blocks migration, and it would try to boot from the network.
            .child(element("rom").set("enabled", "no"))
            .child(element("alias").set("name", self.alias()))
    }
}

/// Enough of a NIC for libvirt to find it.
pub(in crate::vm) fn interface(mac: MacAddr) -> Element {
    element("interface").set("type", "ethernet").child(element("mac").set("address", mac))
}
