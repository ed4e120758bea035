//! The binary against a real scheduler on loopback. None of this needs root.
#![cfg(test)]

mod access;
mod api;
mod appliances;
mod backups;
mod commands;
mod docs;
mod durability;
mod edits;
mod host;
mod imports;
mod limits;
mod monitoring;
mod nodes;
#[path = "../support/ova.rs"]
mod ova;
mod params;
mod pasted;
mod perimeter;
mod plans;
mod repositories;
mod roles;
mod runbooks;
mod scheduler;
#[path = "../support/mod.rs"]
mod support;
mod terminal;
mod truthful;
mod waiting;
mod web;
