//! The names of the metrics, and their text for Prometheus.

use hostler_api::wire::{Phase, SchedulerState};
use hostler_model::value::{Name, ProjectName};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::registry::Registry;

use super::{BackupRow, NodeRow, OfCluster, QuotaRow, RepositoryRow, ShareRow, VmRow, VolumeRow};
use crate::view::Metrics;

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
    (Gauge, "node_scheduler_up", "1 if the scheduler and the etcd on it answer.", |node| {
        Some((node.scheduler.as_ref()?.state != SchedulerState::Down).into())
    }),
    (Gauge, "node_scheduler_vital", "1 if no scheduler could lead without it.", |node| {
        Some(node.scheduler.as_ref()?.is_vital.into())
    }),
    (Counter, "node_reconcile_errors", "Its agent's steps that have failed.", |node| node.failures),
];

const OF_HOSTS: &[Column<NodeRow>] = &[
    (Gauge, "node_cpu_used_millicores", "How busy its CPUs are, with 1,000 for each.", |node| {
        Some(node.host?.rates?.millicores)
    }),
    (Gauge, "node_memory_used_bytes", "The memory that is not available.", |node| {
        Some(node.host?.memory_used.0)
    }),
    (Gauge, "node_disk_used_bytes", "What is used of the file system of its volumes.", |node| {
        Some(node.disk?.used_bytes)
    }),
    (Gauge, "node_disk_free_bytes", "What is free there.", |node| Some(node.disk?.free_bytes)),
    (Gauge, "node_disk_nearly_full", "1 if nine tenths of that are used.", |node| {
        Some(node.is_disk_nearly_full.into())
    }),
];

const OF_SHARES: &[Column<ShareRow>] = &[
    (Gauge, "share_used_bytes", "What is used of its file system.", |share| Some(share.space?.used_bytes)),
    (Gauge, "share_free_bytes", "What is free there.", |share| Some(share.space?.free_bytes)),
    (Gauge, "share_nearly_full", "1 if nine tenths of that are used.", |share| {
        Some(share.is_nearly_full.into())
    }),
];

const OF_VOLUMES: &[Column<VolumeRow>] = &[
    (Gauge, "volume_size_bytes", "What its guest sees.", |volume| Some(volume.size)),
    (Gauge, "volume_used_bytes", "What its file takes up, with its snapshots.", |volume| volume.used),
];

const OF_QUOTAS: &[Column<QuotaRow>] = &[
    (Gauge, "project_used", "What counts against its quota.", |row| Some(row.used)),
    (Gauge, "project_quota", "Its limit, if it has one.", |row| row.limit),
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
    (
        Counter,
        "vm_firewall_inbound_dropped_packets",
        "Those for the guest that firewalls have dropped.",
        |vm| Some(vm.dropped?.inbound),
    ),
    (
        Counter,
        "vm_firewall_outbound_dropped_packets",
        "Those from the guest that firewalls have dropped.",
        |vm| Some(vm.dropped?.outbound),
    ),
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

/// Writes a family for each column, with a sample for each row that has a value.
fn table<Row>(
    out: &mut DescriptorEncoder<'_>,
    columns: &[Column<Row>],
    rows: &[Row],
    labels: impl Fn(&Row) -> Vec<(&'static str, String)>,
) -> std::fmt::Result {
    columns.iter().try_for_each(|(kind, name, help, value)| {
        family(out, *kind, name, help, rows.iter().filter_map(|row| Some((labels(row), value(row)? as f64))))
    })
}

/// The series of the project `default` have no label for it, so that they stay the series that they were.
fn in_project(project: &ProjectName, mut labels: Vec<(&'static str, String)>) -> Vec<(&'static str, String)> {
    labels.extend((!project.is_default()).then(|| label("project", project)));
    labels
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> std::fmt::Result {
        let out = &mut encoder;
        let of_vm = |vm: &VmRow| {
            in_project(
                &vm.project,
                vec![label("vm", &vm.name), label("node", vm.node.as_ref().map_or("", Name::as_str))],
            )
        };
        table(out, OF_VMS, &self.vms, of_vm)?;
        let times = self.vms.iter().filter_map(|vm| Some((of_vm(vm), vm.usage?.cpu_ms as f64 / 1000.0)));
        family(out, Counter, "vm_cpu_seconds", "The CPU time of its QEMU.", times)?;
        let phases = self.vms.iter().map(|vm| ([of_vm(vm), vec![label("phase", vm.phase)]].concat(), 1.0));
        family(out, Gauge, "vm_phase", "1 for the phase that it is in.", phases)?;
        table(out, OF_BACKUPS, &self.backups, |row| {
            in_project(&row.project, vec![label("vm", &row.vm), label("repository", &row.repository)])
        })?;
        table(out, OF_VOLUMES, &self.volumes, |row| {
            in_project(&row.project, vec![label("volume", &row.name)])
        })?;
        table(out, OF_SHARES, &self.shares, |row| vec![label("share", &row.name)])?;
        table(out, OF_QUOTAS, &self.quotas, |row| {
            vec![label("project", &row.project), label("measure", row.measure)]
        })?;
        let failed = self.failed.iter().map(|(kind, count)| (vec![label("kind", kind)], *count as f64));
        family(
            out,
            Gauge,
            "resources_failed",
            "The volumes, networks, shares and repositories that are Failed.",
            failed,
        )?;
        for (name, help, count) in [
            ("jobs_queued", "The jobs in repositories that wait for their turn.", self.queued_jobs),
            ("requests_waiting", "The requests that do not fit.", self.waiting),
            ("trash_volumes", "The volumes in the trash.", self.trashed),
            ("leader", "1 if this scheduler leads.", 1),
        ] {
            family(out, Gauge, name, help, [(Vec::new(), count as f64)])?;
        }
        self.cluster.iter().try_for_each(|cluster| cluster.encode(out))
    }
}

impl OfCluster {
    fn encode(&self, out: &mut DescriptorEncoder<'_>) -> std::fmt::Result {
        for columns in [OF_NODES, OF_HOSTS] {
            table(out, columns, &self.nodes, |node| vec![label("node", &node.name)])?;
        }
        let phases =
            self.nodes.iter().map(|node| (vec![label("node", &node.name), label("phase", node.phase)], 1.0));
        family(out, Gauge, "node_phase", "1 for the phase that it is in.", phases)?;
        table(out, OF_REPOSITORIES, &self.repositories, |row| vec![label("repository", &row.name)])?;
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
