//! `describe`.

use anyhow::Result;
use hostler_api::wire::{
    Collection, Detail, Dropped, EventOptions, Failover, GivenHardware, View, VmBackups,
};
use hostler_client::Client;
use hostler_client::mask::printable;
use hostler_model::kinds::Kind;
use hostler_model::node::Facts;

use super::events;
use super::get::columns::{Layout, backups, columns, joined, labels, pending, phase};
use super::span::Span;
use super::targets::Targets;
use crate::terminal::{output, table};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    targets: Targets,
    #[command(flatten)]
    span: Span,
}

pub async fn run(args: &Args) -> Result<()> {
    let (wanted, client) = (args.targets.resources()?, args.span.connect()?);
    for (number, (collection, view)) in args.targets.find(&client, &wanted).await?.into_iter().enumerate() {
        if number > 0 {
            output::line("\n")?;
        }
        // A list leaves out what is costly to work out.
        let client = client.in_project(view.project.as_ref());
        describe(&client, collection, &client.get(collection, &view.id.parse()?).await?).await?;
    }
    Ok(())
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

fn dropped_packets(Dropped { inbound, outbound }: Dropped) -> (&'static str, String) {
    ("Dropped", format!("{inbound} packets inbound, {outbound} outbound"))
}

fn firmware(facts: &Facts) -> String {
    let kinds =
        [("bios", true), ("uefi", facts.uefi), ("secure_boot", facts.secure_boot), ("tpm", facts.tpm)];
    joined(kinds.into_iter().filter(|(_, is_there)| *is_there).map(|(name, _)| name))
}

async fn describe(client: &Client, collection: Collection, view: &View) -> Result<()> {
    let mut fields =
        vec![("Name", view.name.to_string()), ("Id", view.id.clone()), ("Type", view.r#type.clone())];
    fields.extend(view.project.as_ref().map(|project| ("Project", project.to_string())));
    fields.extend(view.request.as_ref().map(|request| ("Request", request.to_string())));
    fields.extend([
        ("Created", view.created_at.clone()),
        ("Labels", labels(&view.labels)),
        ("Phase", phase(view)),
    ]);
    fields.extend((!view.message.is_empty()).then(|| ("Message", view.message.clone())));
    fields.extend(
        columns(view).into_iter().filter(|(heading, _)| !matches!(*heading, "Type" | "Nodes" | "Resources")),
    );
    fields.extend(pending(view).filter(|own| !own.is_empty()).map(|own| ("At restart", joined(own))));
    fields.extend(view.last_move_failure.clone().map(|why| ("Last move", why)));
    fields.extend(backups(view).map(|backups| ("Last backup", backups_in_full(backups))));
    match &view.detail {
        Detail::Vm { failover, hardware, guest_agent, firewalls, dropped, .. } => {
            fields.push(("Firewalls", joined(firewalls)));
            fields.extend(dropped.map(dropped_packets));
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
        Detail::Firewall { vms, dropped, .. } => {
            fields.push(("Guards", joined(vms)));
            fields.extend(dropped.map(dropped_packets));
        }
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
            table::print(&Layout::default().rows(parts.iter()))?;
        }
    }
    let history = client
        .events(&EventOptions {
            object: Some(format!("{}/{}", collection, view.name)),
            ..EventOptions::default()
        })
        .await?;
    if !history.is_empty() {
        output::line("")?;
        let last = &history[history.len().saturating_sub(10)..];
        table::print(&Vec::from_iter(last.iter().map(|event| events::row(event, false))))?;
    }
    Ok(())
}
