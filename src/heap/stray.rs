//! Heap calls that cannot use their thread's state: those that interrupt the tracker, such as a
//! signal handler's. They are counted in shared counters, and take no lock.

#![deny(unsafe_code)]

use crate::ledger::accounts::HEAP;
use crate::ledger::meter::Change;
use crate::ledger::totals::{STRAY, UNRECORDED_BYTES};
use crate::ledger::{config, counters};

fn is_tracking() -> bool {
    config::peek().is_some_and(|config| !config.is_off())
}

fn shift(delta: i64) {
    let slack = counters::slack(false, true);
    HEAP.unseen_high.raise(HEAP.apply_quietly(Change { delta, earlier_high: 0, slack }).high);
}

/// Counts a new block, or with `old_size` a resized one. It gets no record.
#[cold]
pub fn allocated(block: *mut u8, old_size: Option<usize>, size: usize) {
    if is_tracking() && !block.is_null() {
        STRAY.bytes.add_shared(size as i64);
        STRAY.blocks.add_shared(1);
        STRAY.reallocs.add_shared(old_size.is_some().into());
        UNRECORDED_BYTES.add_shared(size as i64);
        shift(size as i64 - old_size.unwrap_or(0) as i64);
    }
}

/// Counts a free. Taking the block's record is left to the caller.
#[cold]
pub fn freeing(size: usize) {
    if is_tracking() {
        STRAY.frees.add_shared(1);
        shift(-(size as i64));
    }
}
