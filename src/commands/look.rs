//! `get` and `describe`.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::{IpAddr, Ipv4Addr};

use anyhow::Result;
use clap::ValueEnum;
use hostler_api::wire::{
    Collection, Detail, ErrorCode, EventOptions, Failover, GivenHardware, Phase, View, VmBackups,
};
use hostler_client::mask::printable;
use hostler_client::workflows::Watch;
use hostler_client::{Client, paths};
use hostler_model::kinds::Kind;
use hostler_model::node::Facts;
use hostler_model::placement::Selector;
use hostler_model::value::{ByteSize, Labels, Name};

use super::events;
use crate::terminal::output::{self, Growing, note};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Style {
    Json,
    Yaml,
    /// The table, with ids, owners and last backups
    Wide,
}

impl Style {
    fn format(self) -> Option<output::Format> {
        match self {
            Self::Json => Some(output::Format::Json),
            Self::Yaml => Some(output::Format::Yaml),
            Self::Wide => None,
        }
    }
}

#[derive(clap::Args)]
pub struct GetArgs {
    /// vm, volume, nic, network, share, repository, backup_policy, node or request; singular or plural
    kind: Collection,
    /// A name or an id; without it, all are listed
    name: Option<Name>,
    #[arg(short, long, ignore_case = true)]
    output: Option<Style>,
    /// List only those with these labels, such as `tier=web,zone in (a,b)`
    #[arg(short = 'l', long, conflicts_with = "name")]
    selector: Option<Selector>,
    /// Add a column of labels
    #[arg(long)]
    show_labels: bool,
    /// Go on, with a row for each that changes. For a program, each is then a document of its own
    #[arg(short, long)]
    watch: bool,
}

#[derive(clap::Args)]
pub struct DescribeArgs {
    /// vm, volume, nic, network, share, repository, backup_policy, node or request
    kind: Collection,
    /// A name or an id
    name: Name,
}

fn joined<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    let text = items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",");
    if text.is_empty() { "-".to_owned() } else { text }
}

/// Those that Hostler has allocated, and then any others that the guest reports.
fn all_addresses(allocated: &[Ipv4Addr], reported: &[IpAddr]) -> String {
    let allocated: Vec<_> = allocated.iter().copied().map(IpAddr::V4).collect();
    joined(allocated.iter().chain(reported.iter().filter(|address| !allocated.contains(address))))
}

fn labels(labels: &Labels) -> String {
    joined(labels.iter().map(|(key, value)| format!("{key}={value}")))
}

fn phase(view: &View) -> String {
    let is_cordoned = matches!(view.detail, Detail::Node { unschedulable: true, .. });
    format!("{}{}", view.phase, if is_cordoned { ",Cordoned" } else { "" })
}

/// The heading and the value of each column that depends on the kind.
fn columns(view: &View) -> Vec<(&'static str, String)> {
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
        Detail::Volume { node, share, vm, size, .. } => {
            vec![
                r#type,
                ("Size", size.to_string()),
                ("Location", joined(node.iter().chain(share))),
                ("VM", joined(vm)),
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
        Detail::Share { source, nodes } => {
            vec![("Source", source.clone()), ("Nodes", nodes.len().to_string())]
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
        Detail::Node { taints, reserved, vms, facts, .. } => {
            let used = facts.used(*reserved, *vms);
            let of =
                |used: ByteSize, all: ByteSize| format!("{}/{}", used.human(), all.human()).replace(' ', "");
            vec![
                ("VMs", vms.to_string()),
                ("CPUs", format!("{}/{}", used.cpus, facts.capacity.cpus)),
                ("Memory", of(used.memory, facts.capacity.memory)),
                ("Disk", of(used.disk, facts.capacity.disk)),
                ("Virtualization", joined(facts.virtualization)),
                ("Taints", joined(taints)),
                ("Version", joined(Some(&facts.version))),
            ]
        }
        Detail::Request { resources, .. } => vec![("Resources", resources.len().to_string())],
    }
}

/// The headings, and a row for each. A column that is usually empty is there if any has it, or if more are to come.
fn rows(views: &[View], wide: bool, show_labels: bool, will_grow: bool) -> (Vec<String>, Vec<Vec<String>>) {
    let has_messages = will_grow || views.iter().any(|view| !view.message.is_empty());
    let has_pending =
        views.iter().any(|view| pending(view).is_some_and(|fields| will_grow || !fields.is_empty()));
    let row = |view: &View| {
        let mut row = vec![("Name", view.name.to_string()), ("Phase", phase(view))];
        row.extend(columns(view));
        row.extend(pending(view).filter(|_| has_pending).map(|fields| ("Pending", joined(fields))));
        if wide {
            row.extend(backups(view).map(|backups| ("Last backup", last_backup(backups))));
            row.extend(view.request.as_ref().map(|request| ("Request", request.to_string())));
            row.extend([("Id", view.id.clone()), ("Created", view.created_at.clone())]);
        }
        row.extend(show_labels.then(|| ("Labels", labels(&view.labels))));
        row.extend(has_messages.then(|| ("Message", view.message.clone())));
        row
    };
    let header = views.iter().take(1).flat_map(row).map(|(heading, _)| heading.to_uppercase()).collect();
    (header, views.iter().map(|view| row(view).into_iter().map(|(_, value)| value).collect()).collect())
}

fn pending(view: &View) -> Option<&[String]> {
    if let Detail::Vm { pending, .. } = &view.detail { Some(pending) } else { None }
}

fn backups(view: &View) -> Option<&[VmBackups]> {
    if let Detail::Vm { backups, .. } = &view.detail { Some(backups) } else { None }
}

/// The time of the newest, and what is wrong in any repository.
fn last_backup(backups: &[VmBackups]) -> String {
    let newest = backups.iter().filter_map(|own| own.created_at.as_deref()).max();
    let failed = backups.iter().any(|own| own.failure.is_some()).then_some("failed");
    joined(newest.into_iter().chain(failed).chain(backups.iter().any(|own| own.overdue).then_some("overdue")))
}

fn backups_in_full(backups: &[VmBackups]) -> String {
    let line = |VmBackups { repository, id, created_at, failure, overdue }: &VmBackups| {
        let last = id
            .as_ref()
            .zip(created_at.as_ref())
            .map_or_else(|| "none".to_owned(), |(id, at)| format!("{id:.8} of {at}"));
        let failure = failure.as_ref().map(|why| format!("; failed: {why}")).unwrap_or_default();
        format!("{last} in {repository}{}{failure}", if *overdue { "; overdue" } else { "" })
    };
    if backups.is_empty() { "-".to_owned() } else { Vec::from_iter(backups.iter().map(line)).join("\n") }
}

fn firmware(facts: &Facts) -> String {
    let kinds =
        [("bios", true), ("uefi", facts.uefi), ("secure_boot", facts.secure_boot), ("tpm", facts.tpm)];
    joined(kinds.into_iter().filter(|(_, is_there)| *is_there).map(|(name, _)| name))
}

fn table(views: &[View], wide: bool, show_labels: bool) -> Result<()> {
    let (header, rows) = rows(views, wide, show_labels, false);
    output::table(&header.iter().map(String::as_str).collect::<Vec<_>>(), rows)
}

/// What has gone is shown once more, as `Deleted`.
async fn follow(client: &Client, args: &GetArgs, mut views: Vec<View>) -> Result<()> {
    let (mut watch, mut table, mut known) =
        (Watch::new(client, Vec::new(), None), Growing::default(), BTreeMap::<String, View>::new());
    let look = async || match &args.name {
        Some(name) => client.get(args.kind, name).await.map(|view| vec![view]).or_else(|error| {
            if error.code() == Some(ErrorCode::NotFound) { Ok(Vec::new()) } else { Err(error) }
        }),
        None => client.select(args.kind, args.selector.as_ref()).await,
    };
    let row = |view: &View| rows(std::slice::from_ref(view), args.output.is_some(), args.show_labels, true).1;
    let format = args.output.and_then(Style::format);
    loop {
        let mut before =
            std::mem::replace(&mut known, views.iter().map(|view| (view.id.clone(), view.clone())).collect());
        views.retain(|view| {
            before
                .remove(&view.id)
                .is_none_or(|old| if format.is_some() { old != *view } else { row(&old) != row(view) })
        });
        views.extend(before.into_values().map(|gone| View {
            phase: Phase::Deleted,
            message: String::new(),
            ..gone
        }));
        match format {
            Some(format) => views.iter().try_for_each(|view| output::document(format, view))?,
            None => {
                let (header, rows) = rows(&views, args.output.is_some(), args.show_labels, true);
                table.add(&header, rows)?;
            }
        }
        views = watch.then(|text| note(text), &look).await?;
    }
}

pub async fn get(args: &GetArgs) -> Result<()> {
    let client = paths::client()?;
    let views = match &args.name {
        Some(name) => vec![client.get(args.kind, name).await?],
        None => client.select(args.kind, args.selector.as_ref()).await?,
    };
    if args.watch {
        return follow(&client, args, views).await;
    }
    let format = match args.output.and_then(Style::format) {
        Some(format) => format,
        None if views.is_empty() => {
            let matching =
                args.selector.as_ref().map(|selector| format!(" with {selector}")).unwrap_or_default();
            note(format_args!("There are no {}{matching}.", args.kind.plural()));
            return Ok(());
        }
        None => return table(&views, args.output.is_some(), args.show_labels),
    };
    match views.first().filter(|_| args.name.is_some()) {
        Some(view) => output::formatted(format, view),
        None => output::formatted(format, &views),
    }
}

pub async fn describe(args: &DescribeArgs) -> Result<()> {
    let client = paths::client()?;
    let view = client.get(args.kind, &args.name).await?;
    let mut fields =
        vec![("Name", view.name.to_string()), ("Id", view.id.clone()), ("Type", view.r#type.clone())];
    fields.extend(view.request.as_ref().map(|request| ("Request", request.to_string())));
    fields.extend([
        ("Created", view.created_at.clone()),
        ("Labels", labels(&view.labels)),
        ("Phase", phase(&view)),
    ]);
    fields.extend((!view.message.is_empty()).then(|| ("Message", view.message.clone())));
    fields.extend(
        columns(&view).into_iter().filter(|(heading, _)| !matches!(*heading, "Type" | "Nodes" | "Resources")),
    );
    fields.extend(pending(&view).filter(|own| !own.is_empty()).map(|own| ("At restart", joined(own))));
    fields.extend(view.last_move_failure.clone().map(|why| ("Last move", why)));
    fields.extend(backups(&view).map(|backups| ("Last backup", backups_in_full(backups))));
    match &view.detail {
        Detail::Vm { failover, hardware, guest_agent, .. } => {
            let outlook =
                |own: &Failover| format!("{}: {}", if own.possible { "yes" } else { "no" }, own.message);
            fields.extend(failover.as_ref().map(|failover| ("Failover", outlook(failover))));
            if let Some(GivenHardware { version, machine, cpu_model, cpu_features }) = hardware {
                fields.push((
                    "Hardware",
                    format!("version {version}, on the machine type {}", joined(machine)),
                ));
                fields.push(("CPU model", joined(std::iter::once(cpu_model).chain(cpu_features))));
                fields.push((
                    "Guest agent",
                    if *guest_agent { "connected" } else { "not connected" }.to_owned(),
                ));
            }
        }
        Detail::Node { facts, .. } => fields.extend([
            ("Address", joined(facts.address)),
            ("Uplink", joined(&facts.uplink)),
            ("Allowed VLANs", facts.allowed_vlans.to_string()),
            ("Host's VLANs", joined(Some(facts.host_vlans.to_string()))),
            ("Bridges", joined(&facts.bridges)),
            ("Host's ports", joined(&facts.host_ports)),
            ("Images", joined(&facts.images)),
            ("Foreign guests", joined(&facts.foreign_guests)),
            ("Machine", joined(&facts.machine)),
            ("Firmware", firmware(facts)),
            ("Devices", joined(facts.devices.iter().map(|(class, count)| format!("{class}={count}")))),
            ("Capabilities", joined(facts.capabilities.iter())),
        ]),
        Detail::Volume { snapshots, .. } => fields.push(("Snapshots", joined(snapshots))),
        Detail::Share { nodes, .. } => fields.push(("Nodes", joined(nodes))),
        Detail::Repository { damaged, .. } => {
            fields.push(("Damaged", joined(damaged.iter().map(|id| format!("{id:.8}")))))
        }
        Detail::Request { annotations, resources } => {
            fields.push(("Resources", resources.join("\n")));
            fields.extend(
                (!annotations.is_empty()).then_some(("Annotations", output::yaml_text(annotations)?)),
            );
        }
        _ => {}
    }
    if !view.spec.is_empty() {
        fields.push(("Spec", output::yaml_text(&view.spec)?));
    }
    for (heading, value) in fields {
        output::line(format_args!(
            "{:16}{}",
            format!("{heading}:"),
            printable(&value).replace('\n', &format!("\n{:16}", ""))
        ))?;
    }

    // A VM is usually held up by one of its parts.
    for kind in [Kind::Volume, Kind::Nic] {
        let mut parts = Vec::new();
        for name in view.parts(kind).filter_map(|name| name.parse().ok()) {
            parts.push(client.get(Collection::Resources(kind), &name).await?);
        }
        if !parts.is_empty() {
            output::line("")?;
            table(&parts, false, false)?;
        }
    }
    let history = client
        .events(&EventOptions {
            object: Some(format!("{}/{}", args.kind, view.name)),
            ..EventOptions::default()
        })
        .await?;
    if !history.is_empty() {
        output::line("")?;
        output::table(events::HEADER, history[history.len().saturating_sub(10)..].iter().map(events::row))?;
    }
    Ok(())
}
