//! Streams of bytes that pass through this node: those of clients, and those of migrations.

mod calls;
mod migration;

pub use calls::Calls;
pub use migration::{Arrivals, MigrationEvent, Migrations};
