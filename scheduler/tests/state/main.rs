//! The scheduler's state machine, driven by commands alone.
#![cfg(test)]

mod addresses;
mod adoption;
mod brute_force;
mod capabilities;
mod control_plane;
mod copies;
mod deletion;
mod disk_moves;
mod filters;
mod firewalls;
mod hardware;
mod harness;
mod jobs;
mod joining;
mod marks;
mod moves;
mod placement;
mod projects;
mod quotas;
mod rebalance;
mod requests;
mod restore;
mod scores;
mod search;
mod sequences;
mod spread;
mod stored;
mod timers;
mod trash;
mod upkeep;
