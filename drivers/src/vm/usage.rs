//! What a guest uses, as the kernel counts it for its QEMU. Nothing is asked of QEMU, which may hang with its disks.

use std::fs::read_to_string;

use hostler_model::value::Id;
use nix::unistd::{SysconfVar, sysconf};

use super::domain_name;

/// In bytes, but for the first. The network's are as the guest sees them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Consumption {
    pub cpu_ms: u64,
    pub resident: u64,
    pub read: u64,
    pub written: u64,
    pub received: u64,
    pub sent: u64,
}

/// `None` if the VM has no QEMU.
pub fn consumption(vm: Id, taps: &[String]) -> Option<Consumption> {
    let pid: u32 =
        read_to_string(format!("/run/libvirt/qemu/{}.pid", domain_name(vm))).ok()?.trim().parse().ok()?;
    let stat = read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // Counted from 1, and the second is the name, which may hold anything.
    let field =
        |number: usize| stat.rsplit_once(')')?.1.split_whitespace().nth(number - 3)?.parse::<u64>().ok();
    let setting = |name| u64::try_from(sysconf(name).ok()??).ok();
    let io = read_to_string(format!("/proc/{pid}/io")).unwrap_or_default();
    let counted =
        |name: &str| io.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap_or(0);
    let of_tap = |tap: &String, name: &str| {
        read_to_string(format!("/sys/class/net/{tap}/statistics/{name}")).ok()?.trim().parse::<u64>().ok()
    };
    let passed = |name| taps.iter().filter_map(|tap| of_tap(tap, name)).sum();
    Some(Consumption {
        cpu_ms: ((field(14)? + field(15)?) * 1000).checked_div(setting(SysconfVar::CLK_TCK)?)?,
        resident: field(24)? * setting(SysconfVar::PAGE_SIZE)?,
        read: counted("read_bytes:"),
        written: counted("write_bytes:"),
        received: passed("tx_bytes"),
        sent: passed("rx_bytes"),
    })
}
