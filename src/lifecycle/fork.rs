//! Holding every lock across `fork`, so that the child inherits whole tables and no held lock.

use crate::ledger::{budget, config, inside, locks, thread};
use crate::own::{self, Pool, Route, deferred, route};
use crate::stack;
use std::cell::Cell;

/// Longer than a leak check's default limit, since one may be under way.
const PATIENCE_NS: u64 = 10_000_000_000;

thread_local! {
    /// While this thread holds the locks: the route to go back to.
    static HOLDING_FROM: Cell<Option<Route>> = const { Cell::new(None) };
}

/// Other libraries' handlers may allocate after this one. The route sends them past the locks.
pub extern "C" fn before() {
    let route = route::get();
    if !route.is_inside() {
        route::set(Route::Busy);
        if locks::hold_all(PATIENCE_NS) {
            HOLDING_FROM.set(Some(route));
        } else {
            resume(route);
        }
    }
}

pub extern "C" fn in_parent() {
    release().inspect(|&route| resume(route));
}

pub extern "C" fn in_child() {
    config::count_fork();
    super::exit::forget_parents_report();
    stack::avoid_loader_lock();
    let Some(route) = release() else {
        // Some table may be half changed, and its lock held for ever. So tracking ends.
        return inside::abandon();
    };
    own::within(Pool::Tables, || {
        // The thread that delivered crossings did not come along.
        std::mem::forget(budget::set_listener(None));
        thread::forget_others(inside::current_thread());
    });
    resume(route);
}

fn release() -> Option<Route> {
    // SAFETY: the route is set only while this thread holds the locks.
    HOLDING_FROM.take().inspect(|_| unsafe { locks::release_all() })
}

fn resume(route: Route) {
    route::set(route);
    deferred::run();
}
