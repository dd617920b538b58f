//! Forks, threads and privileges.

#[cfg(target_os = "linux")]
use std::ffi::c_int;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize};

#[cfg_attr(glibc, expect(dead_code, reason = "glibc has a better way"))]
pub fn at_fork(before: extern "C" fn(), parent: extern "C" fn(), child: extern "C" fn()) {
    // SAFETY: the handlers are functions, which live as long as this code does.
    unsafe { libc::pthread_atfork(Some(before), Some(parent), Some(child)) };
}

/// The process that the tracker knows of, or 0.
static PROCESS: AtomicU32 = AtomicU32::new(0);
/// A word that the kernel zeroes in every child, if it can. Sandboxes need not allow `getpid`.
static WIPED_BY_FORK: AtomicPtr<AtomicU32> = AtomicPtr::new(std::ptr::null_mut());

pub fn announce_process() {
    #[cfg(linux_sys)]
    if PROCESS.load(Relaxed) == 0
        && let Some(page) = super::pages::map(64 << 10, 64 << 10, None)
        // SAFETY: the mapping is new, and is never unmapped.
        && unsafe { libc::madvise(page.as_ptr().cast(), 64 << 10, libc::MADV_WIPEONFORK) } == 0
    {
        // SAFETY: as above.
        unsafe { page.cast::<u32>().write(1) };
        WIPED_BY_FORK.store(page.as_ptr().cast(), std::sync::atomic::Ordering::Release);
    }
    if let Some(word) = wiped_by_fork() {
        word.store(1, Relaxed);
    }
    PROCESS.store(std::process::id(), Relaxed);
    OWN_STACKS.iter().for_each(|top| top.store(0, SeqCst));
}

fn wiped_by_fork() -> Option<&'static AtomicU32> {
    // SAFETY: it is null, or points to memory that stays mapped.
    unsafe { WIPED_BY_FORK.load(Acquire).as_ref() }
}

/// False in a child of `vfork` too, which [`is_unannounced_child`] takes for its parent.
pub fn is_announced_process() -> bool {
    [0, std::process::id()].contains(&PROCESS.load(Relaxed))
}

pub fn is_unannounced_child() -> bool {
    match wiped_by_fork() {
        Some(word) => word.load(Relaxed) == 0,
        None => !is_announced_process(),
    }
}

#[cfg(target_os = "linux")]
pub fn without_cancellation<R>(work: impl FnOnce() -> R) -> R {
    const DISABLE: c_int = 1;
    unsafe extern "C" {
        safe fn pthread_setcancelstate(state: c_int, old: &mut c_int) -> c_int;
    }
    struct Restore(c_int);
    impl Drop for Restore {
        fn drop(&mut self) {
            pthread_setcancelstate(self.0, &mut 0);
        }
    }
    let mut restore = Restore(0);
    pthread_setcancelstate(DISABLE, &mut restore.0);
    work()
}

#[cfg(not(target_os = "linux"))]
pub fn without_cancellation<R>(work: impl FnOnce() -> R) -> R {
    work()
}

pub fn is_privileged() -> bool {
    // SAFETY: `getauxval` has no preconditions.
    #[cfg(target_os = "linux")]
    return unsafe { libc::getauxval(libc::AT_SECURE) != 0 };
    // SAFETY: these have no preconditions.
    #[cfg(not(target_os = "linux"))]
    return unsafe { libc::getuid() != libc::geteuid() || libc::getgid() != libc::getegid() };
}

/// For each thread of the tracker's, an address above all of its frames, or 0.
static OWN_STACKS: [AtomicUsize; 8] = [const { AtomicUsize::new(0) }; 8];

#[cfg(linux_sys)]
pub fn own_stack_tops() -> impl Iterator<Item = usize> {
    OWN_STACKS.iter().map(|top| top.load(SeqCst)).filter(|&top| top != 0)
}

pub fn spawn_detached(work: fn()) -> bool {
    use std::ffi::c_void;
    extern "C" fn run(work: *mut c_void) -> *mut c_void {
        let top = (&raw const work).addr();
        let place =
            OWN_STACKS.iter().find(|it| it.compare_exchange(0, top, SeqCst, SeqCst).is_ok());
        // SAFETY: it is the `fn()` given below.
        (unsafe { std::mem::transmute::<*mut c_void, fn()>(work) })();
        place.into_iter().for_each(|place| place.store(0, SeqCst));
        std::ptr::null_mut()
    }
    let mut thread = std::mem::MaybeUninit::uninit();
    // SAFETY: the pointers are valid, and `thread` is set if the thread was made.
    unsafe {
        libc::pthread_create(thread.as_mut_ptr(), std::ptr::null(), run, work as *mut c_void) == 0
            && libc::pthread_detach(thread.assume_init()) == 0
    }
}
