//! What every task of a running agent shares.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicU64;
use std::sync::{Mutex, MutexGuard, PoisonError};

use hostler_api::Address;
use hostler_drivers::network::Netlink;
use hostler_drivers::vm::Libvirt;
use hostler_drivers::volume::ImageFolders;

use crate::Config;
use crate::plan::Setup;
use crate::stored::Ledger;

/// The drivers, and the settings that they work with.
pub struct Services {
    pub config: Config,
    pub setup: Setup,
    /// The schedulers' addresses, as they were stored when the agent started.
    pub servers: Vec<Address>,
    pub libvirt: Libvirt,
    pub netlink: Netlink,
    pub kernel: crate::observe::kernel::Kernel,
    pub images: ImageFolders,
    pub ledger: Ledger,
    /// How many steps have failed.
    pub failures: AtomicU64,
    pub quiesced: QuiescedTasks,
    pub history: crate::history::History,
}

/// The numbers of the tasks whose snapshot was taken of a frozen guest. A restart of the agent forgets them, and such a
/// snapshot then counts as not quiesced.
#[derive(Default)]
pub struct QuiescedTasks(Mutex<BTreeSet<u64>>);

impl QuiescedTasks {
    pub fn lock(&self) -> MutexGuard<'_, BTreeSet<u64>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
