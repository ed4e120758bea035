//! The cluster in numbers. They are gathered on the view thread, some resources at a time, and turned into text on another.

mod text;

use std::collections::{BTreeMap, BTreeSet};

use hostler_api::wire::{Dropped, HostUsage, Phase, VmUsage};
use hostler_model::kinds::project::Measure;
use hostler_model::kinds::{Kind, SpecRef};
use hostler_model::node::{Capacity, Space};
use hostler_model::value::{Id, Name, ProjectName};

use super::Viewer;
use crate::authorize::Object;
use crate::records::{Resource, Stage};

/// What has been counted since the scheduler started.
#[derive(Clone, Debug, Default)]
pub struct Tallies {
    /// The number of moves, by cause and by whether they succeeded.
    pub moves: BTreeMap<(&'static str, bool), u64>,
    pub failed_commits: u64,
}

#[derive(Debug)]
struct NodeRow {
    name: Name,
    phase: Phase,
    is_cordoned: bool,
    capacity: Capacity,
    reserved: Capacity,
    failures: Option<u64>,
    second_hosts: usize,
    scheduler: Option<hostler_api::wire::SchedulerView>,
    host: Option<HostUsage>,
    disk: Option<Space>,
    is_disk_nearly_full: bool,
}

#[derive(Debug)]
struct VmRow {
    name: Name,
    project: ProjectName,
    node: Option<Name>,
    phase: Phase,
    needs: Capacity,
    is_pending: bool,
    has_guest_agent: bool,
    panics: u32,
    usage: Option<VmUsage>,
    dropped: Option<Dropped>,
}

#[derive(Debug)]
struct VolumeRow {
    name: Name,
    project: ProjectName,
    size: u64,
    used: Option<u64>,
}

#[derive(Debug)]
struct ShareRow {
    name: Name,
    space: Option<Space>,
    is_nearly_full: bool,
}

/// A VM's backups to one repository.
#[derive(Debug)]
struct BackupRow {
    vm: Name,
    project: ProjectName,
    repository: Name,
    created_at: Option<u64>,
    has_failed: bool,
    is_overdue: bool,
}

#[derive(Debug)]
struct RepositoryRow {
    name: Name,
    damaged: u64,
    has_trouble: bool,
    verified_at: Option<u64>,
    running: u64,
}

#[derive(Debug)]
struct QuotaRow {
    project: ProjectName,
    measure: Measure,
    used: u64,
    limit: Option<u64>,
}

/// What is about no one project, and so is kept from a confined caller.
#[derive(Debug)]
struct OfCluster {
    nodes: Vec<NodeRow>,
    repositories: Vec<RepositoryRow>,
    moving: [(&'static str, usize); 2],
    is_paused: bool,
    tallies: Tallies,
    /// The kind, the name, and when it ends.
    certificates: Vec<(&'static str, String, u64)>,
}

#[derive(Debug)]
pub struct Metrics {
    vms: Vec<VmRow>,
    volumes: Vec<VolumeRow>,
    shares: Vec<ShareRow>,
    backups: Vec<BackupRow>,
    quotas: Vec<QuotaRow>,
    failed: Vec<(Kind, usize)>,
    queued_jobs: usize,
    waiting: usize,
    trashed: usize,
    cluster: Option<OfCluster>,
}

impl Metrics {
    /// Adds the scheduler's own certificates, each with when it ends.
    pub fn add_certificates(&mut self, ends: impl IntoIterator<Item = (&'static str, u64)>) {
        if let Some(cluster) = &mut self.cluster {
            cluster.certificates.extend(ends.into_iter().map(|(kind, end)| (kind, kind.to_owned(), end)));
        }
    }
}

/// Each VM has a series of its own, and a NIC fails only with its VM.
const COUNTED_WHEN_FAILED: [Kind; 5] =
    [Kind::Volume, Kind::Network, Kind::Firewall, Kind::Repository, Kind::Share];

impl Viewer<'_> {
    /// Returns the metrics without those of resources, and the resources that [`Self::add_metrics`] is then to be given.
    pub fn begin_metrics(&self, tallies: &Tallies) -> (Metrics, Vec<Id>) {
        let records = self.records;
        let is_visible = |project| self.may_see(Object::Of(project));
        let stated = records.of_kind(Kind::Project).map(|project| ProjectName::of(&project.name));
        let projects: BTreeSet<_> = stated.chain([ProjectName::default()]).collect();
        let quotas = projects.iter().filter(|project| is_visible(Some(project))).flat_map(|project| {
            Measure::ALL.iter().map(|&measure| QuotaRow {
                project: project.clone(),
                measure,
                used: records.charged(project).of(measure),
                limit: records.project(project).quota.0.get(&measure).copied(),
            })
        });
        let metrics = Metrics {
            vms: Vec::new(),
            volumes: Vec::new(),
            shares: Vec::new(),
            backups: Vec::new(),
            quotas: quotas.collect(),
            failed: COUNTED_WHEN_FAILED.map(|kind| (kind, 0)).into(),
            queued_jobs: records.queued_jobs().filter(|job| is_visible(records.project_of_job(job))).count(),
            waiting: records.queue().iter().filter(|(_, id)| is_visible(Some(&id.project))).count(),
            trashed: records.trash().filter(|trashed| is_visible(Some(trashed.volume.project()))).count(),
            cluster: is_visible(None).then(|| self.metrics_of_cluster(tallies)),
        };
        let kinds = COUNTED_WHEN_FAILED.into_iter().chain([Kind::Vm]);
        (metrics, kinds.flat_map(|kind| records.ids_of_kind(kind)).collect())
    }

    pub fn add_metrics(&self, metrics: &mut Metrics, resources: &[Id]) {
        let visible =
            self.records.all(resources.iter().copied()).filter(|own| self.may_see(Object::Resource(own)));
        for resource in visible {
            let (name, project) = (resource.name.clone(), resource.project().clone());
            let phase = self.summary(resource).phase;
            for (_, count) in metrics.failed.iter_mut().filter(|(kind, _)| *kind == resource.kind()) {
                *count += usize::from(phase == Phase::Failed);
            }
            match resource.spec() {
                SpecRef::Vm(_) => self.add_metrics_of_vm(metrics, resource, phase),
                SpecRef::Volume(volume) => {
                    metrics.volumes.push(VolumeRow {
                        name,
                        project,
                        size: volume.size.0,
                        used: self.used_by(resource),
                    });
                }
                SpecRef::Share(_) => {
                    let (space, is_nearly_full) = (self.space_of(resource), self.is_nearly_full(resource));
                    metrics.shares.push(ShareRow { name, space, is_nearly_full });
                }
                _ => {}
            }
        }
    }

    fn add_metrics_of_vm(&self, metrics: &mut Metrics, vm: &Resource, phase: Phase) {
        metrics.vms.push(VmRow {
            name: vm.name.clone(),
            project: vm.project().clone(),
            has_guest_agent: self.guest_of(vm).is_some_and(|guest| guest.has_agent),
            panics: self.guest_of(vm).map_or(0, |guest| guest.panics),
            node: vm.node.and_then(|node| self.records.node(node)).map(|node| node.name.clone()),
            phase,
            needs: vm.needs(),
            is_pending: !self.pending(vm).is_empty(),
            dropped: self.dropped_at(vm),
            usage: vm.node.and_then(|node| self.reports.usage(node)?.of_vm(vm.id)),
        });
        metrics.backups.extend(self.backups_of(vm).into_iter().map(|standing| BackupRow {
            vm: vm.name.clone(),
            project: vm.project().clone(),
            repository: standing.view.repository,
            created_at: standing.created_at,
            has_failed: standing.view.failure.is_some(),
            is_overdue: standing.view.overdue,
        }));
    }

    fn metrics_of_cluster(&self, tallies: &Tallies) -> OfCluster {
        let records = self.records;
        let nodes = records.nodes().map(|node| NodeRow {
            name: node.name.clone(),
            phase: node.phase(),
            is_cordoned: node.unschedulable,
            capacity: node.facts.capacity,
            reserved: records.used(node),
            second_hosts: self.second_hosts.count(node.id),
            scheduler: self.scheduler_on(node),
            failures: self.reports.usage(node.id).map(|usage| usage.failures),
            host: self.reports.usage(node.id).and_then(|usage| usage.host),
            disk: self.disk_of(node),
            is_disk_nearly_full: node.facts.is_disk_nearly_full,
        });
        let repositories = records.of_kind(Kind::Repository).filter_map(|resource| {
            let (_, state) = resource.repository()?;
            Some(RepositoryRow {
                name: resource.name.clone(),
                damaged: state.damaged.len() as u64,
                has_trouble: state.trouble.is_some(),
                verified_at: state.verified_at,
                running: records.given_jobs_of(resource.id).count() as u64,
            })
        });
        let open = records.moves().filter(|migration| migration.stage.is_open()).count();
        let queued = records.moves().filter(|migration| migration.stage == Stage::Queued).count();
        let of_nodes = records.nodes().filter_map(|node| {
            Some(("node", node.name.to_string(), self.reports.of(node.id).certificate_expiry?))
        });
        let of_users = records.users().map(|user| ("user", user.name.to_string(), user.expires_at));
        let of_tokens = records
            .api_tokens()
            .map(|(user, token)| ("api-token", format!("{}/{}", user.name, token.id), token.expires_at));
        OfCluster {
            nodes: nodes.collect(),
            repositories: repositories.collect(),
            moving: [("queued", queued), ("active", open - queued)],
            is_paused: self.is_paused(),
            tallies: tallies.clone(),
            certificates: of_nodes.chain(of_users).chain(of_tokens).collect(),
        }
    }
}
