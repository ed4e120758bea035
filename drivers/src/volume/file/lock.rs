//! QEMU's locks on the bytes of a file that it has open. On NFS 4, every host sees them.

use std::fs::File;
use std::path::Path;

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc::{F_UNLCK, F_WRLCK, SEEK_SET, flock};

/// A QEMU that may write to a file locks this byte of it.
const WRITE_LOCK_BYTE: i64 = 101;

/// Whether a QEMU, on this host or on another, has the file open: it then holds locks on some of its bytes.
pub fn has_lock(file: &File) -> bool {
    has_lock_on(file, 0, 0)
}

pub fn is_being_written(file: &File) -> bool {
    has_lock_on(file, WRITE_LOCK_BYTE, 1)
}

fn has_lock_on(file: &File, l_start: i64, l_len: i64) -> bool {
    let (l_type, l_whence) = (F_WRLCK as _, SEEK_SET as _);
    let mut lock = flock { l_type, l_whence, l_start, l_len, l_pid: 0 };
    fcntl(file, FcntlArg::F_OFD_GETLK(&mut lock)).is_ok() && i32::from(lock.l_type) != F_UNLCK
}

pub fn is_locked(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| has_lock(&file))
}
