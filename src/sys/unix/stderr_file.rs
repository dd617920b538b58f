//! Which file standard error is. Once a program has closed it, the next file or socket that it opens
//! gets the number 2, and the tracker must not write into that.

use once_cell::race::OnceBox;
use std::ffi::{CString, c_int};
use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::Relaxed};

/// The [`identity`] of standard error at the start, or 0 if that is not known.
static AT_START: AtomicU64 = AtomicU64::new(0);
/// The same for the latest redirection.
static REDIRECTED: AtomicU64 = AtomicU64::new(0);
/// The path of the first one, and its identity.
static FIRST: OnceBox<(CString, u64)> = OnceBox::new();
/// A copy of the descriptor or -1, and its identity.
static KEPT: AtomicI32 = AtomicI32::new(-1);
static KEPT_IDENTITY: AtomicU64 = AtomicU64::new(0);

/// Tells one file from another. 1 if the descriptor is closed.
fn identity(descriptor: c_int) -> u64 {
    // SAFETY: all zeros is a status, and the pointer is valid for the call.
    let status = unsafe {
        let mut status: libc::stat = std::mem::zeroed();
        (libc::fstat(descriptor, &mut status) == 0).then_some(status)
    };
    #[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
    status.map_or(1, |it| crate::hash::mix(it.st_dev as u64) ^ it.st_ino as u64)
}

pub fn note_stderr() {
    #[cfg(can_capture)]
    redirection::prepare();
    // Only where a redirection can be seen is any other change an accident.
    if !cfg!(can_capture) {
        return;
    }
    AT_START.store(identity(2), Relaxed);
    let path = std::fs::read_link("/proc/self/fd/2").ok();
    if let Some(path) = path.and_then(|it| CString::new(it.into_os_string().into_vec()).ok()) {
        FIRST.get_or_init(|| Box::new((path, identity(2))));
    }
}

/// Whether descriptor 2 is still meant as standard error.
pub(super) fn is_in_place() -> bool {
    // SAFETY: these only ask.
    unsafe {
        match AT_START.load(Relaxed) {
            // Rust opens its files so that `exec` closes them, which `dup2` undoes.
            0 => libc::fcntl(2, libc::F_GETFD) & libc::FD_CLOEXEC == 0,
            first => {
                let now = identity(2);
                now == first || now == REDIRECTED.load(Relaxed) || libc::isatty(2) == 1
            }
        }
    }
}

/// Keeps a copy of standard error, which the program is about to close. The coreutils do that as they exit.
#[cfg(has_launcher)]
pub fn keep_stderr() {
    /// Programs that pick their own numbers pick lower ones.
    const LEAST_NUMBER: c_int = 200;
    if is_in_place() && kept().is_none() {
        KEPT_IDENTITY.store(identity(2), Relaxed);
        // SAFETY: the kernel checks the descriptor.
        KEPT.store(unsafe { libc::fcntl(2, libc::F_DUPFD_CLOEXEC, LEAST_NUMBER) }, Relaxed);
    }
}

/// For a descriptor that the program closes or replaces, which may be the copy.
#[cfg(can_capture)]
pub fn forget_stderr_at(descriptor: c_int) {
    if descriptor >= 0 && KEPT.load(Relaxed) == descriptor {
        KEPT.store(-1, Relaxed);
    }
}

/// The copy, unless the program has closed that too.
fn kept() -> Option<c_int> {
    Some(KEPT.load(Relaxed))
        .filter(|&copy| copy >= 0 && identity(copy) == KEPT_IDENTITY.load(Relaxed))
}

/// Closes the copy. Whoever reads a daemon's standard error waits for its end.
pub fn release_stderr() {
    if let Some(copy) = kept()
        && KEPT.swap(-1, Relaxed) == copy
    {
        // SAFETY: the descriptor is the copy, which nothing else owns.
        drop(unsafe { OwnedFd::from_raw_fd(copy) });
    }
}

/// Opens standard error again, if a copy was kept, or if it is a terminal or a file that is still there.
pub(super) fn reopen() -> Option<OwnedFd> {
    if let Some(copy) = kept() {
        // SAFETY: the descriptor is open.
        return unsafe { BorrowedFd::borrow_raw(copy) }.try_clone_to_owned().ok();
    }
    let (path, first) = FIRST.get().filter(|(path, _)| path.to_bytes().starts_with(b"/"))?;
    let flags =
        libc::O_WRONLY | libc::O_APPEND | libc::O_CLOEXEC | libc::O_NOCTTY | libc::O_NONBLOCK;
    // SAFETY: the path is a C string.
    let descriptor = unsafe { libc::open(path.as_ptr(), flags) };
    // SAFETY: the descriptor is new, and nothing else owns it.
    let file = (descriptor >= 0).then(|| unsafe { OwnedFd::from_raw_fd(descriptor) })?;
    (identity(descriptor) == *first).then_some(file)
}

/// `dup2` and `dup3`, which are how a program redirects standard error on purpose. They are weak
/// definitions, which pass each call on.
#[cfg(can_capture)]
mod redirection {
    use super::*;
    use crate::sys::{keeping_errno, symbols};
    use std::ffi::c_void;
    use std::sync::atomic::AtomicPtr;

    static NEXT: [AtomicPtr<c_void>; 2] = [const { AtomicPtr::new(std::ptr::null_mut()) }; 2];

    crate::__define_symbols!(@jump dup2 dup2);
    crate::__define_symbols!(@jump dup3 dup3);

    /// The lookup cannot wait for a call, which may come between `fork` and `exec`.
    #[inline(never)]
    pub fn prepare() {
        if symbols::has_loader() {
            for (slot, name) in NEXT.iter().zip([c"dup2", c"dup3"]) {
                slot.store(symbols::next_definition(name), Relaxed);
            }
        }
    }

    fn forward(which: usize, [old, new, flags]: [c_int; 3]) -> c_int {
        type Next = Option<extern "C" fn(c_int, c_int, c_int) -> c_int>;
        // SAFETY: it is null or one of the two functions, of which `dup2` ignores a third argument.
        let next = unsafe { std::mem::transmute::<*mut c_void, Next>(NEXT[which].load(Relaxed)) };
        // SAFETY: the kernel checks the descriptors.
        let result = unsafe {
            match next {
                Some(next) => next(old, new, flags),
                None if which == 0 && old == new => libc::fcntl(old, libc::F_GETFD).min(0) | old,
                None => libc::syscall(libc::SYS_dup3, old, new, flags) as c_int,
            }
        };
        forget_stderr_at(result);
        // A child of `vfork` shares this memory, but has descriptors of its own.
        if result == 2 && crate::sys::unix::fork::is_announced_process() {
            REDIRECTED.store(keeping_errno(|| identity(2)), Relaxed);
            keeping_errno(release_stderr);
        }
        result
    }

    extern "C" fn dup2(old: c_int, new: c_int) -> c_int {
        forward(0, [old, new, 0])
    }

    extern "C" fn dup3(old: c_int, new: c_int, flags: c_int) -> c_int {
        forward(1, [old, new, flags])
    }
}
