//! The cluster in numbers. They are gathered on the state thread, and turned into text on another.

use std::collections::BTreeMap;

use hostler_api::wire::{Phase, VmUsage};
use hostler_model::kinds::Kind;
use hostler_model::node::Capacity;
use hostler_model::value::Name;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::registry::Registry;

use super::Viewer;
use crate::authorize::Object;
use crate::records::Stage;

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
}

#[derive(Debug)]
struct VmRow {
    name: Name,
    node: Option<Name>,
    phase: Phase,
    needs: Capacity,
    is_pending: bool,
    has_guest_agent: bool,
    panics: u32,
    usage: Option<VmUsage>,
}

/// A VM's backups to one repository.
#[derive(Debug)]
struct BackupRow {
    vm: Name,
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
pub struct Metrics {
    backups: Vec<BackupRow>,
    repositories: Vec<RepositoryRow>,
    queued_jobs: usize,
    nodes: Vec<NodeRow>,
    vms: Vec<VmRow>,
    failed: Vec<(Kind, usize)>,
    waiting: usize,
    trashed: usize,
    moving: [(&'static str, usize); 2],
    is_paused: bool,
    tallies: Tallies,
    /// The kind, the name, and when it ends.
    pub certificates: Vec<(&'static str, String, u64)>,
}

impl Viewer<'_> {
    pub fn metrics(&self, tallies: &Tallies) -> Metrics {
        let records = self.records;
        let usage: foldhash::HashMap<_, _> = records
            .nodes()
            .filter_map(|node| Some((node.id, self.liveness.usage(node.id)?)))
            .flat_map(|(node, usage)| usage.vms.iter().map(move |(vm, used)| ((node, *vm), *used)))
            .collect();
        let nodes = records.nodes().filter(|node| self.may_see(Object::Node(node))).map(|node| NodeRow {
            name: node.name.clone(),
            phase: node.phase(),
            is_cordoned: node.unschedulable,
            capacity: node.facts.capacity,
            reserved: records.used(node),
            second_hosts: self.second_hosts.count(node.id),
            failures: self.liveness.usage(node.id).map(|usage| usage.failures),
        });
        let visible =
            |kind| records.of_kind(kind).filter(|resource| self.may_see(Object::Resource(resource)));
        let vms = visible(Kind::Vm).map(|vm| VmRow {
            name: vm.name.clone(),
            has_guest_agent: self.guest_of(vm).is_some_and(|guest| guest.has_agent),
            panics: self.guest_of(vm).map_or(0, |guest| guest.panics),
            node: vm.node.and_then(|node| records.node(node)).map(|node| node.name.clone()),
            phase: self.summary(vm).phase,
            needs: vm.needs(),
            is_pending: !self.pending(vm).is_empty(),
            usage: vm.node.and_then(|node| usage.get(&(node, vm.id)).copied()),
        });
        let failed = |kind| {
            (kind, visible(kind).filter(|resource| self.summary(resource).phase == Phase::Failed).count())
        };
        // Each VM has a series of its own, and a NIC fails only with its VM.
        let counted =
            Kind::ALL.iter().rev().filter(|kind| !matches!(kind, Kind::Vm | Kind::Nic | Kind::BackupPolicy));
        let queued = records.moves().filter(|migration| migration.stage == Stage::Queued).count();
        let of_nodes = records.nodes().filter_map(|node| {
            Some(("node", node.name.to_string(), self.liveness.certificate_expiry(node.id)?))
        });
        let backups = visible(Kind::Vm).flat_map(|vm| {
            self.backups_of(vm).into_iter().map(|standing| BackupRow {
                vm: vm.name.clone(),
                repository: standing.view.repository,
                created_at: standing.created_at,
                has_failed: standing.view.failure.is_some(),
                is_overdue: standing.view.overdue,
            })
        });
        let repositories = visible(Kind::Repository).filter_map(|resource| {
            let (_, state) = resource.repository()?;
            Some(RepositoryRow {
                name: resource.name.clone(),
                damaged: state.damaged.len() as u64,
                has_trouble: state.trouble.is_some(),
                verified_at: state.verified_at,
                running: records.given_jobs_of(resource.id).count() as u64,
            })
        });
        Metrics {
            backups: backups.collect(),
            repositories: repositories.collect(),
            queued_jobs: records.queued_jobs().count(),
            nodes: nodes.collect(),
            vms: vms.collect(),
            failed: counted.map(|kind| failed(*kind)).collect(),
            waiting: records.requests().filter(|request| request.waiting.is_some()).count(),
            trashed: records
                .trash()
                .filter(|trashed| self.may_see(Object::Resource(&trashed.volume)))
                .count(),
            moving: [
                ("queued", queued),
                ("active", records.moves().filter(|migration| migration.stage.is_open()).count() - queued),
            ],
            is_paused: self.is_paused(),
            tallies: tallies.clone(),
            certificates: of_nodes
                .chain(records.users().map(|user| ("user", user.name.to_string(), user.expires_at)))
                .collect(),
        }
    }
}

type Sample = (Vec<(&'static str, String)>, f64);

fn label(name: &'static str, value: impl std::fmt::Display) -> (&'static str, String) {
    (name, value.to_string())
}

fn family(
    encoder: &mut DescriptorEncoder<'_>,
    kind: MetricType,
    name: &str,
    help: &str,
    samples: impl IntoIterator<Item = Sample>,
) -> std::fmt::Result {
    let mut family = encoder.encode_descriptor(name, help, None, kind)?;
    samples.into_iter().try_for_each(|(labels, value)| match kind {
        _ if labels.is_empty() && matches!(kind, Counter) => {
            family.encode_counter::<NoLabelSet, _, u64>(&value, None)
        }
        _ if labels.is_empty() => family.encode_gauge(&value),
        Counter => family.encode_family(&labels)?.encode_counter::<NoLabelSet, _, u64>(&value, None),
        _ => family.encode_family(&labels)?.encode_gauge(&value),
    })
}

type Column<Row> = (MetricType, &'static str, &'static str, fn(&Row) -> Option<u64>);

const OF_NODES: &[Column<NodeRow>] = &[
    (Gauge, "node_ready", "1 if it is Ready.", |node| Some((node.phase == Phase::Ready).into())),
    (Gauge, "node_cordoned", "1 if it is cordoned.", |node| Some(node.is_cordoned.into())),
    (Gauge, "node_capacity_cpus", "The CPUs that it offers.", |node| Some(node.capacity.cpus)),
    (Gauge, "node_capacity_memory_bytes", "The memory that it offers.", |node| Some(node.capacity.memory.0)),
    (Gauge, "node_capacity_disk_bytes", "The room that it offers to file volumes.", |node| {
        Some(node.capacity.disk.0)
    }),
    (Gauge, "node_reserved_cpus", "The CPUs that are taken.", |node| Some(node.reserved.cpus)),
    (Gauge, "node_reserved_memory_bytes", "The memory that is taken.", |node| Some(node.reserved.memory.0)),
    (Gauge, "node_reserved_disk_bytes", "The room that is taken.", |node| Some(node.reserved.disk.0)),
    (Gauge, "node_second_hosts", "The hosts that have a copy of its state folder.", |node| {
        Some(node.second_hosts as u64)
    }),
    (Counter, "node_reconcile_errors", "Its agent's steps that have failed.", |node| node.failures),
];

const OF_VMS: &[Column<VmRow>] = &[
    (Gauge, "vm_vcpus", "As its spec asks.", |vm| Some(vm.needs.cpus)),
    (Gauge, "vm_memory_bytes", "As its spec asks.", |vm| Some(vm.needs.memory.0)),
    (Gauge, "vm_restart_pending", "1 if a change waits for its restart.", |vm| Some(vm.is_pending.into())),
    (Gauge, "vm_guest_agent", "1 if its guest's agent is connected.", |vm| Some(vm.has_guest_agent.into())),
    (Counter, "vm_panics", "Its guest's panics on its present node.", |vm| Some(vm.panics.into())),
    (Gauge, "vm_resident_bytes", "The memory that its QEMU holds.", |vm| Some(vm.usage?.resident)),
    (Counter, "vm_disk_read_bytes", "What its QEMU has read from storage.", |vm| Some(vm.usage?.read)),
    (Counter, "vm_disk_written_bytes", "What its QEMU has written to storage.", |vm| Some(vm.usage?.written)),
    (Counter, "vm_network_received_bytes", "What the guest has been sent.", |vm| Some(vm.usage?.received)),
    (Counter, "vm_network_sent_bytes", "What the guest has sent.", |vm| Some(vm.usage?.sent)),
];

const OF_BACKUPS: &[Column<BackupRow>] = &[
    (Gauge, "vm_backup_timestamp_seconds", "When its last backup was made.", |row| row.created_at),
    (Gauge, "vm_backup_failed", "1 if its last backup has failed, or is damaged.", |row| {
        Some(row.has_failed.into())
    }),
    (Gauge, "vm_backup_overdue", "1 if a policy's backup of it is six hours late.", |row| {
        Some(row.is_overdue.into())
    }),
];

const OF_REPOSITORIES: &[Column<RepositoryRow>] = &[
    (Gauge, "repository_damaged_backups", "The backups that have failed verification.", |row| {
        Some(row.damaged)
    }),
    (Gauge, "repository_upkeep_failed", "1 if its last job that was not on a VM has failed.", |row| {
        Some(row.has_trouble.into())
    }),
    (Gauge, "repository_verified_timestamp_seconds", "When all its backups were last read back.", |row| {
        row.verified_at
    }),
    (Gauge, "repository_jobs_running", "The jobs that are under way in it.", |row| Some(row.running)),
];

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> std::fmt::Result {
        let out = &mut encoder;
        let of_vm = |vm: &VmRow| {
            vec![label("vm", &vm.name), label("node", vm.node.as_ref().map_or("", Name::as_str))]
        };
        for (kind, name, help, value) in OF_NODES {
            family(
                out,
                *kind,
                name,
                help,
                self.nodes
                    .iter()
                    .filter_map(|node| Some((vec![label("node", &node.name)], value(node)? as f64))),
            )?;
        }
        let phases =
            self.nodes.iter().map(|node| (vec![label("node", &node.name), label("phase", node.phase)], 1.0));
        family(out, Gauge, "node_phase", "1 for the phase that it is in.", phases)?;
        for (kind, name, help, value) in OF_VMS {
            family(
                out,
                *kind,
                name,
                help,
                self.vms.iter().filter_map(|vm| Some((of_vm(vm), value(vm)? as f64))),
            )?;
        }
        for (kind, name, help, value) in OF_BACKUPS {
            let sample = |row: &BackupRow| {
                Some((vec![label("vm", &row.vm), label("repository", &row.repository)], value(row)? as f64))
            };
            family(out, *kind, name, help, self.backups.iter().filter_map(sample))?;
        }
        for (kind, name, help, value) in OF_REPOSITORIES {
            let sample =
                |row: &RepositoryRow| Some((vec![label("repository", &row.name)], value(row)? as f64));
            family(out, *kind, name, help, self.repositories.iter().filter_map(sample))?;
        }
        family(
            out,
            Gauge,
            "jobs_queued",
            "The jobs in repositories that wait for their turn.",
            [(Vec::new(), self.queued_jobs as f64)],
        )?;
        let times = self.vms.iter().filter_map(|vm| Some((of_vm(vm), vm.usage?.cpu_ms as f64 / 1000.0)));
        family(out, Counter, "vm_cpu_seconds", "The CPU time of its QEMU.", times)?;
        let phases = self.vms.iter().map(|vm| ([of_vm(vm), vec![label("phase", vm.phase)]].concat(), 1.0));
        family(out, Gauge, "vm_phase", "1 for the phase that it is in.", phases)?;
        let failed = self.failed.iter().map(|(kind, count)| (vec![label("kind", kind)], *count as f64));
        family(
            out,
            Gauge,
            "resources_failed",
            "The volumes, networks, shares and repositories that are Failed.",
            failed,
        )?;
        family(
            out,
            Gauge,
            "requests_waiting",
            "The requests that do not fit.",
            [(Vec::new(), self.waiting as f64)],
        )?;
        family(
            out,
            Gauge,
            "trash_volumes",
            "The volumes in the trash.",
            [(Vec::new(), self.trashed as f64)],
        )?;
        let moving = self.moving.map(|(state, count)| (vec![label("state", state)], count as f64));
        family(
            out,
            Gauge,
            "migrations_in_progress",
            "The migrations and failovers that are not settled.",
            moving,
        )?;
        let moves = ["operator", "drain", "eviction", "same_host", "failover"]
            .into_iter()
            .flat_map(|cause| [(cause, true), (cause, false)])
            .map(|key| {
                (
                    vec![label("cause", key.0), label("outcome", if key.1 { "moved" } else { "stayed" })],
                    self.tallies.moves.get(&key).copied().unwrap_or(0) as f64,
                )
            });
        family(out, Counter, "migrations", "The migrations and failovers that have been settled.", moves)?;
        family(
            out,
            Gauge,
            "failover_paused",
            "1 while too many nodes are silent.",
            [(Vec::new(), f64::from(u8::from(self.is_paused)))],
        )?;
        family(
            out,
            Counter,
            "store_errors",
            "The commits that have failed.",
            [(Vec::new(), self.tallies.failed_commits as f64)],
        )?;
        family(out, Gauge, "leader", "1 if this scheduler leads.", [(Vec::new(), 1.0)])?;
        let ends = self
            .certificates
            .iter()
            .map(|(kind, name, end)| (vec![label("kind", kind), label("name", name)], *end as f64));
        family(out, Gauge, "certificate_expiry_timestamp_seconds", "When it runs out.", ends)
    }
}

impl Metrics {
    /// All that a scheduler has to say while another leads.
    pub const STANDING_BY: &str = "# HELP hostler_leader 1 if this scheduler leads.\n# TYPE hostler_leader gauge\nhostler_leader 0\n# EOF\n";
    pub const MEDIA_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

    pub fn into_text(self) -> Result<String, std::fmt::Error> {
        let mut registry = Registry::with_prefix("hostler");
        let mut text = String::new();
        registry.register_collector(Box::new(self));
        prometheus_client::encoding::text::encode(&mut text, &registry).map(|()| text)
    }
}
