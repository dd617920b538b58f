//! Facts about glibc's `malloc`.

use super::find_module;
use crate::sys::MallocUsage;
use crate::sys::linux::{signal_mask, weak::weak_function};
use std::ffi::c_void;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// If capture defines `malloc`: the one that it passes calls on to.
pub static MALLOC_BEHIND_CAPTURE: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());

weak_function!(MI_MALLOC = "mi_malloc" as unsafe extern "C" fn(usize) -> *mut c_void);

/// The `malloc` that serves the process.
pub fn malloc_address() -> *const () {
    let behind = MALLOC_BEHIND_CAPTURE.load(Relaxed);
    #[cfg(can_capture)]
    if let (true, Some(malloc)) = (behind.is_null(), super::preloaded::malloc_behind()) {
        return malloc.cast();
    }
    if behind.is_null() { std::hint::black_box(libc::malloc as *const ()) } else { behind.cast() }
}

/// Whether `malloc` is glibc's own, and not one that the program links or preloads.
pub fn malloc_is_systems() -> bool {
    unsafe extern "C" {
        fn __libc_malloc(size: usize) -> *mut c_void;
    }
    // A replacement allocator may define `__libc_malloc` too.
    let malloc = malloc_address();
    let module_of = |function: *const ()| find_module(function.addr(), false).map(|it| it.bias);
    malloc == __libc_malloc as *const ()
        && MI_MALLOC.is_none_or(|other| other as *const () != malloc)
        && module_of(malloc) == module_of(libc::gnu_get_libc_version as *const ())
}

/// Valgrind and glibc's debugging allocators are detected by their usable size, which is exactly
/// the size requested.
pub fn malloc_gives_chunks() -> bool {
    const MIN_USABLE_BYTES: usize = 24;
    // SAFETY: the block is null or `malloc`'s, and is freed once.
    let usable = unsafe {
        let block = std::hint::black_box(libc::malloc(1));
        let usable = malloc_is_systems().then(|| libc::malloc_usable_size(block));
        libc::free(block);
        usable
    };
    usable == Some(MIN_USABLE_BYTES)
}

weak_function!(MALLINFO2 = "mallinfo2" as unsafe extern "C" fn() -> libc::mallinfo2);
weak_function!(MALLINFO = "mallinfo" as unsafe extern "C" fn() -> libc::mallinfo);

/// `mallinfo2` takes the arena locks, so it could deadlock in a signal handler that calls `exit`.
pub fn malloc_usage() -> Option<MallocUsage> {
    if !malloc_is_systems() || signal_mask::may_be_in_handler() {
        return None;
    }
    let [in_arenas, mapped_alone, used_in_arenas] = if let Some(mallinfo2) = MALLINFO2 {
        // SAFETY: it has no preconditions.
        let info = unsafe { mallinfo2() };
        [info.arena, info.hblkhd, info.uordblks].map(|bytes| bytes as u64)
    } else {
        // Before glibc 2.33 the figures have 32 bits.
        crate::sys::resident_bytes().1.filter(|&peak| peak < 1 << 31)?;
        // SAFETY: it has no preconditions.
        let info = unsafe { MALLINFO?() };
        [info.arena, info.hblkhd, info.uordblks].map(|bytes| u64::from(bytes as u32))
    };
    Some(MallocUsage { in_arenas, mapped_alone, used_in_arenas })
}
