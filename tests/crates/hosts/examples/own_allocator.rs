//! A program with no line. Its allocator takes from a static array, or with `USES_SYSTEM` set from `System`.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};

static MEMORY: [AtomicU8; 1 << 20] = [const { AtomicU8::new(0) }; _];

struct Bump(AtomicUsize);

fn uses_system() -> bool {
    // SAFETY: the name is a C string.
    !unsafe { libc::getenv(c"USES_SYSTEM".as_ptr()) }.is_null()
}

// SAFETY: each block is `System`'s, or a part of the array that no other has.
unsafe impl GlobalAlloc for Bump {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if uses_system() {
            // SAFETY: the caller's promise.
            return unsafe { System.alloc(layout) };
        }
        let start = self.0.fetch_add(layout.size() + layout.align(), Relaxed);
        let room = MEMORY[start..start + layout.size() + layout.align()].as_ptr();
        room.map_addr(|address| address.next_multiple_of(layout.align())).cast_mut().cast()
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if uses_system() {
            // SAFETY: the caller's promise.
            unsafe { System.dealloc(block, layout) }
        }
    }
}

#[global_allocator]
static ALLOCATOR: Bump = Bump(AtomicUsize::new(0));

fn main() {
    std::thread::spawn(|| std::mem::forget(std::hint::black_box(vec![1u8; 1000]))).join().unwrap();
}
