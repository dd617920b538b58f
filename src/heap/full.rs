//! `full` mode: a record and a stack for every block.

use super::{failure, stray, wipe};
use crate::ledger::accounts::{HEAP, HEAP_ID};
use crate::ledger::blocks::{self, Record};
use crate::ledger::inside::{self, Inside};
use crate::ledger::scopes::NO_SCOPE;
use crate::ledger::tally::Weight;
use crate::ledger::thread::Thread;
use crate::ledger::{config, thread_names, totals};
use crate::own::{Route, granules};
use crate::report::SiteRole;
use crate::stack::Registers;
use crate::sys;
use std::alloc::Layout;

/// Records a block that the inner allocator has just made, or failed to. Returns it.
#[cfg_attr(not(debug_assertions), inline(always))]
#[cfg_attr(debug_assertions, inline(never))]
pub fn allocated(block: *mut u8, size: usize, start: &Registers) -> *mut u8 {
    match inside::enter_from(Route::Full) {
        Some(mut inside) if block.is_null() => failure::record(&mut inside, size, start),
        Some(mut inside) => {
            attribute(&mut inside, block.addr(), size, start);
            let counters = &inside.thread.counters;
            counters.count_block(size as i64);
            if counters.rise(size as i64) {
                counters.publish();
            }
            if granules::exhausted() {
                inside.choose_route();
                blocks::forget_all();
            }
        }
        None => stray::allocated(block, None, size),
    }
    block
}

/// # Safety
/// The block is the program's, with this layout, and is about to be freed.
#[cfg_attr(not(debug_assertions), inline(always))]
#[cfg_attr(debug_assertions, inline(never))]
pub unsafe fn freeing(block: *mut u8, layout: Layout) {
    let size = layout.size();
    if let Some(mut inside) = inside::enter_from(Route::Full) {
        let thread = inside.thread;
        match take(&mut inside, block.addr()) {
            Some(record) => credit(thread, record, Weight::whole(record.size())),
            None => forget_unrecorded(size),
        }
        thread.counters.sums.frees.add(1);
        if thread.counters.fall(size as i64) {
            thread.counters.publish();
        }
    } else {
        stray::freeing(size);
    }
    // SAFETY: the caller's promise.
    unsafe { wipe::before_free(block, layout) };
}

/// Enters a block in its site and scope, and returns the site. It comes before the counters,
/// which may start an epoch that the block belongs in.
#[inline(always)]
pub fn attribute(inside: &mut Inside, address: usize, size: usize, start: &Registers) -> u32 {
    let thread = inside.thread;
    let site = inside.site(HEAP_ID, SiteRole::Stack, *start);
    let share = thread.tallies.share(site);
    share.tally.allocated(HEAP.epoch.get(), Weight::whole(size as u64));
    if share.scope() != NO_SCOPE {
        thread.scopes.allocated(share.scope(), size as i64, size as i64);
    }
    thread.sizes.count(size as u64);
    totals::HEAP_SIZE_RANGE.include(size as u64);
    blocks::insert(thread.buffer, address, new_record(thread, size, site));
    site
}

#[inline(always)]
pub fn new_record(thread: &Thread, size: usize, site: u32) -> Record {
    Record::new(size, site, config::fork_generation(), sys::coarse_ms(), thread.maker())
}

#[inline(always)]
pub fn take(inside: &mut Inside, address: usize) -> Option<Record> {
    blocks::take_from(inside.thread.buffer, address).or_else(|| {
        let record = blocks::take(address)?;
        // The first thing that a thread of std's frees is the box that its parent started it with.
        if std::mem::take(&mut inside.is_new) {
            thread_names::set_parent(inside.thread.maker().number(), record.maker().number());
        }
        Some(record)
    })
}

/// Takes a freed block out of the site and scope that made it.
#[inline(always)]
pub fn credit(thread: &Thread, record: Record, weight: Weight) {
    let share = thread.tallies.share(record.site());
    let age_ms = sys::coarse_ms().wrapping_sub(record.born_ms());
    share.tally.freed(HEAP.epoch.get(), weight, age_ms);
    if share.scope() != NO_SCOPE {
        thread.scopes.freed(share.scope(), weight);
    }
}

#[cold]
pub fn forget_unrecorded(size: usize) {
    if totals::UNRECORDED_BYTES.get() >= size as i64 {
        totals::UNRECORDED_BYTES.add_shared(-(size as i64));
    }
}
