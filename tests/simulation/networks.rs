//! The taps and the tunnels of the imagined hosts, and what has to hold of them.

use std::collections::{BTreeMap, BTreeSet};

use hostler_drivers::Fault;
use hostler_drivers::network::{Wired, Wiring, tap_name};
use hostler_drivers::vm::{Interface, Plug, RunState};
use hostler_model::assigned::{Carrier, Goal};
use hostler_model::kinds::{Kind, NicStatus};
use hostler_model::value::Id;

use crate::hosts::{Breach, Hosts};
use crate::world::World;

pub const NETWORK: &str =
    "{type: network/vxlan, name: net, parameters: {vni: 1}, subnets: [{cidr: 10.0.0.0/28}]}";

impl Hosts {
    /// A tap that a domain has open goes only once the domain has let go of it. The plan knows that of the domains
    /// that it has `seen`, and the driver sees it by the carrier of a tap that has been opened since.
    pub fn wire(&mut self, host: usize, wiring: &Wiring, seen: impl Fn(Id) -> bool) -> Wired {
        let own = &mut self.all[host];
        let wanted: BTreeSet<_> = wiring.ports.iter().map(|port| tap_name(port.nic.id)).collect();
        let unseen = own.qemus.values().filter(|qemu| !seen(qemu.domain.id));
        let opened: BTreeSet<_> =
            unseen.flat_map(|qemu| &qemu.domain.interfaces).map(|own| &own.tap).collect();
        own.taps.retain(|tap| {
            opened.contains(tap) || wiring.held.as_ref().is_none_or(|held| held.contains_key(tap))
        });
        let lingering = own.taps.difference(&wanted).cloned().collect();
        own.taps.extend(wanted);
        own.wiring = wiring.clone();
        Wired {
            networks: wiring.networks.iter().map(|network| (network.id, Ok(()))).collect(),
            nics: wiring.ports.iter().map(|port| (port.nic.id, Ok(()))).collect(),
            firewall_fault: None,
            lingering,
        }
    }

    /// The interfaces of a QEMU that starts, which needs each tap to exist.
    pub fn plug(&self, host: usize, plugs: &[Plug]) -> Result<Vec<Interface>, Fault> {
        let interface =
            |plug: &Plug| Interface { mac: plug.nic.mac, tap: tap_name(plug.nic.id), alias: plug.alias() };
        let all: Vec<_> = plugs.iter().map(interface).collect();
        all.iter()
            .all(|own| self.all[host].taps.contains(&own.tap))
            .then_some(all)
            .ok_or_else(|| Fault::passing("a tap is missing"))
    }

    /// No guest loses the tap that it runs on, and no two that are connected have one address.
    pub fn check_networks(&mut self) {
        let mut holders = BTreeMap::new();
        for host in &self.all {
            for qemu in host.qemus.values().filter(|qemu| qemu.domain.state == RunState::Running) {
                let vm = qemu.domain.id;
                if qemu.domain.interfaces.iter().any(|interface| !host.taps.contains(&interface.tap)) {
                    self.breach.get_or_insert(Breach::LostTap(vm));
                }
                let addresses = host
                    .wiring
                    .ports
                    .iter()
                    .filter(|port| port.vm == vm)
                    .flat_map(|port| &port.nic.addresses);
                if addresses.into_iter().any(|address| *holders.entry(address).or_insert(vm) != vm)
                    && !self.may_share_addresses
                {
                    self.breach.get_or_insert(Breach::SharedAddress(vm));
                }
            }
        }
    }
}

impl World {
    /// Whether each node has the ports of its running VMs, and tunnels to just the other nodes that have a NIC.
    pub fn is_wired_as_recorded(&self) -> bool {
        let Some(cluster) = self.core.as_ref().map(|core| &core.cluster) else { return true };
        let with_nics: BTreeSet<_> =
            cluster.of_kind(Kind::Nic).filter_map(|nic| cluster.node(nic.node?)?.facts.address).collect();
        self.members().all(|(node, host)| {
            let running = cluster.on_node(node.id).filter(|vm| vm.goal() == Some(Goal::Run));
            // A restore detaches the earlier of two NICs that have one address.
            let nics = cluster.all(running.filter_map(|vm| vm.vm()).flat_map(|vm| vm.nics.iter().copied()));
            let wanted: BTreeSet<_> = nics.filter(|own| own.nic().is_some_and(|nic| nic.status == NicStatus::Attached)).map(|nic| nic.id).collect();
            let ports = host.wiring.ports.iter().filter(|port| cluster.resource(port.vm).is_some());
            let others = || with_nics.iter().filter(|address| Some(**address) != node.facts.address);
            let has_tunnels = |carrier: &Carrier| matches!(carrier, Carrier::Vxlan { peers, .. } if peers.iter().eq(others()));
            wanted.iter().eq(ports.map(|port| &port.nic.id))
                && (wanted.is_empty() || host.wiring.networks.iter().all(|network| has_tunnels(&network.carrier)))
        })
    }
}
