//! Recording the blocks of C's `malloc`, in the same buffers and sites as Rust's.
//!
//! `free` takes no size, so every block has a record, in every mode. Only stacks are sampled.

#![deny(unsafe_code)]

use super::unseen::{self, count_in_c_scopes, weight_of};
use super::{record, sampler};
use crate::internal::{self, ArenaKind, Route, allowance, route};
use crate::ledger::blocks::{self, Record};
use crate::ledger::domains::MALLOC;
use crate::ledger::hook_blocks::{Block, HookBlocks, Outcome};
use crate::ledger::ids::{MALLOC_ID, SiteId};
use crate::ledger::sites::{self, Place, Site, UNSAMPLED};
use crate::ledger::threads::ThreadShared;
use crate::ledger::threads::guard::{self, TrackerGuard};
use crate::ledger::{aggregate, logs};
use crate::report::{EventKind, Key, Mode, SiteRole};
use crate::stack::Registers;
use crate::{config, sys};
use std::sync::atomic::Ordering::Relaxed;

/// Records a new block or, given `old_size`, a reallocated one. An `address` of 0 is a failure.
#[inline(always)]
fn add(
    guard: &mut TrackerGuard,
    address: usize,
    old_size: Option<usize>,
    size: usize,
    start: Registers,
) {
    if address == 0 {
        return failed(guard, size, start);
    } else if allowance::exhausted() {
        return;
    }
    let (thread, settings) = (guard.thread, &config::get().settings);
    let counters = &thread.malloc_counters;
    let before = counters.sums.bytes.get();
    let has_stack = settings.mode == Mode::Full
        || settings.mode == Mode::Sampled
            && sampler::is_due(guard, MALLOC_ID, before, before.wrapping_add(size as i64));
    let site = if has_stack {
        guard.site(MALLOC_ID, SiteRole::Stack, start)
    } else {
        sites::without_stack(Place {
            domain: MALLOC_ID,
            scope: guard.counting_scope(),
            role: UNSAMPLED,
        })
    };
    counters.sizes.count(size as u64);
    aggregate::C.size_range.include(size as u64);
    blocks::insert(
        guard.buffer,
        address,
        record::new_record(thread, size, site),
        unseen::count_stale,
    );
    let local = guard.sites.of(site);
    if has_stack {
        local.stats.allocated(MALLOC.epoch.get(), weight_of(size as u64));
    }
    count_in_c_scopes(local.scope(), size as u64, true);
    counters.count(old_size, size);
    let kind = if old_size.is_some() { EventKind::Realloc } else { EventKind::Alloc };
    logs::event(kind, MALLOC_ID, Some(Key::new(address as u64)), size as u64, site, thread.tag());
}

#[cold]
fn failed(guard: &mut TrackerGuard, size: usize, start: Registers) {
    sys::keeping_errno(|| {
        let site = guard.site(MALLOC_ID, SiteRole::Stack, start);
        guard.thread.publish();
        let wanted =
            Block { size: size as u64, site, thread_tag: guard.thread.tag(), ..Block::default() };
        internal::with_arena(ArenaKind::Unscanned, || {
            HookBlocks::fail(&MALLOC, &wanted, Outcome::Unknown)
        });
    });
}

/// Records a block that `malloc` has just made, or with an `address` of 0 has failed to.
#[inline(never)]
pub fn allocated(address: usize, size: usize, start: &Registers) {
    if let Some(mut guard) = guard::enter() {
        add(&mut guard, address, None, size, *start);
    } else if route::get() == Route::Busy {
        // A fork handler or a signal handler made it. On other routes it is the tracker's own.
        aggregate::HAS_UNRECORDED_C_BLOCKS.store(true, Relaxed);
    }
}

#[inline(always)]
fn take(guard: &TrackerGuard, address: usize) -> Option<Record> {
    blocks::take_from(guard.buffer, address)
        .or_else(|| blocks::take_with_neighbours(guard.buffer, address))
}

#[inline(always)]
fn place_of(site: SiteId) -> Option<Place> {
    sites::get(site).and_then(Site::place)
}

/// Subtracts a block from its site and scope. False if it is Rust's, which the program has given to
/// `free`: that works over the system allocator. It is then counted as freed from the heap.
#[inline(always)]
fn subtract(guard: &mut TrackerGuard, old: Record) -> bool {
    let Some(place) = place_of(old.site()).filter(|place| place.domain == MALLOC_ID) else {
        record::count_free(guard, Some(old), old.size() as usize);
        guard.thread.counters.count_free(old.size() as i64);
        return false;
    };
    if place.role != UNSAMPLED {
        let age_ms = sys::coarse_ms().wrapping_sub(old.born_ms());
        guard.sites.of(old.site()).stats.freed(MALLOC.epoch.get(), weight_of(old.size()), age_ms);
    }
    count_in_c_scopes(place.scope, old.size(), false);
    true
}

#[inline(always)]
fn count_free(guard: &mut TrackerGuard, address: usize, old: Record) {
    if subtract(guard, old) {
        guard.thread.malloc_counters.count_free(old.size() as i64);
        let key = Some(Key::new(address as u64));
        logs::event(EventKind::Free, MALLOC_ID, key, old.size(), old.site(), guard.thread.tag());
    }
}

/// Removes a block that is about to be freed. Returns its size, if it had a record.
#[inline(always)]
pub fn freeing(address: usize) -> Option<usize> {
    if guard::current_thread().is_none() {
        return freeing_without_state(address);
    }
    let mut guard = guard::enter()?;
    let old = take(&guard, address)?;
    count_free(&mut guard, address, old);
    Some(old.size() as usize)
}

/// glibc frees blocks after a thread's last destructor, when state could never be given back.
#[cold]
fn freeing_without_state(address: usize) -> Option<usize> {
    internal::on_route(Route::Busy, || {
        let old = blocks::take(address)?;
        unseen::count_free(old);
        Some(old.size() as usize)
    })
}

/// Records a `realloc` of the block at `address`, which `forward` does. That returns the new
/// address.
#[inline(never)]
pub fn reallocate(
    address: usize,
    size: usize,
    start: &Registers,
    forward: &dyn Fn() -> usize,
) -> usize {
    // As for Rust's blocks, the record goes first, and a leak scan waits until there is one again.
    let begun: Option<(&ThreadShared, _)> = guard::enter().map(|guard| {
        guard.thread.begin_realloc();
        (guard.thread, take(&guard, address))
    });
    let old = begun.and_then(|begun| begun.1);
    let moved = forward();
    let mut guard = guard::enter();
    match (&mut guard, old) {
        (None, _) => {}
        // A size of 0 frees the block.
        (Some(guard), old) if moved == 0 && size == 0 => {
            old.into_iter().for_each(|old| count_free(guard, address, old))
        }
        (Some(guard), old) if moved == 0 => {
            old.inspect(|&old| blocks::insert_in_map(address, old));
            failed(guard, size, *start);
        }
        (Some(guard), old) => {
            let old_size = old.filter(|&old| subtract(guard, old)).map(|old| old.size() as usize);
            add(guard, moved, old_size, size, *start);
        }
    }
    begun.inspect(|(thread, _)| thread.end_realloc());
    moved
}
