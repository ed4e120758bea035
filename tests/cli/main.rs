//! The binary against a real scheduler on loopback. None of this needs root.
#![cfg(test)]

mod access;
mod commands;
mod durability;
mod host;
mod nodes;
mod params;
mod plans;
mod runbooks;
mod scheduler;
#[path = "../support/mod.rs"]
mod support;
mod web;
