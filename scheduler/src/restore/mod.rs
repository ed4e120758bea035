//! A restore: the backup's records meet what the nodes hold.
//!
//! ```text
//! begin ─▶ nodes say what they hold ─▶ settle ─▶ close
//!          nothing is assigned         ▲   │     when no node is awaited
//!                                      └───┘ again, for each node that comes late
//! ```
//!
//! An assignment is what the scheduler had decided as of its revision, and it carries the records of that time. So
//! `claims` finds the latest statement about each VM and volume, `pick` takes the record that came with it, and `mend`
//! makes records of different revisions fit together.

mod begin;
mod claims;
mod differences;
mod draft;
mod format_1;
mod mend;
mod pick;
mod readmit;
mod reports;
mod resume;
mod settle;
mod unheard;

pub use begin::{begin_restore, close_restore};
pub use readmit::{has_departed, may_readmit, readmit};
pub use settle::settle;
pub use unheard::check_heard;
