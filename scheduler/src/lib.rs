//! The scheduler keeps desired state and decides. It never calls an agent, and no other server than etcd, the other schedulers and an OpenID provider.
//!
//! | Task | Takes | Gives |
//! |---|---|---|
//! | `server`, one task for each connection | TLS and HTTP | jobs for the state thread, and streams between clients and nodes |
//! | the state thread | jobs | commands to the [`Cluster`], batches to the [`store`], wake-ups to long polls. With etcd, only while it leads |
//! | the view thread | what the state thread has committed, and reads | views from its copy of the records, and changes to watchers |
//! | `renewal` | time | new certificates for the server, the admin and the web console |
//! | `members` | the record of promoted nodes | changes to etcd's membership, and the members' health |
//! | the tick | time | a job that marks silent nodes and evicts, and then word to systemd's watchdog |
//!
//! Each folder imports only those before it: `kinds`, `records`, `assignment`, `placing`, `moves`, `control_plane`, `commands`, `jobs`,
//! `restore`, `cluster`, `reports`, `view`, `replica`, `runtime`, `server`, `daemon`. Everything up to `cluster` is pure: the clock and
//! randomness are arguments.

mod assignment;
mod authority;
mod authorize;
pub mod backup;
mod clock;
mod cluster;
mod commands;
mod config;
mod consequences;
mod context;
pub mod control_plane;
mod daemon;
mod jobs;
pub mod kinds;
pub mod moves;
mod outcome;
mod placing;
pub mod records;
mod replica;
mod reports;
mod restore;
mod runtime;
pub mod sealed;
mod server;
pub mod store;
mod view;

pub use authorize::Caller;
pub use cluster::{Cluster, Command};
pub use commands::{Credential, OfflineError, cpu_warning, plan_offline};
pub use config::{BackupLimits, Config, EtcdConfig, MigrationLimits, VlanOverVxlan, WebConfig};
pub use context::Context;
pub use daemon::{Scheduler, SchedulerError, check_etcd_program, read_own_etcd, restore, run_etcd};
pub use jobs::{FoundBackup, JobCommand};
pub use restore::may_readmit;
pub use runtime::Core;
pub use server::openapi;
