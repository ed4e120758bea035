//! Encrypts and decrypts the small files that `rustic_core` has no call for: locks, and an index that has been mended.

use aes256ctr_poly1305aes::aead::Aead;
use aes256ctr_poly1305aes::{Aes256CtrPoly1305Aes, Key};
use bytes::Bytes;
use rustic_core::repofile::MasterKey;

use crate::error::{Error, Result};

const NONCE_BYTES: usize = 16;
/// The first byte of a file whose JSON is compressed.
const COMPRESSED: u8 = 2;

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes))
}

pub struct Seal(Aes256CtrPoly1305Aes);

impl Seal {
    pub fn new(key: &MasterKey) -> Self {
        let bytes = [&key.encrypt[..], &key.mac.k, &key.mac.r].concat();
        Self(Aes256CtrPoly1305Aes::new(Key::from_slice(&bytes)))
    }

    /// The name and the content of the file that holds `value`.
    pub fn close(&self, value: &impl serde::Serialize) -> Result<(String, Bytes)> {
        let failed = || Error::Stopped("internal error: cannot encrypt a file".to_owned());
        let plain = serde_json::to_vec(value).map_err(|_| failed())?;
        let nonce: [u8; NONCE_BYTES] = rand::random();
        let sealed = self.0.encrypt(&nonce.into(), plain.as_slice()).map_err(|_| failed())?;
        let file = [&nonce[..], &sealed].concat();
        Ok((sha256(&file), file.into()))
    }

    pub fn open<T: serde::de::DeserializeOwned>(&self, file: &[u8]) -> Option<T> {
        let (nonce, sealed) = file.split_first_chunk::<NONCE_BYTES>()?;
        let plain = self.0.decrypt(&(*nonce).into(), sealed).ok()?;
        match plain.split_first()? {
            (&COMPRESSED, packed) => serde_json::from_slice(&zstd::decode_all(packed).ok()?).ok(),
            _ => serde_json::from_slice(&plain).ok(),
        }
    }
}
