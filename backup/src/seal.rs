//! Encrypts and decrypts what `rustic_core` has no call for: locks, an index that has been mended, and blocks in place.

use aes256ctr_poly1305aes::aead::{Aead, AeadInPlace};
use aes256ctr_poly1305aes::{Aes256CtrPoly1305Aes, Key};
use bytes::Bytes;
use rustic_core::repofile::MasterKey;

use crate::error::{Error, Result};

const NONCE_BYTES: usize = 16;
const TAG_BYTES: usize = 16;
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

    /// `None` if it has been altered, or was sealed with another key.
    pub fn decrypt(&self, sealed: Bytes) -> Option<Bytes> {
        let mut sealed = Vec::from(sealed);
        let (nonce, rest) = sealed.split_first_chunk_mut::<NONCE_BYTES>()?;
        let (content, tag) = rest.split_last_chunk_mut::<TAG_BYTES>()?;
        self.0.decrypt_in_place_detached(&(*nonce).into(), &[], content, &(*tag).into()).ok()?;
        let plain = NONCE_BYTES..sealed.len() - TAG_BYTES;
        Some(Bytes::from(sealed).slice(plain))
    }

    pub fn open<T: serde::de::DeserializeOwned>(&self, file: Bytes) -> Option<T> {
        let plain = self.decrypt(file)?;
        match plain.split_first()? {
            (&COMPRESSED, packed) => serde_json::from_slice(&zstd::decode_all(packed).ok()?).ok(),
            _ => serde_json::from_slice(&plain).ok(),
        }
    }
}
