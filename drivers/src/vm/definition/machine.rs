//! A domain's size, firmware, CPU and clock.

use std::path::Path;

use hostler_model::cpu::{self, PORTABLE_CPU};
use hostler_model::kinds::vm::Os;
use hostler_model::limits;
use hostler_model::value::{Arch, ByteSize};

use super::{Definition, is_modern};
use crate::firmware::Part;
use crate::vm::element::{Element, element};
use crate::vm::source::unlabelled_file;

/// How often memory can be added between two starts.
const MEMORY_SLOTS: u32 = 32;

/// The enlightenments that every KVM host has, and that do not stand in the way of a migration.
const ENLIGHTENMENTS: [&str; 9] =
    ["relaxed", "vapic", "vpindex", "runtime", "synic", "stimer", "frequencies", "tlbflush", "ipi"];

#[derive(Clone, Copy)]
pub(super) struct Size {
    vcpus: u32,
    pub max_vcpus: u32,
    memory: ByteSize,
    /// `None` if no memory can be added.
    max_memory: Option<ByteSize>,
}

fn kibibytes(name: &'static str, size: ByteSize) -> Element {
    element(name).set("unit", "KiB").text(size.0 >> 10)
}

impl Size {
    pub fn new(
        (vcpus, max_vcpus): (u32, Option<u32>),
        (memory, max_memory): (ByteSize, Option<ByteSize>),
    ) -> Self {
        Self {
            vcpus,
            max_vcpus: max_vcpus.unwrap_or(vcpus),
            memory,
            max_memory: max_memory.filter(|most| *most > memory),
        }
    }

    pub fn elements(self) -> impl Iterator<Item = Element> {
        let most = self.max_memory.map(|most| kibibytes("maxMemory", most).set("slots", MEMORY_SLOTS));
        let current = Some(self.vcpus).filter(|vcpus| *vcpus < self.max_vcpus);
        most.into_iter().chain([
            kibibytes("memory", self.memory),
            element("vcpu").set_if("current", current).text(self.max_vcpus),
        ])
    }

    /// A named CPU model has 40 bits of address, which do not reach all the memory of a larger guest.
    fn address_bits(self) -> Option<Element> {
        (self.memory > limits::MAX_MEMORY)
            .then(|| element("maxphysaddr").set("mode", "emulate").set("bits", 46))
    }

    /// libvirt adds memory only to a guest that has a NUMA node.
    fn numa(self) -> Option<Element> {
        let cpus = format!("0-{}", self.max_vcpus.saturating_sub(1));
        let cell = element("cell")
            .set("id", 0)
            .set("cpus", cpus)
            .set("memory", self.memory.0 >> 10)
            .set("unit", "KiB");
        self.max_memory.map(|_| element("numa").child(cell))
    }

    /// Before 9.0, an emulating QEMU misses some of the guest's writes while it migrates, if the size of the memory
    /// is a multiple of 256 KiB. libvirt allows no other size, so these arguments override its own. They cannot override
    /// a NUMA node's, and the firmware of Secure Boot crashes with them. Such guests are paused for a migration instead.
    pub fn uneven_memory(self) -> Option<Element> {
        let kib = (self.memory.0.div_ceil(1 << 20) << 10).saturating_sub(8);
        let words = format!(
            "-m size={kib}k -object memory-backend-ram,id=uneven,size={kib}k -machine memory-backend=uneven"
        );
        let arguments = element("qemu:commandline")
            .set("xmlns:qemu", "http://libvirt.org/schemas/domain/qemu/1.0")
            .children(words.split(' ').map(|word| element("qemu:arg").set("value", word)));
        self.max_memory.is_none().then_some(arguments)
    }
}

/// Memory to add to a running guest.
pub(in crate::vm) fn memory_module(size: ByteSize) -> Element {
    element("memory")
        .set("model", "dimm")
        .child(element("target").child(kibibytes("size", size)).child(element("node").text(0)))
}

impl Definition {
    pub(super) fn os(&self, arch: Arch, uefi_code: Option<&Path>, secure_boot: bool) -> Element {
        let arch = match arch {
            Arch::Amd64 => "x86_64",
            Arch::Arm64 => "aarch64",
        };
        let os = element("os")
            .child(element("type").set("arch", arch).set("machine", &self.vm.machine).text("hvm"));
        let Some(code) = uefi_code else { return os };
        let loader = element("loader")
            .set("readonly", "yes")
            .set("type", "pflash")
            .set_if("secure", secure_boot.then_some("yes"));
        let path = self.firmware_state.path_of(Part::variables(secure_boot).into());
        // Only the long form can forbid a chown, and only libvirt 8.5 and later reads it.
        let variables = match self.firmware_state.is_beside_a_volume() {
            true => element("nvram").set("type", "file").child(unlabelled_file(&path)),
            false => element("nvram").text(path.display()),
        };
        os.child(loader.text(code.display())).child(variables)
    }

    pub(super) fn features(&self, os: Os, secure_boot: bool) -> Element {
        let on = |name| element(name).set("state", "on");
        let hyperv =
            || element("hyperv").children(ENLIGHTENMENTS.map(on)).child(on("spinlocks").set("retries", 8191));
        element("features")
            .children([element("acpi"), element("apic")])
            .children((os == Os::Windows && self.is_kvm()).then(hyperv))
            // Without System Management Mode, the guest could rewrite the keys of Secure Boot.
            .children(secure_boot.then(|| on("smm")))
    }

    pub(super) fn cpu(&self, model: Option<&str>, size: Size, topology: Option<Element>) -> Element {
        let custom = |model: &str| {
            // Under emulation the host's own CPU has no say.
            let check = if self.is_kvm() { "partial" } else { "none" };
            let model = element("model").set("fallback", "forbid").text(model);
            element("cpu")
                .set("mode", "custom")
                .set("match", "exact")
                .set("check", check)
                .child(model)
                .children(size.address_bits().filter(|_| is_modern(&self.vm)))
        };
        let feature = |policy, name: &str| element("feature").set("policy", policy).set("name", name);
        let cpu = match model.unwrap_or(PORTABLE_CPU) {
            model if let Some(features) = cpu::level(model) => custom("qemu64")
                .children(features.into_iter().map(|name| feature("require", name)))
                .child(feature("disable", "svm")),
            "host-passthrough" if !self.is_kvm() => element("cpu").set("mode", "maximum"),
            mode @ ("host-passthrough" | "host-model") => element("cpu").set("mode", mode),
            model => custom(model),
        };
        cpu.children(self.vm.cpu_features.iter().map(|name| feature("require", name)))
            .child(topology.unwrap_or_else(|| {
                element("topology").set("sockets", 1).set("cores", size.max_vcpus).set("threads", 1)
            }))
            .children(size.numa())
    }

    /// Windows reads the hardware clock as local time.
    pub(super) fn clock(&self, os: Os) -> Element {
        let timer = |name| element("timer").set("name", name);
        // The guest makes up for the ticks that it has missed, and does not use the HPET, which is slow to emulate.
        let timers = [
            timer("rtc").set("tickpolicy", "catchup"),
            timer("pit").set("tickpolicy", "delay"),
            timer("hpet").set("present", "no"),
        ];
        element("clock")
            .set("offset", if os == Os::Windows { "localtime" } else { "utc" })
            .children(timers.into_iter().filter(|_| is_modern(&self.vm)))
            .children(
                (os == Os::Windows && self.is_kvm()).then(|| timer("hypervclock").set("present", "yes")),
            )
    }
}
