//! The C allocator keeps what libvirt's parsers and a burst of starts have freed, until it is asked for it.
#![allow(unsafe_code)]

/// Makes all threads share one heap. Otherwise each thread of a burst leaves a heap of its own behind, whose end [`trim`]
/// cannot give back. It must be called before a second thread is started.
pub fn share_among_threads() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only sets a limit, which the allocator reads when a thread first allocates.
    unsafe {
        nix::libc::mallopt(nix::libc::M_ARENA_MAX, 1);
    }
}

/// Gives the heap's free pages back to the kernel.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes the allocator's own locks, and touches no memory that is in use.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}
