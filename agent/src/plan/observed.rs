//! What the planner knows of the host.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Instant;

use hostler_drivers::network::{Wired, Wiring};
use hostler_drivers::vm::{Domain, Mark, Panics};
use hostler_drivers::volume::{PoolKey, Survey};
use hostler_drivers::{Fault, pci};
use hostler_model::assigned::Task;
use hostler_model::kinds::Download;
use hostler_model::node::Virtualization;
use hostler_model::value::{ByteSize, Id, MacAddr};

use super::Worker;
use super::surroundings::Seen;
use crate::stored::Entry;

/// The latest look at the host. A missing entry has not been looked at yet.
#[derive(Clone, Debug, Default)]
pub struct Observed {
    pub hypervisor: Option<Result<Hypervisor, Fault>>,
    pub pools: BTreeMap<PoolKey, Result<Survey, Fault>>,
    /// When each pool was first asked about.
    pub first_seen: BTreeMap<PoolKey, Instant>,
    pub downloads: BTreeMap<Download, DownloadState>,
    pub address: Option<IpAddr>,
    pub surroundings: Seen,
    /// The wiring that was last worked on, and how it fared.
    pub wired: Option<(Wiring, Wired)>,
    /// The scheduler has answered, or has had its time to. Until then the stored assignment changes no VM.
    pub has_asked: bool,
    /// When the scheduler was last heard, if it has not been reached since.
    pub cut_off_since: Option<Instant>,
    /// The state folder is a copy, and another host is the node. Nothing is started, stopped or changed.
    pub is_second_host: bool,
    /// The assignment would survive a crash. Until it would, no move is acted on.
    pub is_stored: bool,
    /// The reverts in the assignment that a crash would bring back. Only these are carried out, so that no guest starts
    /// on half-reverted disks. No guest starts on their volumes, since a repeated revert would undo its writes.
    pub stored_reverts: BTreeMap<Id, Task>,
    /// The VMs that the same assignment has or expects. No other is started, since after a crash the node could not tell
    /// a restored scheduler of its guest.
    pub stored_vms: BTreeSet<Id>,
    pub ledger: BTreeMap<Id, Entry>,
    /// The moves that the listener is ready for, or why it is for none.
    pub listening: Option<Result<BTreeSet<Id>, Fault>>,
    /// The moves whose source has said that it has handed over.
    pub handed_over: BTreeSet<Id>,
    /// The bytes that each move has sent, and its total.
    pub sent: BTreeMap<Id, (u64, u64)>,
    /// The worker of each job.
    pub workers: BTreeMap<Id, Worker>,
    /// Since when each backup has been unable to begin.
    pub blocked_jobs: BTreeMap<Id, Instant>,
    /// What each guest's agent has last said of its addresses.
    pub guest_addresses: BTreeMap<Id, Vec<(MacAddr, IpAddr)>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Hypervisor {
    /// How guests run here, or why none can.
    pub virtualization: Result<Virtualization, Fault>,
    pub domains: BTreeMap<Id, Domain>,
    /// The taps that a process had open, just after the domains were listed.
    pub open_taps: BTreeSet<String>,
    /// The VMs whose guests have shut themselves down, each with the mark that its domain had.
    pub shut_down: BTreeMap<Id, Mark>,
    /// The VMs that are kept paused because a share of theirs is out of room.
    pub at_quota: BTreeSet<Id>,
    pub panics: BTreeMap<Id, Panics>,
    /// The PCI devices that the node offers, each with its class, whether or not one of its VMs has it.
    pub devices: Vec<(String, pci::Group)>,
}

/// How far an image's download has come.
#[derive(Clone, Debug, PartialEq)]
pub enum DownloadState {
    InProgress { received: ByteSize, length: Option<ByteSize> },
    Cached,
    Failed(Fault),
}
