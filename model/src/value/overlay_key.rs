//! The public key with which a node encrypts overlays.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ipnet::Ipv6Net;

use super::serde_as_text;
use crate::problem::{Invalid, quote};

/// A WireGuard key, written in Base64 as `wg` shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OverlayKey(pub [u8; 32]);

impl OverlayKey {
    /// Where the nodes' addresses inside the tunnels lie. Nothing outside the tunnels sees these.
    pub const INNER_ADDRESSES: Ipv6Net =
        Ipv6Net::new_assert(Ipv6Addr::new(0xfd48, 0x5354, 0x4c52, 0, 0, 0, 0, 0), 48);

    /// It follows from the key, so that nothing has to allocate it.
    pub fn inner_address(self) -> Ipv6Addr {
        let mut octets = Self::INNER_ADDRESSES.addr().octets();
        octets[6..].copy_from_slice(&self.0[..10]);
        octets.into()
    }
}

impl FromStr for OverlayKey {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let bytes = BASE64_STANDARD.decode(text).ok().and_then(|bytes| bytes.try_into().ok());
        bytes.map(Self).ok_or_else(|| Invalid(format!("{} is not a WireGuard key", quote(text))))
    }
}

impl fmt::Display for OverlayKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&BASE64_STANDARD.encode(self.0))
    }
}

serde_as_text!(OverlayKey);
