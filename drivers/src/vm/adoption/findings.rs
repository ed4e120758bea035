//! Sorts each part of a foreign domain: it is kept in the layout, it will change, or no VM can have it.

use std::path::PathBuf;

use hostler_model::adoption::ForeignNic;
use hostler_model::cpu;
use roxmltree::Node;

use super::portable::{children, copy, copy_named, empty_copy};
use super::takeover::variables_file;
use crate::firmware::{MICROSOFT_CERTIFICATES, Uefi};
use crate::vm::GUEST_AGENT_CHANNEL;
use crate::vm::domain::{attribute, child, devices};
use crate::vm::element::{Element, element};

/// They say how the host runs the guest, which the guest does not see.
const TUNING: [&str; 6] = ["cputune", "numatune", "memtune", "blkiotune", "memoryBacking", "perf"];
/// Hostler states these itself, or has no need of them.
const RESTATED: &str = "name uuid title description metadata memory currentMemory vcpu resource os cpu pm devices seclabel \
    iothreads iothreadids on_poweroff on_reboot on_crash";
const LOWEST_LEVEL: &str = "x86-64-v2";

/// What has been read of a domain so far.
#[derive(Default)]
pub struct Findings {
    pub obstacles: Vec<String>,
    pub notes: Vec<String>,
    /// The devices of its layout.
    pub devices: Vec<Element>,
}

pub fn is(node: Node<'_, '_>, name: &str, values: &[&str]) -> bool {
    node.attribute(name).is_some_and(|own| values.contains(&own))
}

pub fn device_of<'a>(disk: Node<'a, '_>) -> &'a str {
    attribute(disk, "target", "dev").unwrap_or_default()
}

/// The disks that a guest writes to, in boot order.
pub fn disks_of<'a, 'i>(domain: Node<'a, 'i>) -> Vec<Node<'a, 'i>> {
    let mut disks: Vec<_> = devices(domain, "disk").filter(|disk| is(*disk, "device", &["disk"])).collect();
    disks.sort_by_key(|disk| {
        attribute(*disk, "boot", "order").and_then(|order| order.parse().ok()).unwrap_or(u32::MAX)
    });
    disks
}

/// A SCSI disk without a serial number is known to its guest by libvirt's alias for it, which a VM's disk does not have.
fn default_scsi_id(disk: Node<'_, '_>) -> Element {
    let address =
        ["controller", "bus", "target", "unit"].map(|part| attribute(disk, "address", part).unwrap_or("0"));
    let alias =
        attribute(disk, "alias", "name").map_or_else(|| format!("scsi{}", address.join("-")), str::to_owned);
    element("serial").text(format!("drive-{alias}"))
}

/// Its SMBIOS values, without the UUID, which each VM has its own of.
fn smbios(sysinfo: Node<'_, '_>) -> Result<Element, String> {
    let tables = children(sysinfo).map(|table| {
        let entries = children(table).filter(|entry| entry.attribute("name") != Some("uuid"));
        Ok(empty_copy(table)?.children(entries.map(copy).collect::<Result<Vec<_>, _>>()?))
    });
    Ok(empty_copy(sysinfo)?.children(tables.collect::<Result<Vec<_>, String>>()?))
}

impl Findings {
    pub fn refuse(&mut self, what: impl Into<String>) {
        self.obstacles.push(what.into());
    }

    fn note(&mut self, what: impl Into<String>) {
        let what = what.into();
        self.notes.extend((!self.notes.contains(&what)).then_some(what));
    }

    fn unless_unknown<T>(&mut self, of: Node<'_, '_>, copied: Result<T, String>) -> Option<T> {
        copied.map_err(|part| self.refuse(format!("its <{}> has <{part}>", of.tag_name().name()))).ok()
    }

    /// Adds `device` to the layout, with those children of `node`.
    fn keep(&mut self, device: Element, node: Node<'_, '_>, names: &[&str]) {
        let parts = self.unless_unknown(node, copy_named(node, names));
        self.devices.extend(parts.map(|parts| device.children(parts)));
    }

    pub fn disk(&mut self, disk: Node<'_, '_>, slot: usize) {
        let device = device_of(disk);
        let source = || child(disk, "source").into_iter().flat_map(children);
        for (name, what) in [
            ("readonly", "is read-only"),
            ("shareable", "is shared"),
            ("transient", "is transient"),
            ("encryption", "is encrypted"),
        ] {
            if children(disk).chain(source()).any(|part| part.has_tag_name(name)) {
                self.refuse(format!("the disk {device} {what}"));
            }
        }
        if child(disk, "mirror").is_some() {
            self.refuse(format!("the disk {device} has a block job; wait for that"));
        }
        let bus = attribute(disk, "target", "bus").unwrap_or_default();
        if !["virtio", "sata", "scsi", "ide", "usb"].contains(&bus) {
            self.refuse(format!("the disk {device} is on the bus {bus}"));
        }
        let is_other_limit =
            |limit: Node<'_, '_>| !["total_iops_sec", "group_name"].contains(&limit.tag_name().name());
        if child(disk, "iotune").is_some_and(|tune| children(tune).any(is_other_limit)) {
            self.note(format!("the disk {device} keeps no limit but that of its total IOPS"));
        }
        let place =
            element("disk").set("slot", slot).set("bus", bus).set_if("model", disk.attribute("model"));
        let place =
            place.children((bus == "scsi" && child(disk, "serial").is_none()).then(|| default_scsi_id(disk)));
        self.keep(place, disk, &["serial", "wwn", "vendor", "product", "blockio", "geometry", "address"]);
    }

    pub fn nic(
        &mut self,
        nic: Node<'_, '_>,
        slot: usize,
        bridge_of: &dyn Fn(&str) -> Option<String>,
    ) -> Option<ForeignNic> {
        let mac = attribute(nic, "mac", "address")?;
        if is(nic, "type", &["hostdev", "vdpa"]) {
            self.refuse(format!("the NIC {mac} is a device of the host"));
        }
        if child(nic, "filterref").is_some() {
            self.refuse(format!("the NIC {mac} has a network filter; remove its <filterref>"));
        }
        if attribute(nic, "link", "state") == Some("down") {
            self.refuse(format!("the link of the NIC {mac} is down; bring it up, or detach that NIC"));
        }
        if ["bandwidth", "mtu", "boot"].iter().any(|name| child(nic, name).is_some()) {
            self.note(format!(
                "from its next start, the NIC {mac} has its network's MTU, no limit, and no boot ROM"
            ));
        }
        self.keep(element("interface").set("slot", slot), nic, &["model", "address"]);
        let is_plain = is(nic, "type", &["bridge", "network"])
            && child(nic, "vlan").or(child(nic, "virtualport")).is_none();
        let bridge = attribute(nic, "source", "network")
            .map_or_else(|| attribute(nic, "source", "bridge").map(str::to_owned), bridge_of);
        Some(ForeignNic { mac: mac.parse().ok()?, bridge: bridge.filter(|_| is_plain) })
    }

    /// A serial port, a console or a channel. The guest keeps its side, whatever was on the host's.
    fn port(&mut self, port: Node<'_, '_>, kind: &'static str) {
        let is_first = attribute(port, "target", "port").is_none_or(|number| number == "0");
        let target = attribute(port, "target", "type").unwrap_or("serial");
        let is_agent = attribute(port, "target", "name") == Some(GUEST_AGENT_CHANNEL);
        if !is_agent && !is(port, "type", &["pty", "null", "file", "spicevmc", "spiceport", "qemu-vdagent"]) {
            self.refuse(format!(
                "its <{kind}> leads to a {} of the host",
                port.attribute("type").unwrap_or_default()
            ));
        } else if !(is_first && ["serial", "isa-serial"].contains(&target)) {
            self.keep(element(kind), port, &["target", "address"]);
        }
    }

    pub fn other_device(&mut self, device: Node<'_, '_>) {
        let source = child(device, "source");
        match device.tag_name().name() {
            "emulator" | "audio" | "interface" => {}
            "disk" if is(device, "device", &["disk"]) => {}
            "disk" if !is(device, "device", &["cdrom"]) => {
                self.refuse(format!(
                    "{} is a {}",
                    device_of(device),
                    device.attribute("device").unwrap_or_default()
                ));
            }
            "disk"
                if source.is_some_and(|own| {
                    own.attributes().any(|one| !["index", "startupPolicy"].contains(&one.name()))
                }) =>
            {
                self.refuse(format!(
                    "the CD-ROM drive {} is not empty; run `virsh change-media --eject`",
                    device_of(device)
                ));
            }
            "disk" => self.keep(
                element("cdrom").set_if("bus", attribute(device, "target", "bus")),
                device,
                &["address"],
            ),
            "serial" => self.port(device, "serial"),
            "console" => self.port(device, "console"),
            "channel" => self.port(device, "channel"),
            "graphics" | "redirdev" if is(device, "type", &["vnc", "spice", "spicevmc"]) => {
                self.note("from its next start, its screen is reached with `hostler vnc`, and not by SPICE or on a port");
            }
            "rng" if attribute(device, "backend", "model") != Some("egd") => {
                self.keep(
                    element("rng").set_if("model", device.attribute("model")),
                    device,
                    &["rate", "address"],
                );
            }
            "tpm" => {
                let backend = child(device, "backend")
                    .filter(|own| is(*own, "type", &["emulator"]) && is(*own, "version", &["2.0"]));
                if backend.is_none_or(|own| child(own, "encryption").or(child(own, "source")).is_some()) {
                    self.refuse("its TPM is not an emulated TPM 2.0 whose state is where libvirt puts it, in the clear");
                }
                self.devices.push(element("tpm").set_if("model", device.attribute("model")));
            }
            "controller" | "video" | "input" | "sound" | "hub" | "memballoon" | "watchdog" | "panic" => {
                let copied = self.unless_unknown(device, copy(device));
                self.devices.extend(copied);
            }
            other => self.refuse(format!(
                "it has a <{other}> device{}",
                device.attribute("type").map(|own| format!(" ({own})")).unwrap_or_default()
            )),
        }
    }

    /// Returns the parts of the layout that are no devices.
    pub fn machine(&mut self, domain: Node<'_, '_>) -> Vec<Element> {
        let mut kept = Vec::new();
        for part in children(domain) {
            match part.tag_name().name() {
                "sysinfo" if is(part, "type", &["smbios"]) => {
                    let is_shown =
                        child(domain, "os").and_then(|os| attribute(os, "smbios", "mode")) == Some("sysinfo");
                    kept.extend(self.unless_unknown(part, smbios(part)).filter(|_| is_shown));
                }
                "genid" => kept.push(
                    element("genid")
                        .set_if("of", child(domain, "uuid").and_then(|id| id.text()))
                        .text(part.text().unwrap_or_default()),
                ),
                "features" | "clock" | "sysinfo" => kept.extend(self.unless_unknown(part, copy(part))),
                name if RESTATED.split(' ').any(|own| own == name) => {}
                name if TUNING.contains(&name) => self.note(format!("its <{name}> ends at its next start")),
                name => self.refuse(format!("it has <{name}>")),
            }
        }
        for part in child(domain, "os").into_iter().flat_map(children) {
            match part.tag_name().name() {
                "type"
                    if !is(part, "arch", &["x86_64"])
                        || !part.attribute("machine").is_some_and(|own| own.starts_with("pc-")) =>
                {
                    self.refuse("it is neither an i440fx nor a q35 machine for x86-64");
                }
                "loader" if !is(part, "type", &["pflash"]) => self.refuse("it has a BIOS of its own"),
                "smbios" if is(part, "mode", &["host"]) => {
                    self.refuse("it shows the guest its host's SMBIOS")
                }
                "type" | "loader" | "nvram" | "firmware" | "boot" | "bootmenu" | "bios" | "smbios" => {}
                name => self.refuse(format!("its <os> has <{name}>")),
            }
        }
        kept
    }

    /// Whether it has UEFI, and Secure Boot.
    pub fn firmware(&mut self, domain: Node<'_, '_>) -> (bool, bool) {
        let loader =
            child(domain, "os").and_then(|os| child(os, "loader")).filter(|own| own.text().is_some());
        let Some(path) = variables_file(domain).or(loader.map(|_| PathBuf::new())) else {
            return (false, false);
        };
        let Ok(variables) = std::fs::read(path) else {
            self.refuse("it has no file of UEFI variables; start it once");
            return (true, false);
        };
        // The attribute is missing where libvirt has yet to choose the firmware, and where a path has chosen it.
        let has_keys =
            || MICROSOFT_CERTIFICATES.iter().any(|name| String::from_utf8_lossy(&variables).contains(name));
        let code = loader.and_then(|own| std::fs::canonicalize(own.text()?).ok());
        let may_enforce = code.is_none_or(|code| code.to_string_lossy().contains("secboot"));
        let secure_boot =
            loader.is_some_and(|own| is(own, "secure", &["yes"])) || (may_enforce && has_keys());
        self.obstacles
            .extend(Uefi::choose(secure_boot, Some(variables.len() as u64)).err().map(|fault| fault.message));
        (true, secure_boot)
    }

    /// The model of its CPU. Its topology, and the features that it has beyond that model, are added to the layout.
    pub fn cpu(&mut self, domain: Node<'_, '_>, vcpus: u32, layout: &mut Vec<Element>) -> String {
        let cpu = child(domain, "cpu");
        let parts = || cpu.into_iter().flat_map(children);
        if parts().any(|part| part.has_tag_name("numa") || part.has_tag_name("cache")) {
            self.note("from its next start, it has one NUMA node, and the caches of its CPU's model");
        }
        let stated = cpu.and_then(|cpu| copy(child(cpu, "topology")?).ok());
        layout.push(
            stated.unwrap_or_else(|| {
                element("topology").set("sockets", vcpus).set("cores", 1).set("threads", 1)
            }),
        );
        let model = match (
            cpu.and_then(|cpu| cpu.attribute("mode")),
            cpu.and_then(|cpu| child(cpu, "model")?.text()),
        ) {
            (Some("host-passthrough" | "maximum"), _) => "host-passthrough",
            (Some("host-model"), _) => "host-model",
            // It has AMD's virtualization, so it passes no check on an Intel host. The level is that model with more features.
            (_, None | Some("qemu64")) => LOWEST_LEVEL,
            (_, Some(model)) => model,
        };
        let of_level = cpu::level(model).map(|features| [features, vec!["svm"]].concat()).unwrap_or_default();
        let features = parts().filter(|part| part.has_tag_name("feature") && !is(*part, "name", &of_level));
        layout.push(
            element("cpu").set("model", model).children(features.filter_map(|feature| copy(feature).ok())),
        );
        model.to_owned()
    }
}
