//! Records of different revisions need not fit together. Where two want the same thing, the later one has it.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::HashSet;
use hostler_model::kinds::{Kind, NicStatus, Segment};
use hostler_model::value::Id;

use super::draft::{Draft, request_for_found};
use crate::kinds::Body;
use crate::records::Resource;

pub fn mend(draft: &mut Draft<'_, '_>) {
    mend_shares(draft);
    let mut attached = HashSet::default();
    for vm in latest_first(draft, Kind::Vm) {
        attach_parts(draft, &vm, &mut attached);
    }
    release_loose_nics(draft, &attached);
    mend_addresses(draft, &attached);
    // Users go first, so that what they no longer use can go too.
    for kind in Kind::ALL.iter().rev() {
        mend_names(draft, *kind);
    }
}

/// What is placed comes before what is not, and what is being deleted comes last.
fn latest_first(draft: &Draft<'_, '_>, kind: Kind) -> Vec<Arc<Resource>> {
    let mut all: Vec<_> =
        draft.resources.values().filter(|resource| resource.kind() == kind).cloned().collect();
    let is_adrift = |own: &Resource| match kind {
        Kind::Vm | Kind::Volume | Kind::Nic => own.may_be_gone() || own.node.is_none(),
        Kind::Network
        | Kind::Share
        | Kind::Repository
        | Kind::BackupPolicy
        | Kind::Firewall
        | Kind::Project => false,
    };
    all.sort_by_key(|own| (own.deleting, is_adrift(own), Reverse(own.changed), own.id));
    all
}

/// A volume goes if its share is gone. A volume that is made proves that its share's folder is, which must then never be
/// made again somewhere that only looks like the share.
fn mend_shares(draft: &mut Draft<'_, '_>) {
    for volume in latest_first(draft, Kind::Volume) {
        let Some(share) = volume.on_share() else { continue };
        if !draft.resources.contains_key(&share) {
            draft.resources.remove(&volume.id);
        } else if volume.is_made() {
            draft.edit(share, |share| {
                if let Body::Share(_, state) = &mut share.body {
                    state.is_made = true;
                }
            });
        }
    }
}

/// Gives a VM those of its volumes and NICs that no later VM has, and takes the rest out of its spec.
fn attach_parts(draft: &mut Draft<'_, '_>, vm: &Resource, attached: &mut HashSet<Id>) {
    let mut lost = Vec::new();
    for id in vm.spec().targets() {
        let part =
            draft.nics.remove(&(vm.id, id)).map(Arc::new).or_else(|| draft.resources.get(&id).cloned());
        let Some(part) = part.filter(|part| can_attach(draft, vm, part, attached)) else {
            lost.push(id);
            continue;
        };
        if !attached.insert(id) {
            continue;
        }
        // A NIC or a volume on a share is looked after by the node of its VM.
        let follows_vm = vm.node.is_some() && part.node.is_some() && !part.is_local();
        draft.resources.insert(id, part);
        if follows_vm {
            draft.edit(id, |part| {
                part.node = vm.node;
                if let Body::Volume(_, state) = &mut part.body {
                    state.may_be_gone = false;
                }
            });
        }
    }
    if !lost.is_empty() {
        take_out_parts(draft, vm, &lost);
    }
}

fn can_attach(draft: &Draft<'_, '_>, vm: &Resource, part: &Resource, attached: &HashSet<Id>) -> bool {
    let is_elsewhere = part.is_local() && part.node.zip(vm.node).is_some_and(|(its, own)| its != own);
    let has_targets = part.spec().targets().all(|target| draft.resources.contains_key(&target));
    let is_free = !part.deleting && !attached.contains(&part.id);
    has_targets && !is_elsewhere && (vm.deleting || is_free)
}

fn take_out_parts(draft: &mut Draft<'_, '_>, vm: &Resource, lost: &[Id]) {
    let boot_volume = vm.vm().and_then(|spec| spec.volumes.first());
    let cannot_boot = !vm.deleting && boot_volume.is_some_and(|first| lost.contains(first));
    if cannot_boot {
        draft.doubts.insert(vm.id, "its first volume is gone, or is elsewhere".to_owned());
    }
    draft.edit(vm.id, |vm| {
        if let Body::Vm(spec, state) = &mut vm.body {
            spec.volumes.retain(|id| !lost.contains(id));
            spec.nics.retain(|id| !lost.contains(id));
            state.slots.retain(|id| !lost.contains(id));
            state.is_doubted |= cannot_boot;
        }
    });
}

/// A NIC that no VM lists is on no node, and it goes if its VM is gone.
fn release_loose_nics(draft: &mut Draft<'_, '_>, attached: &HashSet<Id>) {
    for nic in latest_first(draft, Kind::Nic).iter().filter(|nic| !attached.contains(&nic.id)) {
        let had_vm = draft.records.users_of(nic.id).next().is_some();
        let has_lost_vm =
            had_vm && !draft.records.users_of(nic.id).any(|vm| draft.resources.contains_key(&vm.id));
        if nic.deleting || has_lost_vm {
            draft.resources.remove(&nic.id);
        } else {
            draft.edit(nic.id, |nic| nic.node = None);
        }
    }
}

fn mend_addresses(draft: &mut Draft<'_, '_>, attached: &HashSet<Id>) {
    let mut macs = HashSet::default();
    let mut addresses = HashSet::default();
    for nic in latest_first(draft, Kind::Nic) {
        let Some((spec, lease)) = nic.nic().zip(nic.lease()) else { continue };
        let wanted = || lease.addresses.iter().map(|address| (spec.network, *address));
        if !macs.contains(&lease.mac) && !wanted().any(|address| addresses.contains(&address)) {
            macs.insert(lease.mac);
            addresses.extend(wanted());
        } else if attached.contains(&nic.id) {
            detach(draft, nic.id, "a later NIC has its address");
        } else {
            draft.resources.remove(&nic.id);
        }
    }
}

fn detach(draft: &mut Draft<'_, '_>, nic: Id, why: &str) {
    draft.doubts.insert(nic, format!("{why}, so it is detached; apply its request again"));
    draft.edit(nic, |nic| {
        if let Body::Nic(spec, state) = &mut nic.body {
            spec.status = NicStatus::Detached;
            spec.ip_addresses.clear();
            spec.hw_addr = None;
            state.lease = None;
        }
    });
}

/// What has lost its name or its VLAN to a later resource is not what its request means any more. If it holds anything,
/// it stays under its id.
fn mend_names(draft: &mut Draft<'_, '_>, kind: Kind) {
    let used: HashSet<Id> = draft.resources.values().flat_map(|user| user.spec().targets()).collect();
    let mut names = HashSet::default();
    let mut segments = HashSet::default();
    for resource in latest_first(draft, kind) {
        let id = resource.id;
        let segment = resource.network().map(|own| own.segment.clone()).filter(Segment::is_exclusive);
        let keeps_name = names.insert((resource.project().clone(), resource.name.clone()));
        let keeps_segment = segment.is_none_or(|own| segments.insert(own));
        if keeps_name && keeps_segment {
            continue;
        }
        let holds_data = resource.node.is_some() && matches!(kind, Kind::Vm | Kind::Volume);
        if !holds_data && !used.contains(&id) {
            draft.resources.remove(&id);
            continue;
        }
        if !keeps_segment {
            let nics =
                draft.resources.values().filter(|user| user.nic().is_some_and(|nic| nic.network == id));
            for nic in nics.map(|nic| nic.id).collect::<Vec<_>>() {
                detach(draft, nic, "a later network has taken the place of its own");
            }
        }
        draft.edit(id, |resource| {
            resource.name = id.into();
            resource.owner = request_for_found(resource.project());
        });
    }
}
