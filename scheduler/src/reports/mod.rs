//! What nodes have said lately. None of it is stored.

mod liveness;
mod second_hosts;

pub use liveness::{Beat, Liveness};
pub use second_hosts::SecondHosts;
