//! What guests and hosts really use, as nodes measure it and as `top` shows it.

use hostler_model::node::Space;
use hostler_model::value::{ByteSize, Id, Name, ProjectName};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Dropped;

/// One measurement of a node. The scheduler keeps it in memory, and only rebalancing goes by it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// The steps that have failed in this run of the agent.
    pub failures: u64,
    pub vms: Vec<(Id, VmUsage)>,
    /// A rate needs two measurements, so the first one after an agent's start has none.
    pub vm_rates: Vec<(Id, Rates)>,
    /// There is an entry for each VM that a firewall guards.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dropped: Vec<(Id, Dropped)>,
    pub host: Option<HostUsage>,
    pub storage: StorageUsage,
}

/// All but the CPU time are in bytes. All but the resident memory count from the start of the VM's QEMU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct VmUsage {
    pub cpu_ms: u64,
    pub resident: u64,
    pub read: u64,
    pub written: u64,
    pub received: u64,
    pub sent: u64,
}

/// What was used in a second, on average over the last 15 seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Rates {
    /// One busy CPU is 1,000.
    pub millicores: u64,
    pub disk_read_bytes: u64,
    pub disk_written_bytes: u64,
    pub network_received_bytes: u64,
    pub network_sent_bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct HostUsage {
    pub cpus: u64,
    pub memory: ByteSize,
    /// All the memory that the kernel does not call available.
    pub memory_used: ByteSize,
    pub rates: Option<Rates>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StorageUsage {
    /// The file system of the node's file volumes.
    pub disk: Option<Space>,
    pub shares: Vec<(Id, Space)>,
    /// The bytes that each volume's file takes up.
    pub volumes: Vec<(Id, u64)>,
}

impl Usage {
    /// Puts each list in the order that the look-ups need, and frees its spare room.
    pub fn sort(&mut self) {
        fn sort<T>(list: &mut Vec<(Id, T)>) {
            list.sort_by_key(|(id, _)| *id);
            list.shrink_to_fit();
        }
        sort(&mut self.vms);
        sort(&mut self.vm_rates);
        sort(&mut self.dropped);
        sort(&mut self.storage.shares);
        sort(&mut self.storage.volumes);
    }

    pub fn of_vm(&self, vm: Id) -> Option<VmUsage> {
        look_up(&self.vms, vm)
    }

    pub fn rates_of(&self, vm: Id) -> Option<Rates> {
        look_up(&self.vm_rates, vm)
    }

    pub fn dropped_at(&self, vm: Id) -> Option<Dropped> {
        look_up(&self.dropped, vm)
    }

    pub fn of_share(&self, share: Id) -> Option<Space> {
        look_up(&self.storage.shares, share)
    }

    pub fn of_volume(&self, volume: Id) -> Option<u64> {
        look_up(&self.storage.volumes, volume)
    }
}

fn look_up<T: Copy>(sorted: &[(Id, T)], id: Id) -> Option<T> {
    sorted.binary_search_by_key(&id, |(own, _)| *own).ok().map(|index| sorted[index].1)
}

/// An item of `GET /v1/vms/{name}/usage`. Its node keeps one for every 15 seconds of the last hour in which it ran there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct UsageSample {
    /// It is an age and no time, so that no two clocks are compared.
    pub seconds_ago: u64,
    pub memory_used_bytes: u64,
    pub per_second: Rates,
}

/// An item of `GET /v1/usage/vms` or `GET /v1/usage/nodes`. What has not been measured is `null`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct UsageView {
    pub name: Name,
    /// These two are given for a VM.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<ProjectName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<Name>,
    /// The CPUs and the memory that it has.
    pub cpus: Option<u64>,
    pub memory_bytes: Option<u64>,
    /// For a VM, this is what its QEMU holds of the host's memory.
    pub memory_used_bytes: Option<u64>,
    pub per_second: Option<Rates>,
}
