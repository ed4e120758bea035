//! Reads a foreign domain as a VM, and changes nothing.

use hostler_model::adoption::{Definition, ForeignDisk, Layout, Survey};
use hostler_model::kinds::vm::{DiskBus, NicModel, Os};
use hostler_model::value::{ByteSize, Id};
use roxmltree::{Document, Node};
use serde_json::json;
use virt::domain::Domain as Handle;
use virt::domain_snapshot::DomainSnapshot;
use virt::network::Network;
use virt::sys;

use super::findings::{Findings, device_of, disks_of, is};
use super::portable::children;
use crate::Fault;
use crate::vm::domain::{attribute, child, devices};
use crate::vm::element::element;
use crate::vm::{Domain, Libvirt, RunState, describe, fault};

const SECTOR: ByteSize = ByteSize(512);

/// What tells a domain's disks and NICs from any others.
fn parts_of<'a>(domain: Node<'a, '_>) -> std::collections::BTreeSet<&'a str> {
    let macs = devices(domain, "interface").filter_map(|nic| attribute(nic, "mac", "address"));
    disks_of(domain).into_iter().map(device_of).chain(macs).collect()
}

/// The bridge of a libvirt network that only stands for a bridge of the host. Any other is this host's alone.
fn bridge_of(handle: &Handle, network: &str) -> Option<String> {
    let xml = Network::lookup_by_name(&handle.get_connect().ok()?, network).ok()?.get_xml_desc(0).ok()?;
    let document = Document::parse(&xml).ok()?;
    let network = document.root_element();
    let is_tagged =
        network.descendants().any(|part| part.has_tag_name("vlan") || part.has_tag_name("virtualport"));
    let is_plain = attribute(network, "forward", "mode") == Some("bridge") && !is_tagged;
    attribute(network, "bridge", "name").filter(|_| is_plain).map(str::to_owned)
}

fn foreign_disk(handle: &Handle, disk: Node<'_, '_>) -> Result<ForeignDisk, Fault> {
    let device = device_of(disk).to_owned();
    let info = handle
        .get_block_info(&device, 0)
        .map_err(|error| fault(&format!("measure its disk {device}"), &error))?;
    let size = ByteSize(info.capacity).round_up_to(SECTOR);
    let is_one_file = is(disk, "type", &["file"])
        && child(disk, "backingStore").is_none_or(|own| children(own).next().is_none());
    let iops = child(disk, "iotune").and_then(|tune| child(tune, "total_iops_sec")?.text()?.parse().ok());
    Ok(ForeignDisk {
        device,
        size,
        data: if is_one_file { size.min(ByteSize(info.allocation)) } else { size },
        iops,
    })
}

fn definition(handle: &Handle) -> Result<Definition, virt::error::Error> {
    Ok(match handle.is_persistent()? {
        true if handle.get_autostart()? => Definition::Autostart,
        true => Definition::Persistent,
        false => Definition::Transient,
    })
}

/// `current` is the domain as it runs, if it does, and `defined` is as it would be started.
fn read(
    current: Node<'_, '_>,
    defined: Node<'_, '_>,
    seen: &Domain,
    is_running: bool,
    handle: &Handle,
) -> Result<Survey, Fault> {
    let mut found = Findings::default();
    if parts_of(current) != parts_of(defined) {
        found.refuse("it is defined with other disks or NICs than it runs with; restart it first");
    }
    let mut layout = found.machine(current);
    let cpu_model = found.cpu(defined, seen.hardware.max_vcpus, &mut layout);
    let bridge_of = |network: &str| bridge_of(handle, network);
    let nics: Vec<_> = devices(current, "interface")
        .enumerate()
        .filter_map(|(slot, nic)| found.nic(nic, slot, &bridge_of))
        .collect();
    let mut disks = Vec::new();
    for (index, disk) in disks_of(current).into_iter().enumerate() {
        found.disk(disk, nics.len() + index);
        disks.push(foreign_disk(handle, disk)?);
        let origin =
            ["file", "dev", "name", "volume"].into_iter().find_map(|name| attribute(disk, "source", name));
        found.notes.extend(origin.map(|origin| {
            format!("{origin} is copied and then left unused; remove it once you trust the VM")
        }));
    }
    if disks.is_empty() {
        found.refuse("it has no disk");
    }
    child(current, "devices").into_iter().flat_map(children).for_each(|device| found.other_device(device));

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
        definition: definition(handle).map_err(|error| fault("read the domain", &error))?,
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
