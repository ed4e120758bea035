//! One rule of a firewall: with whom a connection may be, and to which ports.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Direction, Ports, Service};
use crate::document::Node;
use crate::fields::Shape::{Any, Either, Flag, Integer, List, Map, Text};
use crate::fields::{Fields, Object, Result, Secrets, Table, field};
use crate::kinds::Protocol;
use crate::limits;
use crate::placement::{Selector, read_plain_selector};

/// `S` stands for a group of VMs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule<S = Selector> {
    /// With none, the rule holds for anyone.
    pub peers: Vec<Peer<S>>,
    /// With none, and without `icmp`, the rule allows every protocol.
    pub ports: Vec<Ports>,
    pub icmp: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Peer<S = Selector> {
    Vms(S),
    Addresses { cidr: IpNet, except: Vec<IpNet> },
}

pub(super) const INGRESS_KEYS: Table =
    &[field("from", List(&Map(&[PEER_KEYS])), "Who may connect. The default is anyone.")];
pub(super) const EGRESS_KEYS: Table =
    &[field("to", List(&Map(&[PEER_KEYS])), "Whom they may connect to. The default is anyone.")];

pub(super) const KEYS: Table = &[
    field(
        "ports",
        List(&Either(&[Integer, Text])),
        "Such as `22`, `53/udp` or `8000-8099`. Without this and `icmp`, everything passes.",
    ),
    field("icmp", Flag, "Allows ICMP and ICMPv6, such as ping."),
];

const PEER_KEYS: Table = &[
    field("selector", Any, "The labels of VMs in the firewall's project. `{}` is every one."),
    field("cidr", Text, "A subnet, or one address."),
    field("except", List(&Text), "The parts of `cidr` that are not meant."),
];

impl<S> Rule<S> {
    pub fn allows_every_protocol(&self) -> bool {
        self.ports.is_empty() && !self.icmp
    }

    pub(super) fn size(&self) -> usize {
        let protocols =
            Protocol::ALL.iter().filter(|protocol| self.ports.iter().any(|own| own.protocol == **protocol));
        self.peers.len().max(1) * (protocols.count() + usize::from(self.icmp)).max(1)
    }

    pub fn opens(&self, service: Service) -> bool {
        self.allows_every_protocol()
            || match service {
                Service::Port(protocol, number) => {
                    self.ports.iter().any(|own| own.protocol == protocol && own.range.contains(number))
                }
                Service::Icmp => self.icmp,
            }
    }

    /// Whether the rule holds for a peer. `address` is `None` if it is not known.
    pub fn names(&self, address: Option<IpAddr>, is_member: impl Fn(&S) -> bool) -> bool {
        let is_named = |peer: &Peer<S>| match peer {
            Peer::Vms(group) => is_member(group),
            Peer::Addresses { cidr, except } => address.is_some_and(|address| {
                cidr.contains(&address) && !except.iter().any(|part| part.contains(&address))
            }),
        };
        self.peers.is_empty() || self.peers.iter().any(is_named)
    }

    pub fn groups(&self) -> impl Iterator<Item = &S> {
        self.peers.iter().filter_map(|peer| if let Peer::Vms(group) = peer { Some(group) } else { None })
    }

    pub(super) fn with_groups<T>(&self, mut replace: impl FnMut(&S) -> T) -> Rule<T> {
        let peers = self.peers.iter().map(|peer| match peer {
            Peer::Vms(group) => Peer::Vms(replace(group)),
            Peer::Addresses { cidr, except } => Peer::Addresses { cidr: *cidr, except: except.clone() },
        });
        Rule { peers: peers.collect(), ports: self.ports.clone(), icmp: self.icmp }
    }
}

impl Rule {
    pub(super) fn read(node: &Node, direction: Direction) -> Result<Self> {
        let (what, keys) = match direction {
            Direction::Ingress => ("rule of `ingress`", INGRESS_KEYS),
            Direction::Egress => ("rule of `egress`", EGRESS_KEYS),
        };
        let fields = Fields::of(node, what, &[keys, KEYS])?;
        fields.refuse_blank(direction.peers_key(), "list the peers, or remove the key to allow anyone")?;
        fields.refuse_blank("ports", "list them, or remove the key to allow every port")?;
        fields.refuse_blank("icmp", "write `true`, or remove the key")?;
        let icmp = fields.read("icmp", Node::flag)?;
        let rule = Self {
            peers: fields
                .list(direction.peers_key(), limits::FIREWALL_PEERS)?
                .iter()
                .map(read_peer)
                .collect::<Result<_>>()?,
            ports: fields
                .list("ports", limits::RULE_ITEMS)?
                .iter()
                .map(Node::parse)
                .collect::<Result<_>>()?,
            icmp: icmp.unwrap_or_default(),
        };
        if icmp == Some(false) && rule.ports.is_empty() {
            let message =
                "a rule without `ports` allows everything, ICMP included; list the ports, or remove `icmp`";
            return Err(fields.need("icmp")?.problem(message));
        }
        Ok(rule)
    }

    /// As a request spells it.
    pub fn written(&self, direction: Direction) -> Value {
        let Self { peers, ports, icmp } = self;
        let peer = |peer: &Peer| match peer {
            Peer::Vms(selector) => json!({"selector": selector.plainly()}),
            Peer::Addresses { cidr, except } => {
                Object::new(Secrets::Shown).with("cidr", cidr).with("except", except).into()
            }
        };
        Object::new(Secrets::Shown)
            .with(direction.peers_key(), &Value::from_iter(peers.iter().map(peer)))
            .with("ports", &Value::from_iter(ports.iter().map(Ports::written)))
            .with("icmp", &icmp.then_some(true))
            .into()
    }
}

fn read_peer(node: &Node) -> Result<Peer> {
    const SHAPE: &str = "write `{selector: {KEY: VALUE}}` or `{cidr: SUBNET}`";
    if !node.is_map() {
        return Err(node.problem(format!("a peer is a map; {SHAPE}")));
    }
    let fields = Fields::of(node, "peer", &[PEER_KEYS])?;
    let cidr = match (fields.get("selector"), fields.get("cidr"), fields.get("except")) {
        (Some(selector), None, None) => return read_plain_selector(selector).map(Peer::Vms),
        (None, Some(cidr), _) => cidr.addresses()?,
        (Some(_), Some(cidr), _) => {
            return Err(cidr.problem("a peer has a `selector` or a `cidr`; give each an item of its own"));
        }
        (Some(_), None, Some(except)) => {
            return Err(except.problem("`except` goes with `cidr`; use `matchExpressions` to leave out VMs"));
        }
        (None, None, _) => return Err(node.problem(format!("this peer names nobody; {SHAPE}"))),
    };
    let part = |node: &Node| match node.addresses()? {
        part if cidr.contains(&part) && part != cidr => Ok(part),
        part => {
            Err(node.problem(format!("{part} is not a part of {cidr}; choose a smaller subnet inside it")))
        }
    };
    Ok(Peer::Addresses {
        cidr,
        except: fields.list("except", limits::RULE_ITEMS)?.iter().map(part).collect::<Result<_>>()?,
    })
}
