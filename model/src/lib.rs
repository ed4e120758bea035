//! Hostler's resources, requests and their validation. Nothing here does I/O.
//!
//! Text passes one way: bytes → [`document`] (a tree with positions) → [`request`] (validated, expanded
//! [`resource`]s). The scheduler resolves those into the [`assigned`] specs that agents realize.

pub mod assigned;
pub mod disk;
pub mod document;
pub mod limits;
pub mod node;
pub mod params;
pub mod perimeter;
pub mod placement;
pub mod problem;
pub mod request;
pub mod resource;
pub mod value;
