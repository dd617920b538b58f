//! Holding every lock across `fork`, so that the child inherits consistent, unlocked tables.
//!
//! Other libraries' handlers may run after this one, and wait for a mutex whose holder is waiting
//! for one of these locks. So a thread that has waited too long releases them all. The child
//! therefore checks whether any lock was held at the fork.

use crate::internal::{self, ArenaKind, Route, arena, deferred, route};
use crate::ledger::domains::budget;
use crate::ledger::locks;
use crate::ledger::threads::{self, guard};
use crate::{config, stack, sync, sys};
use std::cell::Cell;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

/// Long enough for most leak checks, since one may be under way.
const TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than nearly any fork takes.
const MAX_HOLD_NS: u64 = 200_000_000;

/// The thread that holds every lock, or 0. Whoever clears this releases them.
static HOLDER: AtomicUsize = AtomicUsize::new(0);
static HELD_SINCE_NS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// The route to restore. `Some` only while this thread is holding the locks for a fork.
    static HOLDING_FROM: Cell<Option<Route>> = const { Cell::new(None) };
}

/// Other libraries' handlers may allocate after this one. `Route::Busy` makes them skip the locks.
pub extern "C" fn before() {
    let route = route::get();
    if !route.is_inside() {
        route::set(Route::Busy);
        if locks::hold_all(TIMEOUT) {
            HOLDING_FROM.set(Some(route));
            sync::set_stall_handler(&(release_for_holder as fn()));
            HELD_SINCE_NS.store(sys::monotonic_ns(), SeqCst);
            HOLDER.store(this_thread(), SeqCst);
        } else {
            resume(route);
        }
    }
}

pub extern "C" fn in_parent() {
    release().inspect(|&route| resume(route));
}

pub extern "C" fn in_child() {
    sys::announce_process();
    let own = guard::current_thread().map_or(0, |_| 1);
    config::count_fork(threads::all().filter(|thread| thread.is_attached()).count() > own);
    super::exit::forget_parents_report();
    stack::avoid_loader_lock();
    let held_from = release();
    let Some(route) = held_from.filter(|_| locks::are_obtainable(Duration::ZERO)) else {
        // Some table may be half changed, and its lock held for ever. So tracking ends.
        guard::abandon();
        return held_from.into_iter().for_each(|_| resume(Route::Off));
    };
    internal::with_arena(ArenaKind::Unscanned, || {
        // The thread that delivered budget notifications does not exist in the child.
        std::mem::forget(budget::set_listener(None));
        threads::forget_others(guard::current_thread());
    });
    resume(route);
}

fn release() -> Option<Route> {
    let route = HOLDING_FROM.take()?;
    if HOLDER.compare_exchange(this_thread(), 0, SeqCst, SeqCst).is_ok() {
        // SAFETY: this thread took the locks, and has just claimed the right to release them.
        unsafe { locks::release_all() };
    }
    arena::set_holding(false);
    Some(route)
}

/// Stall handler: releases the locks if a forking thread has held them past `MAX_HOLD_NS`.
fn release_for_holder() {
    let holder = HOLDER.load(SeqCst);
    let held_ns = sys::monotonic_ns().saturating_sub(HELD_SINCE_NS.load(SeqCst));
    let is_stalled = holder != 0 && held_ns > MAX_HOLD_NS;
    if is_stalled && HOLDER.compare_exchange(holder, 0, SeqCst, SeqCst).is_ok() {
        // SAFETY: the locks are held, and this thread has just claimed the right to release them.
        unsafe { locks::release_all() };
    }
}

fn this_thread() -> usize {
    HOLDING_FROM.with(|local| std::ptr::from_ref(local).addr())
}

fn resume(route: Route) {
    route::set(route);
    deferred::run();
}
