//! The host's PCI devices that guests may be given.
//!
//! The devices of one IOMMU group can reach each other's memory, so a guest is given a whole group or none of it.

mod usage;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{fmt, fs};

use serde::{Deserialize, Serialize};

use crate::Fault;

const DEVICES: &str = "/sys/bus/pci/devices";
/// The functions of a group share one slot in the guest.
const MOST_FUNCTIONS: usize = 8;
/// The start of the class of a bridge between PCI buses, which stays with the host.
const BRIDGE_CLASS: &str = "0x0604";
const DISPLAY_CLASS: &str = "0x03";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub domain: u32,
    pub bus: u8,
    pub slot: u8,
    pub function: u8,
}

impl FromStr for Address {
    type Err = ();

    /// Reads `0000:3b:00.0`, or `3b:00.0` as `lspci` prints it.
    fn from_str(text: &str) -> Result<Self, ()> {
        let parse = || {
            let (rest, function) = text.split_once('.')?;
            let (rest, slot) = rest.rsplit_once(':')?;
            let (domain, bus) = rest.split_once(':').unwrap_or(("0", rest));
            let byte = |digits| u8::from_str_radix(digits, 16).ok();
            let domain = u32::from_str_radix(domain, 16).ok()?;
            Some(Self { domain, bus: byte(bus)?, slot: byte(slot)?, function: byte(function)? })
        };
        parse().filter(|address| address.slot < 32 && address.function < 8).ok_or(())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:02x}:{:02x}.{:x}", self.domain, self.bus, self.slot, self.function)
    }
}

/// Names devices in a node's settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Selector {
    Address(Address),
    /// All devices with these ids of a vendor and of a model.
    Model(u16, u16),
}

impl TryFrom<String> for Selector {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let id = |digits: &str| u16::from_str_radix(digits, 16).ok().filter(|_| digits.len() == 4);
        let bare = text.trim().trim_matches(['[', ']']);
        let model =
            bare.split_once(':').and_then(|(vendor, model)| Some(Self::Model(id(vendor)?, id(model)?)));
        model.or(bare.parse().ok().map(Self::Address)).ok_or_else(|| {
            format!(
                "{text:?} names no PCI device; give an address such as 0000:3b:00.0, or ids such as 10de:2236"
            )
        })
    }
}

impl From<Selector> for String {
    fn from(selector: Selector) -> Self {
        match selector {
            Selector::Address(address) => address.to_string(),
            Selector::Model(vendor, model) => format!("{vendor:04x}:{model:04x}"),
        }
    }
}

/// The devices of one IOMMU group, without its bridges.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    pub functions: Vec<Address>,
}

impl Group {
    pub fn overlaps(&self, addresses: &[Address]) -> bool {
        self.functions.iter().any(|function| addresses.contains(function))
    }

    /// Fails if the host is using any of it. Call it just before a start, since the last survey may be a minute old.
    pub fn check_unused(&self) -> Result<(), Fault> {
        self.functions
            .iter()
            .try_for_each(|function| check_unused(&Path::new(DEVICES).join(function.to_string()), *function))
    }
}

/// A device that the settings name: its group, or why that cannot be offered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    pub class: String,
    pub group: Result<Group, Fault>,
}

fn check_unused(folder: &Path, address: Address) -> Result<(), Fault> {
    usage::by_host(folder).map_or(Ok(()), |why| {
        Err(Fault::passing(format!(
            "the host is using {address}, since {why}; if the host can spare it, bind it to vfio-pci"
        )))
    })
}

fn attribute(folder: &Path, name: &str) -> String {
    fs::read_to_string(folder.join(name)).unwrap_or_default().trim().to_owned()
}

fn devices_in(folder: &Path) -> BTreeMap<Address, PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, entry.path()))).collect()
}

impl Selector {
    fn matches(self, address: Address, folder: &Path) -> bool {
        match self {
            Self::Address(own) => own == address,
            Self::Model(vendor, model) => {
                attribute(folder, "vendor") == format!("{vendor:#06x}")
                    && attribute(folder, "device") == format!("{model:#06x}")
            }
        }
    }
}

/// A graphics card brings its own other functions along, such as its sound. Any other member has to be in `listed`.
fn group_of(address: Address, folder: &Path, listed: &BTreeSet<Address>) -> Result<Group, Fault> {
    let mut members = devices_in(&folder.join("iommu_group/devices"));
    members.retain(|_, folder| !attribute(folder, "class").starts_with(BRIDGE_CLASS));
    if !members.contains_key(&address) {
        return Err(Fault::lasting(format!(
            "{address} is in no IOMMU group; turn on VT-d or AMD-Vi in the firmware and, on Intel, boot with intel_iommu=on"
        )));
    }
    let is_graphics = |own: &Address| {
        members.get(own).is_some_and(|folder| attribute(folder, "class").starts_with(DISPLAY_CLASS))
    };
    let is_listed = |member: &Address| {
        let is_of_card =
            |own: &Address| is_graphics(own) && Address { function: member.function, ..*own } == *member;
        listed.contains(member) || listed.iter().any(is_of_card)
    };
    if let Some(other) = members.keys().find(|member| !is_listed(member)) {
        return Err(Fault::lasting(format!(
            "{address} shares its IOMMU group with {other}; list that in the same class, or move the card to another slot"
        )));
    }
    if members.len() > MOST_FUNCTIONS {
        return Err(Fault::lasting(format!(
            "the IOMMU group of {address} has over {MOST_FUNCTIONS} functions; move the card to another slot"
        )));
    }
    members.iter().try_for_each(|(member, folder)| check_unused(folder, *member))?;
    Ok(Group { functions: members.into_keys().collect() })
}

pub fn survey(classes: &BTreeMap<String, Vec<Selector>>) -> Vec<Offer> {
    if classes.is_empty() { Vec::new() } else { survey_in(Path::new(DEVICES), classes) }
}

fn survey_in(folder: &Path, classes: &BTreeMap<String, Vec<Selector>>) -> Vec<Offer> {
    let devices = devices_in(folder);
    let mut offers = Vec::<Offer>::new();
    for (class, selectors) in classes {
        let mut listed = BTreeSet::new();
        for selector in selectors {
            let found: Vec<_> =
                devices.iter().filter(|(address, folder)| selector.matches(**address, folder)).collect();
            if found.is_empty() {
                let fault = format!(
                    "the host has no device {}; correct `[devices]` in agent.toml",
                    String::from(*selector)
                );
                offers.push(Offer { class: class.clone(), group: Err(Fault::lasting(fault)) });
            }
            listed.extend(found.into_iter().map(|(address, _)| *address));
        }
        for (address, folder) in devices.iter().filter(|(address, _)| listed.contains(address)) {
            let group = group_of(*address, folder, &listed);
            let group = match offers.iter().find(|known| known.group == group) {
                Some(known) if known.class == *class => continue,
                Some(known) if group.is_ok() => Err(Fault::lasting(format!(
                    "{address} is in the class {} already; list it in one class only",
                    known.class
                ))),
                _ => group,
            };
            offers.push(Offer { class: class.clone(), group });
        }
    }
    offers
}

#[cfg(test)]
mod tests;
