//! A file for each command or group of commands, with its flags and what it prints.

pub mod adopt;
pub mod apply;
pub mod backup;
pub mod clone;
pub mod console;
pub mod daemon;
#[cfg(feature = "agent")]
pub mod doctor;
pub mod events;
pub mod exec;
pub mod import;
pub mod inventory;
#[cfg(feature = "agent")]
pub mod lab;
pub mod look;
pub mod moves;
pub mod node;
mod params;
pub mod plan;
pub mod power;
pub mod run;
pub mod snapshot;
pub mod token;
pub mod trash;
pub mod upgrade;
pub mod user;
pub mod validate;
pub mod vm_backup;
mod vm_choice;
pub mod volume;
mod waiting;
