//! Taking every lock of the tracker at once: across `fork`, so that the child inherits none that
//! is held, and at exit, to learn whether a report can be made.

use super::domains::{self, budget};
use super::{blocks, growth, hook_blocks, logs, scopes, sites, threads};
use crate::internal::arena;
use crate::stack::caller_frames;
use crate::sync::{LockVisitor, RawLock, SpinLock, retry_until};
use crate::sys::Deadline;
use std::time::Duration;

/// Held while stopping other threads or resetting the ledger. It is the outermost lock.
pub static WORLD: SpinLock<()> = SpinLock::new(());

/// Visits every lock in lock order: the holder of one may take only later ones.
fn each_lock(visit: LockVisitor<'_>) {
    each_outer_lock(visit);
    each_inner_lock(visit);
}

/// While these are held, no domain is added, and so the set of inner locks stays the same.
fn each_outer_lock(visit: LockVisitor<'_>) {
    visit(&WORLD);
    visit(&super::mappings::MAPPINGS);
    visit(&super::device_objects::OBJECTS);
    growth::each_lock(visit);
    hook_blocks::each_registry_lock(visit);
    domains::each_registry_lock(visit);
}

fn each_inner_lock(visit: LockVisitor<'_>) {
    scopes::each_lock(visit);
    threads::each_lock(visit);
    hook_blocks::each_lock(visit);
    blocks::each_lock(visit);
    sites::each_lock(visit);
    caller_frames::each_lock(visit);
    domains::each_series_lock(visit);
    budget::each_lock(visit);
    logs::each_lock(visit);
    arena::each_lock(visit);
}

/// Forces the lazily created maps, and so their shard locks, into existence.
pub fn create_all() {
    each_lock(&mut |_| {});
}

/// Takes every lock, or none if that takes longer than `timeout`. The thread must be inside the
/// tracker, so that it cannot deadlock on them. After success it bypasses the arena's locks until
/// it calls `arena::set_holding(false)`.
#[cfg(has_fork)]
pub fn hold_all(timeout: Duration) -> bool {
    let deadline = Deadline::after(timeout);
    create_all();
    arena::set_holding(true);
    let (mut held, mut stuck) = (0, false);
    each_lock(&mut |lock: &dyn RawLock| {
        stuck = stuck || !take_by(lock, deadline);
        held += usize::from(!stuck);
    });
    if stuck {
        // SAFETY: that many were taken above.
        unsafe { release_first(held) };
        arena::set_holding(false);
    }
    !stuck
}

/// Whether every lock can be taken, one at a time, within `timeout`. Detects a stuck lock.
pub fn are_obtainable(timeout: Duration) -> bool {
    let deadline = Deadline::after(timeout);
    let mut stuck = false;
    each_lock(&mut |lock: &dyn RawLock| {
        stuck = stuck || !take_by(lock, deadline);
        if !stuck {
            // SAFETY: it was just taken.
            unsafe { lock.release() };
        }
    });
    !stuck
}

fn take_by(lock: &dyn RawLock, deadline: Deadline) -> bool {
    lock.try_hold() || retry_until(deadline, || lock.try_hold().then_some(())).is_some()
}

/// # Safety
/// Some thread took them by [`hold_all`], and no other call releases them.
#[cfg(has_fork)]
pub unsafe fn release_all() {
    // SAFETY: the caller's promise.
    unsafe { release_first(usize::MAX) };
}

/// # Safety
/// The first `count` locks are the caller's to release.
#[cfg(has_fork)]
unsafe fn release_first(count: usize) {
    let mut outer = 0;
    each_outer_lock(&mut |_| outer += 1);
    let release = |each: fn(LockVisitor<'_>), count: usize| {
        let mut indices = 0..count;
        // SAFETY: the caller's promise.
        each(&mut |lock| _ = indices.next().map(|_| unsafe { lock.release() }));
    };
    release(each_inner_lock, count.saturating_sub(outer));
    release(each_outer_lock, count);
}
