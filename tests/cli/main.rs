//! The binary against a real scheduler on loopback. None of this needs root.
#![cfg(test)]

mod access;
mod api;
mod appliances;
mod backups;
mod commands;
mod console;
mod contexts;
mod docs;
mod durability;
mod edits;
mod exports;
mod firewalls;
mod habits;
mod host;
mod imports;
mod isolation;
mod limits;
mod monitoring;
mod nodes;
#[path = "../support/ova.rs"]
mod ova;
mod params;
mod pasted;
mod perimeter;
mod plans;
mod projects;
mod repositories;
mod roles;
mod runbooks;
mod scheduler;
mod sign_in;
#[path = "../support/mod.rs"]
mod support;
mod terminal;
mod truthful;
mod usage;
mod waiting;
mod web;
