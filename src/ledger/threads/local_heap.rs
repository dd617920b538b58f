//! One thread's heap counters. Only their thread writes them, so an allocation touches no shared
//! memory until the thread's count has drifted too far or makes a new peak.

use crate::config;
use crate::ledger::domains::{DomainState, HEAP, MALLOC};
use crate::ledger::ids::HEAPS;
use crate::ledger::stats::histogram::{Extremes, Histogram};
use crate::ledger::stats::peak_meter::{Change, ErrorBound};
use crate::sync::Count;

/// The least and the greatest size of each heap's blocks.
pub static SIZE_RANGES: [Extremes; HEAPS] = [const { Extremes::new() }; HEAPS];

/// The number of attached threads, and how many times it has changed.
static ATTACHED: Count = Count::new(0);
static ATTACHMENTS: Count = Count::new(0);

pub fn count_attached(change: i64) {
    ATTACHED.add_shared(change);
    ATTACHMENTS.add_shared(1);
}

/// Upper bound on the bytes that other threads have counted but not yet published.
/// `attached`: the caller is in `ATTACHED`. `other_threads_ran`: others may have run since the
/// caller last published.
pub fn error_bound(attached: bool, other_threads_ran: bool) -> ErrorBound {
    let drift =
        config::peek().filter(|config| config.tracks_heap()).map_or(0, |config| config.drift_bytes);
    let threads = ATTACHED.get();
    let alone = threads <= i64::from(attached);
    ErrorBound {
        now: if alone { 0 } else { threads * drift },
        earlier: if alone && !other_threads_ran { 0 } else { (threads.max(2) + 1) * drift },
    }
}

/// Cumulative counters.
#[derive(Default)]
pub struct Sums {
    pub bytes: Count,
    /// Allocations and reallocs.
    pub blocks: Count,
    pub frees: Count,
    pub reallocs: Count,
}

impl Sums {
    pub const fn new() -> Self {
        let [bytes, blocks, frees, reallocs] = [const { Count::new(0) }; 4];
        Self { bytes, blocks, frees, reallocs }
    }

    pub fn fields(&self) -> [&Count; 4] {
        [&self.bytes, &self.blocks, &self.frees, &self.reallocs]
    }
}

#[derive(Default)]
#[repr(C, align(128))]
pub struct Counters {
    /// Bytes allocated minus bytes freed since the last publish.
    delta: Count,
    /// The maximum of `delta` since the last publish.
    high: Count,
    floor: Count,
    /// Allocations take the slow path once `sums.bytes` reaches this: for a sample or a scope.
    pub slow_path_at_bytes: Count,
    pub sums: Sums,
    ceiling: Count,
    attachments_seen: Count,
    is_malloc: bool,
    pub sizes: Histogram,
}

impl Counters {
    pub fn of_malloc() -> Self {
        Self { is_malloc: true, ..Self::default() }
    }

    fn domain(&self) -> &'static DomainState {
        if self.is_malloc { &MALLOC } else { &HEAP }
    }

    /// Adds to the live bytes. True if they must now be published.
    #[inline(always)]
    #[must_use]
    pub fn rise(&self, bytes: i64) -> bool {
        let delta = self.delta.add(bytes);
        let due = delta > self.ceiling.get();
        if !due && delta > self.high.get() {
            self.high.set(delta);
        }
        due
    }

    /// Subtracts from the live bytes. True if they must now be published.
    #[inline(always)]
    #[must_use]
    pub fn fall(&self, bytes: i64) -> bool {
        self.delta.add(bytes.wrapping_neg()) < self.floor.get()
    }

    /// Adds a signed amount to the live bytes. True if they must now be published.
    #[inline(always)]
    #[must_use]
    pub fn shift(&self, bytes: i64) -> bool {
        if bytes < 0 { self.fall(bytes.wrapping_neg()) } else { self.rise(bytes) }
    }

    /// Counts a new block, or with `old_size` a resized one.
    #[inline(always)]
    pub fn count(&self, old_size: Option<usize>, size: usize) {
        self.sums.blocks.add(1);
        self.sums.bytes.add(size as i64);
        let due = match old_size {
            None => self.rise(size as i64),
            Some(old_size) => {
                self.sums.reallocs.add(1);
                self.shift(size as i64 - old_size as i64)
            }
        };
        if due {
            self.publish();
        }
    }

    #[inline(always)]
    pub fn count_free(&self, bytes: i64) {
        self.sums.frees.add(1);
        if self.fall(bytes) {
            self.publish();
        }
    }

    /// Counts a new block in `sums`, or returns false if it must take the slow path.
    #[inline(always)]
    pub fn try_count_block(&self, bytes: i64) -> bool {
        let total = self.sums.bytes.get().wrapping_add(bytes);
        let is_plain = total < self.slow_path_at_bytes.get();
        if is_plain {
            self.sums.bytes.set(total);
            self.sums.blocks.add(1);
        }
        is_plain
    }

    /// Counts a free, or returns false if it would have to be published.
    #[inline(always)]
    pub fn try_count_free(&self, bytes: i64) -> bool {
        let delta = self.delta.get().wrapping_sub(bytes);
        let is_plain = delta >= self.floor.get();
        if is_plain {
            self.delta.set(delta);
            self.sums.frees.add(1);
        }
        is_plain
    }

    pub fn error_bound(&self) -> ErrorBound {
        error_bound(true, self.attachments_seen.get() != ATTACHMENTS.get())
    }

    /// The unpublished bytes, and their maximum since the last publish.
    pub fn unpublished(&self) -> (i64, i64) {
        (self.delta.get(), self.high.get())
    }

    /// Called when a thread takes over these counters. Its first change is published at once.
    pub fn begin(&self) {
        self.attachments_seen.set(ATTACHMENTS.get());
        self.tighten();
    }

    /// Makes the thread publish soon, and so recompute its limits. Any thread may call this.
    pub fn tighten(&self) {
        self.ceiling.set(0);
        self.floor.set(0);
    }

    #[cold]
    #[inline(never)]
    pub fn publish(&self) {
        let error_bound = self.error_bound();
        self.attachments_seen.set(ATTACHMENTS.get());
        // The count is cleared first, so that a reader may miss it but never counts it twice.
        let heap = self.domain();
        let (delta, earlier_high) = (self.delta.take(), self.high.take());
        let level = heap.apply(Change { delta, earlier_high, error_bound });
        let drift = config::peek().map_or(0, |config| config.drift_bytes);
        let below_next_epoch = heap.next_epoch_bytes.get().saturating_sub(level).saturating_sub(1);
        self.ceiling.set(drift.min(below_next_epoch).min(heap.budget.room_above(level)).max(0));
        self.floor.set(-drift.min(heap.budget.room_below(level)).max(0));
    }

    #[inline]
    pub fn publish_if_changed(&self) {
        if self.unpublished() != (0, 0) {
            self.publish();
        }
    }
}
