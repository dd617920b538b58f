//! Adding heap blocks to the ledger and removing them. The first half of the file works in any
//! mode; the second has the steps of `full` mode, which `fast_full` calls directly.

#![deny(unsafe_code)]

use super::{sampler, unseen};
use crate::internal::{self, ArenaKind, allowance};
use crate::ledger::blocks::{self, Record};
use crate::ledger::domains::HEAP;
use crate::ledger::ids::{HEAP_ID, NO_SCOPE, NO_SITE, SiteId};
use crate::ledger::sites::Place;
use crate::ledger::stats::site_stats::Weight;
use crate::ledger::threads::guard::TrackerGuard;
use crate::ledger::threads::{ThreadLocalState, ThreadShared};
use crate::ledger::{aggregate, logs};
use crate::report::{EventKind, Key, Mode, SiteRole};
use crate::stack::Registers;
use crate::{config, sys};

/// Records a new block or, given `old_size`, a reallocated one whose old record is already removed.
pub fn allocated(
    guard: &mut TrackerGuard,
    address: usize,
    old_size: Option<usize>,
    size: usize,
    start: &Registers,
) {
    let (thread, config) = (guard.thread, config::get());
    let mut site = match config.mode() {
        Mode::Full => {
            let site = guard.site(HEAP_ID, SiteRole::Stack, *start);
            attribute(guard, address, size, site);
            guard.renew_usual();
            site
        }
        mode => sample_or_count(guard, mode, address, size, start),
    };
    thread.counters.count(old_size, size);
    if !guard.measuring.is_empty() {
        let delta = size as i64 - old_size.unwrap_or(0) as i64;
        if site == NO_SITE || guard.is_paused() {
            site = guard.site_of_stack(
                Place { domain: HEAP_ID, scope: guard.scope, role: SiteRole::Stack },
                *start,
            );
        }
        internal::with_arena(ArenaKind::Unscanned, || {
            guard
                .measuring
                .iter_mut()
                .for_each(|closure| closure.allocated(site, size as u64, delta))
        });
    }
    degrade_if_exhausted(guard);
    let kind = if old_size.is_some() { EventKind::Realloc } else { EventKind::Alloc };
    logs::event(kind, HEAP_ID, Some(Key::new(address as u64)), size as u64, site, thread.tag());
}

/// Returns the block's site, if it is sampled.
fn sample_or_count(
    guard: &mut TrackerGuard,
    mode: Mode,
    address: usize,
    size: usize,
    start: &Registers,
) -> SiteId {
    let (thread, scope) = (guard.thread, guard.counting_scope());
    let before = thread.counters.sums.bytes.get();
    let (mut site, mut weight) = (NO_SITE, Weight::default());
    if mode == Mode::Sampled
        && sampler::is_due(guard, HEAP_ID, before, before.wrapping_add(size as i64))
    {
        site = guard.site(HEAP_ID, SiteRole::Stack, *start);
        weight = Weight::sampled(size as u64, config::get().settings.sample_period);
        guard.sites.of(site).stats.allocated(HEAP.epoch.get(), weight);
        sampler::insert(address, new_record(thread, size, site));
    }
    if scope != NO_SCOPE {
        thread.scopes.allocated(scope, size as i64, weight.bytes);
    }
    let next_sample = guard.sample_at[0].filter(|_| mode == Mode::Sampled).unwrap_or(i64::MAX);
    thread.counters.slow_path_at_bytes.set(if guard.scope == NO_SCOPE {
        next_sample
    } else {
        i64::MIN
    });
    site
}

/// Removes and returns a block's record, if it has one.
pub fn take(state: &mut ThreadLocalState, address: usize, size: usize) -> Option<Record> {
    match config::get().mode() {
        Mode::Full => take_full(state, address, size),
        Mode::Sampled => sampler::take(address),
        _ => None,
    }
}

/// Subtracts a freed block from its site and scope. See [`count_free_whole`] for the result.
pub fn count_free(guard: &mut TrackerGuard, record: Option<Record>, size: usize) -> bool {
    let Some(record) = record else {
        forget_unrecorded(size);
        return true;
    };
    let settings = &config::get().settings;
    let sampled = settings.mode == Mode::Sampled;
    let weight = if sampled {
        Weight::sampled(record.size(), settings.sample_period)
    } else {
        Weight::whole(record.size())
    };
    count_free_weighted(guard, record, weight, sys::coarse_ms())
}

pub fn freed(guard: &mut TrackerGuard, address: usize, size: usize) {
    let (thread, record) = (guard.thread, take(guard, address, size));
    if !count_free(guard, record, size) {
        return;
    }
    let site = record.map_or(NO_SITE, Record::site);
    thread.counters.count_free(size as i64);
    guard.measuring.iter_mut().for_each(|closure| closure.net_bytes -= size as i64);
    logs::event(
        EventKind::Free,
        HEAP_ID,
        Some(Key::new(address as u64)),
        size as u64,
        site,
        thread.tag(),
    );
}

/// Records a block and adds it to its site and scope. Call it before updating the counters: they
/// may start a new epoch, whose peak must include this block.
#[inline(always)]
pub fn attribute(state: &mut ThreadLocalState, address: usize, size: usize, site: SiteId) {
    aggregate::RUST.size_range.include(size as u64);
    add(state, address, size, site, new_record(state.thread, size, site));
}

/// The same, for a size that is within the heap's range.
#[inline(always)]
pub fn add(
    state: &mut ThreadLocalState,
    address: usize,
    size: usize,
    site: SiteId,
    record: Record,
) {
    state.thread.counters.sizes.count(size as u64);
    blocks::insert(state.buffer, address, record, unseen::count_stale);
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

/// Once the tracker is out of memory: stops recording this thread's blocks, and frees the records.
#[inline(always)]
pub fn degrade_if_exhausted(guard: &mut TrackerGuard) {
    if allowance::exhausted() {
        guard.choose_route();
        if !std::mem::replace(&mut guard.is_degraded, true) {
            blocks::forget_all();
        }
    }
}

#[inline(always)]
pub fn new_record(thread: &ThreadShared, size: usize, site: SiteId) -> Record {
    Record::new(size, site, config::fork_generation(), sys::coarse_ms(), thread.tag())
}

#[inline(always)]
pub fn take_full(state: &mut ThreadLocalState, address: usize, size: usize) -> Option<Record> {
    blocks::take_from(state.buffer, address).or_else(|| take_unbuffered(state, address, size))
}

/// Removes the record of a block that is not in the thread's buffer.
#[inline(always)]
pub fn take_unbuffered(
    state: &mut ThreadLocalState,
    address: usize,
    size: usize,
) -> Option<Record> {
    // An old block is likely out of cache. Prefetch the chunk headers at both ends, which the
    // inner allocator will read, during the map lookup.
    sys::cpu::prefetch(address.wrapping_sub(size_of::<usize>()));
    sys::cpu::prefetch(address.wrapping_add(size));
    let record = blocks::take_with_neighbours(state.buffer, address)?;
    // A std thread's first free is its start argument, a box allocated by its parent.
    if std::mem::take(&mut state.is_new) {
        state.thread.note_start_box(address, record.tag());
    }
    Some(record)
}

/// Subtracts a freed block from its site and scope. Returns whether the caller is to take it off the
/// heap's counters. A block that `malloc` made has been taken off C's instead.
#[inline(always)]
pub fn count_free_whole(
    state: &mut ThreadLocalState,
    record: Option<Record>,
    size: usize,
    now_ms: u32,
) -> bool {
    let Some(record) = record else {
        forget_unrecorded(size);
        return true;
    };
    count_free_weighted(state, record, Weight::whole(record.size()), now_ms)
}

#[inline(always)]
fn count_free_weighted(
    state: &mut ThreadLocalState,
    record: Record,
    weight: Weight,
    now_ms: u32,
) -> bool {
    let Some(stats) = state.sites.unscoped(record.site()) else {
        return subtract_from_site_and_scope(state, record, weight, now_ms);
    };
    stats.freed(HEAP.epoch.get(), weight, now_ms.wrapping_sub(record.born_ms()));
    true
}

#[cold]
#[inline(never)]
fn subtract_from_site_and_scope(
    state: &mut ThreadLocalState,
    record: Record,
    weight: Weight,
    now_ms: u32,
) -> bool {
    let share = state.sites.of(record.site());
    if share.is_of_c() {
        unseen::count_free(record);
        return false;
    }
    share.stats.freed(HEAP.epoch.get(), weight, now_ms.wrapping_sub(record.born_ms()));
    if share.scope() != NO_SCOPE {
        state.thread.scopes.freed(share.scope(), weight);
    }
    true
}

#[cold]
fn forget_unrecorded(size: usize) {
    if aggregate::UNRECORDED_BYTES.get() >= size as i64 {
        aggregate::UNRECORDED_BYTES.add_shared(-(size as i64));
    }
}
