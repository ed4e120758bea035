//! The columns in which `get` and `describe` show resources, nodes and requests.

use std::fmt::Display;
use std::net::IpAddr;

use hostler_api::wire::{Detail, View, VmBackups};
use hostler_model::kinds::project::Measure;
use hostler_model::node::Space;
use hostler_model::value::{ByteSize, Labels};

use crate::terminal::table::Row;

/// Which of the optional columns a table has.
#[derive(Clone, Copy, Default)]
pub struct Layout {
    pub is_wide: bool,
    pub shows_labels: bool,
    /// Each name is written `KIND/NAME`.
    pub shows_kind: bool,
    pub shows_project: bool,
    /// More rows are to come, so a column that is usually empty is there all the same.
    pub will_grow: bool,
}

impl Layout {
    pub fn rows<'a>(self, views: impl Iterator<Item = &'a View> + Clone) -> Vec<Row> {
        let has_messages = self.will_grow || views.clone().any(|view| !view.message.is_empty());
        let has_pending = views
            .clone()
            .any(|view| pending(view).is_some_and(|fields| self.will_grow || !fields.is_empty()));
        let row = |view: &View| {
            let project = view.project.as_ref().filter(|_| self.shows_project);
            let mut row = Row::from_iter(project.map(|project| ("Project", project.to_string())));
            row.push(("Name", if self.shows_kind { path(view) } else { view.name.to_string() }));
            row.push(("Phase", phase(view)));
            row.extend(columns(view));
            row.extend(pending(view).filter(|_| has_pending).map(|fields| ("Pending", joined(fields))));
            if self.is_wide {
                row.extend(backups(view).map(|backups| ("Last backup", last_backup(backups))));
                row.extend(view.request.as_ref().map(|request| ("Request", request.to_string())));
                row.extend([("Id", view.id.clone()), ("Created", view.created_at.clone())]);
            }
            row.extend(self.shows_labels.then(|| ("Labels", labels(&view.labels))));
            row.extend(has_messages.then(|| ("Message", view.message.clone())));
            row
        };
        views.map(row).collect()
    }
}

/// Such as `vm/web`.
pub fn path(view: &View) -> String {
    format!("{}/{}", view.kind(), view.name)
}

/// A size with no space in it, so that it is one word of a row.
pub fn bytes(count: u64) -> String {
    ByteSize(count).human().replace(' ', "")
}

fn space(space: Option<Space>) -> [(&'static str, String); 2] {
    [
        ("Used", joined(space.map(|space| bytes(space.used_bytes)))),
        ("Free", joined(space.map(|space| bytes(space.free_bytes)))),
    ]
}

pub fn joined<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    let text = items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",");
    if text.is_empty() { "-".to_owned() } else { text }
}

/// Those that Hostler has allocated, and then any others that the guest reports.
fn all_addresses(allocated: &[IpAddr], reported: &[IpAddr]) -> String {
    joined(allocated.iter().chain(reported.iter().filter(|address| !allocated.contains(address))))
}

pub fn labels(labels: &Labels) -> String {
    joined(labels.iter().map(|(key, value)| format!("{key}={value}")))
}

pub fn phase(view: &View) -> String {
    let is_cordoned = matches!(view.detail, Detail::Node { unschedulable: true, .. });
    format!("{}{}", view.phase, if is_cordoned { ",Cordoned" } else { "" })
}

/// The heading and the value of each column that depends on the kind.
pub fn columns(view: &View) -> Vec<(&'static str, String)> {
    let r#type = ("Type", view.r#type.clone());
    match &view.detail {
        Detail::Vm { node, addresses, guest_addresses, vcpus, memory, .. } => {
            vec![
                ("Node", joined(node)),
                ("vCPUs", vcpus.to_string()),
                ("Memory", memory.to_string()),
                ("Addresses", all_addresses(addresses, guest_addresses)),
            ]
        }
        Detail::Volume { node, share, vm, size, used_bytes, .. } => {
            vec![
                r#type,
                ("Size", size.to_string()),
                ("Location", joined(node.iter().chain(share))),
                ("VM", joined(vm)),
                ("Used", joined(used_bytes.map(bytes))),
            ]
        }
        Detail::Nic { vm, network, addresses, guest_addresses, hw_addr, .. } => {
            vec![
                ("Network", network.to_string()),
                ("Addresses", all_addresses(addresses, guest_addresses)),
                ("MAC", hw_addr.to_string()),
                ("VM", joined(vm)),
            ]
        }
        Detail::Network { segment, subnets, mtu, nics } => {
            vec![
                ("Segment", segment.clone()),
                ("Subnets", joined(subnets)),
                ("MTU", joined(mtu)),
                ("NICs", nics.to_string()),
            ]
        }
        Detail::Share { source, nodes, space: measured } => {
            let mut columns = vec![("Source", source.clone()), ("Nodes", nodes.len().to_string())];
            columns.extend(space(*measured));
            columns
        }
        Detail::Repository { location, verified_at, .. } => {
            vec![("Location", location.clone()), ("Verified", joined(verified_at))]
        }
        Detail::BackupPolicy { repository, schedule, vms, last_run, next_run } => vec![
            ("Repository", repository.to_string()),
            ("Schedule", schedule.clone()),
            ("VMs", vms.to_string()),
            ("Last run", joined(last_run)),
            ("Next run", joined(next_run)),
        ],
        Detail::Firewall { selector, vms, ingress, egress, .. } => {
            let rules = |count: &Option<usize>| count.map_or("open".to_owned(), |count| count.to_string());
            vec![
                ("Selector", if selector.is_empty() { "(all)".to_owned() } else { selector.clone() }),
                ("VMs", vms.len().to_string()),
                ("Ingress", rules(ingress)),
                ("Egress", rules(egress)),
            ]
        }
        Detail::Project { used, quota } => {
            let cell = |measure: Measure| {
                let amounts = [Some(used.get(&measure).unwrap_or(&0)), quota.get(&measure)];
                Vec::from_iter(amounts.into_iter().flatten().map(|amount| measure.show(*amount)))
                    .join("/")
                    .replace(' ', "")
            };
            ["VMs", "CPUs", "Memory", "Disk", "Addresses"]
                .into_iter()
                .zip(Measure::ALL.iter().copied().map(cell))
                .collect()
        }
        Detail::Node { taints, reserved, vms, facts, space: measured, scheduler, .. } => {
            let scheduler = scheduler.iter().flat_map(|own| {
                std::iter::once(own.state.to_string()).chain(own.is_vital.then(|| "Vital".to_owned()))
            });
            let used = facts.used(*reserved, *vms);
            let of = |used: ByteSize, all: ByteSize| format!("{}/{}", bytes(used.0), bytes(all.0));
            let [(_, disk_used), (_, disk_free)] = space(*measured);
            vec![
                ("VMs", vms.to_string()),
                ("CPUs", format!("{}/{}", used.cpus, facts.capacity.cpus)),
                ("Memory", of(used.memory, facts.capacity.memory)),
                ("Disk", of(used.disk, facts.capacity.disk)),
                ("Virtualization", joined(facts.virtualization)),
                ("Taints", joined(taints)),
                ("Version", joined(Some(&facts.version))),
                ("Disk used", disk_used),
                ("Disk free", disk_free),
                ("Scheduler", joined(scheduler)),
            ]
        }
        Detail::Request { resources, .. } => vec![("Resources", resources.len().to_string())],
    }
}

pub fn pending(view: &View) -> Option<&[String]> {
    if let Detail::Vm { pending, .. } = &view.detail { Some(pending) } else { None }
}

pub fn backups(view: &View) -> Option<&[VmBackups]> {
    if let Detail::Vm { backups, .. } = &view.detail { Some(backups) } else { None }
}

/// The time of the newest, and what is wrong in any repository.
fn last_backup(backups: &[VmBackups]) -> String {
    let newest = backups.iter().filter_map(|own| own.created_at.as_deref()).max();
    let failed = backups.iter().any(|own| own.failure.is_some()).then_some("failed");
    joined(newest.into_iter().chain(failed).chain(backups.iter().any(|own| own.overdue).then_some("overdue")))
}
