//! Runs the state machine: its one thread, its timers, what it knows beyond its records, and the thread that answers reads.

mod core;
mod state_thread;
mod timers;
mod view_thread;

#[cfg(feature = "etcd")]
pub use core::drain_of_host;
pub use core::{Core, Resignation};
pub use state_thread::StateThread;
