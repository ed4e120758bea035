//! What nodes have said lately. None of it is stored.

mod latest;
mod liveness;
mod second_hosts;

pub use latest::{Latest, Reports};
pub use liveness::{Beat, Liveness};
pub use second_hosts::SecondHosts;
