//! Runs the state machine: its one thread, its timers, and what it knows beyond its records.

mod core;
mod state_thread;
mod timers;

pub use core::Core;
pub use state_thread::StateThread;
