//! Decides whether a file is a whole disk that is safe to read. The caller supplies the bytes.

pub mod qcow2;
mod raw;

use std::io;

pub use raw::{OPTICAL_MAGIC, is_optical};

use crate::value::ByteSize;

/// A qcow2 header and its extensions lie in the first cluster, which is at most this large.
const LARGEST_CLUSTER: u64 = 2 << 20;

/// A file of a known length that can be read anywhere.
pub struct Source<'a> {
    pub length: u64,
    /// Fills the buffer from an offset. It is never asked for bytes past the length.
    pub read_exact_at: &'a dyn Fn(&mut [u8], u64) -> io::Result<()>,
}

impl Source<'_> {
    /// Reads as many of these bytes as the file has.
    fn read(&self, offset: u64, count: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; count.min(self.length.saturating_sub(offset)) as usize];
        if !bytes.is_empty() {
            (self.read_exact_at)(&mut bytes, offset)?;
        }
        Ok(bytes)
    }

    fn has(&self, offset: u64, count: u64) -> bool {
        count == 0 || offset.checked_add(count).is_some_and(|end| end <= self.length)
    }
}

const CUT_SHORT: &str = "is damaged: it has been cut short, and part of the disk is missing; copy it again";

/// The format as `qemu-img` spells it, and the size that a guest sees. The inner error continues the sentence
/// "the image …".
pub fn classify(source: &Source<'_>) -> io::Result<Result<(&'static str, ByteSize), String>> {
    let head = source.read(0, LARGEST_CLUSTER)?;
    if !head.starts_with(qcow2::MAGIC) {
        return Ok(raw::check(&head, source.length).map(|()| ("raw", ByteSize(source.length))));
    }
    Ok(match qcow2::self_contained(&head) {
        Ok(header) if header.has_all_clusters(source)? => Ok(("qcow2", header.size)),
        Ok(_) => Err(CUT_SHORT.to_owned()),
        Err(why) => Err(why),
    })
}
