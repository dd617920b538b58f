//! Waiting on a word, and sleeping. All of it is async-signal-safe, and none of it can panic.

use super::errno::keeping_errno;
use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

/// The futex that the tracker sleeps on. Its address tells those sleeps from the program's.
pub static SLEEP_WORD: AtomicU32 = AtomicU32::new(0);

fn futex(word: &AtomicU32, operation: c_int, value: u32, timeout: *const libc::timespec) {
    let operation = operation | libc::FUTEX_PRIVATE_FLAG;
    keeping_errno(|| {
        // SAFETY: the word is valid, and the timeout is valid or null.
        unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), operation, value, timeout) };
    });
}

/// Waits while `word` is `expected`, for at most `timeout`. May wake spuriously.
pub fn wait(word: &AtomicU32, expected: u32, timeout: Duration) {
    // SAFETY: all zeros is a valid `timespec`.
    let mut time: libc::timespec = unsafe { std::mem::zeroed() };
    (time.tv_sec, time.tv_nsec) =
        (timeout.as_secs().min(i32::MAX as u64) as _, timeout.subsec_nanos() as _);
    futex(word, libc::FUTEX_WAIT, expected, &time);
}

pub fn wake_all(word: &AtomicU32) {
    futex(word, libc::FUTEX_WAKE, i32::MAX as u32, ptr::null());
}

/// Sleeps on a futex, which every sandbox of a threaded program allows. std's sleep panics if a
/// sandbox refuses `clock_nanosleep`.
pub fn sleep(duration: Duration) {
    let start_ns = crate::sys::monotonic_ns();
    let slept = || Duration::from_nanos(crate::sys::monotonic_ns() - start_ns);
    while let Some(left) = duration.checked_sub(slept()) {
        wait(&SLEEP_WORD, 0, left);
    }
}

/// An event with one waiter. Unlike a pipe, the program cannot close it, nor a child share it.
pub struct Wakeup(AtomicU32);

impl Wakeup {
    pub const fn new() -> Self {
        Self(AtomicU32::new(0))
    }

    pub fn set(&self) {
        self.0.store(1, SeqCst);
        wake_all(&self.0);
    }

    /// Waits until the event is set or `timeout` passes, then resets it. May wake spuriously.
    pub fn wait(&self, timeout: Duration) {
        wait(&self.0, 0, timeout);
        self.0.store(0, SeqCst);
    }
}
