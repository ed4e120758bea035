//! The C allocator keeps what libvirt's parsers and a burst of starts have freed, until it is asked for it.
#![allow(unsafe_code)]

/// Gives the heap's free pages back to the kernel.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes the allocator's own locks, and touches no memory that is in use.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}
