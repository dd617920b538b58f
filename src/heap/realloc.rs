//! The two halves of a realloc, around the inner allocator's call.
//!
//! The block's record is taken first: once the block has moved, another thread may be given its
//! address. Until the second half the block has no record, and a leak scan waits for that.

use super::{reentrant, sampler};
use crate::config;
use crate::ledger::blocks::{self, Record};
use crate::ledger::threads::guard::TrackerGuard;
use crate::ledger::threads::{ThreadLocalState, ThreadShared};
use crate::report::Mode;

/// A realloc in progress: the old record is removed, and the new one not yet inserted.
pub struct Realloc {
    address: usize,
    pub size: usize,
    pub record: Option<Record>,
    /// `None` if the thread could not enter the tracker.
    thread: Option<&'static ThreadShared>,
}

impl Realloc {
    #[inline(always)]
    pub fn begin(
        guard: Option<&mut TrackerGuard>,
        address: usize,
        size: usize,
        take: impl FnOnce(&mut ThreadLocalState, usize, usize) -> Option<Record>,
    ) -> Self {
        let Some(guard) = guard else { return Self { address, size, record: None, thread: None } };
        guard.thread.begin_realloc();
        Self { address, size, record: take(guard, address, size), thread: Some(guard.thread) }
    }

    /// Calls `record` to record the outcome. A null `moved` is a failure, and restores the old record,
    /// unless C has asked for no bytes: that frees the block.
    #[inline(always)]
    pub fn end<const IS_C: bool>(
        &self,
        guard: Option<&mut TrackerGuard>,
        moved: *mut u8,
        new_size: usize,
        record: impl FnOnce(&mut TrackerGuard),
    ) {
        if let (Some(guard), Some(_)) = (guard, self.thread) {
            if let Some(old) = self.record
                && moved.is_null()
                && !(IS_C && new_size == 0)
            {
                put_back(self.address, old, IS_C);
            }
            record(guard);
        } else if !IS_C {
            reentrant::allocated(moved, Some(self.size), new_size);
        }
        // This must precede the drop of the caller's guard, where an exiting thread releases its state.
        if let Some(thread) = self.thread {
            thread.end_realloc();
        }
    }
}

#[cold]
fn put_back(address: usize, record: Record, is_c: bool) {
    if !is_c && config::get().settings.mode == Mode::Sampled {
        sampler::insert(address, record);
    } else {
        blocks::insert_in_map(address, record);
    }
}
