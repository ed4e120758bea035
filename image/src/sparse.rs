//! Writes a file that has holes where it has zeros.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

const BLOCK: usize = 4 << 10;
/// How much is written between two looks at the room.
const LOOK_EVERY: u64 = 16 << 20;

/// The file must be empty. It has its full length once it is flushed.
pub struct SparseWriter<'a> {
    file: &'a File,
    has_room: &'a dyn Fn() -> bool,
    length: u64,
    written_since_look: u64,
}

impl<'a> SparseWriter<'a> {
    pub fn new(file: &'a File, has_room: &'a dyn Fn() -> bool) -> Self {
        Self { file, has_room, length: 0, written_since_look: LOOK_EVERY }
    }
}

impl Write for SparseWriter<'_> {
    /// Takes one run of blocks that all have data, or that all have none.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let is_zeros = |block: &[u8]| *block == [0; BLOCK][..block.len()];
        let is_hole = is_zeros(&bytes[..bytes.len().min(BLOCK)]);
        let run: usize =
            bytes.chunks(BLOCK).take_while(|block| is_zeros(block) == is_hole).map(<[u8]>::len).sum();
        if !is_hole {
            if self.written_since_look >= LOOK_EVERY {
                self.written_since_look = 0;
                (self.has_room)().then_some(()).ok_or(io::ErrorKind::StorageFull)?;
            }
            self.file.write_all_at(&bytes[..run], self.length)?;
            self.written_since_look += run as u64;
        }
        self.length += run as u64;
        Ok(run)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.set_len(self.length)
    }
}
