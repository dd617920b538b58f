//! Holding every lock across `fork`, so that the child inherits consistent, unlocked tables.
//!
//! Other libraries' handlers may run after this one, and wait for a mutex whose holder is waiting
//! for one of these locks. So a thread that has waited too long releases them all. The child
//! therefore checks whether any lock was held at the fork.

use crate::internal::{self, ArenaKind, Route, arena, deferred, route};
use crate::ledger::domains::budget;
use crate::ledger::locks;
use crate::ledger::threads::{self, guard};
use crate::report::Mode;
use crate::sys::local;
use crate::{config, modules, sync, sys};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

/// Long enough for most leak checks, since one may be under way.
const TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than nearly any fork takes.
const MAX_HOLD_NS: u64 = 200_000_000;

/// The thread that holds every lock, or 0. Whoever clears this releases them.
static HOLDER: AtomicUsize = AtomicUsize::new(0);
static HELD_SINCE_NS: AtomicU64 = AtomicU64::new(0);

/// Other libraries' handlers may allocate after this one. `Route::Busy` makes them skip the locks.
pub extern "C" fn before() {
    #[cfg(fast_unwind)]
    crate::stack::system_unwinder::begin_fork();
    let route = route::get();
    if !route.is_inside() {
        route::set(Route::Busy);
        if locks::hold_all(TIMEOUT) {
            local::get().route_before_fork.set(route as u8);
            local::get().holds_all_locks.set(true);
            sync::set_stall_handler(&(release_for_holder as fn()));
            HELD_SINCE_NS.store(sys::monotonic_ns(), SeqCst);
            HOLDER.store(local::get().address(), SeqCst);
        } else {
            resume(route);
        }
    }
}

pub extern "C" fn in_parent() {
    #[cfg(fast_unwind)]
    crate::stack::system_unwinder::end_fork();
    if let Some(route) = release() {
        resume(route);
    }
}

pub extern "C" fn in_child() {
    sys::announce_process();
    let own = guard::current_thread().map_or(0, |_| 1);
    // In `sampled` mode, what the C library allocated for the tracker's own threads would look lost too.
    let had_own_at_work =
        config::get().mode() == Mode::Sampled && super::readiness::has_thread_reported();
    config::count_fork(
        had_own_at_work || threads::all().filter(|thread| thread.is_attached()).count() > own,
    );
    super::exit::forget_parents_report();
    internal::footprint::start_anew();
    modules::avoid_loader_lock();
    sys::release_stderr();
    // Unless the locks were held, a table may be half changed and its lock held for ever.
    let Some(route) = release() else { return guard::abandon() };
    if !locks::are_obtainable(Duration::ZERO) {
        guard::abandon();
        return resume(Route::Off);
    }
    internal::with_arena(ArenaKind::Unscanned, || {
        // The thread that delivered budget notifications does not exist in the child.
        std::mem::forget(budget::set_listener(None));
        threads::forget_others(guard::current_thread());
        // The launcher adds the processes' counts up, so the parent's must not come twice.
        if config::get().launch.as_ref().is_some_and(|launch| launch.pid.is_none()) {
            crate::ledger::reset::all();
        }
    });
    #[cfg(linux_sys)]
    if config::get().settings.listen {
        super::listener::start();
    }
    resume(route);
}

/// Returns the route to go back to, if this thread took the locks.
fn release() -> Option<Route> {
    if !local::get().holds_all_locks.take() {
        return None;
    }
    if HOLDER.compare_exchange(local::get().address(), 0, SeqCst, SeqCst).is_ok() {
        // SAFETY: this thread took the locks, and has just claimed the right to release them.
        unsafe { locks::release_all() };
    }
    arena::set_holding(false);
    let before = local::get().route_before_fork.get();
    [Route::Slow, Route::Off, Route::Counters, Route::Sampled, Route::Full]
        .get(usize::from(before))
        .copied()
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

fn resume(route: Route) {
    route::set(route);
    deferred::run();
}
