//! Heap calls that cannot use their thread's state: those that interrupt the tracker, such as a
//! signal handler's. They are counted in shared counters, and take no lock.

use crate::config;
use crate::internal::{regions, route};
use crate::ledger::aggregate::{RUST, UNRECORDED_BYTES};
use crate::ledger::domains::HEAP;
use crate::ledger::stats::peak_meter::Change;
use crate::ledger::threads::local_heap;
use crate::report::Mode;

/// Whether the free must be deferred: the call is reentrant and the block may have a record. The
/// address must not be reused until that record is removed, which cannot be done now.
#[inline(never)]
pub fn must_defer_free(block: *mut u8) -> bool {
    route::get().is_inside()
        && !regions::owns(block.addr())
        && config::peek().is_some_and(|config| matches!(config.mode(), Mode::Full | Mode::Sampled))
}

fn is_tracking() -> bool {
    config::peek().is_some_and(|config| !config.is_off())
}

fn shift(delta: i64) {
    let error_bound = local_heap::error_bound(false, true);
    HEAP.unseen_high
        .raise(HEAP.apply_to_meters(Change { delta, earlier_high: 0, error_bound }).high);
}

/// Counts a new block, or with `old_size` a resized one. It gets no record.
#[cold]
pub fn allocated(block: *mut u8, old_size: Option<usize>, size: usize) {
    if is_tracking() && !block.is_null() {
        RUST.stateless.bytes.add_shared(size as i64);
        RUST.stateless.blocks.add_shared(1);
        RUST.stateless.reallocs.add_shared(old_size.is_some().into());
        UNRECORDED_BYTES.add_shared(size as i64);
        shift(size as i64 - old_size.unwrap_or(0) as i64);
    }
}

/// Counts a free. Taking the block's record is left to the caller.
#[cold]
pub fn freeing(size: usize) {
    if is_tracking() {
        RUST.stateless.frees.add_shared(1);
        shift(-(size as i64));
    }
}
