//! Calls made while their thread is inside the tracker, queued until it leaves.
//!
//! A signal handler can free a block or drop a token while the code that it interrupted holds a
//! lock. Waiting for that lock would deadlock.

use super::arena;
use super::jobs::{self, Job};
use super::regions::ArenaKind;
use std::alloc::Layout;
use std::ptr::{NonNull, null_mut};

pub use super::jobs::{Arguments, is_waiting, run};

/// Queues `run(arguments)` for when this thread leaves the tracker. Never waits for a lock that
/// this thread holds.
///
/// The leak scan reads the arguments, so a block with a deferred free is not reported as lost.
#[cold]
pub fn push(run: fn(Arguments), arguments: Arguments) {
    let Some(memory) = arena::allocate(Layout::new::<Job>(), ArenaKind::Scanned, false) else {
        return;
    };
    // SAFETY: only this memory, which has that layout, is ever given to it.
    let release = |job: NonNull<Job>| unsafe { arena::free(job.cast(), Layout::new::<Job>()) };
    // SAFETY: the memory is new, and laid out for a job.
    unsafe {
        jobs::push(memory.cast().as_ptr(), Job { run, arguments, release, next: null_mut() })
    };
}

/// Like [`push`], but takes no lock at all. Only the first call in a process has any effect, so it
/// suits the signal that ends the process.
#[cfg(target_os = "linux")]
pub fn push_last(run: fn(Arguments)) {
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
    static IS_TAKEN: AtomicBool = AtomicBool::new(false);
    static mut PLACE: std::mem::MaybeUninit<Job> = std::mem::MaybeUninit::uninit();
    if !IS_TAKEN.swap(true, Relaxed) {
        let job = Job { run, arguments: [0; 3], release: |_| {}, next: null_mut() };
        // SAFETY: `IS_TAKEN` gives this call the only use of `PLACE`.
        unsafe { jobs::push((&raw mut PLACE).cast(), job) };
    }
}
