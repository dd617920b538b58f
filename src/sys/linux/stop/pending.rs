//! The program's signals that arrive while its threads are stopped. All of it is async-signal-safe.
//!
//! Such a signal would have ended a thread's wait. Its handler now runs just before that wait starts again, which
//! a loop around `pause` or `poll` would never notice. So the thread that takes the signal gets its `EINTR`.

use super::interrupted;
use crate::sys::c_library::STOP_SIGNAL;
use crate::sys::linux::{errno::keeping_errno, thread::thread_id};
use std::time::Duration;

/// The kernel offers a process's signal to the main thread first.
const MAIN_THREADS_LEAD: Duration = Duration::from_millis(2);

/// For a thread that is about to return from the stop's handler.
pub fn end_wait(context: &mut libc::ucontext_t, was_restarted: bool) {
    if !was_restarted && !interrupted::was_restarted_by_kernel(context) {
        return;
    }
    // SAFETY: the kernel's mask is the first word of the C library's.
    let blocked = unsafe { (&raw const context.uc_sigmask).cast::<u64>().read() };
    let mut pending = 0_u64;
    // SAFETY: the kernel writes one mask.
    unsafe { libc::syscall(libc::SYS_rt_sigpending, &mut pending, 8usize) };
    // The C library's own signals are no part of this: 32, 33 and, with musl, 34.
    let wanted = pending & !blocked & !(0b11 << 31 | 1 << (STOP_SIGNAL - 1));
    if wanted != 0 && keeping_errno(|| takes_one_of(wanted, was_restarted)) {
        interrupted::fail(context);
    }
}

/// Makes a signal that would have ended the wait this thread's own. False if other threads have taken them all.
#[cold]
#[inline(never)]
fn takes_one_of(signals: u64, ends_any_wait: bool) -> bool {
    let (process, thread) = (std::process::id() as i32, thread_id());
    if thread != process {
        crate::sys::sleep(MAIN_THREADS_LEAD);
    }
    (1..=64_usize).filter(|signal| signals >> (signal - 1) & 1 == 1).any(|signal| {
        let (mut action, mut details, only) = ([0_u64; 4], [0_u64; 16], 1_u64 << (signal - 1));
        // SAFETY: the arrays have the sizes of the kernel's `sigaction`, `siginfo_t` and `timespec`.
        unsafe {
            libc::syscall(libc::SYS_rt_sigaction, signal, 0usize, &mut action, 8usize);
            let [handler, flags, ..] = action;
            handler > libc::SIG_IGN as u64
                && (ends_any_wait || flags & libc::SA_RESTART as u64 == 0)
                && libc::syscall(
                    libc::SYS_rt_sigtimedwait,
                    &only,
                    &mut details,
                    &[0_u64; 2],
                    8usize,
                ) > 0
                && libc::syscall(libc::SYS_rt_tgsigqueueinfo, process, thread, signal, &details)
                    == 0
        }
    })
}
