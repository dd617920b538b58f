//! The calling thread's `errno`.

/// Runs `work` and leaves `errno` as it was, since the program may be about to read it.
pub fn keeping_errno<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: this has no preconditions.
    let errno = unsafe { libc::__errno_location() };
    // SAFETY: the pointer is to this thread's `errno`.
    let saved = unsafe { errno.read() };
    let result = work();
    // SAFETY: as above.
    unsafe { errno.write(saved) };
    result
}

#[cfg(linux_sys)]
pub fn errno() -> i32 {
    std::io::Error::last_os_error().raw_os_error().unwrap_or(0)
}
