//! Expands a VM's `count`, and the volumes and NICs that are declared inside it.

use super::{Expansion, Listed, check_status, identity, read_nic, read_volume};
use crate::document::Node;
use crate::fields::{Fields, Origin, Result};
use crate::kinds::{Kind, Spec, Type, Vm, nic, volume};
use crate::limits;
use crate::problem::{Position, Problem};
use crate::request::Resource;
use crate::value::{Name, Reference, fold};

/// An item of `volumes` or `nics`.
enum Attachment {
    Named(Reference),
    /// Becomes a resource called `<vm>-<suffix>`.
    Inline {
        suffix: String,
        resource: Box<Resource>,
        origin: Origin,
    },
}

pub(super) fn expand(item: &Listed<'_>, expansion: &mut Expansion<'_>) -> Result<()> {
    let Listed { fields, resource, .. } = item;
    let count = fields.get("count");
    let replicas = replicas(resource, count)?;
    let mut origin = fields.origin();
    if item.deleted {
        // Its inline volumes and NICs are left unlisted, and so are kept.
        let first = expansion.resources.len();
        replicas.into_iter().try_for_each(|replica| expansion.push(replica, origin.clone()))?;
        return count.map_or(Ok(()), |count| expansion.charge_replica(first, count.at));
    }

    let template = Vm::<Reference>::read(fields)?;
    let mut volumes = boot_volumes(item)?;
    for (index, node) in fields.list("volumes", limits::VM_VOLUMES)?.iter().enumerate() {
        volumes.push((attachment(node, Kind::Volume, index, count.is_some())?, node.at));
    }
    let mut nics = Vec::new();
    for (index, node) in fields.list("nics", limits::VM_NICS)?.iter().enumerate() {
        nics.push((attachment(node, Kind::Nic, index, count.is_some())?, node.at));
    }
    let others: Vec<_> = item.dependencies.iter().filter(|other| other.boot_priority.is_none()).collect();
    for (list, items) in [("volumes", &volumes), ("nics", &nics)] {
        items.iter().enumerate().for_each(|(index, (_, at))| origin.note(format!("{list}.{index}"), *at));
    }
    others
        .iter()
        .enumerate()
        .for_each(|(index, other)| origin.note(format!("dependencies.{index}"), other.at));

    for mut replica in replicas {
        let first = expansion.resources.len();
        let mut declare = |items: &[(Attachment, Position)]| -> Result<Vec<Reference>> {
            items.iter().map(|(item, at)| declare(item, *at, &replica, expansion)).collect()
        };
        replica.spec =
            Some(Spec::Vm(Box::new(template.with_attachments(declare(&volumes)?, declare(&nics)?))));
        replica.attachments = others.iter().map(|other| other.id).collect();
        expansion.push(replica, origin.clone())?;
        if let Some(count) = count {
            expansion.charge_replica(first, count.at)?;
        }
    }
    Ok(())
}

fn replicas(resource: &Resource, count: Option<&Node>) -> Result<Vec<Resource>> {
    let Some(node) = count else { return Ok(vec![resource.clone()]) };
    let count = node.integer("count", 0..=u64::MAX)?;
    if count > limits::RESOURCES as u64 {
        return Err(super::too_many(node.at));
    }
    if resource.id.is_some() {
        return Err(node.problem("VMs made by `count` cannot share one `id`; give them a `name` only"));
    }
    let names = (1..=count).map(|number| derived_name(&resource.title(), &number.to_string(), node.at));
    let names = names.collect::<Result<Vec<_>>>()?;
    // Labels are copied, so a few bytes of `count` could otherwise take gigabytes before any is charged.
    let label_bytes: usize = resource.labels.iter().map(|(key, value)| key.len() + value.len()).sum();
    if label_bytes.saturating_mul(names.len()) > limits::BYTES {
        return Err(crate::document::too_large(node.at));
    }
    let replica = |(number, name): (u64, Name)| Resource {
        renamed_from: former_names(
            &name,
            resource.renamed_from.iter().flat_map(|old| former_members(old, number)),
        ),
        name: Some(name),
        ..resource.clone()
    };
    Ok((1..).zip(names).map(replica).collect())
}

/// What a member of a `count` may have been called. `old` becomes the first member, and may have had a `count` too.
fn former_members(old: &Name, number: u64) -> Vec<String> {
    let group = old.as_str().strip_suffix("-1").unwrap_or(old.as_str());
    let member = format!("{group}-{number}");
    if number == 1 && member != old.as_str() { vec![old.to_string(), member] } else { vec![member] }
}

/// Those of the candidates that a resource can have been called before it was called `name`.
fn former_names(name: &Name, candidates: impl Iterator<Item = String>) -> Vec<Name> {
    let names = candidates.filter_map(|candidate| candidate.parse::<Name>().ok());
    names.filter(|former| former != name).take(limits::FORMER_NAMES).collect()
}

fn derived_name(owner: &Name, suffix: &str, at: Position) -> Result<Name> {
    format!("{owner}-{suffix}").parse().map_err(|invalid| Problem::at(at, invalid))
}

fn declare(
    item: &Attachment,
    at: Position,
    vm: &Resource,
    expansion: &mut Expansion<'_>,
) -> Result<Reference> {
    match item {
        Attachment::Named(reference) => Ok(reference.clone()),
        Attachment::Inline { suffix, resource, origin } => {
            let owner = vm.title();
            let name = derived_name(&owner, suffix, at)?;
            // The VM may have been renamed, or this part of it, or both. The part may also have stood alone.
            let suffixes = || resource.renamed_from.iter().map(Name::as_str).chain([suffix.as_str()]);
            let as_part = vm
                .renamed_from
                .iter()
                .chain([&owner])
                .flat_map(|owner| suffixes().map(move |suffix| format!("{owner}-{suffix}")));
            let renamed_from =
                former_names(&name, as_part.chain(resource.renamed_from.iter().map(Name::to_string)));
            let resource = Resource { name: Some(name), renamed_from, ..(**resource).clone() };
            let reference = resource.reference();
            expansion.push(resource, origin.clone()).map(|()| reference)
        }
    }
}

/// The dependencies that have a boot priority, lowest first.
fn boot_volumes(item: &Listed<'_>) -> Result<Vec<(Attachment, Position)>> {
    let mut ranked = Vec::new();
    for dependency in &item.dependencies {
        if let Some(priority) = dependency.checked()?.boot_priority {
            if ranked.iter().any(|(taken, _)| *taken == priority) {
                let message = format!("two volumes have the boot priority {priority}; give each its own");
                return Err(Problem::at(dependency.at, message));
            }
            ranked.push((priority, dependency));
        }
    }
    ranked.sort_by_key(|(priority, _)| *priority);
    Ok(ranked
        .into_iter()
        .map(|(_, volume)| (Attachment::Named(Reference::Id(volume.id)), volume.at))
        .collect())
}

fn attachment(node: &Node, kind: Kind, index: usize, replicated: bool) -> Result<Attachment> {
    if !node.is_map() {
        return node.parse().map(Attachment::Named);
    }
    let (tables, default_type, stem) = if kind == Kind::Volume {
        (volume::INLINE_TABLES, Type::FileVolume, "disk")
    } else {
        (nic::INLINE_TABLES, Type::Nic, "nic")
    };
    let fields = Fields::of(node, kind.as_str(), tables)?;
    let r#type = fields.read("type", super::r#type)?.unwrap_or(default_type);
    if r#type.kind() != kind {
        return Err(fields.need("type")?.problem(format!("a {type} is not a {kind}; list it under `spec`")));
    }
    if let Some(status) = fields.get("status") {
        if fold(status.text()?) == "deleted" {
            return Err(status.problem(format!(
                "a VM cannot list a deleted {kind}; remove it here, and apply with --prune"
            )));
        }
        check_status(status, r#type)?;
    }
    let mut resource = identity(&fields, r#type)?;
    if replicated && resource.id.is_some() {
        return Err(node.problem(format!("with `count`, each VM gets its own {kind}; leave out its `id`")));
    }
    let mut origin = fields.origin();
    resource.spec = Some(if kind == Kind::Volume {
        read_volume(&fields, r#type, &[], &mut origin)?
    } else {
        read_nic(&fields, &[], &mut origin)?
    });
    let suffix = resource.name.as_ref().map_or_else(|| format!("{stem}{index}"), Name::to_string);
    Ok(Attachment::Inline { suffix, resource: Box::new(resource), origin })
}
