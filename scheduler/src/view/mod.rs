//! Builds what `get` shows, from the records and the nodes' latest reports. A view is always for one caller, and shows
//! only what that caller may see.

mod backups;
mod control_plane;
mod events;
mod export;
mod firewalls;
mod lists;
mod metrics;
mod moves;
mod nodes;
mod reachability;
mod snapshots;
mod summary;
mod trash;
mod usage;

use std::time::{Duration, SystemTime};

use hostler_api::wire::{ApiTokenView, Detail, GivenHardware, Means, Phase, TokenView, UserView, View};
use hostler_model::fields::Secrets;
use hostler_model::kinds::Kind;
use hostler_model::value::{Id, Labels, MacAddr, Name, ProjectName};
use serde_json::Map;

pub use lists::{Member, Subject};
pub use metrics::{Metrics, Tallies};

use crate::authorize::{Caller, Object};
use crate::clock::Timestamp;
use crate::kinds::{AdoptionStage, Body};
use crate::records::{ApiToken, Records, Request, Resource, Token, User};
use crate::reports::{Reports, SecondHosts};

pub struct Viewer<'a> {
    pub caller: &'a Caller,
    pub records: &'a Records,
    reports: &'a Reports,
    second_hosts: &'a SecondHosts,
    /// Whether failover is paused, which takes a pass over the nodes.
    paused: std::cell::OnceCell<bool>,
    /// When each backup policy should last have run.
    deadlines: std::cell::OnceCell<Vec<(Id, Timestamp)>>,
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

pub fn user(user: &User, now: Timestamp) -> UserView {
    let means = [
        (Means::Certificate, user.key.is_some()),
        (Means::Password, user.password_hash.is_some()),
        (Means::Invitation, user.invitation.as_ref().is_some_and(|own| now < own.expires_at)),
        (Means::Provider, user.provider_identity.is_some()),
    ];
    UserView {
        name: user.name.clone(),
        role: user.role,
        project: user.project.clone(),
        created_at: rfc3339(user.created_at),
        expires_at: rfc3339(user.expires_at),
        suspended: user.is_suspended,
        signs_in_with: means.into_iter().filter(|(_, has)| *has).map(|(means, _)| means).collect(),
    }
}

pub fn api_token(user: &User, token: &ApiToken, now: Timestamp) -> ApiTokenView {
    ApiTokenView {
        id: token.id.clone(),
        user: user.name.clone(),
        created_at: rfc3339(token.created_at),
        expires_at: rfc3339(token.expires_at),
        expired: token.expires_at <= now,
        description: token.description.clone(),
    }
}

impl<'a> Viewer<'a> {
    pub fn new(
        caller: &'a Caller,
        records: &'a Records,
        reports: &'a Reports,
        second_hosts: &'a SecondHosts,
    ) -> Self {
        Self {
            caller,
            records,
            reports,
            second_hosts,
            paused: Default::default(),
            deadlines: Default::default(),
        }
    }

    fn name_of(&self, id: Id) -> Name {
        self.records.resource(id).map_or_else(|| id.into(), |resource| resource.name.clone())
    }

    fn resource(&self, resource: &Resource) -> View {
        let summary = self.summary(resource);
        // The request of what a project has been granted is not that project's.
        let is_own = self.may_see(Object::Of(Some(resource.project())));
        let mut spec = resource.written_spec(|id| self.name_of(id), Secrets::Omitted);
        spec.retain(|_, _| is_own || resource.kind() != Kind::Repository);
        View {
            id: resource.id.to_string(),
            name: resource.name.clone(),
            project: (!resource.kind().is_of_cluster()).then(|| resource.project().clone()),
            r#type: resource.spec().r#type().to_string(),
            labels: (*resource.labels).clone(),
            phase: summary.phase,
            message: summary.message,
            settled: summary.settled,
            current: summary.current,
            request: is_own.then(|| resource.owner.name.clone()),
            created_at: rfc3339(resource.created_at),
            transit: self.transit(resource),
            last_move_failure: resource
                .last_move_failure()
                .map(|last_move_failure| last_move_failure.why.clone()),
            detail: self.detail(resource),
            spec,
        }
    }

    fn project_detail(&self, name: &ProjectName) -> Detail {
        Detail::Project {
            used: self.records.charged(name).amounts(),
            quota: self.records.project(name).quota.0.clone(),
        }
    }

    fn unstated_project(&self, name: &ProjectName) -> View {
        let requests = self.records.requests().filter(|request| request.id.project == *name);
        let oldest = requests
            .map(|request| request.created_at)
            .chain(self.records.nodes().map(|node| node.created_at))
            .min();
        let message =
            if name.is_default() { "" } else { "a restore has found it on the nodes; apply it again" };
        View {
            id: name.to_string(),
            name: name.to_name(),
            project: None,
            r#type: Kind::Project.to_string(),
            labels: Labels::new(),
            phase: Phase::Ready,
            message: message.to_owned(),
            settled: true,
            current: true,
            request: None,
            created_at: rfc3339(oldest.unwrap_or_default()),
            transit: None,
            last_move_failure: None,
            detail: self.project_detail(name),
            spec: Map::new(),
        }
    }

    fn detail(&self, resource: &Resource) -> Detail {
        let node = resource.node.and_then(|id| self.records.node(id)).map(|node| node.name.clone());
        let vm = || self.records.users_of(resource.id).next().map(|vm| vm.name.clone());
        let guest_addresses =
            |nic: &Resource| self.guest_of(nic).map(|guest| guest.addresses.clone()).unwrap_or_default();
        match &resource.body {
            Body::Project(_) => self.project_detail(&ProjectName::of(&resource.name)),
            Body::Repository(repository, state) => self.repository_detail(repository, state),
            Body::BackupPolicy(policy, state) => self.policy_detail(resource, policy, state),
            Body::Firewall(firewall) => self.firewall_detail(resource, firewall),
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
                    firewalls: firewalls::sorted_names(self.records.firewalls_of(resource)),
                    dropped: None,
                    backups: self.backups_of(resource).into_iter().map(|standing| standing.view).collect(),
                }
            }
            Body::Volume(volume, state) => Detail::Volume {
                move_failure: state.move_failure.as_deref().map(str::to_owned),
                node: node.filter(|_| resource.is_local()),
                share: volume.location.share().map(|share| self.name_of(share)),
                vm: vm(),
                size: volume.size,
                used_bytes: self.used_by(resource),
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
                nics: match self.caller.is_confined() {
                    true => self.records.users_of(resource.id).filter(|nic| self.is_listed(nic)).count(),
                    false => self.records.count_users(resource.id),
                },
            },
            Body::Share(share, _) => {
                let able = self.records.nodes().filter(|node| {
                    node.facts.shares.contains(&resource.id) && self.may_see(Object::Node(node))
                });
                let mut nodes: Vec<_> = able.map(|node| node.name.clone()).collect();
                nodes.sort_by_cached_key(Name::natural_order);
                Detail::Share { source: share.source.to_string(), space: self.space_of(resource), nodes }
            }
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
            name: request.id.name.clone(),
            project: Some(request.id.project.clone()),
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
