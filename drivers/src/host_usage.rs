//! What the whole host uses, as its kernel counts it.

use std::path::Path;

use procfs::{Current, CurrentSI, KernelStats, Meminfo};

use crate::vm::Consumption;

/// The kernel counts a disk's traffic in these, whatever the disk's own sectors are.
const SECTOR: u64 = 512;

pub struct HostConsumption {
    pub cpus: u64,
    pub memory: u64,
    /// Its `resident` is the memory that is not available.
    pub used: Consumption,
}

/// Only devices with hardware behind them count, since a bridge, a bond or a RAID only passes their traffic on.
pub fn consumption() -> Option<HostConsumption> {
    let (kernel, memory) = (KernelStats::current().ok()?, Meminfo::current().ok()?);
    let is_real = |class: &str, name: &str| Path::new("/sys").join(class).join(name).join("device").exists();
    let disks = procfs::diskstats().unwrap_or_default();
    let disks = || disks.iter().filter(|disk| is_real("block", &disk.name));
    let links = procfs::net::dev_status().unwrap_or_default();
    let links = || links.values().filter(|link| is_real("class/net", &link.name));
    let cpu = &kernel.total;
    let used = Consumption {
        cpu_ms: cpu.user_ms()
            + cpu.nice_ms()
            + cpu.system_ms()
            + cpu.irq_ms().unwrap_or(0)
            + cpu.softirq_ms().unwrap_or(0),
        resident: memory.mem_total.saturating_sub(memory.mem_available.unwrap_or(memory.mem_free)),
        read: disks().map(|disk| disk.sectors_read * SECTOR).sum(),
        written: disks().map(|disk| disk.sectors_written * SECTOR).sum(),
        received: links().map(|link| link.recv_bytes).sum(),
        sent: links().map(|link| link.sent_bytes).sum(),
    };
    Some(HostConsumption { cpus: kernel.cpu_time.len() as u64, memory: memory.mem_total, used })
}
