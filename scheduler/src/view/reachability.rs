//! Answers whether a connection would pass the firewalls, from the records alone.

use std::net::IpAddr;

use hostler_api::wire::{
    ApiError, CheckedPath, ErrorCode, FirewallAnswer, FirewallQuestion, FirewallVerdict, Phase,
};
use hostler_model::kinds::firewall::{Direction, Peer, Service};
use hostler_model::kinds::{Kind, Network, NicStatus, Segment};
use hostler_model::placement::Selector;
use hostler_model::problem::{Invalid, list};
use hostler_model::value::Family;

use super::Viewer;
use crate::records::Resource;

/// One address at which a connection could begin or end.
#[derive(Clone, Copy)]
struct End<'a> {
    /// `None` on a network without subnets.
    address: Option<IpAddr>,
    /// `None` for an address that no VM of the project has.
    guest: Option<Guest<'a>>,
}

#[derive(Clone, Copy)]
struct Guest<'a> {
    vm: &'a Resource,
    nic: &'a Resource,
    network: &'a Resource,
    spec: &'a Network,
}

impl End<'_> {
    fn is_inside(&self, guest: &Guest<'_>) -> bool {
        self.address.is_some_and(|address| guest.spec.subnet_of(address).is_some())
    }

    fn shares_a_network_with(&self, other: &Self) -> bool {
        match (self.guest, other.guest) {
            (Some(own), Some(theirs)) => own.network.id == theirs.network.id,
            (Some(guest), None) => other.is_inside(&guest),
            (None, Some(guest)) => self.is_inside(&guest),
            (None, None) => true,
        }
    }
}

fn invalid(Invalid(why): Invalid) -> ApiError {
    ApiError::new(ErrorCode::Invalid, why)
}

fn open(message: String) -> FirewallVerdict {
    FirewallVerdict { passes: true, firewall: None, rule: None, message }
}

impl Viewer<'_> {
    pub fn check_firewalls(&self, question: &FirewallQuestion) -> Result<FirewallAnswer, ApiError> {
        let service: Service = question.port.parse().map_err(invalid)?;
        let (senders, receivers) = (self.ends(&question.from)?, self.ends(&question.to)?);
        let all = senders.iter().flat_map(|from| receivers.iter().map(move |to| (*from, *to)));
        let is_one_family = |(from, to): &(End<'_>, End<'_>)| {
            from.address.zip(to.address).is_none_or(|(a, b)| Family::of(a).has(b))
        };
        let (direct, routed): (Vec<_>, Vec<_>) =
            all.filter(is_one_family).partition(|(from, to)| from.shares_a_network_with(to));

        let mut answer = FirewallAnswer::default();
        if direct.is_empty() && routed.is_empty() {
            answer.notes.push("they have no addresses of the same family".to_owned());
        }
        for (from, to) in if direct.is_empty() { routed } else { direct } {
            if let Some(why) = obstacle(&from, &to, service) {
                answer.notes.push(why);
                continue;
            }
            let arriving = self.as_it_arrives(from, &to, &mut answer.notes);
            let egress = self.verdict(&from, Direction::Egress, &to, service)?;
            let ingress = self.verdict(&to, Direction::Ingress, &arriving, service)?;
            let passes = egress.passes && ingress.passes;
            answer.passes |= passes;
            answer.paths.push(CheckedPath { from: from.address, to: to.address, passes, egress, ingress });
            let firewalls =
                from.guest.into_iter().chain(to.guest).flat_map(|guest| self.records.firewalls_of(guest.vm));
            let failed = firewalls
                .map(|firewall| (firewall, self.summary(firewall)))
                .filter(|(_, own)| own.phase == Phase::Failed);
            answer.notes.extend(failed.map(|(firewall, summary)| format!("{firewall}: {}", summary.message)));
        }
        answer.notes.sort();
        answer.notes.dedup();
        Ok(answer)
    }

    fn guest<'a>(&'a self, nic: &'a Resource) -> Option<Guest<'a>> {
        let network =
            self.records.resource(nic.nic().filter(|own| own.status == NicStatus::Attached)?.network)?;
        Some(Guest { vm: self.records.users_of(nic.id).next()?, nic, network, spec: network.network()? })
    }

    /// A VM has an end for the first address of each family on each of its NICs.
    fn ends(&self, text: &str) -> Result<Vec<End<'_>>, ApiError> {
        if let Ok(address) = text.trim().parse::<IpAddr>() {
            let holders = self
                .records
                .ids_of_kind(Kind::Network)
                .filter_map(|network| self.records.nic_with_address(network, address));
            let own = self.records.all(holders).filter(|nic| *nic.project() == self.caller.project);
            let ends: Vec<_> = own
                .filter_map(|nic| self.guest(nic))
                .map(|guest| End { address: Some(address), guest: Some(guest) })
                .collect();
            return Ok(if ends.is_empty() {
                vec![End { address: Some(address), guest: None }]
            } else {
                ends
            });
        }
        let vm = self.need(Kind::Vm, &text.parse().map_err(invalid)?)?;
        let mut ends = Vec::new();
        for guest in self.records.nics_of(vm).filter_map(|nic| self.guest(nic)) {
            let addresses = guest.nic.addresses();
            let firsts = Family::ALL.into_iter().filter_map(|family| family.first_of(addresses)).map(Some);
            ends.extend(
                firsts
                    .chain(addresses.is_empty().then_some(None))
                    .map(|address| End { address, guest: Some(guest) }),
            );
        }
        if ends.is_empty() {
            return Err(ApiError::new(
                ErrorCode::Refused,
                format!("{vm} has no NIC attached, so no connection reaches it"),
            ));
        }
        Ok(ends)
    }

    /// The sender as the receiver sees it. What leaves a NAT network has its node's address.
    fn as_it_arrives<'a>(&self, from: End<'a>, to: &End<'_>, notes: &mut Vec<String>) -> End<'a> {
        let Some(guest) = from.guest.filter(|_| !from.shares_a_network_with(to)) else { return from };
        if guest.spec.segment != Segment::Nat {
            notes.push(format!("this needs a router that leads from {}", guest.network));
            return from;
        }
        notes.push(format!(
            "{} leaves NAT {} with an address of its node, which no selector matches",
            guest.vm, guest.network
        ));
        let of_node = guest.vm.node.and_then(|node| self.records.node(node)?.facts.address);
        End {
            address: of_node.filter(|own| from.address.is_some_and(|address| Family::of(address).has(*own))),
            guest: None,
        }
    }

    fn verdict(
        &self,
        own: &End<'_>,
        direction: Direction,
        peer: &End<'_>,
        service: Service,
    ) -> Result<FirewallVerdict, ApiError> {
        let Some(Guest { vm, network, .. }) = own.guest else {
            return Ok(open("it is no VM of this project".to_owned()));
        };
        let mut closing: Vec<_> = self
            .records
            .firewalls_of(vm)
            .filter_map(|resource| Some((resource, resource.firewall()?.rules.of(direction)?)))
            .collect();
        closing.sort_by_cached_key(|(firewall, _)| firewall.name.natural_order());
        if closing.is_empty() {
            return Ok(open(format!("no firewall with `{direction}` guards {vm}")));
        }

        let is_member = |selector: &Selector| {
            peer.guest.is_some_and(|guest| {
                guest.vm.project() == vm.project()
                    && selector.matches(&guest.vm.labels)
                    && self
                        .records
                        .addresses_known_on(guest.nic, network.id)
                        .any(|address| Some(address) == peer.address)
            })
        };
        let rules = closing.iter().flat_map(|(firewall, rules)| {
            rules.iter().zip(1..).map(move |(rule, number)| (firewall, rule, number))
        });
        let mut opening = rules.filter(|(_, rule, _)| rule.opens(service));
        if let Some((firewall, _, number)) =
            opening.clone().find(|(_, rule, _)| rule.names(peer.address, is_member))
        {
            let message = format!("rule {number} of `{direction}` in {firewall} allows it");
            return Ok(FirewallVerdict {
                passes: true,
                firewall: Some(firewall.name.clone()),
                rule: Some(number),
                message,
            });
        }
        let needs_address = |peer: &Peer| matches!(peer, Peer::Addresses { .. });
        if let Some((firewall, ..)) =
            opening.find(|(_, rule, _)| peer.address.is_none() && rule.peers.iter().any(needs_address))
        {
            let why = format!(
                "{firewall} decides this by the address of the other end, which Hostler does not know; give that address in place of the name"
            );
            return Err(ApiError::new(ErrorCode::Refused, why));
        }
        let message = format!(
            "no rule of `{direction}` in {} allows it",
            list(closing.iter().map(|(firewall, _)| firewall))
        );
        Ok(FirewallVerdict { passes: false, ..open(message) })
    }
}

/// Why no packet could get from one end to the other, whatever the firewalls say.
fn obstacle(from: &End<'_>, to: &End<'_>, service: Service) -> Option<String> {
    let receiver = to.guest?;
    let Guest { vm, network, spec, .. } = receiver;
    if from.shares_a_network_with(to) {
        let is_apart = from.guest?.vm.node.zip(vm.node).is_some_and(|(own, theirs)| own != theirs);
        return (spec.segment == Segment::Nat && is_apart)
            .then(|| format!("NAT {network} does not join guests on different nodes"));
    }
    if let Some(sender) = from.guest.filter(|sender| {
        to.is_inside(sender) || (from.is_inside(&receiver) && sender.spec.segment != Segment::Nat)
    }) {
        return Some(format!(
            "{} and {network} have the same subnet, and nothing joins them",
            sender.network
        ));
    }
    let is_forwarded = vm.vm()?.ports.iter().any(|port| Service::Port(port.protocol, port.guest) == service);
    (spec.segment == Segment::Nat && !is_forwarded)
        .then(|| format!("{vm} is on NAT {network}, and none of its `ports` leads to {service}"))
}
