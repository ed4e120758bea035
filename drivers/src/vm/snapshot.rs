//! Snapshots inside the qcow2 files that a running QEMU has open.
//!
//! libvirt's own snapshots of a running domain hold its memory too, and end with a transient domain. So these go to
//! QEMU's monitor.

use std::path::Path;

use hostler_model::value::Id;
use serde_json::{Value, json};

use super::monitor::ask;
use super::{Libvirt, Mark};
use crate::Fault;
use crate::volume::DiskSource;

/// For each file, the arguments that name that snapshot of it, and whether it has the snapshot.
fn find(
    handle: &virt::domain::Domain,
    files: &[DiskSource],
    name: &str,
) -> Result<Vec<(Value, bool)>, Fault> {
    let blocks = ask(handle, "query-block", &json!({}))?;
    let open = || blocks.as_array().into_iter().flatten().map(|block| &block["inserted"]);
    let find = |DiskSource::File(file): &DiskSource| {
        let node = open().find(|node| node["image"]["filename"].as_str().map(Path::new) == Some(file));
        let node =
            node.ok_or_else(|| Fault::passing(format!("its QEMU does not have {} open", file.display())))?;
        let has_it = node["image"]["snapshots"]
            .as_array()
            .into_iter()
            .flatten()
            .any(|snapshot| snapshot["name"] == name);
        Ok((json!({"device": node["node-name"], "name": name}), has_it))
    };
    files.iter().map(find).collect()
}

impl Libvirt {
    pub fn has_snapshot(
        &self,
        (vm, mark): (Id, Mark),
        files: &[DiskSource],
        name: &str,
    ) -> Result<bool, Fault> {
        self.with_domain(
            vm,
            |own| own == mark,
            |handle, _| Ok(find(handle, files, name)?.iter().all(|(_, has_it)| *has_it)),
        )
    }

    /// Takes the snapshot of all the files at one instant, or of none.
    pub fn take_snapshot(
        &self,
        (vm, mark): (Id, Mark),
        files: &[DiskSource],
        name: &str,
    ) -> Result<(), Fault> {
        self.with_domain(vm, |own| own == mark, |handle, _| {
            let action = |(data, _)| json!({"type": "blockdev-snapshot-internal-sync", "data": data});
            ask(handle, "transaction", &json!({"actions": find(handle, files, name)?.into_iter().map(action).collect::<Value>()})).map(drop)
        })
    }

    /// Deletes it from the files that have it. A QEMU that fails to write the file forgets the snapshot all the same.
    pub fn delete_snapshot(
        &self,
        (vm, mark): (Id, Mark),
        files: &[DiskSource],
        name: &str,
    ) -> Result<(), Fault> {
        self.with_domain(
            vm,
            |own| own == mark,
            |handle, _| {
                let mut having = find(handle, files, name)?.into_iter().filter(|(_, has_it)| *has_it);
                having.try_for_each(|(data, _)| {
                    ask(handle, "blockdev-snapshot-delete-internal-sync", &data).map(drop)
                })
            },
        )
    }
}
