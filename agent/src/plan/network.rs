//! Plans the host's wiring, and reads back how it fared.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;

use hostler_api::wire::State;
use hostler_drivers::Fault;
use hostler_drivers::network::{self, Port, Wiring, bridge_of, tap_name};
use hostler_drivers::vm::Plug;
use hostler_model::assigned::{Carrier, Duty, Goal, Network, Nic, Vm};
use hostler_model::value::Id;

use super::{Blocker, Planner, reached};

#[derive(Clone, Debug, PartialEq)]
pub struct TrackedNic {
    pub id: Id,
    pub bridge: String,
    /// It is empty if the guest may have any address.
    pub addresses: Vec<IpAddr>,
}

/// The planner lists ports in the order of their NICs' ids.
fn port_of(wiring: &Wiring, nic: Id) -> Option<&Port> {
    wiring.ports.get(wiring.ports.binary_search_by_key(&nic, |port| port.nic.id).ok()?)
}

impl<'a> Planner<'a> {
    /// Ports for each VM that runs or should. While the domains cannot be listed, any VM may be running.
    pub(super) fn wiring(&self) -> Option<Wiring> {
        let hypervisor = self.observed.hypervisor.as_ref()?.as_ref().ok();
        let may_run = |vm: &Vm| {
            hypervisor.is_none_or(|hypervisor| self.own_domain(hypervisor, vm).is_some())
                || self.is_starting(vm.id)
        };
        let assignment = &self.desired.assignment;
        let own = self.vms.iter().copied().filter(|vm| vm.goal == Goal::Run || may_run(vm));
        let assigned = own
            .chain(self.expected_vms())
            .filter(|vm| !self.may_have_a_twin(vm))
            .map(|vm| (vm, &assignment.networks));
        let has_left = |vm: Id| self.migration(vm, |duty| matches!(duty, Duty::Leave { .. })).is_some();
        let unclaimed = self.desired.unclaimed.iter().filter(|old| may_run(&old.vm) && !has_left(old.vm.id));
        let mut filtering = assignment.filtering.clone();
        unclaimed.clone().for_each(|old| filtering.add_older(&old.filtering));
        let unclaimed = unclaimed.map(|old| (&old.vm, &old.networks));
        let surroundings = super::surroundings::of(assignment, &self.observed.surroundings);
        let mut wiring =
            Wiring { address: self.observed.address, surroundings, filtering, ..Wiring::default() };
        let mut listed = HashSet::new();
        for (vm, networks) in assigned.chain(unclaimed) {
            let mut forwards = vm.ports.clone();
            for nic in &vm.nics {
                let Some(network) = networks.iter().find(|network| network.id == nic.network) else {
                    continue;
                };
                if listed.insert(network.id) {
                    wiring.networks.push(network.clone());
                }
                if listed.insert(nic.id) {
                    let forwards = if network.carrier == Carrier::Nat {
                        std::mem::take(&mut forwards)
                    } else {
                        Vec::new()
                    };
                    let is_multiqueue = self.models_of(vm).is_multiqueue();
                    wiring.ports.push(Port {
                        nic: nic.clone(),
                        vm: vm.id,
                        vm_name: vm.name.clone(),
                        forwards,
                        is_multiqueue,
                    });
                }
            }
        }
        wiring.ports.sort_by_key(|port| port.nic.id);
        wiring.held = hypervisor.map(|hypervisor| {
            let mut held = BTreeMap::new();
            for domain in hypervisor.domains.values() {
                let is_assigned = self
                    .lookup
                    .vms
                    .get(&domain.id)
                    .is_some_and(|vm| self.own_domain(hypervisor, vm).is_some());
                let blocker =
                    if is_assigned || has_left(domain.id) { network::Hold::Cut } else { network::Hold::Keep };
                held.extend(domain.interfaces.iter().map(|interface| (interface.tap.clone(), blocker)));
            }
            for port in wiring.ports.iter() {
                held.remove(&tap_name(port.nic.id));
            }
            held
        });
        Some(wiring)
    }

    pub(super) fn network(&self, id: Id) -> Option<&'a Network> {
        self.desired.assignment.networks.iter().find(|network| network.id == id)
    }

    pub(super) fn networks(&mut self) {
        for network in &self.desired.assignment.networks {
            let is_needed = self.plan.wiring.as_ref().is_none_or(|wiring| wiring.networks.contains(network));
            let outcome =
                match self.observed.wired.as_ref().filter(|(wiring, _)| wiring.networks.contains(network)) {
                    _ if !is_needed => Ok(()),
                    Some((_, wired)) => wired
                        .networks
                        .get(&network.id)
                        .cloned()
                        .ok_or_else(Blocker::quietly)
                        .and_then(|done| Ok(done?)),
                    None => Err(Blocker::quietly()),
                };
            self.report(network.id, None, outcome.and(reached(State::Ready)));
        }
    }

    pub(super) fn firewalls(&mut self) {
        let wanted =
            self.plan.wiring.as_ref().map(|wiring| wiring.filtering.firewalls.clone()).unwrap_or_default();
        for firewall in &self.desired.assignment.filtering.firewalls {
            let wanted = wanted.iter().find(|own| own.id == firewall.id);
            let outcome = match &self.observed.wired {
                Some((wiring, wired))
                    if wanted.is_some_and(|own| wiring.filtering.firewalls.contains(own)) =>
                {
                    wired.firewall_fault.clone().map_or(Ok(()), |fault| Err(Fault::lasting(fault).into()))
                }
                _ => Err(Blocker::quietly()),
            };
            self.report(firewall.id, None, outcome.and(reached(State::Ready)));
        }
    }

    /// The VM's NICs whose connections a firewall tracks, each with its bridge. Those of a NAT guest cannot outlive a move.
    pub(super) fn tracked_nics(&self, vm: &Vm) -> Vec<TrackedNic> {
        let is_guarded = self.desired.assignment.filtering.of_vm(vm.id).next().is_some();
        let tracked = |nic: &Nic| {
            let network =
                self.network(nic.network).filter(|network| is_guarded && network.carrier != Carrier::Nat)?;
            let addresses = if nic.anti_spoofing { nic.addresses.clone() } else { Vec::new() };
            Some(TrackedNic { id: nic.id, bridge: bridge_of(network), addresses })
        };
        vm.nics.iter().filter_map(tracked).collect()
    }

    pub(super) fn plug(&self, nic: &Nic) -> Plug {
        Plug { nic: nic.clone(), mtu: self.network(nic.network).and_then(|network| network.mtu) }
    }

    /// Whether the NIC's tap, rules and DHCP are in place, for the NIC and the network as they are now.
    pub(super) fn wired(&self, nic: &Nic) -> Result<(), Blocker> {
        let network = self.network(nic.network).ok_or_else(Blocker::quietly)?;
        let (wiring, wired) = self.observed.wired.as_ref().ok_or_else(Blocker::quietly)?;
        let wanted = self
            .plan
            .wiring
            .as_ref()
            .and_then(|wanted| port_of(wanted, nic.id))
            .filter(|port| port.nic == *nic);
        let is_current = |port: &Port| {
            let is_alike = |wanted: &Port| {
                (&wanted.forwards, wanted.is_multiqueue) == (&port.forwards, port.is_multiqueue)
            };
            let rules = |wiring: &Wiring| {
                Vec::from_iter(wiring.filtering.of_vm(port.vm).map(|own| own.rules.clone()))
            };
            port.nic == *nic
                && wanted.is_none_or(is_alike)
                && self.plan.wiring.as_ref().is_none_or(|wanted| rules(wanted) == rules(wiring))
        };
        if !wiring.networks.contains(network) || !port_of(wiring, nic.id).is_some_and(is_current) {
            return Err(Blocker::quietly());
        }
        Ok(wired.nics.get(&nic.id).cloned().ok_or_else(Blocker::quietly)??)
    }

    /// Whether the sweep has taken the VM's taps, and with them any bridge that only it used.
    pub(super) fn unwired(&self, vm: &Vm) -> Result<(), Blocker> {
        let (wiring, wired) = self.observed.wired.as_ref().ok_or_else(Blocker::quietly)?;
        let remains =
            |nic: &Nic| port_of(wiring, nic.id).is_some() || wired.lingering.contains(&tap_name(nic.id));
        if vm.nics.iter().any(remains) { Err(Blocker::quietly()) } else { Ok(()) }
    }
}
