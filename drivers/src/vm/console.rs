//! The ways into a running guest that need no network: its serial port, and its screen.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use hostler_model::value::{Creation, Id};
use nix::libc::{O_NOCTTY, O_NONBLOCK};
use roxmltree::{Document, Node};

use super::Libvirt;
use super::domain::attribute;
use crate::Fault;

impl Libvirt {
    fn device_path(
        &self,
        vm: Id,
        creation: Creation,
        device: &str,
        path: fn(Node<'_, '_>) -> Option<PathBuf>,
    ) -> Result<PathBuf, Fault> {
        self.with_domain(
            vm,
            |mark| mark.creation == creation,
            |_, xml| {
                let found = Document::parse(xml).ok().and_then(|document| {
                    document.descendants().filter(|node| node.has_tag_name(device)).find_map(path)
                });
                found.ok_or_else(|| Fault::passing(format!("its {device} device is not ready yet")))
            },
        )
    }

    /// The terminal never blocks. QEMU has made it raw.
    pub fn open_serial(&self, vm: Id, creation: Creation) -> Result<File, Fault> {
        let path = self.device_path(vm, creation, "serial", |serial| {
            attribute(serial, "source", "path").map(PathBuf::from)
        })?;
        let opened = File::options().read(true).write(true).custom_flags(O_NOCTTY | O_NONBLOCK).open(&path);
        opened.map_err(|error| Fault::passing(format!("cannot open {}: {error}", path.display())))
    }

    pub fn vnc_socket(&self, vm: Id, creation: Creation) -> Result<PathBuf, Fault> {
        self.device_path(vm, creation, "graphics", |graphics| graphics.attribute("socket").map(PathBuf::from))
    }
}
