//! Adding heap blocks to the ledger and removing them, in any mode. `IS_C` chooses C's heap over Rust's.
//!
//! The two differ in little. `free` takes no size, so each of C's blocks has a record in every mode, and
//! only its stack is sampled. And C's scopes are counted under a lock, and not by each thread.

use super::sampler;
use crate::internal::{self, ArenaKind, allowance};
use crate::ledger::blocks::{self, Record};
use crate::ledger::domains::{DomainState, HEAP, MALLOC};
use crate::ledger::ids::{MALLOC_ID, NO_SCOPE, NO_SITE, ScopeId, SiteId};
use crate::ledger::sites::{self, Place, StoredSite};
use crate::ledger::stats::peak_meter::Change;
use crate::ledger::stats::site_stats::{SiteStats, Weight};
use crate::ledger::threads::guard::{self, TrackerGuard};
use crate::ledger::threads::local_heap::{self, SIZE_RANGES};
use crate::ledger::threads::{ThreadLocalState, ThreadShared};
use crate::ledger::{aggregate, hook_blocks, logs, tests};
use crate::report::{EventKind, Key, Mode, SiteRole};
use crate::stack::Registers;
use crate::{config, sys};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

#[inline(always)]
pub fn heap_of(is_c: bool) -> &'static DomainState {
    if is_c { &MALLOC } else { &HEAP }
}

/// How much a block that has a stack counts for at its site.
#[inline(always)]
fn weight_of(size: u64) -> Weight {
    let settings = &config::get().settings;
    if settings.mode == Mode::Full {
        Weight::whole(size)
    } else {
        Weight::sampled(size, settings.sample_period)
    }
}

/// Records a new block or, given `old_size`, a reallocated one whose old record is already removed.
#[inline]
pub fn allocated<const IS_C: bool>(
    guard: &mut TrackerGuard,
    address: usize,
    old_size: Option<usize>,
    size: usize,
    start: &Registers,
) {
    let (thread, heap, mode) = (guard.thread, heap_of(IS_C), config::get().mode());
    let counters = thread.heaps()[usize::from(IS_C)];
    let before = counters.sums.bytes.get();
    let has_stack = mode == Mode::Full
        || mode == Mode::Sampled
            && sampler::is_due(guard, heap.id, before, before.wrapping_add(size as i64));
    let (mut site, mut scope, mut weight) = (NO_SITE, guard.counting_scope(), Weight::default());
    if has_stack {
        (site, weight) = (guard.site(heap.id, SiteRole::Stack, *start), weight_of(size as u64));
        let local = guard.sites.of(site);
        local.stats.allocated(heap.epoch.get(), weight);
        if old_size.is_some() {
            local.stats.reallocated(weight);
        }
        scope = local.scope();
        if tests::are_counted() {
            tests::allocated(thread.tag(), site, size as u64);
        }
    } else if IS_C {
        site = sites::without_stack(Place::unsampled(MALLOC_ID, scope));
    }
    if IS_C || mode == Mode::Full {
        SIZE_RANGES[usize::from(IS_C)].include(size as u64);
        counters.sizes.count(size as u64);
        blocks::insert(guard.buffer, address, new_record(thread, size, site), count_stale);
    } else if has_stack {
        sampler::insert(address, new_record(thread, size, site));
    }
    if IS_C {
        count_in_c_scopes(scope, size as u64, true);
    } else if scope != NO_SCOPE {
        thread.scopes.allocated(scope, size as i64, weight.bytes);
    }
    // This comes last, since it may start a new epoch, whose peak must include the block.
    counters.count(old_size, size);
    if !IS_C {
        site = measure(guard, site, size as i64 - old_size.unwrap_or(0) as i64, size, start);
        prepare_fast_paths(guard, mode);
    }
    let kind = if old_size.is_some() { EventKind::Realloc } else { EventKind::Alloc };
    logs::event(kind, heap.id, Some(Key::new(address as u64)), size as u64, site, thread.tag());
}

/// Adds a block to the closures that are being measured. Returns its site, which those need in any mode.
fn measure(
    guard: &mut TrackerGuard,
    mut site: SiteId,
    delta: i64,
    size: usize,
    start: &Registers,
) -> SiteId {
    if !guard.measuring.is_empty() {
        if site == NO_SITE || guard.is_paused() {
            site = guard.site_of_stack(Place::on_heap(guard.scope), *start);
        }
        internal::with_arena(ArenaKind::Unscanned, || {
            guard
                .measuring
                .iter_mut()
                .for_each(|closure| closure.allocated(site, size as u64, delta))
        });
    }
    site
}

/// Renews what the fast paths look at to tell that Rust's next block needs no more than they do.
pub fn prepare_fast_paths(guard: &mut TrackerGuard, mode: Mode) {
    if mode == Mode::Full {
        guard.renew_usual();
    } else {
        guard.thread.counters.slow_path_at_bytes.set(match guard.sample_at[0] {
            _ if guard.scope != NO_SCOPE => i64::MIN,
            Some(next_sample) if mode == Mode::Sampled => next_sample,
            _ => i64::MAX,
        });
    }
    // Once the tracker is out of memory, it stops recording this thread's blocks, and frees the records.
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

/// Removes and returns the record of one of Rust's blocks, if it has one.
pub fn take(state: &mut ThreadLocalState, address: usize, size: usize) -> Option<Record> {
    match config::get().mode() {
        Mode::Full => take_full(state, address, size),
        Mode::Sampled => sampler::take(address),
        _ => None,
    }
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

/// Counts the free of a block whose record has been removed.
#[inline]
pub fn freed<const IS_C: bool>(
    state: &mut ThreadLocalState,
    address: usize,
    record: Option<Record>,
    size: usize,
) {
    if subtract::<IS_C>(state, record, size) {
        let (thread, site) = (state.thread, record.map_or(NO_SITE, Record::site));
        thread.heaps()[usize::from(IS_C)].count_free(size as i64);
        if !IS_C {
            state.measuring.iter_mut().for_each(|closure| closure.net_bytes -= size as i64);
        }
        let key = Some(Key::new(address as u64));
        logs::event(EventKind::Free, heap_of(IS_C).id, key, size as u64, site, thread.tag());
    }
}

/// Takes a block off its site and scope. Returns whether the caller is to take it off its heap's counters.
/// One that the other language made, which works over the system's allocator, has been taken off that one's.
#[inline]
pub fn subtract<const IS_C: bool>(
    state: &mut ThreadLocalState,
    record: Option<Record>,
    size: usize,
) -> bool {
    let Some(record) = record else {
        if !IS_C && aggregate::UNRECORDED_BYTES.get() >= size as i64 {
            aggregate::UNRECORDED_BYTES.add_shared(-(size as i64));
        }
        return !IS_C;
    };
    let is_c = leave_site(record, |leave| leave(&state.sites.of(record.site()).stats));
    if is_c != IS_C {
        state.thread.heaps()[usize::from(is_c)].count_free(record.size() as i64);
    }
    is_c == IS_C
}

/// The same as [`subtract`], for a block that a realloc has replaced.
pub fn subtract_resized<const IS_C: bool>(
    state: &mut ThreadLocalState,
    record: Option<Record>,
    size: usize,
) -> bool {
    let is_own = subtract::<IS_C>(state, record, size);
    let has_stats = |it: &Record| {
        sites::get(it.site()).and_then(StoredSite::place).is_some_and(|it| !it.is_unsampled())
    };
    if let Some(record) = record.filter(has_stats) {
        state.sites.of(record.site()).stats.resized(weight_of(record.size()));
    }
    is_own
}

/// Takes a block off the site and scope that its record names. Returns whether it is one of C's.
#[inline(always)]
fn leave_site(record: Record, with_stats: impl FnOnce(&dyn Fn(&SiteStats))) -> bool {
    let Some(place) = sites::get(record.site()).and_then(StoredSite::place) else { return false };
    debug_assert!(place.domain.is_heap());
    let is_c = place.domain == MALLOC_ID;
    if tests::are_counted() {
        tests::freed(record.tag(), record.site(), record.size());
    }
    if !place.is_unsampled() {
        let (weight, age_ms) =
            (weight_of(record.size()), sys::coarse_ms().wrapping_sub(record.born_ms()));
        with_stats(&|stats| stats.freed(heap_of(is_c).epoch.get(), weight, age_ms));
        if !is_c
            && place.scope != NO_SCOPE
            && let Some(thread) = guard::current_thread()
        {
            thread.scopes.freed(place.scope, weight);
        }
    }
    if is_c {
        count_in_c_scopes(place.scope, record.size(), false);
    }
    is_c
}

/// Counts a free without the thread's own state, which it may not have. It must be inside the tracker.
#[cold]
pub fn freed_without_state(record: Record) {
    let is_c = leave_site(record, |leave| sites::with_stats(record.site(), leave));
    if let Some(thread) = guard::current_thread() {
        thread.heaps()[usize::from(is_c)].count_free(record.size() as i64);
    } else {
        aggregate::SharedCounts::of(heap_of(is_c).id).stateless.frees.add_shared(1);
        let (delta, error_bound) = (-(record.size() as i64), local_heap::error_bound(false, true));
        heap_of(is_c).apply(Change { delta, earlier_high: 0, error_bound });
    }
}

/// Counts the free of a record whose block was freed unseen at some earlier time.
#[cold]
pub fn count_stale(old: Record) {
    static IS_NOTED: AtomicBool = AtomicBool::new(false);
    freed_without_state(old);
    if !IS_NOTED.swap(true, Relaxed) {
        logs::note(format_args!(
            "some blocks were freed by calls that are not seen, such as C's `free` of Rust's blocks \
             without capture, so peaks and lifetimes may be too high"
        ));
    }
}

/// Adds one of C's blocks to a scope, or takes it out.
#[inline(always)]
fn count_in_c_scopes(scope: ScopeId, size: u64, adding: bool) {
    if scope != NO_SCOPE
        && let Some(figures) = hook_blocks::of(&MALLOC)
    {
        internal::with_arena(ArenaKind::Unscanned, || {
            figures.lock().count_in_scopes(scope, size, adding)
        });
    }
}
