//! Drivers make resolved specs real on one host, and know nothing of the cluster.
//!
//! Each marks what it creates and touches nothing else, and each step can be repeated after a crash.
//! The calls of [`vm`] and [`volume`] block; those of [`network`] do not.

mod bitmap;
mod fault;
pub mod firmware;
pub mod heap;
pub mod host_usage;
mod nbd;
pub mod network;
pub mod pci;
pub mod vm;
pub mod volume;

pub use bitmap::Bitmap;
pub use fault::{Fault, FaultKind};
pub use nbd::Nbd;
