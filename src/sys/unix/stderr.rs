//! Writing to standard error, whatever state it is in.

use super::stderr_file;
use std::os::fd::AsRawFd;

pub fn write_stderr(text: &str) {
    const TIMEOUT_MS: i32 = 5000;
    /// What a pipe that polls as writable takes without blocking, on any POSIX system.
    const PIECE_BYTES: usize = 512;

    let reopened = (!stderr_file::is_in_place()).then(stderr_file::reopen);
    let descriptor = match &reopened {
        None => 2,
        Some(Some(file)) => file.as_raw_fd(),
        Some(None) => return,
    };
    with_write_signals_ignored(|| {
        let mut rest = text.as_bytes();
        while !rest.is_empty() {
            let mut stream = libc::pollfd { fd: descriptor, events: libc::POLLOUT, revents: 0 };
            // SAFETY: the pointer is to one `pollfd`.
            let written = match unsafe { libc::poll(&mut stream, 1, TIMEOUT_MS) } {
                0 => return,
                ..0 => -1,
                // SAFETY: the pointer and length are within `rest`.
                _ => unsafe {
                    libc::write(descriptor, rest.as_ptr().cast(), rest.len().min(PIECE_BYTES))
                },
            };
            if written > 0 {
                rest = rest.get(written as usize..).unwrap_or_default();
            } else if written == 0
                || std::io::Error::last_os_error().kind() != std::io::ErrorKind::Interrupted
            {
                return;
            }
        }
    });
}

pub fn write_stderr_plainly(line: &str) {
    // SAFETY: the pointer and length are `line`'s.
    unsafe { libc::write(2, line.as_ptr().cast(), line.len()) };
}

pub fn with_write_signals_ignored<R>(write: impl FnOnce() -> R) -> R {
    const SIGNALS: [i32; 2] = [libc::SIGPIPE, libc::SIGXFSZ];

    fn set_of(signals: &[i32]) -> libc::sigset_t {
        // SAFETY: all zeros is the empty set.
        let mut set = unsafe { std::mem::zeroed() };
        for &signal in signals {
            // SAFETY: the set is valid.
            unsafe { libc::sigaddset(&mut set, signal) };
        }
        set
    }
    fn is_pending(signal: i32) -> bool {
        let mut pending = set_of(&[]);
        // SAFETY: the set is valid.
        unsafe { libc::sigpending(&mut pending) == 0 && libc::sigismember(&pending, signal) == 1 }
    }

    let mut mask = set_of(&[]);
    // SAFETY: both sets are valid.
    unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, &set_of(&SIGNALS), &mut mask) };
    let were_pending = SIGNALS.map(is_pending);
    let result = write();
    for (signal, was_pending) in SIGNALS.into_iter().zip(were_pending) {
        if !was_pending && is_pending(signal) {
            // SAFETY: the pointers are valid, and the signal is pending, so this does not wait.
            unsafe { libc::sigwait(&set_of(&[signal]), &mut 0) };
        }
    }
    // SAFETY: the set is valid.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &mask, std::ptr::null_mut()) };
    result
}
