//! Moves: migrations and failovers. What moves stays its source's own until an end has stored an outcome.
//!
//! ```text
//! Queued ─▶ Preparing ─▶ Sending ─▶ Cancelling ─▶ Revoking ◀─ TakingOver
//!                           └───────────┴────────────┴────────────┘
//!        HandedOver or Received │                    │ Aborted or Refused
//!                               ▼                    ▼
//!                  Landed ─▶ Clearing            Discarding
//! ```
//!
//! No timer picks a branch. `Cancelling` asks the source. Only when that is silent does `Revoking` ask the
//! destination, and from then on the source's handover counts for nothing, since the destination may have refused it.
//!
//! The *subject* of a move is a VM, or a local volume that no VM uses. Its *members* are itself, its volumes and its NICs.

mod disks;
mod drain;
mod evict;
mod follow;
mod group;
mod loss;
mod lost_node;
mod migrate;
mod rebalance;
mod route;
mod stages;

pub use disks::{begin_disk_move, drop_disk_moves, follow_disk_moves, move_volume};
pub use drain::{drain, retry_moves, time_out_drain, undrained};
pub use evict::{concede, evict, failover_after, is_failover_paused};
pub use follow::{follow_moves, tend_moves};
pub use group::{is_split_from_group, moves_on_its_own};
pub use loss::{failover_outlook, loss_of};
pub use lost_node::settle_moves_without;
pub use migrate::{cancel, migrate};
pub use rebalance::{Measurements, RealUse, Rebalancing, rebalance};
pub use stages::{commit_move, edit_members, move_id, open_move, set_stage, summon_group};
