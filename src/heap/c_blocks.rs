//! What each call of C's `malloc` family does to the ledger.

use super::realloc::Realloc;
use super::{failure, record};
use crate::internal::{self, Route, allowance, route};
use crate::ledger::aggregate;
use crate::ledger::blocks::{self, Record};
use crate::ledger::threads::ThreadLocalState;
use crate::ledger::threads::guard::{self, TrackerGuard};
use crate::stack::Registers;
use crate::sys;
use std::sync::atomic::Ordering::Relaxed;

/// Records a new block or, given `old_size`, a reallocated one. An `address` of 0 is a failure.
#[inline(always)]
fn add(
    guard: &mut TrackerGuard,
    address: usize,
    old_size: Option<usize>,
    size: usize,
    start: &Registers,
) {
    if address == 0 {
        sys::keeping_errno(|| failure::record_from::<true>(guard, size, start));
    } else if !allowance::exhausted() {
        record::allocated::<true>(guard, address, old_size, size, start);
    }
}

/// Records a block that `malloc` has just made, or with an `address` of 0 has failed to.
#[inline(never)]
pub fn allocated(address: usize, size: usize, start: &Registers) {
    if let Some(mut guard) = guard::enter() {
        add(&mut guard, address, None, size, start);
    } else if route::get() == Route::Busy {
        // A fork handler or a signal handler made it. On other routes it is the tracker's own.
        aggregate::HAS_UNRECORDED_C_BLOCKS.store(true, Relaxed);
    }
}

#[inline(always)]
fn take(state: &mut ThreadLocalState, address: usize, _size: usize) -> Option<Record> {
    blocks::take_from(state.buffer, address).or_else(|| {
        // The allocator will read the chunk's header, which is likely out of cache.
        sys::cpu::prefetch(address.wrapping_sub(size_of::<usize>()));
        let record = blocks::take_with_neighbours(state.buffer, address)?;
        // Under the launcher, a Rust thread's start argument is one of these blocks.
        if sys::preloaded::is_this() && std::mem::take(&mut state.is_new) {
            state.thread.note_start_box(address, record.tag());
        }
        Some(record)
    })
}

/// Removes a block that is about to be freed. Returns its size, if it had a record.
#[inline(always)]
pub fn freeing(address: usize) -> Option<usize> {
    if guard::current_thread().is_none() {
        return freeing_without_state(address);
    }
    let mut guard = guard::enter()?;
    let old = take(&mut guard, address, 0)?;
    record::freed::<true>(&mut guard, address, Some(old), old.size() as usize);
    Some(old.size() as usize)
}

/// glibc frees blocks after a thread's last destructor, when state could never be given back.
#[cold]
fn freeing_without_state(address: usize) -> Option<usize> {
    internal::on_route(Route::Busy, || {
        let old = blocks::take(address)?;
        record::freed_without_state(old);
        Some(old.size() as usize)
    })
}

/// Records a `realloc` of the block at `address`, which `forward` does.
#[inline(never)]
pub fn reallocate(address: usize, size: usize, start: &Registers, forward: &dyn Fn() -> *mut u8) {
    let old = Realloc::begin(guard::enter().as_mut(), address, 0, take);
    let (moved, old_size) = (forward(), old.record.map_or(0, Record::size) as usize);
    old.end::<true>(guard::enter().as_mut(), moved, size, |guard| {
        if moved.is_null() && size == 0 {
            record::freed::<true>(guard, address, old.record, old_size);
        } else {
            let is_resized =
                !moved.is_null() && record::subtract_resized::<true>(guard, old.record, old_size);
            add(guard, moved.addr(), is_resized.then_some(old_size), size, start);
        }
    });
}
