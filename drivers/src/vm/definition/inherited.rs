//! The machine of an adopted VM: its layout, with the VM's volumes, NICs and consoles put in.
//!
//! A device that the VM has gained since gets whichever address libvirt finds free.

use hostler_model::adoption::Layout;
use hostler_model::kinds::vm::DiskBus;
use roxmltree::{Document, Node};

use super::devices::{host_device, random_source};
use super::drives::{PORTS_PER_SATA_CONTROLLER, sata_port, unplaced_cdrom};
use super::machine::Size;
use super::{Definition, Found};
use crate::Fault;
use crate::vm::GUEST_AGENT_CHANNEL;
use crate::vm::adoption::portable::{children, copy, copy_named};
use crate::vm::domain::{attribute, child, devices};
use crate::vm::element::{Element, element};

/// The error is the name of a part that no layout may have.
type Parts = Result<Vec<Element>, String>;

fn copy_all(node: Node<'_, '_>) -> Parts {
    children(node).map(copy).collect()
}

/// Hands out the ports of SATA controllers that the layout does not have.
struct SataPorts {
    first_controller: usize,
    taken: usize,
}

impl SataPorts {
    fn after(layout: Node<'_, '_>) -> Self {
        let controllers = devices(layout, "controller").filter(|own| own.attribute("type") == Some("sata"));
        let last = controllers.filter_map(|own| own.attribute("index")?.parse::<u8>().ok()).max();
        Self { first_controller: last.map_or(0, |last| usize::from(last) + 1), taken: 0 }
    }

    /// libvirt adds the controller that an address names.
    fn next(&mut self) -> Element {
        let (controller, port) =
            (self.taken / PORTS_PER_SATA_CONTROLLER, self.taken % PORTS_PER_SATA_CONTROLLER);
        self.taken += 1;
        sata_port(self.first_controller + controller, port)
    }

    fn next_on(&mut self, bus: DiskBus) -> Option<Element> {
        (bus == DiskBus::Sata).then(|| self.next())
    }
}

impl Definition {
    /// The domain's `<os>`, `<cpu>` and `<devices>`, and whatever else its layout has.
    pub(super) fn inherited_parts(
        &self,
        layout: &Layout,
        found: &Found,
        size: Size,
    ) -> Result<Vec<Element>, Fault> {
        let document = Document::parse(&layout.xml)
            .map_err(|error| Fault::lasting(format!("its layout cannot be read: {error}")))?;
        let (root, hardware) = (document.root_element(), &self.vm.hardware);
        let parts = || -> Parts {
            let mut parts = copy_named(root, &["sysinfo"])?;
            let smbios = children(root)
                .find(|own| own.has_tag_name("sysinfo") && own.attribute("type") == Some("smbios"));
            let smbios = smbios.map(|_| element("smbios").set("mode", "sysinfo"));
            // By its generation id, a clone's guest can tell that it is not the original.
            let id = self.vm.id.to_string();
            let generation =
                child(root, "genid").map(|own| own.text().filter(|_| own.attribute("of") == Some(&id)));
            parts.extend(generation.map(|own| element("genid").text(own.unwrap_or(&id))));
            parts.push(
                self.os(hardware.arch, found.uefi_code.as_deref(), hardware.secure_boot).children(smbios),
            );
            if let Some(features) = child(root, "features").filter(|_| hardware.os == layout.os) {
                let lacks_smm = hardware.secure_boot && child(features, "smm").is_none();
                parts.push(copy(features)?.children(lacks_smm.then(|| element("smm").set("state", "on"))));
                parts.extend(copy_named(root, &["clock"])?);
            } else {
                parts.extend([self.features(hardware.os, hardware.secure_boot), self.clock(hardware.os)]);
            }
            let has_all_vcpus = |topology: &Node<'_, '_>| {
                let mut counts = topology.attributes().map(|count| count.value().parse::<u32>().ok());
                counts.try_fold(1, |all, count| count?.checked_mul(all)) == Some(size.max_vcpus)
            };
            let topology = child(root, "topology").filter(has_all_vcpus).map(copy).transpose()?;
            let cpu =
                child(root, "cpu").filter(|own| own.attribute("model") == hardware.cpu_model.as_deref());
            let features = cpu.map(|own| copy_named(own, &["feature"])).transpose()?;
            parts.push(
                self.cpu(hardware.cpu_model.as_deref(), size, topology)
                    .children(features.into_iter().flatten()),
            );
            let devices = [
                self.inherited_drives(layout, root, found)?,
                self.inherited_nics(layout, root)?,
                self.inherited_rest(root)?,
            ];
            parts.push(element("devices").children(devices.into_iter().flatten()));
            Ok(parts)
        };
        parts().map_err(|part| {
            Fault::lasting(format!("its layout has <{part}>, which this node does not allow"))
        })
    }

    fn inherited_drives(&self, layout: &Layout, root: Node<'_, '_>, found: &Found) -> Parts {
        let (bus, mut ports, mut drives) = (self.vm.hardware.disk_bus, SataPorts::after(root), Vec::new());
        for (index, file) in self.disks.iter().enumerate() {
            let on = |bus: &str| file.unplaced(bus, false, index, Some(found.boot_order(index)));
            drives.push(match place(root, "disk", file.disk.slot).filter(|_| bus == layout.disk_bus) {
                Some(own) => on(own.attribute("bus").unwrap_or_default())
                    .set_if("model", own.attribute("model"))
                    .children(copy_all(own)?),
                None => on(bus.as_str()).child(file.serial()).children(ports.next_on(bus)),
            });
        }
        let known: Vec<_> = devices(root, "cdrom").collect();
        for index in 0..known.len().max(found.cdroms.len()) {
            let file = found.cdroms.get(index).and_then(Option::as_deref);
            let drive = match known.get(index) {
                Some(own) => unplaced_cdrom(index, file, own.attribute("bus").unwrap_or_default())
                    .children(copy_all(*own)?),
                None => unplaced_cdrom(index, file, "sata").child(ports.next()),
            };
            drives.push(drive.child(element("boot").set("order", self.disks.len() + index + 1)));
        }
        drives.extend(self.seed.as_ref().map(|_| self.unplaced_seed(bus).children(ports.next_on(bus))));
        Ok(drives)
    }

    fn inherited_nics(&self, layout: &Layout, root: Node<'_, '_>) -> Parts {
        let model = self.vm.hardware.nic_model;
        let nics = self.nics.iter().map(|plug| {
            let parts = match place(root, "interface", plug.nic.slot) {
                Some(own) if model == layout.nic_model => copy_all(own)?,
                own => {
                    let address = own.map(|own| copy_named(own, &["address"])).transpose()?;
                    address.into_iter().flatten().chain([element("model").set("type", model)]).collect()
                }
            };
            Ok(plug.unplaced().children(parts))
        });
        nics.collect()
    }

    fn inherited_rest(&self, root: Node<'_, '_>) -> Parts {
        let hardware = &self.vm.hardware;
        let mut rest = Vec::from(self.consoles(hardware.vnc_password.as_ref()));
        for device in child(root, "devices").into_iter().flat_map(children) {
            let port = |kind| {
                let is_agent = attribute(device, "target", "name") == Some(GUEST_AGENT_CHANNEL);
                copy_all(device).map(|parts| {
                    element(kind).set("type", if is_agent { "unix" } else { "null" }).children(parts)
                })
            };
            rest.push(match device.tag_name().name() {
                "disk" | "cdrom" | "interface" | "tpm" => continue,
                "serial" => port("serial")?,
                "console" => port("console")?,
                "channel" => port("channel")?,
                "rng" => element("rng")
                    .set_if("model", device.attribute("model"))
                    .child(random_source())
                    .children(copy_all(device)?),
                _ => copy(device)?,
            });
        }
        if devices(root, "video").next().is_none() {
            rest.push(element("video").child(element("model").set("type", "vga")));
        }
        let tpm = devices(root, "tpm").find_map(|own| own.attribute("model"));
        rest.extend(hardware.tpm.then(|| self.tpm(tpm.unwrap_or("tpm-crb"))));
        rest.extend(
            self.pci_groups.iter().flat_map(|group| &group.functions).map(|function| host_device(*function)),
        );
        Ok(rest)
    }
}

fn place<'a, 'i>(layout: Node<'a, 'i>, kind: &'static str, slot: u8) -> Option<Node<'a, 'i>> {
    devices(layout, kind).find(|own| own.attribute("slot").and_then(|own| own.parse().ok()) == Some(slot))
}
