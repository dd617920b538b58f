//! Counting frees from outside the usual paths: of blocks that were freed unseen, or in the other
//! language, or by a thread that has no state.

#![deny(unsafe_code)]

use crate::internal::{self, ArenaKind};
use crate::ledger::blocks::Record;
use crate::ledger::domains::{self, MALLOC};
use crate::ledger::ids::{MALLOC_ID, NO_SCOPE, ScopeId};
use crate::ledger::sites::{self, Site, UNSAMPLED};
use crate::ledger::stats::peak_meter::Change;
use crate::ledger::stats::site_stats::Weight;
use crate::ledger::threads::{guard, local_heap};
use crate::ledger::{aggregate, hook_blocks, logs};
use crate::report::Mode;
use crate::{config, sys};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

#[inline(always)]
pub(super) fn weight_of(size: u64) -> Weight {
    let settings = &config::get().settings;
    if settings.mode == Mode::Full {
        Weight::whole(size)
    } else {
        Weight::sampled(size, settings.sample_period)
    }
}

/// Adds one of C's blocks to a scope, or takes it out.
#[inline(always)]
pub(super) fn count_in_c_scopes(scope: ScopeId, size: u64, adding: bool) {
    if scope != NO_SCOPE
        && let Some(figures) = hook_blocks::of(&MALLOC)
    {
        internal::with_arena(ArenaKind::Unscanned, || {
            figures.lock().count_in_scopes(scope, size, adding)
        });
    }
}

/// Takes a block off the site, scope and domain that its record names. The thread must be inside the
/// tracker.
#[cold]
pub(super) fn count_free(old: Record) -> Option<()> {
    let place = sites::get(old.site()).and_then(Site::place)?;
    let (heap, size, thread) = (domains::get(place.domain)?, old.size(), guard::current_thread());
    if place.role != UNSAMPLED {
        let age_ms = sys::coarse_ms().wrapping_sub(old.born_ms());
        sites::with_stats(old.site(), |it| it.freed(heap.epoch.get(), weight_of(size), age_ms));
    }
    if heap.id == MALLOC_ID {
        count_in_c_scopes(place.scope, size, false);
    } else if let Some(thread) = thread {
        thread.scopes.freed(place.scope, weight_of(size));
    }
    if let Some(thread) = thread {
        thread.heaps().get(heap.id.0 as usize)?.count_free(size as i64);
    } else {
        aggregate::SharedCounts::of(heap.id).stateless.frees.add_shared(1);
        let error_bound = local_heap::error_bound(false, true);
        heap.apply(Change { delta: -(size as i64), earlier_high: 0, error_bound });
    }
    Some(())
}

/// The same, for a record whose block was freed unseen at some earlier time.
#[cold]
pub fn count_stale(old: Record) {
    static IS_NOTED: AtomicBool = AtomicBool::new(false);
    count_free(old);
    if !IS_NOTED.swap(true, Relaxed) {
        logs::note(format_args!(
            "some blocks were freed by calls that are not seen, such as C's `free` of Rust's blocks \
             without capture, so peaks and lifetimes may be too high"
        ));
    }
}
