//! The compressions and archives that images are published in.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packing {
    Gzip,
    Xz,
    Zstd,
    Bzip2,
    Zip,
    Tar,
}

impl Packing {
    /// [`Self::of`] needs no more of a file than this.
    pub const HEAD_BYTES: usize = 512;

    pub fn of(head: &[u8]) -> Option<Self> {
        const MAGICS: [(usize, &[u8], Packing); 7] = [
            (0, b"\x1f\x8b\x08", Packing::Gzip),
            (0, b"\xfd7zXZ\0", Packing::Xz),
            (0, b"\x28\xb5\x2f\xfd", Packing::Zstd),
            // `pzstd` begins with a frame that decoders skip.
            (0, b"\x50\x2a\x4d\x18", Packing::Zstd),
            (4, b"1AY&SY", Packing::Bzip2),
            (0, b"PK\x03\x04", Packing::Zip),
            (257, b"ustar", Packing::Tar),
        ];
        let has =
            |offset: usize, magic: &[u8]| head.get(offset..).is_some_and(|rest| rest.starts_with(magic));
        MAGICS.into_iter().find(|(offset, magic, _)| has(*offset, magic)).map(|(.., packing)| packing)
    }
}
