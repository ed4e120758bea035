//! A disk's source, as a domain's XML spells it.

use std::path::Path;

use roxmltree::Node;

use super::element::{Element, element};
use crate::volume::DiskSource;

/// A `<disk>` with its `<driver>` and its `<source>`.
pub(super) fn disk_element(source: &DiskSource, driver: Element) -> Element {
    let disk = element("disk");
    match source {
        DiskSource::File(path) => {
            disk.set("type", "file").set("device", "disk").child(driver).child(unlabelled_file(path))
        }
    }
}

/// A `<source>` whose file libvirt does not chown. QEMU's user can open it already, and an export that squashes root would
/// refuse that.
pub(super) fn unlabelled_file(path: &Path) -> Element {
    element("source")
        .set("file", path.display())
        .child(element("seclabel").set("model", "dac").set("relabel", "no"))
}

/// Reads a `<source>`. It is `None` for a kind of storage that Hostler has no driver for.
pub(super) fn read(source: Node<'_, '_>) -> Option<DiskSource> {
    source.attribute("file").map(|path| DiskSource::File(path.into()))
}

/// Reads the source of a `<disk>`.
pub(super) fn of_disk(disk: Node<'_, '_>) -> Option<DiskSource> {
    read(disk.children().find(|child| child.has_tag_name("source"))?)
}
