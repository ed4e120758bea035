//! What moves on its own, and what `same_host` makes move together.

use crate::records::{Records, Resource};

/// Whether it moves in its own right: a VM, or a file volume that no placed VM uses.
pub fn moves_on_its_own(records: &Records, resource: &Resource) -> bool {
    resource.is_local()
        && !resource.deleting
        && (resource.vm().is_some() || records.users_of(resource.id).all(|vm| vm.node.is_none()))
}

/// The subjects that `same_host` binds it to, wherever they are, and itself.
pub fn same_host_group<'a>(records: &'a Records, subject: &'a Resource) -> Vec<&'a Resource> {
    if !records.request(&subject.owner).is_some_and(|request| request.annotations.same_host) {
        return vec![subject];
    }
    records
        .owned_by(&subject.owner)
        .filter(|owned| owned.node.is_some() && moves_on_its_own(records, owned))
        .collect()
}

/// Whether part of its group has left it behind.
pub fn is_split_from_group(records: &Records, subject: &Resource) -> bool {
    let is_away = |group_member: &&Resource| group_member.nodes().all(|node| Some(node) != subject.node);
    same_host_group(records, subject).iter().any(is_away)
}
