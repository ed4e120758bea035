//! The node's private key for encrypted overlays. It is made here, and nothing sends it anywhere.

use std::path::Path;

use hostler_api::durable::{self, FileError};
use hostler_drivers::network::PrivateKey;

/// A key that is missing or damaged is made anew, and the other nodes learn of it with the next report.
pub fn overlay_key(path: &Path) -> Result<PrivateKey, FileError> {
    let stored = durable::ignore_missing(std::fs::read(path)).map_err(FileError::of("read", path))?;
    if let Some(secret) = stored.and_then(|bytes| bytes.try_into().ok()) {
        return Ok(PrivateKey::new(secret));
    }
    let secret: [u8; 32] = rand::random();
    durable::write_private(path, &secret).map(|()| PrivateKey::new(secret))
}
