//! The calls by which a program closes standard error before the summary can be written.

use super::next;
use crate::{config, sys};
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// A program that closes its input first is becoming a daemon, and someone may wait for the end of its output.
static HAS_CLOSED_INPUT: AtomicBool = AtomicBool::new(false);

fn before_closing() {
    let has_summary = config::peek().is_some_and(|it| it.settings.summary && !it.is_off());
    if has_summary && config::fork_generation() == 0 && !sys::is_unannounced_child() {
        sys::keeping_errno(|| {
            if !config::get().is_barred_by_sandbox() && sys::is_announced_process() {
                sys::keep_stderr();
            }
        });
    }
}

pub unsafe extern "C-unwind" fn close(descriptor: c_int) -> c_int {
    match descriptor {
        0 => HAS_CLOSED_INPUT.store(true, Relaxed),
        2 if !HAS_CLOSED_INPUT.load(Relaxed) => before_closing(),
        _ => sys::forget_stderr_at(descriptor),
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
