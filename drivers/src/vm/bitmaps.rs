//! The dirty bitmaps of the disks that a running QEMU has open.

use std::path::Path;

use hostler_model::value::Id;
use serde_json::{Value, json};

use super::monitor::ask;
use super::{Libvirt, Mark};
use crate::volume::DiskSource;
use crate::{Bitmap, Fault};

/// QEMU's name for the disk's qcow2 layer, and Hostler's bitmaps there.
fn find(
    handle: &virt::domain::Domain,
    DiskSource::File(file): &DiskSource,
) -> Result<(Value, Vec<Bitmap>), Fault> {
    let nodes = ask(handle, "query-named-block-nodes", &json!({"flat": true}))?;
    let is_meant = |node: &&Value| {
        node["drv"] == "qcow2" && node["image"]["filename"].as_str().map(Path::new) == Some(file)
    };
    let node = nodes.as_array().into_iter().flatten().find(is_meant);
    let node =
        node.ok_or_else(|| Fault::passing(format!("its QEMU does not have {} open", file.display())))?;
    let read = |bitmap: &Value| {
        let name = bitmap["name"].as_str().filter(|name| Bitmap::is_ours(name))?;
        let is_sound =
            bitmap["recording"] == true && bitmap["persistent"] == true && bitmap["inconsistent"] != true;
        Some(Bitmap { name: name.to_owned(), is_sound })
    };
    Ok((
        node["node-name"].clone(),
        node["dirty-bitmaps"].as_array().into_iter().flatten().filter_map(read).collect(),
    ))
}

pub(super) fn remove(
    handle: &virt::domain::Domain,
    disk: &DiskSource,
    is_meant: impl Fn(&Bitmap) -> bool,
) -> Result<(), Fault> {
    let (node, bitmaps) = find(handle, disk)?;
    let remove = |bitmap: Bitmap| {
        ask(handle, "block-dirty-bitmap-remove", &json!({"node": node, "name": bitmap.name})).map(drop)
    };
    bitmaps.into_iter().filter(is_meant).try_for_each(remove)
}

impl Libvirt {
    pub fn bitmaps(&self, (vm, mark): (Id, Mark), disk: &DiskSource) -> Result<Vec<Bitmap>, Fault> {
        self.with_domain(vm, |own| own == mark, |handle, _| Ok(find(handle, disk)?.1))
    }

    pub fn remove_bitmaps(
        &self,
        (vm, mark): (Id, Mark),
        disk: &DiskSource,
        is_meant: impl Fn(&Bitmap) -> bool,
    ) -> Result<(), Fault> {
        self.with_domain(vm, |own| own == mark, |handle, _| remove(handle, disk, is_meant))
    }
}
