//! What a lab consists of, and where its files are: outside, and as its hosts see them.

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hostler_api::durable;
use hostler_model::problem::list;
use serde::{Deserialize, Serialize};

use super::host::LabHost;
use hostler_client::error::bad_input;

pub const MOST_NODES: u8 = 200;
pub const MOST_SCHEDULERS: u8 = 7;
/// The hosts' network, from the range that is set aside for tests, so that no guest subnet meets it.
pub const PREFIX_LENGTH: u8 = 24;

const DESCRIPTION: &str = "lab.toml";
const CLIENT: &str = "client.toml";
const SHARE: &str = "share";

/// Paths inside every host.
pub mod inside {
    pub const BIN: &str = "/run/lab/bin";
    pub const HOSTLER: &str = "/run/lab/bin/hostler";
    /// The host's own folder.
    pub const HOST: &str = "/run/lab/host";
    pub const SHARE: &str = "/run/lab/share";
    pub const IMAGES: &str = "/run/lab/images";
}

/// Names within a host's folder.
pub mod file {
    pub const SETTINGS: &str = "settings";
    pub const STATE: &str = "state";
    pub const CLIENT: &str = "settings/client.toml";
    /// The scheduler's way to clients outside the lab.
    pub const SOCKET: &str = "api.sock";
    /// The first process, as the machine numbers it, and when it started.
    pub const INIT: &str = "init.pid";
    pub const BOOTED: &str = "booted";
    /// While it exists, the host's daemon is kept down.
    pub const HELD: &str = "held";
    /// While this file exists, the host's daemon is kept stopped by SIGSTOP.
    pub const FROZEN: &str = "frozen";
    pub const ETCD_SETTINGS: &str = "settings/etcd.json";
    /// Exists while the host's daemon runs.
    pub const RUNNING: &str = "daemon.pid";
    /// Each private folder of a node's libvirtd, and where it is mounted.
    pub const LIBVIRT: [(&str, &str); 4] = [
        ("libvirt/etc", "/etc/libvirt"),
        ("libvirt/lib", "/var/lib/libvirt"),
        ("libvirt/log", "/var/log/libvirt"),
        ("libvirt/cache", "/var/cache/libvirt"),
    ];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Switch,
    /// Counted from 1. An only one is 0.
    Scheduler(u8),
    Operator,
    /// Counted from 1.
    Node(u8),
}

impl Role {
    pub fn name(self) -> String {
        match self {
            Self::Switch => "switch".to_owned(),
            Self::Scheduler(0) => "scheduler".to_owned(),
            Self::Scheduler(number) => format!("scheduler{number}"),
            Self::Operator => "operator".to_owned(),
            Self::Node(number) => format!("node{number}"),
        }
    }

    pub fn address(self) -> Ipv4Addr {
        let last = match self {
            Self::Switch => 1,
            Self::Scheduler(0) => 2,
            Self::Scheduler(number) => number.saturating_add(240),
            Self::Operator => 3,
            Self::Node(number) => number.saturating_add(10),
        };
        Ipv4Addr::new(198, 18, 0, last)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Lab {
    #[serde(skip)]
    pub folder: PathBuf,
    pub nodes: u8,
    #[serde(default)]
    pub schedulers: u8,
    /// Each scheduler's host runs a member of etcd.
    #[serde(default)]
    pub has_etcd: bool,
    /// The first nodes run the schedulers, and no other host does.
    #[serde(default)]
    pub schedulers_on_nodes: bool,
    pub images: Option<PathBuf>,
    /// `lab up` made the folder, so `lab down` removes it.
    pub made_folder: bool,
}

impl Lab {
    pub fn find(folder: &Path) -> Result<Option<Self>> {
        let Ok(folder) = folder.canonicalize() else { return Ok(None) };
        Ok(durable::read_toml(&folder.join(DESCRIPTION))?.map(|lab| Self { folder, ..lab }))
    }

    pub fn open(folder: &Path) -> Result<Self> {
        Self::find(folder)?.ok_or_else(|| {
            bad_input(format!("there is no lab in {}; start one with `hostler lab up`", folder.display()))
        })
    }

    /// Takes a folder for a new lab. It may hold other files, but none that `erase` would remove.
    pub fn create(
        folder: &Path,
        nodes: u8,
        schedulers: u8,
        has_etcd: bool,
        schedulers_on_nodes: bool,
        images: Option<PathBuf>,
    ) -> Result<Self> {
        let shown = folder.display();
        if Self::find(folder)?.is_some() {
            return Err(bad_input(format!(
                "{shown} already holds a lab; end it with `hostler lab down --dir {shown}`"
            )));
        }
        let made_folder = !folder.exists();
        let made = fs::create_dir_all(folder).and_then(|()| folder.canonicalize());
        let lab = Self {
            folder: made.with_context(|| format!("cannot create {shown}"))?,
            nodes,
            schedulers,
            has_etcd,
            schedulers_on_nodes,
            images,
            made_folder,
        };
        if let Some(taken) = lab.entries().iter().find(|entry| entry.symlink_metadata().is_ok()) {
            return Err(bad_input(format!(
                "{} is in the lab's way; choose an empty folder",
                taken.display()
            )));
        }
        durable::write_toml(&lab.folder.join(DESCRIPTION), &lab, 0o644)?;
        Ok(lab)
    }

    /// The hosts, in the order to start them.
    pub fn hosts(&self) -> Vec<LabHost<'_>> {
        let nodes = (1..=self.nodes).map(Role::Node);
        let others = std::iter::once(Role::Operator).chain(nodes).map(|role| self.of(role));
        let schedulers = self.scheduler_hosts().into_iter().filter(|_| !self.schedulers_on_nodes);
        std::iter::once(self.of(Role::Switch)).chain(schedulers).chain(others).collect()
    }

    pub fn scheduler_hosts(&self) -> Vec<LabHost<'_>> {
        let numbers = if self.schedulers > 1 { 1..=self.schedulers } else { 0..=0 };
        let role = if self.schedulers_on_nodes { Role::Node } else { Role::Scheduler };
        numbers.map(|number| self.of(role(number))).collect()
    }

    /// The hosts whose schedulers run from the start. On nodes, the others come with their promotion.
    pub fn first_scheduler_hosts(&self) -> Vec<LabHost<'_>> {
        let mut hosts = self.scheduler_hosts();
        hosts.truncate(if self.schedulers_on_nodes { 1 } else { hosts.len() });
        hosts
    }

    pub fn of(&self, role: Role) -> LabHost<'_> {
        LabHost { lab: self, role }
    }

    pub fn host(&self, name: &str) -> Result<LabHost<'_>> {
        let names = || list(self.hosts().iter().skip(1).map(|host| host.role.name()));
        let name =
            if self.schedulers <= 1 && name.eq_ignore_ascii_case("scheduler1") { "scheduler" } else { name };
        let found = self.hosts().into_iter().find(|host| host.role.name().eq_ignore_ascii_case(name));
        found.ok_or_else(|| bad_input(format!("the lab has no host {name:?}; it has {}", names())))
    }

    pub fn client_config(&self) -> PathBuf {
        self.folder.join(CLIENT)
    }

    pub fn share(&self) -> PathBuf {
        self.folder.join(SHARE)
    }

    /// All that the lab makes in its folder. The description comes last, so that a broken erase can be repeated.
    fn entries(&self) -> Vec<PathBuf> {
        let hosts = self.hosts().into_iter().map(|host| host.folder());
        hosts.chain([self.share(), self.client_config(), self.folder.join(DESCRIPTION)]).collect()
    }

    pub fn erase(&self) -> Result<()> {
        for entry in self.entries() {
            let removed = if entry.is_dir() { fs::remove_dir_all(&entry) } else { fs::remove_file(&entry) };
            durable::ignore_missing(removed).with_context(|| format!("cannot remove {}", entry.display()))?;
        }
        if self.made_folder {
            // It stays if anyone has put a file of their own in it.
            drop(fs::remove_dir(&self.folder));
        }
        Ok(())
    }
}
