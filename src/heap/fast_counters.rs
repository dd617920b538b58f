//! The fast path of `counters` and `sampled` mode: a few additions to thread-local counters.

use super::{failure, record, reentrant, sampler};
use crate::internal::{Route, deferred, route};
use crate::ledger::threads::guard;
use crate::ledger::threads::local_heap::Counters;
use crate::stack::Registers;

/// Sets the route to `Busy` and runs `count`, then `otherwise` if that returns `None`. Whichever
/// handles the call must restore the route.
#[inline(always)]
fn with_counters<R>(
    count: impl FnOnce(&'static Counters, Route) -> Option<R>,
    otherwise: impl FnOnce(Route) -> R,
) -> R {
    let route = route::get();
    route::set(Route::Busy);
    match guard::current_thread().and_then(|thread| count(&thread.counters, route)) {
        Some(result) => result,
        None => otherwise(route),
    }
}

/// Restores the route. Any other work is a cold tail call, so the fast path saves no registers.
#[inline(always)]
fn leave<R>(route: Route, publish: bool, result: R) -> R {
    if publish {
        return publish_and_leave(route, result);
    }
    route::set(route);
    if deferred::is_waiting() { run_deferred(result) } else { result }
}

#[cold]
#[inline(never)]
fn publish_and_leave<R>(route: Route, result: R) -> R {
    route::set(route);
    if let Some(guard) = guard::enter_from(route) {
        guard.thread.counters.publish();
    }
    result
}

#[cold]
#[inline(never)]
fn run_deferred<R>(result: R) -> R {
    deferred::run();
    result
}

/// Counts the result of the inner allocator's `alloc`, which may be null, and returns it.
#[cfg_attr(not(debug_assertions), inline(always))]
#[cfg_attr(debug_assertions, inline(never))]
pub fn allocated(block: *mut u8, size: usize) -> *mut u8 {
    with_counters(
        |counters, route| {
            (!block.is_null() && counters.try_count_block(size as i64))
                .then(|| leave(route, counters.rise(size as i64), block))
        },
        |route| count_slowly(route, block, None, size),
    )
}

/// Counts a realloc of a block that was not sampled. Returns the new block.
#[inline]
pub fn reallocated(block: *mut u8, old_size: usize, size: usize) -> *mut u8 {
    with_counters(
        |counters, route| {
            (!block.is_null() && counters.try_count_block(size as i64)).then(|| {
                counters.sums.reallocs.add(1);
                leave(route, counters.shift(size as i64 - old_size as i64), block)
            })
        },
        |route| count_slowly(route, block, Some(old_size), size),
    )
}

/// The slow case: the allocation failed, a sample is due, or a scope is active.
#[cold]
#[inline(never)]
fn count_slowly(route: Route, block: *mut u8, old_size: Option<usize>, size: usize) -> *mut u8 {
    let start = Registers::here();
    route::set(route);
    match guard::enter_from(route) {
        Some(mut guard) if block.is_null() => {
            failure::record_from::<false>(&mut guard, size, &start)
        }
        Some(mut guard) => {
            record::allocated::<false>(&mut guard, block.addr(), old_size, size, &start)
        }
        None => reentrant::allocated(block, old_size, size),
    }
    block
}

#[inline(always)]
pub fn may_be_sampled(address: usize) -> bool {
    sampler::may_hold(address)
}

/// Counts a block that is about to be freed. Makes no calls, so the fast path saves no registers.
#[cfg_attr(not(debug_assertions), inline(always))]
#[cfg_attr(debug_assertions, inline(never))]
pub fn try_free(route: Route, address: usize, size: usize) -> Freeing {
    let Some(thread) = guard::current_thread() else { return Freeing::Declined };
    if route == Route::Sampled && may_be_sampled(address) {
        return Freeing::Declined;
    }
    route::set(Route::Busy);
    let is_counted = thread.counters.try_count_free(size as i64);
    route::set(route);
    match is_counted {
        false => Freeing::Declined,
        true if deferred::is_waiting() => Freeing::CountedWithWorkWaiting,
        true => Freeing::Counted,
    }
}

/// The outcome of [`try_free`].
pub enum Freeing {
    Counted,
    /// A signal handler has left work for [`deferred::run`].
    CountedWithWorkWaiting,
    /// Nothing has changed: the block may be sampled, or the counts must be published.
    Declined,
}
