//! How Hostler's parts talk: wire messages, the typed client, and the identities behind mutual TLS.
//!
//! Routes live under `/v1`. Messages tolerate fields they don't know.

mod client;
mod config;
pub mod durable;
pub mod local;
pub mod parcel;
mod splice;
pub mod supervisor;
pub mod tls;
mod token;
pub mod wire;

pub use client::{Client, ClientError, Polled, Stream, root_cause, short_socket_path};
pub use config::{Address, ClientConfig, DEFAULT_PORT};
pub use splice::splice;
pub use token::JoinToken;
