//! The scheduler keeps desired state and decides. It never calls a host.
//!
//! | Task | Takes | Gives |
//! |---|---|---|
//! | `server`, one task a connection | TLS and HTTP | jobs for the owner, and streams between clients and nodes |
//! | `owner`, one thread | jobs | commands to [`state`], batches to [`store`], wake-ups to long polls. With etcd, only while it leads |
//! | `renewal` | time | new certificates for the server and the admin |
//! | the tick | time | a job that marks silent nodes and evicts, and then food for the watchdog |
//!
//! [`state`] and `placement` are pure: the clock and randomness are arguments.

mod authority;
pub mod backup;
mod config;
mod core;
mod daemon;
mod leadership;
mod liveness;
mod placement;
mod renewal;
mod restore;
mod second_hosts;
mod server;
pub mod state;
mod state_thread;
pub mod store;
mod survey;
mod timers;
mod view;

pub use config::{Config, EtcdConfig, MigrationLimits, VlanOverVxlan};
pub use core::Core;
pub use daemon::{ADMIN_CONFIG, Scheduler, SchedulerError};
pub use restore::restore;
pub use server::openapi;
