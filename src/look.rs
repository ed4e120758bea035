//! `get` and `describe`.

use std::fmt::Display;

use anyhow::Result;
use clap::ValueEnum;
use hostler_api::wire::{Collection, Detail, View};
use hostler_model::placement::Selector;
use hostler_model::resource::Kind;
use hostler_model::value::{ByteSize, Labels, Name};

use crate::output::{self, note, printable};
use crate::paths;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Style {
    Json,
    Yaml,
    /// The table, with ids and owners
    Wide,
}

#[derive(clap::Args)]
pub struct GetArgs {
    /// vm, volume, nic, network, share, node or request; singular or plural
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
}

#[derive(clap::Args)]
pub struct DescribeArgs {
    /// vm, volume, nic, network, share, node or request
    kind: Collection,
    /// A name or an id
    name: Name,
}

fn joined<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    let text = items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",");
    if text.is_empty() { "-".to_owned() } else { text }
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
        Detail::Vm { node, addresses, vcpus, memory, .. } => {
            vec![
                ("Node", joined(node)),
                ("vCPUs", vcpus.to_string()),
                ("Memory", memory.to_string()),
                ("Addresses", joined(addresses)),
            ]
        }
        Detail::Volume { node, share, vm, size } => {
            vec![
                r#type,
                ("Size", size.to_string()),
                ("Location", joined(node.iter().chain(share))),
                ("VM", joined(vm)),
            ]
        }
        Detail::Nic { vm, network, addresses, hw_addr, .. } => {
            vec![
                ("Network", network.to_string()),
                ("Addresses", joined(addresses)),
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
        Detail::Node { taints, reserved, vms, facts, .. } => {
            let used = *reserved + facts.unreserved_use;
            let of =
                |used: ByteSize, all: ByteSize| format!("{}/{}", used.human(), all.human()).replace(' ', "");
            vec![
                ("VMs", vms.to_string()),
                ("CPUs", format!("{}/{}", used.cpus, facts.capacity.cpus)),
                ("Memory", of(used.memory, facts.capacity.memory)),
                ("Disk", of(used.disk, facts.capacity.disk)),
                ("Virtualization", joined(facts.virtualization)),
                ("Taints", joined(taints)),
            ]
        }
        Detail::Request { resources, .. } => vec![("Resources", resources.len().to_string())],
    }
}

fn table(views: &[View], wide: bool, show_labels: bool) -> Result<()> {
    let has_messages = views.iter().any(|view| !view.message.is_empty());
    let row = |view: &View| {
        let mut row = vec![("Name", view.name.to_string()), ("Phase", phase(view))];
        row.extend(columns(view));
        if wide {
            row.extend(view.request.as_ref().map(|request| ("Request", request.to_string())));
            row.extend([("Id", view.id.clone()), ("Created", view.created_at.clone())]);
        }
        row.extend(show_labels.then(|| ("Labels", labels(&view.labels))));
        row.extend(has_messages.then(|| ("Message", view.message.clone())));
        row
    };
    let header: Vec<_> =
        views.iter().take(1).flat_map(row).map(|(heading, _)| heading.to_uppercase()).collect();
    let rows = views.iter().map(|view| row(view).into_iter().map(|(_, value)| value).collect());
    output::table(&header.iter().map(String::as_str).collect::<Vec<_>>(), rows)
}

pub async fn get(args: &GetArgs) -> Result<()> {
    let client = paths::client()?;
    let views = match &args.name {
        Some(name) => vec![client.get(args.kind, name).await?],
        None => client.select(args.kind, args.selector.as_ref()).await?,
    };
    let format = match args.output {
        Some(Style::Json) => output::Format::Json,
        Some(Style::Yaml) => output::Format::Yaml,
        _ if views.is_empty() => {
            let matching =
                args.selector.as_ref().map(|selector| format!(" with {selector}")).unwrap_or_default();
            note(format_args!("There are no {}{matching}.", args.kind.plural()));
            return Ok(());
        }
        style => return table(&views, style.is_some(), args.show_labels),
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
    fields.extend(view.setback.clone().map(|why| ("Last move", why)));
    match &view.detail {
        Detail::Vm { failover: Some(failover), .. } => {
            fields.push((
                "Failover",
                format!("{}: {}", if failover.possible { "yes" } else { "no" }, failover.message),
            ));
        }
        Detail::Node { facts, .. } => fields.extend([
            ("Address", joined(facts.address)),
            ("Uplink", joined(&facts.uplink)),
            ("Allowed VLANs", facts.allowed_vlans.to_string()),
            ("Host's VLANs", joined(Some(facts.host_vlans.to_string()))),
            ("Bridges", joined(&facts.bridges)),
            ("Host's ports", joined(&facts.host_ports)),
            ("Images", joined(&facts.images)),
            ("Machine", joined(&facts.machine)),
            ("Firmware", if facts.uefi { "bios,uefi" } else { "bios" }.to_owned()),
            ("Agent", facts.version.clone()),
        ]),
        Detail::Share { nodes, .. } => fields.push(("Nodes", joined(nodes))),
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
    Ok(())
}
