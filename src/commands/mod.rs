//! A file for each command or group of commands, with its flags and what it prints.

pub mod adopt;
mod api_token;
pub mod apply;
pub mod backup;
pub mod clone;
pub mod completion;
pub mod console;
pub mod context;
pub mod daemon;
pub mod describe;
#[cfg(feature = "agent")]
pub mod doctor;
pub mod edit;
pub mod events;
pub mod exec;
pub mod export;
pub mod get;
pub mod import;
pub mod inventory;
pub mod iso;
#[cfg(feature = "agent")]
pub mod lab;
pub mod label;
pub mod moves;
pub mod names;
pub mod node;
mod params;
pub mod plan;
pub mod power;
pub mod run;
pub mod snapshot;
mod span;
pub mod ssh;
mod targets;
pub mod token;
pub mod top;
pub mod trash;
pub mod upgrade;
pub mod user;
pub mod validate;
pub mod version;
pub mod vm_backup;
mod vm_choice;
pub mod volume;
pub mod wait;
mod waiting;
pub mod web;
