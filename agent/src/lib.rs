//! The node agent. It dials out to the scheduler, and listens only for a migration. The VMs that it starts outlive it.
//!
//! The folders are the agent's loop, which `reconcile` runs. That task owns all state, and never waits for libvirt or
//! for a share, so a slow resource delays neither another resource nor the heartbeat.
//!
//! | Folder | Job | Its tasks |
//! |---|---|---|
//! | [`stored`] | keeps what must survive a reboot: the assignment, the ledger of moves, the node's identity | |
//! | [`plan`] | decides the next steps from desired and observed state. It is pure | |
//! | `web` | asks web servers for images and their checksums | |
//! | `jobs` | does the work in backup repositories | a child process for each job, and a task that follows it |
//! | `observe` | looks at the host | a thread for each probe, the meter, and one for each guest agent |
//! | `streams` | carries bytes: consoles, logs, commands in guests, imports, exports and migrations | one for each stream, and the migration listener |
//! | `execute` | carries out the plan through the drivers | one for each action and each download, the wiring, and the mounts |
//! | `link` | talks to the scheduler | the long poll, the heartbeat, and a promoted node's membership |
//!
//! Each folder imports only those above it. A task tells the loop what has happened through a `Notifier` of the task's
//! own type of event, and hears from the loop through a `watch` channel.

mod config;
mod daemon;
pub mod doctor;
mod error;
mod execute;
mod freeze;
mod history;
mod jobs;
mod join;
mod link;
mod notifier;
mod observe;
pub mod plan;
mod reconcile;
mod services;
mod shutdown;
pub mod stored;
mod streams;
mod threads;
mod web;

pub use config::{CapacityOverride, Config, Folders, Reserve};
pub use daemon::run;
pub use error::AgentError;
pub use freeze::run_freezer;
pub use jobs::work;
pub use join::{JoinOptions, Member, join, lasting_fault};
pub use link::MemberHost;
pub use observe::kernel::IN_LAB;
pub use shutdown::stop_guests;
