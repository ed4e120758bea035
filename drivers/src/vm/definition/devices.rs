//! A domain's list of devices.

use hostler_model::kinds::vm::DiskBus;
use hostler_model::value::Secret;

use super::addresses::{
    BALLOON_SLOT, FIRST_PORT_SLOT, PASSTHROUGH_PORT_SLOT, RNG_SLOT, USB_SLOT, VIDEO_SLOT, VIRTIO_SERIAL_SLOT,
    WATCHDOG_SLOT, bus_of, function_of, on_root, root_port,
};
use super::{Definition, DeviceModels, Found, SERIAL_LOG, is_modern};
use crate::pci;
use crate::vm::element::{Element, element};
use crate::vm::{GUEST_AGENT_CHANNEL, tpm};

/// At least this many ports are left free for hot-plugging.
const SPARE_PORTS: u8 = 2;

impl Definition {
    pub(super) fn devices(
        &self,
        found: &Found,
        models: DeviceModels,
        has_tpm: bool,
        vnc_password: Option<&Secret>,
    ) -> Element {
        let is_modern = is_modern(&self.vm);
        let balloon = element("memballoon")
            .set("model", "virtio")
            .set_if("freePageReporting", is_modern.then_some("on"));
        let port = |number: u8| root_port(number, function_of(0, FIRST_PORT_SLOT + number / 8, number % 8));
        let usb = element("controller").set("type", "usb");
        element("devices")
            .child(element("controller").set("type", "pci").set("index", 0).set("model", "pcie-root"))
            .children((0..self.port_count()).map(port))
            .child(if is_modern {
                usb.set("model", "qemu-xhci").child(on_root(USB_SLOT))
            } else {
                usb.set("model", "none")
            })
            .children(self.drives(found, models))
            .children(self.nics.iter().map(|nic| nic.element(models)))
            .children(self.consoles(vnc_password))
            .child(element("video").child(element("model").set("type", "vga")).child(on_root(VIDEO_SLOT)))
            .child(balloon.child(on_root(BALLOON_SLOT)))
            .child(element("rng").set("model", "virtio").child(random_source()).child(on_root(RNG_SLOT)))
            .children(is_modern.then(second_version_devices).into_iter().flatten())
            .children(has_tpm.then(|| self.tpm("tpm-crb")))
            .children(self.passed_through(models))
    }

    pub(super) fn consoles(&self, vnc_password: Option<&Secret>) -> [Element; 2] {
        let log = element("log").set("file", self.folder.join(SERIAL_LOG).display()).set("append", "on");
        let vnc = element("graphics").set("type", "vnc").set_if("passwd", vnc_password.map(Secret::expose));
        // A Unix socket in libvirt's own folder, which no network reaches.
        [element("serial").set("type", "pty").child(log), vnc.child(element("listen").set("type", "socket"))]
    }

    /// How many ports there are for disks and NICs.
    pub(super) fn port_count(&self) -> u8 {
        let slots =
            self.disks.iter().map(|file| file.disk.slot).chain(self.nics.iter().map(|plug| plug.nic.slot));
        let used = slots.max().map_or(0, |slot| slot.saturating_add(1));
        used.saturating_add(SPARE_PORTS).min(96).next_multiple_of(8)
    }

    pub(super) fn tpm(&self, model: &str) -> Element {
        let socket = element("source")
            .set("type", "unix")
            .set("mode", "connect")
            .set("path", tpm::socket_of(self.vm.id).display());
        element("tpm").set("model", model).child(element("backend").set("type", "external").child(socket))
    }

    /// The functions of one IOMMU group share a slot behind a port of their own.
    fn passed_through(&self, models: DeviceModels) -> Vec<Element> {
        let first_port =
            self.port_count() + u8::from(self.seed.is_some() && models.disk_bus == DiskBus::Virtio);
        let mut devices = Vec::new();
        for (group, number) in self.pci_groups.iter().zip(0..) {
            let port = first_port + number;
            devices.push(root_port(port, function_of(0, PASSTHROUGH_PORT_SLOT, number)));
            let functions = group.functions.iter().zip(0..);
            devices
                .extend(functions.map(|(host, function)| {
                    host_device(*host).child(function_of(bus_of(port), 0, function))
                }));
        }
        devices
    }
}

pub(super) fn random_source() -> Element {
    element("backend").set("model", "random").text("/dev/urandom")
}

/// libvirt takes a managed device from the host's driver, and gives it back when the domain ends.
pub(super) fn host_device(pci::Address { domain, bus, slot, function }: pci::Address) -> Element {
    let address =
        element("address").set("domain", domain).set("bus", bus).set("slot", slot).set("function", function);
    element("hostdev")
        .set("mode", "subsystem")
        .set("type", "pci")
        .set("managed", "yes")
        .child(element("source").child(address))
}

fn second_version_devices() -> [Element; 5] {
    let agent = element("target").set("type", "virtio").set("name", GUEST_AGENT_CHANNEL);
    [
        // With absolute positions, the guest's pointer follows the viewer's.
        element("input").set("type", "tablet").set("bus", "usb"),
        element("controller").set("type", "virtio-serial").set("index", 0).child(on_root(VIRTIO_SERIAL_SLOT)),
        element("channel").set("type", "unix").child(agent),
        // It does nothing until a program in the guest arms it.
        element("watchdog").set("model", "i6300esb").set("action", "reset").child(on_root(WATCHDOG_SLOT)),
        element("panic").set("model", "isa"),
    ]
}
