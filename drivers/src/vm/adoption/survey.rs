//! Reads a foreign domain as a VM: its fields, its layout, what will change, and what no VM can have.

use std::path::PathBuf;

use hostler_model::adoption::{ForeignDisk, ForeignNic, Layout, Survey};
use hostler_model::kinds::vm::{DiskBus, NicModel, Os};
use hostler_model::value::{ByteSize, Id};
use roxmltree::{Document, Node};
use serde_json::json;
use virt::domain::Domain as Handle;
use virt::domain_snapshot::DomainSnapshot;
use virt::network::Network;
use virt::sys;

use super::portable::{children, copy, copy_named};
use super::takeover::variables_file;
use crate::Fault;
use crate::firmware::{MICROSOFT_CERTIFICATES, Uefi};
use crate::vm::domain::{attribute, child, devices};
use crate::vm::element::{Element, element};
use crate::vm::{Domain, GUEST_AGENT_CHANNEL, Libvirt, RunState, describe, fault};

/// They say how the host runs the guest, which the guest does not see.
const TUNING: [&str; 6] = ["cputune", "numatune", "memtune", "blkiotune", "memoryBacking", "perf"];
/// Hostler states these itself, or has no need of them.
const RESTATED: &str = "name uuid title description metadata memory currentMemory vcpu resource os cpu pm devices seclabel \
    iothreads iothreadids on_poweroff on_reboot on_crash";
const SECTOR: ByteSize = ByteSize(512);

/// What has been read of a domain so far.
#[derive(Default)]
struct Findings {
    obstacles: Vec<String>,
    notes: Vec<String>,
    /// The devices of its layout.
    devices: Vec<Element>,
}

fn is(node: Node<'_, '_>, name: &str, values: &[&str]) -> bool {
    node.attribute(name).is_some_and(|own| values.contains(&own))
}

fn device_of<'a>(disk: Node<'a, '_>) -> &'a str {
    attribute(disk, "target", "dev").unwrap_or_default()
}

/// The disks that a guest writes to, in boot order.
pub(super) fn disks_of<'a, 'i>(domain: Node<'a, 'i>) -> Vec<Node<'a, 'i>> {
    let mut disks: Vec<_> = devices(domain, "disk").filter(|disk| is(*disk, "device", &["disk"])).collect();
    disks.sort_by_key(|disk| {
        attribute(*disk, "boot", "order").and_then(|order| order.parse().ok()).unwrap_or(u32::MAX)
    });
    disks
}

/// What tells a domain's disks and NICs from any others.
fn parts_of<'a>(domain: Node<'a, '_>) -> std::collections::BTreeSet<&'a str> {
    let macs = devices(domain, "interface").filter_map(|nic| attribute(nic, "mac", "address"));
    disks_of(domain).into_iter().map(device_of).chain(macs).collect()
}

impl Findings {
    fn refuse(&mut self, what: impl Into<String>) {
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

    fn disk(&mut self, disk: Node<'_, '_>, slot: usize) {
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
        self.keep(place, disk, &["serial", "wwn", "vendor", "product", "blockio", "geometry", "address"]);
    }

    fn nic(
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
        let bridge = attribute(nic, "source", "bridge").map(str::to_owned);
        let bridge = bridge.or_else(|| bridge_of(attribute(nic, "source", "network")?));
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

    fn other_device(&mut self, device: Node<'_, '_>, is_running: bool) {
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
                } else if is_running {
                    self.refuse("the state of its TPM cannot be taken while it runs; shut it down first");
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
    fn machine(&mut self, domain: Node<'_, '_>) -> Vec<Element> {
        let mut kept = Vec::new();
        for part in children(domain) {
            match part.tag_name().name() {
                "features" | "clock" | "sysinfo" | "genid" => {
                    kept.extend(self.unless_unknown(part, copy(part)))
                }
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
    fn firmware(&mut self, domain: Node<'_, '_>) -> (bool, bool) {
        let loader =
            child(domain, "os").and_then(|os| child(os, "loader")).filter(|own| own.text().is_some());
        let Some(path) = variables_file(domain).or(loader.map(|_| PathBuf::new())) else {
            return (false, false);
        };
        let Ok(variables) = std::fs::read(path) else {
            self.refuse("it has no file of UEFI variables; start it once");
            return (true, false);
        };
        // Where libvirt has yet to choose the firmware, the keys tell which it has chosen before.
        let has_keys =
            || MICROSOFT_CERTIFICATES.iter().any(|name| String::from_utf8_lossy(&variables).contains(name));
        let secure_boot = loader.map_or_else(has_keys, |own| is(own, "secure", &["yes"]));
        self.obstacles
            .extend(Uefi::choose(secure_boot, Some(variables.len() as u64)).err().map(|fault| fault.message));
        (true, secure_boot)
    }

    /// The model of its CPU. Its topology is added to the layout.
    fn cpu(&mut self, domain: Node<'_, '_>, vcpus: u32, layout: &mut Vec<Element>) -> String {
        let cpu = child(domain, "cpu");
        let parts = || cpu.into_iter().flat_map(children).map(|part| part.tag_name().name());
        if parts().any(|name| ["feature", "numa", "cache"].contains(&name)) {
            self.note("from its next start, its CPU has just the features of its model, and one NUMA node");
        }
        let stated = cpu.and_then(|cpu| copy(child(cpu, "topology")?).ok());
        layout.push(
            stated.unwrap_or_else(|| {
                element("topology").set("sockets", vcpus).set("cores", 1).set("threads", 1)
            }),
        );
        let model = match cpu.and_then(|cpu| cpu.attribute("mode")) {
            Some("host-passthrough" | "maximum") => Some("host-passthrough"),
            Some("host-model") => Some("host-model"),
            _ => cpu.and_then(|cpu| child(cpu, "model")?.text()),
        };
        model.unwrap_or("qemu64").to_owned()
    }
}

/// What a survey has to ask libvirt about.
trait Host {
    fn size_of(&self, device: &str) -> Result<ByteSize, Fault>;
    fn bridge_of(&self, network: &str) -> Option<String>;
}

/// `current` is the domain as it runs, if it does, and `defined` is as it would be started.
fn read(
    current: Node<'_, '_>,
    defined: Node<'_, '_>,
    seen: &Domain,
    is_running: bool,
    host: &dyn Host,
) -> Result<Survey, Fault> {
    let mut found = Findings::default();
    if parts_of(current) != parts_of(defined) {
        found.refuse("it is defined with other disks or NICs than it runs with; restart it first");
    }
    let mut layout = found.machine(current);
    let cpu_model = found.cpu(defined, seen.hardware.max_vcpus, &mut layout);
    let bridge_of = |network: &str| host.bridge_of(network);
    let nics: Vec<_> = devices(current, "interface")
        .enumerate()
        .filter_map(|(slot, nic)| found.nic(nic, slot, &bridge_of))
        .collect();
    let mut disks = Vec::new();
    for (index, disk) in disks_of(current).into_iter().enumerate() {
        found.disk(disk, nics.len() + index);
        let iops = child(disk, "iotune").and_then(|tune| child(tune, "total_iops_sec")?.text()?.parse().ok());
        let device = device_of(disk).to_owned();
        disks.push(ForeignDisk { size: host.size_of(&device)?.round_up_to(SECTOR), device, iops });
        let origin =
            ["file", "dev", "name", "volume"].into_iter().find_map(|name| attribute(disk, "source", name));
        found.notes.extend(origin.map(|origin| {
            format!("{origin} is copied and then left unused; remove it once you trust the VM")
        }));
    }
    if disks.is_empty() {
        found.refuse("it has no disk");
    }
    child(current, "devices")
        .into_iter()
        .flat_map(children)
        .for_each(|device| found.other_device(device, is_running));

    let (is_uefi, secure_boot) = found.firmware(current);
    if seen.hardware.has_tpm && !is_uefi {
        found.refuse("it has a TPM without UEFI");
    }

    let first = |name, part, value| {
        devices(current, name).find_map(|own| attribute(own, part, value)).unwrap_or("virtio")
    };
    let is_windows = child(current, "features").and_then(|own| child(own, "hyperv")).is_some()
        || current
            .descendants()
            .any(|own| own.attribute("id").is_some_and(|id| id.starts_with("http://microsoft.com/win")));
    let os = if is_windows { Os::Windows } else { Os::Linux };
    let is_virtio =
        disks_of(current).first().and_then(|disk| attribute(*disk, "target", "bus")) == Some("virtio");
    let disk_bus = if is_virtio { DiskBus::Virtio } else { DiskBus::Sata };
    let nic_model = if first("interface", "model", "type").starts_with("virtio") {
        NicModel::Virtio
    } else {
        NicModel::E1000e
    };
    let max_vcpus = Some(seen.hardware.max_vcpus).filter(|most| *most > seen.vcpus);
    let hardware = json!({
        "os": os, "vcpus": seen.vcpus, "max_vcpus": max_vcpus, "memory": seen.memory.round_up_to(ByteSize::MIB),
        "firmware": if is_uefi { "uefi" } else { "bios" }, "secure_boot": secure_boot, "tpm": seen.hardware.has_tpm,
        "disk_bus": disk_bus, "nic_model": nic_model, "cpu_model": cpu_model,
    });
    let machine =
        child(current, "os").and_then(|os| attribute(os, "type", "machine")).unwrap_or_default().to_owned();
    let xml = element("layout").children(layout).child(element("devices").children(found.devices)).to_xml();
    Ok(Survey {
        id: seen.id,
        name: seen.name.clone(),
        is_running,
        hardware: hardware
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect(),
        size: (seen.vcpus, seen.memory),
        disks,
        nics,
        layout: Layout { machine, os, disk_bus, nic_model, xml },
        obstacles: found.obstacles,
        notes: found.notes,
    })
}

impl Host for Handle {
    fn size_of(&self, device: &str) -> Result<ByteSize, Fault> {
        let info = self
            .get_block_info(device, 0)
            .map_err(|error| fault(&format!("measure its disk {device}"), &error))?;
        Ok(ByteSize(info.capacity))
    }

    fn bridge_of(&self, network: &str) -> Option<String> {
        Network::lookup_by_name(&self.get_connect().ok()?, network).ok()?.get_bridge_name().ok()
    }
}

impl Libvirt {
    /// Changes nothing. `domain` is a name or a UUID.
    pub fn survey(&self, domain: &str) -> Result<Survey, Fault> {
        let (connection, domain) = (self.connect()?, domain.replace('\0', ""));
        let handle = Handle::lookup_by_name(&connection.connect, &domain).or_else(|error| {
            match domain.parse::<Id>() {
                Ok(id) => Handle::lookup_by_uuid(&connection.connect, id.0),
                Err(_) => Err(error),
            }
        });
        let handle = handle.map_err(|error| {
            Fault::lasting(format!(
                "{}; see `virsh list --all` on its node",
                fault("find the domain", &error)
            ))
        })?;
        let failed = |error| fault("read the domain", &error);
        let defined = handle.get_xml_desc(sys::VIR_DOMAIN_XML_INACTIVE).map_err(failed)?;
        let running = describe(&handle).map_err(failed)?;
        let current = running.as_ref().map_or(&defined, |(xml, _)| xml);
        let seen = crate::vm::read(current, RunState::Running)?;
        if seen.mark.is_some() {
            return Err(Fault::lasting("that domain is a VM of Hostler's already; see `hostler get vms`"));
        }
        let [current, defined] = [current, &defined].map(|xml| Document::parse(xml).map_err(Fault::passing));
        let mut survey =
            read(current?.root_element(), defined?.root_element(), &seen, running.is_some(), &handle)?;
        let obstacles = [
            (
                running.is_some_and(|(_, state)| state != RunState::Running),
                "it is paused; resume it, or shut it down",
            ),
            (
                DomainSnapshot::num(&handle, 0).map_err(failed)? > 0,
                "it has snapshots; delete them with `virsh snapshot-delete`",
            ),
            (handle.has_managed_save(0).map_err(failed)?, "it has a saved state; start it first"),
        ];
        survey
            .obstacles
            .extend(obstacles.into_iter().filter(|(holds, _)| *holds).map(|(_, what)| what.to_owned()));
        Ok(survey)
    }
}
