//! Builds what `get` shows, from the records and the nodes' latest reports.

mod metrics;
mod moves;
mod snapshots;
mod summary;

use std::time::{Duration, SystemTime};

use hostler_api::wire::{Collection, Detail, Phase, TokenView, UserView, View};
use hostler_model::placement::Selector;
use hostler_model::resource::{Kind, Spec};
use hostler_model::value::{Id, Labels, MacAddr, Name, Reference};
use serde_json::Map;

pub use metrics::{Metrics, Tallies};

use crate::liveness::Liveness;
use crate::second_hosts::SecondHosts;
use crate::state::{Cluster, Condition, Node, Request, Resource, Timestamp, Token, User, fields};

pub struct Viewer<'a> {
    pub cluster: &'a Cluster,
    pub liveness: &'a Liveness,
    pub second_hosts: &'a SecondHosts,
    /// Whether failover is paused, which takes a pass over the nodes.
    pub paused: std::cell::OnceCell<bool>,
}

pub fn rfc3339(time: Timestamp) -> String {
    humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_secs(time)).to_string()
}

pub fn token(token: &Token, now: Timestamp) -> TokenView {
    let phase = match token.uses_left {
        Some(0) => "Used",
        _ if token.has_expired(now) => "Expired",
        _ => "Active",
    };
    TokenView {
        id: token.id.clone(),
        phase: phase.to_owned(),
        uses_left: token.uses_left,
        expires_at: token.expires_at.map(rfc3339),
        description: token.description.clone(),
    }
}

pub fn user(user: &User) -> UserView {
    UserView {
        name: user.name.clone(),
        role: user.role,
        created_at: rfc3339(user.created_at),
        expires_at: rfc3339(user.expires_at),
        suspended: user.is_suspended,
    }
}

/// The first `limit` of those whose name comes after `after`, in order. Only those are viewed.
fn page<'a, T>(
    all: impl Iterator<Item = (&'a Name, T)>,
    after: Option<&Name>,
    limit: usize,
    view: impl Fn(T) -> View,
) -> Vec<View> {
    let after = after.map(Name::natural_order);
    let mut keyed: Vec<_> = all
        .map(|(name, item)| (name.natural_order(), item))
        .filter(|(key, _)| Some(key) > after.as_ref())
        .collect();
    if keyed.len() > limit {
        keyed.select_nth_unstable_by(limit, |a, b| a.0.cmp(&b.0));
        keyed.truncate(limit);
    }
    keyed.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    keyed.into_iter().map(|(_, item)| view(item)).collect()
}

impl Viewer<'_> {
    pub fn list(
        &self,
        collection: Collection,
        selector: &Selector,
        after: Option<&Name>,
        limit: usize,
    ) -> Vec<View> {
        let cluster = self.cluster;
        match collection {
            Collection::Resources(kind) => {
                let matching = cluster.of_kind(kind).filter(|found| selector.matches(&found.labels));
                page(matching.map(|found| (&found.name, found)), after, limit, |found| self.resource(found))
            }
            Collection::Nodes => {
                let matching = cluster.nodes().filter(|node| selector.matches(&node.labels));
                page(matching.map(|node| (&node.name, node)), after, limit, |node| self.node(node))
            }
            Collection::Requests if !selector.matches(&Labels::new()) => Vec::new(),
            Collection::Requests => {
                page(cluster.requests().map(|request| (&request.id, request)), after, limit, |request| {
                    self.request(request)
                })
            }
        }
    }

    pub fn get(&self, collection: Collection, name: &Name) -> Option<View> {
        let reference = Reference::from(name.clone());
        match collection {
            Collection::Resources(kind) => {
                let resource = self.cluster.find(kind, &reference)?;
                let mut view = self.resource(resource);
                if let Detail::Vm { failover, .. } = &mut view.detail {
                    *failover = self.cluster.failover(resource);
                }
                Some(view)
            }
            Collection::Nodes => self.cluster.find_node(&reference).map(|node| self.node(node)),
            Collection::Requests => self.cluster.request(name).map(|request| self.request(request)),
        }
    }

    fn name_of(&self, id: Id) -> Name {
        self.cluster.resource(id).map_or_else(|| id.into(), |resource| resource.name.clone())
    }

    pub fn resource(&self, resource: &Resource) -> View {
        let summary = self.summary(resource);
        View {
            id: resource.id.to_string(),
            name: resource.name.clone(),
            r#type: resource.spec.r#type().to_string(),
            labels: resource.labels.clone(),
            phase: summary.phase,
            message: summary.message,
            settled: summary.settled,
            current: summary.current,
            request: Some(resource.owner.clone()),
            created_at: rfc3339(resource.created_at),
            transit: self.transit(resource),
            last_move_failure: resource
                .last_move_failure
                .as_ref()
                .map(|last_move_failure| last_move_failure.why.clone()),
            detail: self.detail(resource),
            spec: fields(resource, |id| self.name_of(id), |_| None),
        }
    }

    fn detail(&self, resource: &Resource) -> Detail {
        let node = resource.node.and_then(|id| self.cluster.node(id)).map(|node| node.name.clone());
        let vm = || self.cluster.users_of(resource.id).next().map(|vm| vm.name.clone());
        match &resource.spec {
            Spec::Vm(vm) => {
                let nics = vm.nics.iter().filter_map(|id| self.cluster.resource(*id));
                let attached =
                    nics.filter(|nic| nic.nic().is_some_and(|nic| nic.status == Default::default()));
                let addresses = attached.flat_map(Resource::addresses).copied().collect();
                Detail::Vm {
                    node,
                    addresses,
                    vcpus: vm.vcpus,
                    memory: vm.memory,
                    pending: self.pending(resource),
                    failover: None,
                }
            }
            Spec::Volume(volume) => Detail::Volume {
                node: node.filter(|_| resource.is_local()),
                share: volume.share.map(|share| self.name_of(share)),
                vm: vm(),
                size: volume.size,
                snapshots: resource
                    .snapshots
                    .iter()
                    .flat_map(|own| &own.all)
                    .map(|one| one.name.clone())
                    .collect(),
            },
            Spec::Nic(nic) => Detail::Nic {
                node,
                vm: vm(),
                network: self.name_of(nic.network),
                addresses: resource.addresses().to_vec(),
                hw_addr: resource.lease.as_ref().map_or(MacAddr([0; 6]), |lease| lease.mac),
            },
            Spec::Network(network) => Detail::Network {
                segment: network.segment.to_string(),
                subnets: network.subnets.iter().map(|subnet| subnet.cidr.to_string()).collect(),
                mtu: self.cluster.mtu(network),
                nics: self.cluster.users_of(resource.id).count(),
            },
            Spec::Share(share) => {
                let able = self.cluster.nodes().filter(|node| node.facts.shares.contains(&resource.id));
                let mut nodes: Vec<_> = able.map(|node| node.name.clone()).collect();
                nodes.sort_by_cached_key(Name::natural_order);
                Detail::Share { source: share.source.to_string(), nodes }
            }
        }
    }

    pub fn node(&self, node: &Node) -> View {
        let drain = self.drain(node);
        let phase = node.phase();
        let of_condition = match &node.condition {
            Condition::Ready => drain.as_ref().map(moves::drain_message),
            Condition::NotReady(why) => Some(why.clone()),
            Condition::Unreachable if self.is_paused() => {
                Some(format!("its agent is not reporting; {}", moves::PAUSED))
            }
            Condition::Unreachable => Some("its agent is not reporting".to_owned()),
        };
        let message =
            Vec::from_iter(of_condition.into_iter().chain(self.second_hosts.message(node))).join("; ");
        View {
            id: node.id.to_string(),
            name: node.name.clone(),
            r#type: "node".to_owned(),
            labels: node.labels.clone(),
            phase,
            message,
            settled: phase == Phase::Ready,
            current: self.liveness.report(node.id).is_some(),
            request: None,
            created_at: rfc3339(node.created_at),
            transit: None,
            last_move_failure: None,
            detail: Detail::Node {
                taints: node.taints.iter().cloned().chain(node.automatic_taint()).collect(),
                drain,
                unschedulable: node.unschedulable,
                second_hosts: self.second_hosts.count(node.id),
                reserved: self.cluster.reserved(node.id),
                vms: self.cluster.on_node(node.id).filter(|resource| resource.kind() == Kind::Vm).count(),
                facts: Box::new(node.facts.clone()),
            },
            spec: Map::new(),
        }
    }

    fn request(&self, request: &Request) -> View {
        let mut owned: Vec<_> = self.cluster.owned_by(&request.id).collect();
        owned.sort_by_cached_key(|resource| (resource.kind(), resource.name.natural_order()));
        let summaries: Vec<_> = owned.iter().map(|resource| self.summary(resource)).collect();
        let failed = owned.iter().zip(&summaries).find(|(_, summary)| summary.phase == Phase::Failed);
        let (phase, message) = match (&request.waiting, failed) {
            _ if owned.iter().all(|resource| resource.deleting) => (Phase::Deleting, String::new()),
            (Some(why), _) => (Phase::Pending, why.clone()),
            (None, Some((resource, summary))) => (Phase::Failed, format!("{resource}: {}", summary.message)),
            (None, None) => (Phase::Placed, String::new()),
        };
        View {
            id: request.id.to_string(),
            name: request.id.clone(),
            r#type: "request".to_owned(),
            labels: Labels::new(),
            phase,
            message,
            settled: summaries.iter().all(|summary| summary.settled),
            current: summaries.iter().all(|summary| summary.current),
            request: None,
            created_at: rfc3339(request.created_at),
            transit: None,
            last_move_failure: None,
            detail: Detail::Request {
                annotations: Box::new(request.annotations.clone()),
                resources: owned
                    .iter()
                    .map(|resource| format!("{}/{}", resource.kind(), resource.name))
                    .collect(),
            },
            spec: Map::new(),
        }
    }
}
