//! The calls by which a program closes standard error before the summary can be written.

use super::next;
use crate::{config, sys};
use std::ffi::c_int;

fn before_closing() {
    let has_summary = config::peek().is_some_and(|it| it.settings.summary && !it.is_off());
    if has_summary
        && config::fork_generation() == 0
        && !config::get().is_barred_by_sandbox()
        && sys::is_announced_process()
    {
        sys::keeping_errno(sys::keep_stderr);
    }
}

pub unsafe extern "C-unwind" fn close(descriptor: c_int) -> c_int {
    if descriptor == 2 {
        before_closing();
    }
    // SAFETY: the caller's promise.
    unsafe { next::CLOSE.get()(descriptor) }
}

pub unsafe extern "C-unwind" fn fclose(stream: *mut libc::FILE) -> c_int {
    unsafe extern "C" {
        static mut stderr: *mut libc::FILE;
    }
    // SAFETY: only the pointer is read.
    if stream == unsafe { stderr } {
        before_closing();
    }
    // SAFETY: the caller's promise.
    unsafe { next::FCLOSE.get()(stream) }
}
