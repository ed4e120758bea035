//! Finds the size of a disk, whether or not it is packed, without storing it.

use std::cell::RefCell;
use std::io::{self, Read, Seek, SeekFrom, Write};

use hostler_model::disk::{self, Packing, Source, classify};
use hostler_model::value::ByteSize;

use crate::{refused, unpack};

/// Every format has its headers within so many bytes from its start, or in its last sector.
const HEAD: usize = 8 << 20;
const SECTOR: usize = 512;

/// What is kept of a disk that streams past.
#[derive(Default)]
struct Ends {
    head: Vec<u8>,
    tail: Vec<u8>,
    length: u64,
}

impl Write for Ends {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.head.extend_from_slice(&bytes[..bytes.len().min(HEAD - self.head.len())]);
        self.tail.extend_from_slice(&bytes[bytes.len().saturating_sub(SECTOR)..]);
        self.tail.drain(..self.tail.len().saturating_sub(SECTOR));
        self.length += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Ends {
    /// What has not been kept reads as zeros. The node checks the whole disk.
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) {
        let tail_offset = self.length - self.tail.len() as u64;
        for (byte, offset) in buffer.iter_mut().zip(offset..) {
            let kept = offset
                .checked_sub(tail_offset)
                .map_or(self.head.get(offset as usize), |at| self.tail.get(at as usize));
            *byte = kept.copied().unwrap_or(0);
        }
    }
}

/// The size that a guest sees. A packed disk is refused if it does not fit in `most`.
pub fn disk_size(mut file: impl Read + Seek, most: ByteSize) -> io::Result<ByteSize> {
    let (length, mut head) = (file.seek(SeekFrom::End(0))?, Vec::new());
    file.rewind()?;
    file.by_ref().take(Packing::HEAD_BYTES as u64).read_to_end(&mut head)?;
    file.rewind()?;
    let classified = if Packing::of(&head).is_none() {
        let file = RefCell::new(file);
        let read_exact_at = |buffer: &mut [u8], offset| {
            let mut file = file.borrow_mut();
            file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(buffer))
        };
        classify(&Source { length, read_exact_at: &read_exact_at })?
    } else {
        let mut ends = Ends::default();
        unpack(file, &mut ends, most)?;
        if let Some(size) = disk::size_in_header(&ends.head) {
            return Ok(size);
        }
        let read_exact_at = |buffer: &mut [u8], offset| {
            ends.read_exact_at(buffer, offset);
            Ok(())
        };
        classify(&Source { length: ends.length, read_exact_at: &read_exact_at })?
    };
    classified.map(|(_, size)| size).map_err(refused)
}
