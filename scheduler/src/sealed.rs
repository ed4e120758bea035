//! The scheduler's backup as a policy stores it in a repository: encrypted with a password that no node is given.
//!
//! The file is [`MAGIC`], a salt, and the backup under ChaCha20-Poly1305. The key comes from the password and the salt by
//! PBKDF2 with HMAC-SHA-256. Each salt is used once, so the nonce is zero.

use std::num::NonZeroU32;

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use ring::pbkdf2;

pub const MAGIC: &[u8] = b"hostler sealed backup 1\n";
const ITERATIONS: NonZeroU32 = NonZeroU32::MIN.saturating_add(599_999);
const SALT_BYTES: usize = 32;

fn key(password: &str, salt: &[u8]) -> Option<(LessSafeKey, Nonce)> {
    let mut key = [0; 32];
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ITERATIONS, salt, password.as_bytes(), &mut key);
    let key = UnboundKey::new(&CHACHA20_POLY1305, &key).ok()?;
    Some((LessSafeKey::new(key), Nonce::assume_unique_for_key([0; 12])))
}

pub fn seal(mut backup: Vec<u8>, password: &str) -> Option<Vec<u8>> {
    let salt: [u8; SALT_BYTES] = rand::random();
    let (key, nonce) = key(password, &salt)?;
    key.seal_in_place_append_tag(nonce, Aad::from(MAGIC), &mut backup).ok()?;
    Some([MAGIC, &salt, &backup].concat())
}

/// `None` if the password is wrong, or the file is damaged.
pub fn open(file: &[u8], password: &str) -> Option<Vec<u8>> {
    let (salt, sealed) = file.strip_prefix(MAGIC)?.split_at_checked(SALT_BYTES)?;
    let (key, nonce) = key(password, salt)?;
    key.open_in_place(nonce, Aad::from(MAGIC), &mut sealed.to_vec()).ok().map(|backup| backup.to_vec())
}
