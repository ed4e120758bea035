//! The rules for changing a resource that exists, and what follows from a change.

use std::collections::BTreeMap;

use hostler_model::resource::{Image, ShareSource, Spec, Vm};
use hostler_model::value::Id;

use super::{Cluster, Hardware, Resource};

/// The field at fault, and the message.
pub(super) type Objection = (&'static str, String);

/// The PCIe ports that a VM can have.
const SLOTS: u8 = 56;

impl Cluster {
    pub(super) fn check_edit(&self, old: &Resource, new: &Spec<Id>) -> Result<(), Objection> {
        let another_disk = |field, change: String| {
            let remedy = "use a new name for a new disk, or delete this one first";
            Err((field, format!("{change} would make {old} another disk; {remedy}")))
        };
        let (was, is) = (old.spec.r#type(), new.r#type());
        match (&old.spec, new) {
            // Until it is placed, there is no disk.
            (Spec::Volume(before), Spec::Volume(after)) if old.node.is_some() => {
                if was != is {
                    return another_disk("type", format!("changing its type from {was} to {is}"));
                }
                if before.share != after.share {
                    return another_disk("share", "changing its share".to_owned());
                }
                if after.size < before.size {
                    return another_disk(
                        "size",
                        format!("shrinking it from {} to {}", before.size, after.size),
                    );
                }
            }
            (Spec::Vm(before), Spec::Vm(after)) if old.node.is_some() => {
                for (field, differs) in
                    [("arch", before.arch != after.arch), ("firmware", before.firmware != after.firmware)]
                {
                    if differs {
                        return Err((
                            field,
                            format!(
                                "the `{field}` of {old} is fixed; delete the VM, which keeps its volumes, and apply again"
                            ),
                        ));
                    }
                }
            }
            (Spec::Network(_), Spec::Network(_))
                if was != is && self.nodes_on_network(old.id).next().is_some() =>
            {
                return Err((
                    "type",
                    format!("{old} is a {was} with VMs on it; make a new network, and move their NICs"),
                ));
            }
            (Spec::Share(before), Spec::Share(after))
                if before.source.to_string() != after.source.to_string()
                    && self.users_of(old.id).next().is_some() =>
            {
                let field = if matches!(after.source, ShareSource::Path(_)) { "path" } else { "url" };
                return Err((
                    field,
                    format!("{old} holds volumes at {}; make a new share for the new place", before.source),
                ));
            }
            _ => {}
        }
        Ok(())
    }
}

/// Puts into a stated spec what a request has no say in once the resource exists: the power of a VM without `status`,
/// and the image of a volume that has been made. Returns a note if the request names another image.
pub(super) fn keep_what_is_unstated(old: &Resource, stated: &mut Spec<Id>) -> Option<String> {
    match (&old.spec, stated) {
        (Spec::Vm(was), Spec::Vm(is)) if !is.states_status() => is.status = was.status,
        (Spec::Volume(was), Spec::Volume(is)) if !Image::is_same(was.image.as_ref(), is.image.as_ref()) => {
            let is_import = matches!(&was.image, Some(Image::Url(image)) if image.is_upload());
            if old.made || (is_import && is.image.is_none()) {
                let named = std::mem::replace(&mut is.image, was.image.clone());
                return named.map(|_| {
                    format!("{old} keeps its disk as it is, since `image` matters only when a volume is made")
                });
            }
        }
        _ => {}
    }
    None
}
/// Gives a resource its new spec, keeping what was allocated to it wherever that still fits.
pub(super) fn update(resource: &mut Resource, spec: Spec<Id>) {
    match (&resource.spec, &spec) {
        (Spec::Vm(old), Spec::Vm(new)) => {
            let mut hardware = resource.hardware.take().unwrap_or_default();
            let fields = needing_restart(old, new);
            hardware.generation += u64::from(!fields.is_empty());
            hardware.changes.extend(fields.into_iter().map(|field| (field.to_owned(), hardware.generation)));
            hardware.slots = slots(new, &hardware.slots);
            if old.volumes != new.volumes && resource.node.is_some() {
                hardware
                    .locked
                    .get_or_insert_with(|| old.volumes.clone())
                    .retain(|id| new.volumes.contains(id));
            }
            resource.hardware = Some(hardware);
        }
        (Spec::Nic(old), Spec::Nic(new)) => {
            if let Some(lease) = &mut resource.lease
                && (old.network != new.network
                    || !(new.ip_addresses.is_empty() || new.ip_addresses == lease.addresses))
            {
                lease.addresses.clear();
            }
        }
        (Spec::Share(old), Spec::Share(new)) if old.source.to_string() != new.source.to_string() => {
            (resource.made, resource.node) = (false, None);
        }
        // The edit may be meant to leave out the node that cannot make the folder.
        (Spec::Share(old), Spec::Share(new)) if old != new && !resource.made => resource.node = None,
        _ => {}
    }
    resource.unmakeable &= resource.spec == spec;
    resource.spec = spec;
}

pub(super) fn new_hardware(spec: &Spec<Id>) -> Option<Hardware> {
    let Spec::Vm(vm) = spec else { return None };
    Some(Hardware { slots: slots(vm, &BTreeMap::new()), ..Hardware::default() })
}

/// The changed fields that a running guest cannot follow. Of its volumes, that is which boots, and their order.
pub(super) fn needing_restart(old: &Vm<Id>, new: &Vm<Id>) -> Vec<&'static str> {
    let kept = old.volumes.iter().filter(|id| new.volumes.contains(id));
    let is_reordered =
        old.volumes.first() != new.volumes.first() || !kept.clone().eq(new.volumes.iter().take(kept.count()));
    let fields = [
        ("vcpus", old.vcpus != new.vcpus),
        ("memory", old.memory != new.memory),
        ("cpu_model", old.cpu_model != new.cpu_model),
        ("vnc_password", old.vnc_password != new.vnc_password),
        ("cloud_init", old.cloud_init != new.cloud_init),
        ("volumes", is_reordered),
    ];
    fields.into_iter().filter(|(_, differs)| *differs).map(|(field, _)| field).collect()
}

/// A device keeps its port, and so its name in the guest. A port that this change frees is used last, since
/// the running guest may still have the old device there.
fn slots(vm: &Vm<Id>, old: &BTreeMap<Id, u8>) -> BTreeMap<Id, u8> {
    let devices = || vm.nics.iter().chain(&vm.volumes);
    let mut slots: BTreeMap<_, _> = devices().filter_map(|id| Some((*id, *old.get(id)?))).collect();
    let unused = |map: &BTreeMap<Id, u8>, slot: &u8| !map.values().any(|used| used == slot);
    for id in devices() {
        let free = (0..SLOTS).filter(|slot| unused(&slots, slot)).min_by_key(|slot| !unused(old, slot));
        slots.entry(*id).or_insert(free.unwrap_or_default());
    }
    slots
}
