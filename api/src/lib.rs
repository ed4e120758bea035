//! How Hostler's parts talk: wire messages, and the identities behind mutual TLS.
//!
//! Routes live under `/v1`. Messages tolerate fields they don't know.

mod config;
pub mod durable;
pub mod gate;
pub mod local;
pub mod membership;
pub mod parcel;
mod splice;
pub mod supervisor;
pub mod tls;
mod token;
pub mod wire;

pub use config::{ADMIN_CONFIG, Address, CONSOLE_CONFIG, ClientConfig, ConsoleConfig, DEFAULT_PORT};
pub use local::short_socket_path;
pub use splice::splice;
pub use token::JoinToken;

/// Locks a mutex whose value stays sound if a holder has panicked.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// An HTTP error's own text says only which step failed.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}
