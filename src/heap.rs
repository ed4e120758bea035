//! The scheduler allocates with mimalloc, and every other command with the C library.
//!
//! The scheduler's threads free what other threads have allocated, which takes the C library a fifth of their time. An
//! agent allocates little, and mimalloc's arenas would only add to its memory.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::fs::File;
use std::io::Read;
use std::sync::LazyLock;

use mimalloc::MiMalloc;

/// The first allocation decides this, before `main` has begun. So nothing here may allocate.
static IS_SCHEDULER: LazyLock<bool> = LazyLock::new(|| {
    let mut words = [0; 1024];
    let length = File::open("/proc/self/cmdline").and_then(|mut file| file.read(&mut words));
    length.is_ok_and(|length| words[..length].ends_with(b"\0scheduler\0"))
});

/// mimalloc asks for huge pages, which would make the unused end of each connection's buffers resident.
pub fn use_small_pages() {
    // A refusal costs only that memory.
    let _ = nix::sys::prctl::set_thp_disable(true);
}

struct Heap;

#[global_allocator]
static HEAP: Heap = Heap;

fn chosen() -> &'static dyn GlobalAlloc {
    if *IS_SCHEDULER { &MiMalloc } else { &System }
}

// SAFETY: all calls in a process go to the same allocator, with their arguments unchanged.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        unsafe { chosen().alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        unsafe { chosen().alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        unsafe { chosen().realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract.
        unsafe { chosen().dealloc(block, layout) }
    }
}
