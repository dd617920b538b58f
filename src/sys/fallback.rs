//! The portable back end, built mostly on std.

use super::{LoadedModule, ThreadName};
use once_cell::race::OnceBox;
use std::cell::Cell;
use std::ffi::{CStr, OsString};
use std::ops::Range;
use std::ptr::NonNull;
use std::time::Instant;

#[cfg(unix)]
pub use super::unix::{
    fork::at_fork,
    pages::{map, unmap},
};
#[cfg(not(unix))]
pub use pages::{map, unmap};

#[cfg(not(unix))]
mod pages {
    use std::alloc::{GlobalAlloc, Layout, System};
    use std::ptr::NonNull;

    pub fn map(bytes: usize, align: usize, _hint: Option<usize>) -> Option<NonNull<u8>> {
        let layout = Layout::from_size_align(bytes.max(1), align).ok()?;
        // SAFETY: the size is not zero.
        NonNull::new(unsafe { System.alloc(layout) })
    }

    /// # Safety
    /// The memory came from [`map`] with this size and alignment, and is no longer used.
    pub unsafe fn unmap(start: NonNull<u8>, bytes: usize, align: usize) {
        // SAFETY: `map` made this same layout.
        unsafe {
            System.dealloc(start.as_ptr(), Layout::from_size_align_unchecked(bytes.max(1), align))
        }
    }
}

pub fn prefault(_start: NonNull<u8>, _bytes: usize) {}

/// The first call allocates.
pub fn monotonic_ns() -> u64 {
    static FIRST: OnceBox<Instant> = OnceBox::new();
    if !super::HAS_CLOCK {
        return 0;
    }
    FIRST.get_or_init(|| Box::new(Instant::now())).elapsed().as_nanos() as u64
}

pub fn coarse_ms() -> u32 {
    (monotonic_ns() / 1_000_000) as u32
}

pub fn use_vdso_clock() {}

pub fn variable(name: &CStr) -> Option<OsString> {
    std::env::var_os(name.to_str().ok()?)
}

pub fn address_space_limit() -> Option<usize> {
    None
}

pub fn has_room_for(_bytes: usize) -> bool {
    true
}

pub fn resident_bytes() -> (Option<u64>, Option<u64>) {
    (None, None)
}

pub fn note_inherited_sandbox() {}

pub fn is_self_sandboxed() -> bool {
    false
}

pub fn malloc_gives_chunks() -> bool {
    false
}

pub fn malloc_usage() -> Option<super::MallocUsage> {
    None
}

pub fn thread_name() -> ThreadName {
    *b"unnamed\0\0\0\0\0\0\0\0\0"
}

#[cfg(target_os = "macos")]
pub fn stack_bounds() -> (Range<usize>, bool) {
    // SAFETY: these only read the calling thread's descriptor.
    let (top, bytes) = unsafe {
        let thread = libc::pthread_self();
        (libc::pthread_get_stackaddr_np(thread).addr(), libc::pthread_get_stacksize_np(thread))
    };
    (top.saturating_sub(bytes)..top, true)
}

/// This lets Linux test the walk by frame pointers.
#[cfg(all(frame_pointers, target_os = "linux"))]
pub fn stack_bounds() -> (Range<usize>, bool) {
    let (mut low, mut bytes) = (std::ptr::null_mut(), 0);
    // SAFETY: all zeros is a set of attributes, and the pointers are valid for the calls.
    unsafe {
        let mut attributes = std::mem::zeroed();
        libc::pthread_getattr_np(libc::pthread_self(), &mut attributes);
        libc::pthread_attr_getstack(&attributes, &mut low, &mut bytes);
        libc::pthread_attr_destroy(&mut attributes);
    }
    (low.addr()..low.addr() + bytes, true)
}

#[cfg(not(any(frame_pointers, target_os = "macos")))]
pub fn stack_bounds() -> (Range<usize>, bool) {
    (0..0, true)
}

pub fn find_start_argument(_value: usize) -> Option<usize> {
    None
}

pub fn at_thread_exit(handler: fn()) -> bool {
    struct Pending(Cell<Option<fn()>>);
    impl Drop for Pending {
        fn drop(&mut self) {
            if let Some(handler) = self.0.get() {
                handler();
            }
        }
    }
    thread_local!(static PENDING: Pending = const { Pending(Cell::new(None)) });
    PENDING.try_with(|pending| pending.0.set(Some(handler))).is_ok()
}

pub use report_at_exit as at_next_exit;

pub fn are_others_gone() -> bool {
    false
}

#[cfg(bare_wasm)]
pub fn report_at_exit(_handler: extern "C" fn()) {}

#[cfg(not(bare_wasm))]
pub fn report_at_exit(handler: extern "C" fn()) {
    unsafe extern "C" {
        fn atexit(handler: extern "C" fn()) -> std::ffi::c_int;
    }
    // SAFETY: the handler is a function, which lives as long as this code does.
    unsafe { atexit(handler) };
}

/// The exit status cannot be known here, so it is never replaced.
pub fn replace_zero_exit_status(_status: u8) -> bool {
    false
}

pub fn loaded_modules() -> Vec<LoadedModule> {
    Vec::new()
}

pub fn program_path() -> Option<String> {
    Some(std::env::current_exe().ok()?.to_string_lossy().into_owned())
}

pub fn keep_loaded() {}

/// Stack switching is not supported here.
pub fn on_side_stack<R>(work: impl FnOnce() -> R) -> R {
    work()
}

pub fn in_permanent_modules() -> [usize; 3] {
    [0; 3]
}

pub fn is_in_executable() -> bool {
    true
}
