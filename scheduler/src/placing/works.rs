//! Decides which of a request's resources need a node, or need theirs checked, and groups them into works.

use foldhash::HashSet;
use hostler_model::kinds::Kind;
use hostler_placement::Work;

use super::updates::check_at_rest;
use super::{DemandBuilder, Purpose, Revisit, pin};
use crate::records::{Records, Request, Resource};

pub(super) fn works<'a>(
    records: &'a Records,
    request: &'a Request,
    revisit: &Revisit,
    is_dry_run: bool,
) -> Result<Vec<Work<'a>>, String> {
    let builder = DemandBuilder { records, purpose: Purpose::Apply(revisit), is_dry_run };
    let mut owned: Vec<_> = records.owned_by(&request.id).filter(|resource| !resource.deleting).collect();
    owned.sort_by_cached_key(|resource| resource.name.natural_order());

    let mut works = Vec::new();
    for vm in owned.iter().filter(|resource| resource.kind() == Kind::Vm) {
        check_borrowed_volumes(records, vm)?;
        let work = builder.work(vm, request);
        if !work.demand.rules.is_empty() || has_changed_parts(records, vm, revisit) {
            works.push(work);
        }
    }
    let attached: HashSet<_> = works.iter().flat_map(|work| &work.members).copied().collect();
    let loose =
        owned.iter().filter(|resource| resource.kind() == Kind::Volume && !attached.contains(&resource.id));
    for volume in loose.filter(|volume| volume_needs_work(records, volume, revisit)) {
        works.push(builder.work(volume, request));
    }

    if !request.annotations.same_host || (works.is_empty() && !revisit.rules_changed) {
        return Ok(works);
    }
    for resource in &owned {
        check_at_rest(records, resource)?;
    }
    Ok(join_for_same_host(records, &owned, works))
}

/// A VM cannot be placed before the volumes that it uses of other requests.
fn check_borrowed_volumes(records: &Records, vm: &Resource) -> Result<(), String> {
    match records.volumes_of(vm).find(|volume| volume.node.is_none() && volume.owner != vm.owner) {
        Some(volume) => {
            Err(format!("{vm} needs {volume}, whose request \"{}\" is itself waiting", volume.owner))
        }
        None => Ok(()),
    }
}

/// Whether a VM that is placed has gained a part, or has one whose spec is edited.
fn has_changed_parts(records: &Records, vm: &Resource, revisit: &Revisit) -> bool {
    let is_edited =
        |member: &Resource| revisit.before.get(&member.id).is_some_and(|old| old.spec() != member.spec());
    records.members(vm).any(|member| member.node != vm.node)
        || (vm.in_flight.is_none() && records.members(vm).any(is_edited))
}

/// A volume that a VM uses is checked with that VM instead, since the VM's own tolerations count.
fn volume_needs_work(records: &Records, volume: &Resource, revisit: &Revisit) -> bool {
    let is_taken_over = revisit.before.get(&volume.id).is_some_and(|old| old.owner != volume.owner);
    let has_other_rules = volume.is_local() && (revisit.rules_changed || is_taken_over);
    volume.node.is_none() || (has_other_rules && records.users_of(volume.id).next().is_none())
}

/// Makes one work of all the VMs and local volumes, which is pinned to the node of those that are placed.
fn join_for_same_host<'a>(
    records: &'a Records,
    owned: &[&'a Resource],
    works: Vec<Work<'a>>,
) -> Vec<Work<'a>> {
    let (local, mut works): (Vec<_>, Vec<_>) =
        works.into_iter().partition(|work| records.resource(work.subject.id).is_some_and(Resource::is_local));
    let pins =
        owned.iter().filter(|resource| resource.is_local()).filter_map(|resource| pin(records, resource));
    let pinned = pins.map(|pin| {
        let mut work = Work::new(pin.resource, false);
        work.demand.pins.push(pin);
        work
    });
    works.extend(local.into_iter().chain(pinned).reduce(Work::with_same_host));
    works
}
