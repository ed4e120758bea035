//! What a guest uses, as the kernel counts it for its QEMU. Nothing is asked of QEMU, which may hang with its disks.

use std::fs::read_to_string;

use hostler_model::value::Id;
use procfs::process::Process;

use super::names;

/// All but `cpu_ms` are in bytes. `received` and `sent` are as the guest sees them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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
    let pid: i32 =
        read_to_string(format!("/run/libvirt/qemu/{}.pid", names::current(vm))).ok()?.trim().parse().ok()?;
    let process = Process::new(pid).ok()?;
    let stat = process.stat().ok()?;
    let io = process.io().ok();
    let of_tap = |tap: &String, name: &str| {
        read_to_string(format!("/sys/class/net/{tap}/statistics/{name}")).ok()?.trim().parse::<u64>().ok()
    };
    let passed = |name| taps.iter().filter_map(|tap| of_tap(tap, name)).sum();
    Some(Consumption {
        cpu_ms: ((stat.utime + stat.stime) * 1000).checked_div(procfs::ticks_per_second())?,
        resident: stat.rss * procfs::page_size(),
        read: io.map_or(0, |io| io.read_bytes),
        written: io.map_or(0, |io| io.write_bytes),
        received: passed("tx_bytes"),
        sent: passed("rx_bytes"),
    })
}
