//! Hostler's resources, requests and their validation. Nothing here does I/O.
//!
//! Text passes one way: bytes → [`document`] (a tree with positions) → [`request`] (validated and expanded resources,
//! whose specs are in [`kinds`]). The scheduler resolves those into the [`assigned`] specs that agents realize.

pub mod adoption;
pub mod assigned;
pub mod capability;
pub mod cpu;
pub mod disk;
pub mod document;
pub mod fields;
pub mod filtering;
pub mod jobs;
pub mod kinds;
pub mod limits;
pub mod node;
pub mod params;
pub mod perimeter;
pub mod placement;
pub mod problem;
pub mod request;
pub mod schedule;
pub mod value;
