//! Whether a node can give a VM that moves the processor and the machine that it has.

use std::fmt;

use hostler_model::cpu;
use hostler_model::node::{Facts, Virtualization};
use hostler_model::problem::list;

use crate::demand::Processor;

#[derive(PartialEq)]
pub(crate) enum Unlike<'a> {
    Machine(&'a str),
    Virtualization(Virtualization),
    Vendor(&'a str),
    Model(&'a str),
    Features(Vec<&'a str>),
}

/// Splits `pc-q35-7.2` or `pc-q35-rhel9.4.0` into its prefix and the numbers of its version.
pub(crate) fn version(machine: &str) -> (&str, Vec<u32>) {
    let family = machine.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    (family, machine[family.len()..].split('.').filter_map(|part| part.parse().ok()).collect())
}

pub(crate) fn compare<'a>(needs: Processor<'a>, to: &Facts) -> Option<Unlike<'a>> {
    let (virtualization, cpu) = needs.source;
    if let Some((machine, newest)) = needs.machine.zip(to.machine.as_deref()) {
        let [(family, wanted), (other_family, offered)] = [machine, newest].map(version);
        // A QEMU has both chipsets in the same versions.
        if family.replace("i440fx", "q35") == other_family && wanted > offered {
            return Some(Unlike::Machine(machine));
        }
    }
    if let Some(own) = virtualization.filter(|own| needs.is_live && Some(*own) != to.virtualization) {
        return Some(Unlike::Virtualization(own));
    }
    // Whatever the model, a guest under KVM has seen the host's vendor, and uses that vendor's instructions.
    if needs.is_live && virtualization == Some(Virtualization::Kvm) && cpu.vendor != to.cpu.vendor {
        return Some(Unlike::Vendor(&cpu.vendor));
    }
    let mut features = match needs.model {
        model if let Some(features) = cpu::level(model) => {
            if to.cpu.features.is_empty() && to.cpu.cannot_run(model) {
                return Some(Unlike::Model(model));
            }
            features
        }
        "host-model" | "host-passthrough" if !needs.is_live => Vec::new(),
        "host-model" | "host-passthrough" if cpu.vendor != to.cpu.vendor => {
            return Some(Unlike::Vendor(&cpu.vendor));
        }
        "host-model" | "host-passthrough" => cpu.features.split_whitespace().collect(),
        // The source may run a model that it does not list, and then the lists say nothing.
        model if cpu.runs(model) && !to.cpu.runs(model) => return Some(Unlike::Model(model)),
        _ => Vec::new(),
    };
    features.extend(needs.features.iter().map(String::as_str));
    let is_lacking = |feature: &&str| !to.cpu.features.is_empty() && !to.cpu.has(feature);
    let lacking: Vec<_> = features.into_iter().filter(is_lacking).collect();
    (!lacking.is_empty()).then_some(Unlike::Features(lacking))
}

impl fmt::Display for Unlike<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Machine(machine) => write!(f, "QEMU is too old for the machine type {machine}"),
            Self::Virtualization(own) => write!(f, "the guest runs under {own}, and could not there"),
            Self::Vendor(vendor) => {
                write!(f, "the guest sees a CPU of {vendor}, and this is another maker's")
            }
            Self::Model(model) => write!(f, "the CPU cannot run the model {model}"),
            Self::Features(features) => write!(f, "the CPU lacks {}", list(features)),
        }
    }
}
