//! The ways to end a process that run no destructors. Shells end by these.

use super::next;
use crate::lifecycle::exit::report_without_handlers;
use std::ffi::c_int;

pub use _exit as _Exit;

pub unsafe extern "C-unwind" fn _exit(status: c_int) -> ! {
    let marker = 0u8;
    // SAFETY: the caller's promise.
    unsafe { next::EXIT.get()(report_without_handlers(&marker, status)) }
}

pub unsafe extern "C-unwind" fn quick_exit(status: c_int) -> ! {
    let marker = 0u8;
    // SAFETY: the caller's promise.
    unsafe { next::QUICK_EXIT.get()(report_without_handlers(&marker, status)) }
}
