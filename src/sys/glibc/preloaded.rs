//! How the copy of the tracker that `memledger run` preloads and a program's own copy learn of each other.

use crate::sys::linux::{image, modules, weak::weak_function};
use std::ffi::{c_char, c_void};

weak_function!(IS_LAUNCHER = "memledger_is_launcher" as extern "C" fn());
weak_function!(CALL = "memledger_launcher_call_1" as unsafe extern "C" fn(*const c_void) -> u64);
weak_function!(MALLOC = "memledger_launcher_malloc" as extern "C" fn() -> *mut c_void);
weak_function!(
    NEXT = "memledger_launcher_next" as unsafe extern "C" fn(*const c_char) -> *mut c_void
);

/// Whether this is the preloaded copy.
#[inline(always)]
pub fn is_this() -> bool {
    IS_LAUNCHER.is_some()
}

/// The function by which another copy hands its calls to the preloaded one, if that is there.
pub fn entry() -> Option<unsafe extern "C" fn(*const c_void) -> u64> {
    if is_this() { None } else { CALL }
}

/// The `malloc` that the preloaded copy passes calls on to, if it gets them. It takes no lock.
pub(super) fn malloc_behind() -> Option<*mut c_void> {
    MALLOC.map(|malloc| malloc()).filter(|malloc| !malloc.is_null())
}

/// A function that looks a name up past the preloaded copy, if that is there and this is another.
pub(super) fn lookup_behind() -> Option<unsafe extern "C" fn(*const c_char) -> *mut c_void> {
    if is_this() { None } else { NEXT }
}

/// Leaves a note in the module that this is compiled into, which even `strip` keeps.
#[inline(always)]
pub fn note_shim() {
    // SAFETY: it has no instruction.
    unsafe {
        std::arch::asm!(
            ".pushsection .note.memledger,\"a\",%note",
            ".balign 4; .4byte 10, 0, 1; .asciz \"memledger\"; .balign 4",
            ".popsection",
            options(nomem, nostack, preserves_flags),
        );
    }
}

/// Whether the executable has the note of [`note_shim`], and so a tracker of its own.
pub fn program_has_shim() -> bool {
    let headers = modules::program_headers();
    let Some(own) = image::segments(headers, libc::PT_PHDR).next() else { return false };
    let bias = headers.as_ptr().addr().wrapping_sub(image::addresses(own, 0).start);
    image::segments(headers, libc::PT_NOTE).any(|header| {
        let notes = image::addresses(header, bias);
        // SAFETY: segments of notes are loaded.
        let notes = unsafe { std::slice::from_raw_parts(notes.start as *const u8, notes.len()) };
        image::notes(header, notes).any(|note| note.name() == b"memledger")
    })
}
