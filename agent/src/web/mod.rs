//! The node as a client of web servers, for images and their checksums.

mod http;
mod policy;

pub use http::{broken, get, listed_checksum};
pub use policy::Policy;
