//! Makes a VM from an OVA.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use hostler_api::wire::{ApplyOptions, Collection};
use hostler_image::Ova;
use hostler_image::ovf::Machine;
use hostler_model::document::portable_json;
use hostler_model::kinds::Kind;
use hostler_model::problem::{list, quote};
use hostler_model::request::RequestFile;
use hostler_model::value::{ByteSize, Name};
use serde_json::{Value, json};

use super::changes;
use super::import::{Disk, open_at_rest, unreadable};
use crate::error::bad_input;
use crate::{Client, Frontend};

pub struct Choices<'a> {
    pub name: Option<&'a Name>,
    /// One for all NICs, or one for each. Without any, each NIC is on the network that the OVA names.
    pub networks: &'a [Name],
    pub share: Option<&'a Name>,
    pub is_stopped: bool,
}

/// An OVA that has been read and checked.
pub struct Appliance {
    pub name: Name,
    pub request: Value,
    /// The disks that have data, each with the name of its volume.
    disks: Vec<(Name, Disk)>,
}

fn nics(machine: &Machine, networks: &[Name]) -> Result<Vec<Value>> {
    if networks.len() > 1 && networks.len() != machine.nics.len() {
        return Err(bad_input(format!(
            "the VM has {} NICs; give --network once, or once for each",
            machine.nics.len()
        )));
    }
    let nic = |(index, nic): (usize, &hostler_image::ovf::Nic)| {
        let network = networks.get(index).or(networks.first()).cloned().or_else(|| Name::like(&nic.network));
        let mut stated =
            json!({"network": network.ok_or_else(|| bad_input("the OVA names no network; give --network"))?});
        if let Some(mac) = nic.mac {
            stated["hw_addr"] = json!(mac);
        }
        Ok(stated)
    };
    machine.nics.iter().enumerate().map(nic).collect()
}

impl Appliance {
    pub async fn open(path: &Path, choices: &Choices<'_>, frontend: &dyn Frontend) -> Result<Self> {
        let unreadable = unreadable(path.display());
        let ova = open_at_rest(path).and_then(Ova::open).map_err(&unreadable)?;
        let machine = ova.machine().map_err(&unreadable)?;
        let name = choices.name.cloned().or_else(|| Name::like(&machine.name));
        let name = name.ok_or_else(|| bad_input("the OVA gives its VM no name; give --name"))?;
        let nics = nics(&machine, choices.networks)?;
        let files: Vec<_> = machine.disks.iter().filter_map(|disk| disk.file.as_deref()).collect();
        if !ova.check_manifest(&files).map_err(&unreadable)? {
            frontend.say("warning: the OVA has no manifest, so damage to it may go unnoticed");
        }
        if !machine.left_out.is_empty() {
            frontend.say(&format!(
                "warning: these devices are left out: {}",
                list(machine.left_out.iter().map(|name| quote(name)))
            ));
        }
        if machine.tpm {
            frontend.say("warning: an OVA holds nothing of its TPM, so the guest gets a new one; have any recovery key at hand");
        }

        let (mut volumes, mut disks) = (Vec::new(), Vec::new());
        for (index, stated) in machine.disks.iter().enumerate() {
            let mut volume =
                json!({"name": format!("disk{index}"), "size": stated.size.round_up_to(ByteSize::MIB)});
            if let Some(file) = &stated.file {
                let title = format!("{} in {}", quote(file), path.display());
                let room = stated.size.round_up_to(ByteSize::MIB);
                let disk =
                    Disk::of(ova.member(file).map_err(&unreadable)?, &title, Some(room), frontend).await?;
                volume["size"] = json!(room.max(disk.size.round_up_to(ByteSize::MIB)));
                volume["image"] = json!({"sha256": disk.sha256});
                disks.push((format!("{name}-disk{index}").parse().map_err(bad_input)?, disk));
            }
            if let Some(share) = choices.share {
                volume["type"] = json!("volume/nfs");
                volume["share"] = json!(share);
            }
            volumes.push(volume);
        }
        let Machine { os, vcpus, memory, firmware, secure_boot, tpm, disk_bus, nic_model, .. } = machine;
        let mut vm = json!({
            "type": "vm/kvm", "name": name, "os": os, "vcpus": vcpus, "memory": memory, "firmware": firmware,
            "secure_boot": secure_boot, "tpm": tpm, "disk_bus": disk_bus, "nic_model": nic_model,
            "volumes": volumes, "nics": nics,
        });
        if choices.is_stopped {
            vm["status"] = json!("poweroff");
        }
        let request = json!({"id": format!("import-{name}"), "spec": [vm]});
        if let Err(problems) = RequestFile::parse(portable_json(&request).as_bytes()) {
            let problems = list(problems.iter().map(|problem| &problem.message));
            return Err(bad_input(format!(
                "{} describes a VM that cannot be made: {problems}",
                path.display()
            )));
        }
        Ok(Self { name, request, disks })
    }

    /// It can be run again after any failure.
    pub async fn import(
        &mut self,
        client: &Client,
        timeout: Duration,
        frontend: &dyn Frontend,
    ) -> Result<()> {
        let mut is_resumed = !self.disks.is_empty();
        for (volume, disk) in &self.disks {
            is_resumed &= disk.has_volume(client, volume).await?;
        }
        if !is_resumed && client.get(Collection::Resources(Kind::Vm), &self.name).await.is_ok() {
            bail!(
                "there is a vm \"{}\" already, and an import never overwrites; give another --name",
                self.name
            );
        }
        let outcome = client.apply(&portable_json(&self.request), &ApplyOptions::default()).await?;
        for (volume, disk) in &mut self.disks {
            disk.send_to(client, volume, frontend).await?;
        }
        changes::until_done(client, &outcome.changes, timeout, frontend).await
    }
}
