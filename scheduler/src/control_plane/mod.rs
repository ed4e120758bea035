//! Promoting nodes to schedulers, and demoting them. All of it is in one record, so whoever leads goes on with it.
//!
//! ```text
//! first host:  Preparing ─▶ Prepared ─▶ Founding ─▶ Voter ─┐
//! each other:  Preparing ─▶ Prepared ─▶ Learner ──▶ Voter ─┴▶ the store moves to etcd ─▶ Serving
//! ```
//!
//! etcd is built whole before it holds a record, so until then a promotion is undone by forgetting it. When demotions
//! leave one member, the store moves back to SQLite.

mod orders;
mod progress;
mod promote;

pub use orders::{member_order, take_member_report};
pub use progress::{Progress, Step, next_step, note_progress};
pub use promote::{demote, on_loss_of, promote, promotion_hint, release_removed};

use hostler_model::value::Id;

use crate::records::{ControlPlane, Member, Records};

fn edit(records: &mut Records, edit: impl FnOnce(&mut ControlPlane)) {
    if let Some(mut plane) = records.control_plane().cloned() {
        edit(&mut plane);
        records.put(plane);
    }
}

fn edit_member(records: &mut Records, is_meant: impl Fn(&Member) -> bool, change: impl FnOnce(&mut Member)) {
    edit(records, |plane| plane.members.iter_mut().find(|member| is_meant(member)).map_or((), change));
}

fn is_member(records: &Records, node: Id) -> bool {
    records.control_plane().is_some_and(|plane| plane.member(node).is_some())
}
