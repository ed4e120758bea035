//! Work that takes several calls, and the rules for when it is done.

pub mod adoption;
pub mod appliance;
pub mod changes;
pub mod control_plane;
pub mod export;
mod feed;
pub mod import;
pub mod inventory;
pub mod isos;
pub mod jobs;
pub mod moves;
pub mod snapshots;
mod watch;

pub use feed::{Changed, Feed};
pub use watch::Watch;
