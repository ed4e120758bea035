//! CPU models: the x86-64 levels, what a node's processor can run, and the model that a new VM is given.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::problem::{Invalid, invalid, quote};
use crate::value::{fold, plain};

/// The x86-64-v2 level with AES, which servers have had since about 2011. A VM has it if it names no model and was given
/// none.
pub const PORTABLE_CPU: &str = "x86-64-v2-aes";
/// The highest level that QEMU can emulate.
const EMULATED_CPU: &str = "x86-64-v3";

/// Each level, with the features that it adds to the one before. The first adds to `qemu64`.
const LEVELS: [(&str, &[&str]); 4] = [
    ("x86-64-v2", &["cx16", "lahf_lm", "pni", "popcnt", "sse4.1", "sse4.2", "ssse3"]),
    (PORTABLE_CPU, &["aes"]),
    // Every processor of this level has `xsaveopt`, without which Linux hangs under QEMU 7.2's emulation.
    (EMULATED_CPU, &["abm", "avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "movbe", "xsave", "xsaveopt"]),
    ("x86-64-v4", &["avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"]),
];

/// libvirt's models of each vendor's servers, newest first. Those with TSX are left out, since microcode updates remove it.
const GENERATIONS: [(&str, &[&str]); 3] = [
    (
        "Intel",
        &[
            "GraniteRapids",
            "SapphireRapids",
            "Icelake-Server-noTSX",
            "Cascadelake-Server-noTSX",
            "Skylake-Server-noTSX-IBRS",
            "Skylake-Client-noTSX-IBRS",
            "Broadwell-noTSX-IBRS",
            "Broadwell-noTSX",
            "Haswell-noTSX-IBRS",
            "Haswell-noTSX",
            "IvyBridge-IBRS",
            "IvyBridge",
            "SandyBridge-IBRS",
            "SandyBridge",
            "Westmere-IBRS",
            "Westmere",
        ],
    ),
    (
        "AMD",
        &[
            "EPYC-Turin",
            "EPYC-Genoa",
            "EPYC-Milan",
            "EPYC-Rome",
            "EPYC-IBPB",
            "EPYC",
            "Opteron_G5",
            "Opteron_G4",
        ],
    ),
    ("Hygon", &["Dhyana"]),
];

/// The features with which a guest guards itself against speculative execution, or does so cheaply. Most named models
/// leave them out.
pub const MITIGATIONS: &[&str] =
    &["amd-ssbd", "amd-stibp", "ibpb", "md-clear", "pcid", "spec-ctrl", "ssbd", "stibp", "virt-ssbd"];

/// The features that a level adds to `qemu64`, in the order of their names. `None` if the model is no level.
pub fn level(model: &str) -> Option<Vec<&'static str>> {
    let last = LEVELS.iter().position(|(name, _)| *name == model)?;
    let mut features: Vec<_> = LEVELS[..=last].iter().flat_map(|(_, added)| *added).copied().collect();
    features.sort_unstable();
    Some(features)
}

/// The models that are not in libvirt's list.
pub fn special_models() -> impl Iterator<Item = &'static str> {
    LEVELS.iter().map(|(name, _)| *name).chain(["host-model", "host-passthrough"])
}

pub fn parse_model(text: &str) -> Result<String, Invalid> {
    let model = plain(text);
    let folded = if fold(&model) == "host" { fold("host-passthrough") } else { fold(&model) };
    if let Some(word) = special_models().find(|word| fold(word) == folded) {
        return Ok(word.to_owned());
    }
    if !(1..=64).contains(&model.len())
        || !model.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    {
        invalid!("{} is not a CPU model; use one such as `host-model`", quote(&model));
    }
    Ok(model)
}

/// What a node's processor offers guests, as libvirt names it. Each list is of words, in one string since a
/// scheduler keeps thousands.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Cpu {
    pub vendor: String,
    /// Empty under emulation, where the host's own have no say.
    pub features: String,
    /// The named models that it can run.
    pub models: String,
}

impl Cpu {
    pub fn has(&self, feature: &str) -> bool {
        self.features.split(' ').any(|own| own == feature)
    }

    /// Whether this CPU is known to be unable to run a VM's `cpu_model`.
    pub fn cannot_run(&self, model: &str) -> bool {
        match level(model) {
            _ if self.models.is_empty() => false,
            Some(features) if self.features.is_empty() => {
                Some(features.len()) > level(EMULATED_CPU).map(|most| most.len())
            }
            Some(features) => !features.iter().all(|feature| self.has(feature)),
            None => !matches!(model, "host-model" | "host-passthrough") && !self.runs(model),
        }
    }

    pub fn runs(&self, model: &str) -> bool {
        self.models.split(' ').any(|own| own == model)
    }
}

/// The CPU that a VM has for as long as it names no model. It is chosen once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DefaultCpu {
    pub model: String,
    /// The features that it has beyond those of its model.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub features: Vec<String>,
}

impl DefaultCpu {
    pub fn plain(model: &str) -> Self {
        Self { model: model.to_owned(), features: Vec::new() }
    }

    pub fn emulated() -> Self {
        Self::plain(EMULATED_CPU)
    }

    /// The newest model that all these processors of one vendor run under KVM, with the mitigations that they all have.
    pub fn common_to(vendor: &str, cpus: &[&Cpu]) -> Self {
        let generations =
            GENERATIONS.iter().filter(|(own, _)| *own == vendor).flat_map(|(_, models)| *models);
        let runs_everywhere =
            |model: &&&str| cpus.iter().all(|cpu| !cpu.features.is_empty() && !cpu.cannot_run(model));
        let model = generations.chain([&EMULATED_CPU]).find(runs_everywhere).unwrap_or(&PORTABLE_CPU);
        let common = MITIGATIONS.iter().filter(|feature| cpus.iter().all(|cpu| cpu.has(feature)));
        Self { model: (*model).to_owned(), features: common.map(ToString::to_string).collect() }
    }

    /// Whether a processor is known to be unable to run it.
    pub fn is_beyond(&self, cpu: &Cpu) -> bool {
        cpu.cannot_run(&self.model)
            || (!cpu.features.is_empty() && !self.features.iter().all(|own| cpu.has(own)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cpu(features: &str, models: &str) -> Cpu {
        Cpu { vendor: "Intel".to_owned(), features: features.to_owned(), models: models.to_owned() }
    }

    #[test]
    fn the_default_is_the_newest_model_and_the_mitigations_that_all_have() {
        let new = cpu("md-clear pcid ssbd", "Haswell-noTSX Icelake-Server-noTSX Haswell-noTSX-IBRS");
        let old = cpu("pcid ssbd", "Haswell-noTSX-IBRS Haswell-noTSX");
        assert_eq!(DefaultCpu::common_to("Intel", &[&new]).model, "Icelake-Server-noTSX");
        let common = DefaultCpu::common_to("Intel", &[&new, &old]);
        assert_eq!(common.model, "Haswell-noTSX-IBRS");
        assert_eq!(common.features, ["pcid", "ssbd"]);
    }

    #[test]
    fn a_processor_without_a_known_model_gets_the_level_that_it_has() {
        let modern = cpu(&level("x86-64-v3").unwrap().join(" "), "qemu64");
        assert_eq!(DefaultCpu::common_to("Intel", &[&modern]).model, "x86-64-v3");
        assert_eq!(DefaultCpu::common_to("Intel", &[&modern, &cpu("aes", "qemu64")]).model, PORTABLE_CPU);
    }

    #[test]
    fn emulation_reaches_the_third_level_and_no_higher() {
        assert!(!cpu("", "qemu64").cannot_run("x86-64-v3"));
        assert!(cpu("", "qemu64").cannot_run("x86-64-v4"));
    }
}
