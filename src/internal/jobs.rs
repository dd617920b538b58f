//! Each thread's list of [deferred](super::deferred) calls, newest first. Its head is atomic, since a
//! signal handler can interrupt an update.

use crate::sys::local;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::Relaxed;

pub type Arguments = [u64; 3];

pub struct Job {
    pub run: fn(Arguments),
    pub arguments: Arguments,
    /// Gives the job's own memory back.
    pub release: unsafe fn(NonNull<Job>),
    pub next: *mut Job,
}

/// # Safety
/// `place` is unused storage for a job, which the job's `release` can be given.
pub unsafe fn push(place: *mut Job, job: Job) {
    let _ = local::get().deferred_jobs.fetch_update(Relaxed, Relaxed, |next| {
        // SAFETY: the caller's promise.
        unsafe { place.write(Job { next: next.cast(), ..job }) };
        Some(place.cast())
    });
}

#[inline(always)]
pub fn is_waiting() -> bool {
    !local::get().deferred_jobs.load(Relaxed).is_null()
}

/// Runs the queued jobs, oldest first.
#[inline(always)]
pub fn run() {
    if is_waiting() {
        run_all();
    }
}

#[cold]
#[inline(never)]
fn run_all() {
    let mut rest = local::get().deferred_jobs.swap(ptr::null_mut(), Relaxed).cast::<Job>();
    let mut oldest = ptr::null_mut();
    // SAFETY: the list was taken whole, so its jobs belong to this call.
    while let Some(job) = unsafe { rest.as_mut() } {
        rest = std::mem::replace(&mut job.next, oldest);
        oldest = job;
    }
    while let Some(memory) = NonNull::new(oldest) {
        // SAFETY: as above.
        let job = unsafe { memory.read() };
        // SAFETY: as above. Stale arguments left here could hide a later leak.
        unsafe { (&raw mut (*memory.as_ptr()).arguments).write_volatile([0; 3]) };
        // SAFETY: the job has been read, and its memory is not used again.
        unsafe { (job.release)(memory) };
        oldest = job.next;
        (job.run)(job.arguments);
    }
}
