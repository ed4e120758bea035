//! The node agent. It only dials out, but for a migration, and the VMs that it starts outlive it.
//!
//! | Task | Takes | Gives |
//! |---|---|---|
//! | `uplink::pull` | the scheduler's long poll | assignments, and calls |
//! | `calls`, a task for each | a client's call | a console, a log or a file, over a connection to the scheduler |
//! | `meter` | the running guests | their use, for the heartbeat |
//! | `reconcile`, which owns all state | assignments, observations, results | probes, actions, the wiring, reports |
//! | `probe`, a thread for each source | the host | an observation |
//! | `execute`, a thread for each action | an action | its result |
//! | `download`, a task for each image | a URL and a checksum | progress, and a file in the cache |
//! | `wiring` | the wiring, netlink's events | how each network and NIC fared |
//! | `migration::listen` | the arrivals to expect, and their peers | relays, files, and word of a handover |
//! | `mounts` | the shares to keep | unmounts the others |
//! | `uplink::report` | reports | heartbeats |
//!
//! `reconcile` decides by calling [`plan::plan`], which is pure. It never waits for libvirt or for a share, so a
//! slow resource delays no other, nor the heartbeat.

mod calls;
mod config;
mod daemon;
mod deadline;
pub mod desired;
pub mod doctor;
mod download;
mod download_policy;
mod execute;
mod facts;
pub mod history;
mod host_identity;
mod join;
pub mod ledger;
mod meter;
mod migration;
mod mounts;
pub mod plan;
mod probe;
mod reconcile;
mod shutdown;
mod snapshot;
pub mod surroundings;
mod uplink;
mod wiring;

pub use config::{CapacityOverride, Config, Folders, Reserve};
pub use daemon::{AgentError, run};
pub use execute::describe;
pub use join::{JoinOptions, Member, join, lasting_fault};
pub use shutdown::stop_guests;
