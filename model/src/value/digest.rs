//! A short digest for names and marks. Running hosts hold its results, so it must never change.

/// 64-bit FNV-1a.
pub fn digest(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3))
}

impl super::Id {
    /// The 48 bits in the names of the links that a node makes for a network or a NIC. They come from a digest and not
    /// from a prefix, since people write ids that differ in their last digit only.
    pub fn link_bits(self) -> u64 {
        let hash = digest(self.0.as_bytes());
        (hash ^ (hash >> 48)) & 0xffff_ffff_ffff
    }
}
