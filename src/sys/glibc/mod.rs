//! What is particular to glibc: its private functions, and its layouts.

#[cfg(can_capture)]
pub mod imports;
mod malloc;
#[cfg(can_capture)]
pub mod preloaded;
#[cfg(can_capture)]
pub mod symbols;
#[cfg(can_capture)]
pub mod wiping_call;

#[cfg(can_capture)]
pub use malloc::{MALLOC_BEHIND_CAPTURE, malloc_address};
pub use malloc::{malloc_gives_chunks, malloc_is_systems, malloc_usage};

use super::linux::{image::FoundModule, modules, weak::weak_function};
use std::ffi::c_int;
use std::ops::Range;

/// The signal that glibc keeps for making `setuid` reach all threads. No program can have a handler
/// for it, and glibc leaves it out of every signal mask.
pub const STOP_SIGNAL: c_int = 33;

/// What the leak scan needs in order to read the allocator's memory.
pub mod allocator {
    /// 36 for glibc 2.36.
    pub fn glibc_minor_version() -> u32 {
        // SAFETY: it returns a static C string.
        let version = unsafe { std::ffi::CStr::from_ptr(libc::gnu_get_libc_version()) };
        let minor =
            version.to_str().ok().and_then(|version| version.split('.').nth(1)?.parse().ok());
        minor.unwrap_or(u32::MAX)
    }
}

/// glibc's `struct dl_find_object`.
#[derive(Default)]
#[repr(C)]
struct FoundObject {
    flags: u64,
    start: usize,
    end: usize,
    link_map: usize,
    eh_frame_hdr: usize,
    reserved: [u64; 7],
}

weak_function!(
    FIND_OBJECT = "_dl_find_object" as unsafe extern "C" fn(usize, *mut FoundObject) -> c_int
);

/// The module that holds `address`, which must not be unloaded during the call.
///
/// From glibc 2.35 this takes no lock. Before that it takes the loader's, if `may_lock`.
pub fn find_module(address: usize, may_lock: bool) -> Option<FoundModule> {
    let Some(find_object) = FIND_OBJECT else {
        return may_lock.then(|| modules::search_modules(address))?;
    };
    let mut found = FoundObject::default();
    // SAFETY: the pointer is to a struct of the layout that glibc fills.
    (unsafe { find_object(address, &mut found) } == 0).then(|| {
        // SAFETY: `struct link_map` starts with the public fields `l_addr` and `l_name`.
        let [bias, name] = unsafe { (found.link_map as *const [usize; 2]).read() };
        let (addresses, unwind_tables) = (found.start..found.end, found.eh_frame_hdr);
        FoundModule { addresses, bias, unwind_tables, name: name as *const _ }
    })
}

/// glibc's `struct pthread`. It is at the top of the stack, except on the main thread.
pub fn thread_descriptor() -> Range<usize> {
    /// A prefix of `struct pthread` that includes the start argument and the result.
    const BYTES: usize = if cfg!(target_arch = "x86_64") { 2048 } else { 1536 };
    // SAFETY: this has no preconditions.
    let start = unsafe { libc::pthread_self() } as usize;
    start..start + BYTES
}

pub fn find_start_argument(value: usize) -> Option<usize> {
    // SAFETY: the descriptor is mapped while its thread runs.
    let is_it = |&address: &usize| unsafe { super::cpu::load_word(address) } == value;
    thread_descriptor().step_by(size_of::<usize>()).rev().find(is_it)
}

/// Avoids `pthread_atfork`, whose handlers are unregistered by their module's destructors, before
/// the exit report.
pub fn at_fork(before: extern "C" fn(), parent: extern "C" fn(), child: extern "C" fn()) {
    type Handler = extern "C" fn();
    unsafe extern "C" {
        fn __register_atfork(_: Handler, _: Handler, _: Handler, module: usize) -> c_int;
    }
    // SAFETY: the handlers are functions of a module that stays loaded.
    unsafe { __register_atfork(before, parent, child, 0) };
}

/// glibc runs a handler that is registered this late after all other destructors.
pub fn replace_zero_exit_status(status: u8) -> bool {
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, usize), argument: usize) -> c_int;
    }
    extern "C" fn finish(status: c_int, replacement: usize) {
        if status & 0xff == 0 {
            // SAFETY: glibc allows `exit` from a handler. It flushes C's streams as usual.
            unsafe { libc::exit(replacement as c_int) };
        }
    }
    // SAFETY: the handler is a function of a module that stays loaded.
    unsafe { on_exit(finish, status.into()) == 0 }
}

pub fn at_next_exit(handler: extern "C" fn()) {
    unsafe extern "C" {
        fn __cxa_atexit(handler: extern "C" fn(), argument: usize, module: usize) -> c_int;
    }
    // SAFETY: the handler is a function of a module that stays loaded, and ignores the argument.
    unsafe { __cxa_atexit(handler, 0, 0) };
}

/// Like `stack_bounds`, for a thread other than the first, but with no lock and no `malloc`.
///
/// The descriptor lies at the top of the stack's memory, and has that memory's start, its size and
/// the size of its guard in a row.
#[cfg(can_capture)]
pub fn stack_bounds_without_lock() -> (Range<usize>, bool) {
    /// The descriptor's size, and the padding that aligns it.
    const MAX_BYTES_ABOVE: usize = 16 << 10;
    const WORD: usize = size_of::<usize>();
    let descriptor = thread_descriptor();
    let found = (descriptor.start..descriptor.end - 2 * WORD).step_by(WORD).rev().find_map(|at| {
        // SAFETY: the descriptor is mapped while its thread runs.
        let [start, bytes, guard] =
            [0, 1, 2].map(|index| unsafe { super::cpu::load_word(at + index * WORD) });
        let end = start.checked_add(bytes)?;
        let is_it = (descriptor.end..descriptor.start + MAX_BYTES_ABOVE).contains(&end)
            && (4096..descriptor.start).contains(&start)
            && guard < bytes
            && guard.is_multiple_of(4096);
        is_it.then(|| (start + guard..end, guard == 0))
    });
    found.unwrap_or((0..0, true))
}
