//! The usual calls of `full` mode. Each is a special case of what `record` does, and goes there if it is not usual.

use super::realloc::Realloc;
use super::record::{self, take_full};
use super::{failure, slow_path, wipe};
use crate::internal::{self, Route, Waiting, regions};
use crate::ledger::blocks::{self, Record};
use crate::ledger::domains::HEAP;
use crate::ledger::ids::{HEAP_ID, NO_SCOPE, NO_SITE, SiteId};
use crate::ledger::stats::site_stats::Weight;
use crate::ledger::threads::ThreadLocalState;
use crate::ledger::threads::guard::{self, TrackerGuard};
use crate::ledger::threads::local_heap::SIZE_RANGES;
use crate::report::{Mode, SiteRole};
use crate::stack::Registers;

/// Records the result of the inner allocator's `alloc`, which is null if that `has_failed`. `start` is in
/// the function that calls this one.
#[cfg_attr(not(debug_assertions), inline(always))]
#[cfg_attr(debug_assertions, inline(never))]
pub fn allocated(block: &Waiting<u8>, has_failed: bool, size: usize, start: Registers) {
    if has_failed || !try_record(block, size, start) {
        // A copy, so that the fast path need not keep `start` in memory.
        let copy = start;
        slow_path::finish(block.get(), None, size, &copy);
        wipe::dead_frames_of_slow_path();
        std::hint::black_box(&copy);
    }
}

/// False if the block is not a usual one. This is a function of its own so that, in a debug build, its
/// large frame is gone before the slow path needs the stack.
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
    add(&mut guard, block.get().addr(), size, site, record);
    thread.counters.count(None, size);
    true
}

/// Records a block, and adds it to its site and scope. Call it before updating the counters: they may
/// start a new epoch, whose peak must include this block.
#[inline(always)]
fn add(state: &mut ThreadLocalState, address: usize, size: usize, site: SiteId, record: Record) {
    state.thread.counters.sizes.count(size as u64);
    blocks::insert(state.buffer, address, record, record::count_stale);
    match state.sites.unscoped(site) {
        Some(stats) => stats.allocated(HEAP.epoch.get(), Weight::whole(size as u64)),
        None => add_to_site_and_scope(state, size, site),
    }
}

#[cold]
#[inline(never)]
fn add_to_site_and_scope(state: &mut ThreadLocalState, size: usize, site: SiteId) {
    let share = state.sites.of(site);
    share.stats.allocated(HEAP.epoch.get(), Weight::whole(size as u64));
    if share.scope() != NO_SCOPE {
        state.thread.scopes.allocated(share.scope(), size as i64, size as i64);
    }
}

/// Removes a block that is about to be freed from the ledger. False if nothing was done, since the
/// block is the tracker's own or the thread's route has changed.
#[cfg_attr(not(debug_assertions), inline(always))]
#[cfg_attr(debug_assertions, inline(never))]
pub fn try_free(block: &Waiting<u8>, size: usize) -> bool {
    let Some(mut guard) = guard::enter_from(Route::Full) else { return false };
    // The clock is read first, so that few values have to be kept across its call.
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

/// The same as [`record::subtract`].
#[inline(always)]
fn count_free_whole(
    state: &mut ThreadLocalState,
    record: Option<Record>,
    size: usize,
    now_ms: u32,
) -> bool {
    let Some(record) = record else { return subtract_unusual(state, None, size) };
    let Some(stats) = state.sites.unscoped(record.site()) else {
        return subtract_scoped(state, record, now_ms);
    };
    let age_ms = now_ms.wrapping_sub(record.born_ms());
    stats.freed(HEAP.epoch.get(), Weight::whole(record.size()), age_ms);
    true
}

#[cold]
#[inline(never)]
fn subtract_scoped(state: &mut ThreadLocalState, record: Record, now_ms: u32) -> bool {
    let (local, weight) = (state.sites.of(record.site()), Weight::whole(record.size()));
    if local.is_of_c() {
        return subtract_unusual(state, Some(record), record.size() as usize);
    }
    local.stats.freed(HEAP.epoch.get(), weight, now_ms.wrapping_sub(record.born_ms()));
    if local.scope() != NO_SCOPE {
        state.thread.scopes.freed(local.scope(), weight);
    }
    true
}

#[cold]
#[inline(never)]
fn subtract_unusual(state: &mut ThreadLocalState, record: Option<Record>, size: usize) -> bool {
    record::subtract::<false>(state, record, size)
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
    old.end::<false>(guard::enter_from(Route::Full).as_mut(), block, size, |guard| {
        if block.is_null() {
            return failure::record::<false>(guard, size, site);
        }
        let now_ms = guard.usual.clock.now_ms();
        let was_rusts = count_free_whole(guard, old.record, old.size, now_ms);
        if let Some(record) = old.record {
            guard.sites.of(record.site()).stats.resized(Weight::whole(record.size()));
        }
        guard.sites.of(site).stats.reallocated(Weight::whole(size as u64));
        if guard.usual.covers(size) {
            let record = guard.usual.record(size, site, now_ms);
            add(guard, block.addr(), size, site, record);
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
    SIZE_RANGES[0].include(size as u64);
    let record = record::new_record(guard.thread, size, site);
    add(guard, address, size, site, record);
    record::prepare_fast_paths(guard, Mode::Full);
}
