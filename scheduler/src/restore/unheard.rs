//! What is refused while a restore goes on without some node.

use hostler_api::wire::{ApiError, ErrorCode};

use crate::records::{Key, Record, Records, Resource, Restore};

/// Checks what a command has written since `mark`.
pub fn check_heard(records: &Records, mark: usize) -> Result<(), ApiError> {
    let Some(restore) = records.open_restore() else { return Ok(()) };
    for (key, old) in records.writes_since(mark) {
        let Key::Resource(id) = key else { continue };
        let (old, new) = (old.and_then(Record::resource), records.resource(*id));
        check_node(records, old)
            .and_then(|()| new.map_or(Ok(()), |new| check_claims(records, restore, old, new)))
            .map_err(|why| ApiError::new(ErrorCode::Refused, why))?;
    }
    Ok(())
}

/// What a node says when it is heard at last would undo any change to what it holds.
fn check_node(records: &Records, old: Option<&Resource>) -> Result<(), String> {
    match old.and_then(|old| Some((old, records.node(old.node?)?))) {
        Some((old, node)) if node.is_awaited() => Err(format!(
            "{old} is on {}, which has not been heard since the restore; wait for that node, or remove it",
            node.name
        )),
        _ => Ok(()),
    }
}

/// An unheard node may have a shared disk. A VM with a new epoch would claim the disk away from that node, and a disk
/// move could copy a file that the node has left behind.
fn check_claims(
    records: &Records,
    restore: &Restore,
    old: Option<&Resource>,
    new: &Resource,
) -> Result<(), String> {
    let had =
        |volume: &Resource| old.and_then(Resource::vm).is_some_and(|vm| vm.volumes.contains(&volume.id));
    let is_moved = new.destination().is_some() && old.is_some_and(|old| old.destination().is_none());
    let mut taken = records.volumes_of(new).filter(|volume| !had(volume)).chain(is_moved.then_some(new));
    if let Some(volume) = taken.find(|volume| restore.unconfirmed.contains(&volume.id)) {
        return Err(format!(
            "{volume} may be in use on a node that has not been heard since the restore; wait for that node, or remove it"
        ));
    }
    let has_new_epoch = new.ownership().epoch.revision() == records.next_revision();
    let users = records.users_of(new.id).filter(|_| is_moved);
    old.filter(|_| has_new_epoch).into_iter().chain(users).try_for_each(|vm| records.check_confirmed(vm))
}
