//! Builds what `get` shows, from the records and the nodes' latest reports. A view is always for one caller, and shows
//! only what that caller may see.

mod backups;
mod metrics;
mod moves;
mod snapshots;
mod summary;
mod trash;

use std::time::{Duration, SystemTime};

use hostler_api::wire::{ApiError, Collection, Detail, GivenHardware, Phase, TokenView, UserView, View};
use hostler_model::fields::Secrets;
use hostler_model::kinds::Kind;
use hostler_model::node::{Condition, Facts};
use hostler_model::placement::Selector;
use hostler_model::value::{Id, Labels, MacAddr, Name, Reference};
use serde_json::Map;

pub use metrics::{Metrics, Tallies};

use crate::authorize::{Attempt, Caller, Object, authorize};
use crate::clock::Timestamp;
use crate::kinds::{AdoptionStage, Body};
use crate::moves::failover_outlook;
use crate::outcome::not_found;
use crate::records::{Node, Records, Request, Resource, Token, User};
use crate::reports::{Liveness, SecondHosts};

pub struct Viewer<'a> {
    pub caller: &'a Caller,
    pub records: &'a Records,
    pub liveness: &'a Liveness,
    pub second_hosts: &'a SecondHosts,
    /// Whether failover is paused, which takes a pass over the nodes.
    pub paused: std::cell::OnceCell<bool>,
    /// When each backup policy should last have run.
    pub deadlines: std::cell::OnceCell<Vec<(Id, Timestamp)>>,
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
    pub fn may_see(&self, object: Object<'_>) -> bool {
        authorize(self.caller, Attempt::See(object)).is_ok()
    }

    /// A resource by its name or id. One that the caller may not see is reported as missing.
    pub fn need(&self, kind: Kind, name: &Reference) -> Result<&Resource, ApiError> {
        let found = self.records.find(kind, name).filter(|found| self.may_see(Object::Resource(found)));
        found.ok_or_else(|| not_found(Collection::Resources(kind), name))
    }

    /// The view of the resource or the node with this id.
    pub fn by_id(&self, id: Id) -> Option<View> {
        match (self.records.resource(id), self.records.node(id)) {
            (Some(resource), _) => self.may_see(Object::Resource(resource)).then(|| self.resource(resource)),
            (None, node) => node.filter(|node| self.may_see(Object::Node(node))).map(|node| self.node(node)),
        }
    }

    pub fn list(
        &self,
        collection: Collection,
        selector: &Selector,
        after: Option<&Name>,
        limit: usize,
    ) -> Vec<View> {
        let records = self.records;
        match collection {
            Collection::Resources(kind) => {
                let matching = records
                    .of_kind(kind)
                    .filter(|found| selector.matches(&found.labels) && self.may_see(Object::Resource(found)));
                page(matching.map(|found| (&found.name, found)), after, limit, |found| self.resource(found))
            }
            Collection::Nodes => {
                let matching = records
                    .nodes()
                    .filter(|node| selector.matches(&node.labels) && self.may_see(Object::Node(node)));
                page(matching.map(|node| (&node.name, node)), after, limit, |node| self.node(node))
            }
            Collection::Requests if !selector.matches(&Labels::new()) => Vec::new(),
            Collection::Requests => {
                let visible = records.requests().filter(|request| self.may_see(Object::Request(request)));
                page(visible.map(|request| (&request.id, request)), after, limit, |request| {
                    self.request(request)
                })
            }
        }
    }

    pub fn get(&self, collection: Collection, name: &Name) -> Result<View, ApiError> {
        let reference = Reference::from(name.clone());
        let view = match collection {
            Collection::Resources(kind) => self.need(kind, &reference).ok().map(|resource| {
                let mut view = self.resource(resource);
                if let Detail::Vm { failover, .. } = &mut view.detail {
                    *failover = failover_outlook(self.records, resource);
                }
                view
            }),
            Collection::Nodes => {
                let node = self.records.find_node(&reference);
                node.filter(|node| self.may_see(Object::Node(node))).map(|node| self.node(node))
            }
            Collection::Requests => {
                let request = self.records.request(name);
                request
                    .filter(|request| self.may_see(Object::Request(request)))
                    .map(|request| self.request(request))
            }
        };
        view.ok_or_else(|| not_found(collection, name))
    }

    fn name_of(&self, id: Id) -> Name {
        self.records.resource(id).map_or_else(|| id.into(), |resource| resource.name.clone())
    }

    fn resource(&self, resource: &Resource) -> View {
        let summary = self.summary(resource);
        View {
            id: resource.id.to_string(),
            name: resource.name.clone(),
            r#type: resource.spec().r#type().to_string(),
            labels: resource.labels.clone(),
            phase: summary.phase,
            message: summary.message,
            settled: summary.settled,
            current: summary.current,
            request: Some(resource.owner.clone()),
            created_at: rfc3339(resource.created_at),
            transit: self.transit(resource),
            last_move_failure: resource
                .last_move_failure()
                .map(|last_move_failure| last_move_failure.why.clone()),
            detail: self.detail(resource),
            spec: resource.written_spec(|id| self.name_of(id), Secrets::Omitted),
        }
    }

    fn detail(&self, resource: &Resource) -> Detail {
        let node = resource.node.and_then(|id| self.records.node(id)).map(|node| node.name.clone());
        let vm = || self.records.users_of(resource.id).next().map(|vm| vm.name.clone());
        let guest_addresses =
            |nic: &Resource| self.guest_of(nic).map(|guest| guest.addresses.clone()).unwrap_or_default();
        match &resource.body {
            Body::Repository(repository, state) => self.repository_detail(repository, state),
            Body::BackupPolicy(policy, state) => self.policy_detail(policy, state),
            Body::Vm(vm, state) => {
                let nics = || vm.nics.iter().filter_map(|id| self.records.resource(*id));
                let attached =
                    || nics().filter(|nic| nic.nic().is_some_and(|nic| nic.status == Default::default()));
                let (cpu_model, cpu_features) = state.cpu(vm);
                Detail::Vm {
                    hardware: node.as_ref().map(|_| GivenHardware {
                        version: state.version.0,
                        machine: state.machine.clone(),
                        cpu_model: cpu_model.to_owned(),
                        cpu_features: cpu_features.to_vec(),
                    }),
                    node,
                    addresses: attached().flat_map(Resource::addresses).copied().collect(),
                    guest_addresses: attached().flat_map(guest_addresses).collect(),
                    guest_agent: self.guest_of(resource).is_some_and(|guest| guest.has_agent),
                    adoption_failure: resource.adoption().and_then(AdoptionStage::failure).map(str::to_owned),
                    vcpus: vm.hardware.vcpus,
                    memory: vm.hardware.memory,
                    pending: self.pending(resource),
                    failover: None,
                    backups: self.backups_of(resource).into_iter().map(|standing| standing.view).collect(),
                }
            }
            Body::Volume(volume, state) => Detail::Volume {
                move_failure: state.move_failure.clone(),
                node: node.filter(|_| resource.is_local()),
                share: volume.location.share().map(|share| self.name_of(share)),
                vm: vm(),
                size: volume.size,
                snapshots: resource
                    .snapshots()
                    .iter()
                    .flat_map(|own| &own.all)
                    .map(|one| one.name.clone())
                    .collect(),
            },
            Body::Nic(nic, _) => Detail::Nic {
                node,
                vm: vm(),
                network: self.name_of(nic.network),
                addresses: resource.addresses().to_vec(),
                guest_addresses: guest_addresses(resource),
                hw_addr: resource.lease().map_or(MacAddr([0; 6]), |lease| lease.mac),
            },
            Body::Network(network) => Detail::Network {
                segment: network.segment.to_string(),
                subnets: network.subnets.iter().map(|subnet| subnet.cidr.to_string()).collect(),
                mtu: self.records.mtu(network),
                nics: self.records.users_of(resource.id).count(),
            },
            Body::Share(share, _) => {
                let able = self.records.nodes().filter(|node| node.facts.shares.contains(&resource.id));
                let mut nodes: Vec<_> = able.map(|node| node.name.clone()).collect();
                nodes.sort_by_cached_key(Name::natural_order);
                Detail::Share { source: share.source.to_string(), nodes }
            }
        }
    }

    fn node(&self, node: &Node) -> View {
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
                reserved: self.records.reserved(node.id),
                vms: self.records.on_node(node.id).filter(|resource| resource.kind() == Kind::Vm).count(),
                facts: Box::new(Facts::clone(&node.facts)),
            },
            spec: Map::new(),
        }
    }

    fn request(&self, request: &Request) -> View {
        let mut owned: Vec<_> = self.records.owned_by(&request.id).collect();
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
                resources: owned.iter().map(|resource| resource.path()).collect(),
            },
            spec: Map::new(),
        }
    }
}
