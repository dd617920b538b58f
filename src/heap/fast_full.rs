//! `full` mode: a record and a stack for every block.

#![deny(unsafe_code)]

use super::realloc::Realloc;
use super::record::{self, attribute, count_free_whole, degrade_if_exhausted, take_full};
use super::{failure, slow_path, wipe};
use crate::internal::{self, Route, Waiting, regions};
use crate::ledger::blocks;
use crate::ledger::ids::{HEAP_ID, NO_SITE, SiteId};
use crate::ledger::threads::ThreadLocalState;
use crate::ledger::threads::guard::{self, TrackerGuard};
use crate::report::SiteRole;
use crate::stack::Registers;

/// Records the result of the inner allocator's `alloc`, which may be null. `start` is in
/// the function that calls this one.
#[cfg_attr(not(debug_assertions), inline(always))]
#[cfg_attr(debug_assertions, inline(never))]
pub fn allocated(block: &Waiting<u8>, size: usize, start: Registers) {
    if block.get().is_null() || !try_record(block, size, start) {
        // A copy, so that the fast path need not keep `start` in memory.
        let copy = start;
        slow_path::finish(block.get(), None, size, &copy);
        wipe::dead_frames_of_slow_path();
        std::hint::black_box(&copy);
    }
}

/// False if the block is not a usual one. In a debug build its large frame is gone by then, which
/// leaves a small stack room for the slow path.
#[cfg_attr(not(debug_assertions), inline(always))]
fn try_record(block: &Waiting<u8>, size: usize, start: Registers) -> bool {
    // No call gets a reference to the guard, so that it can stay in registers.
    let Some(mut guard) = guard::enter_from(Route::Full) else { return false };
    if !guard.usual.covers(size) {
        return false;
    }
    let site = guard.heap_site(start);
    let born_ms = guard.usual.clock.now_ms();
    let (thread, record) = (guard.thread, guard.usual.record(size, site, born_ms));
    record::add(&mut guard, block.get().addr(), size, site, record);
    thread.counters.count(None, size);
    true
}

/// Removes a block that is about to be freed from the ledger. False if nothing was done, since the
/// block is the tracker's own or the thread's route has changed.
#[cfg_attr(not(debug_assertions), inline(always))]
#[cfg_attr(debug_assertions, inline(never))]
pub fn try_free(block: &Waiting<u8>, size: usize) -> bool {
    let Some(mut guard) = guard::enter_from(Route::Full) else { return false };
    // First, so that little has to be kept across the call.
    let now_ms = guard.usual.clock.now_ms();
    let Some(record) = blocks::take_from(guard.buffer, block.get().addr()) else {
        let is_programs = free_unbuffered(&mut guard, block.get().addr(), size, now_ms);
        internal::wipe_dead_frames::<256>();
        return is_programs;
    };
    if count_free_whole(&mut guard, Some(record), size, now_ms) {
        guard.thread.counters.count_free(size as i64);
    }
    true
}

/// False if the block is the tracker's own.
#[cold]
#[inline(never)]
fn free_unbuffered(state: &mut ThreadLocalState, address: usize, size: usize, now_ms: u32) -> bool {
    if regions::owns(address) {
        return false;
    }
    let record = record::take_unbuffered(state, address, size);
    if count_free_whole(state, record, size, now_ms) {
        state.thread.counters.count_free(size as i64);
    }
    true
}

/// The first half of a realloc. Also returns the new block's site.
#[cfg_attr(not(debug_assertions), inline(always))]
#[cfg_attr(debug_assertions, inline(never))]
pub fn begin_realloc(address: usize, size: usize, start: Registers) -> (Realloc, SiteId) {
    let mut guard = guard::enter_from(Route::Full);
    let site = match &mut guard {
        Some(guard) if guard.usual.is_current() => guard.heap_site(start),
        Some(guard) => unusual_site(guard, start),
        None => NO_SITE,
    };
    (Realloc::begin(guard.as_mut(), address, size, take_full), site)
}

#[cold]
#[inline(never)]
fn unusual_site(guard: &mut TrackerGuard, start: Registers) -> SiteId {
    guard.renew_usual();
    guard.site(HEAP_ID, SiteRole::Stack, start)
}

/// The second half. Returns `block`.
#[cfg_attr(not(debug_assertions), inline(always))]
#[cfg_attr(debug_assertions, inline(never))]
pub fn end_realloc(old: Realloc, site: SiteId, block: *mut u8, size: usize) -> *mut u8 {
    old.end(guard::enter_from(Route::Full).as_mut(), block, size, |guard| {
        if block.is_null() {
            return failure::record(guard, size, site);
        }
        let now_ms = guard.usual.clock.now_ms();
        let was_rusts = count_free_whole(guard, old.record, old.size, now_ms);
        if guard.usual.covers(size) {
            let record = guard.usual.record(size, site, now_ms);
            record::add(guard, block.addr(), size, site, record);
        } else {
            attribute_unusual(guard, block.addr(), size, site);
        }
        guard.thread.counters.count(was_rusts.then_some(old.size), size);
    });
    block
}

#[cold]
#[inline(never)]
fn attribute_unusual(guard: &mut TrackerGuard, address: usize, size: usize, site: SiteId) {
    attribute(guard, address, size, site);
    guard.renew_usual();
    degrade_if_exhausted(guard);
}
