//! The figures that a domain keeps beside its hook blocks.

use crate::ledger::ids::SiteId;
use crate::ledger::stats::histogram::{Extremes, Histogram};
use crate::report::{Failure, Fragmentation, Holder, Misuse, Segment, SegmentBlock};

/// Where a segment lies.
#[derive(Clone, Copy)]
pub struct SegmentPlace {
    /// Its key, unless an address was given.
    pub address: u64,
    pub size: u64,
}

/// An exact current value and its peak.
#[derive(Clone, Copy, Default)]
pub struct Gauge {
    pub current: u64,
    pub peak: u64,
}

impl Gauge {
    pub fn add(&mut self, delta: i64) {
        self.current = self.current.wrapping_add_signed(delta);
        self.peak = self.peak.max(self.current);
    }
}

#[derive(Clone, Copy, Default)]
pub struct ScopeUsage {
    pub live: Gauge,
    pub bytes: u64,
    pub blocks: u64,
    pub freed_bytes: u64,
    pub freed_blocks: u64,
}

/// A part of a report that the ledger makes ahead of it. Each row's site lies beside the row, since
/// only the finished report can number it.
#[derive(Clone)]
pub struct FailureRecord {
    pub figures: Failure,
    pub site: SiteId,
    pub holders: Vec<(SiteId, Holder)>,
    pub layout: Option<PoolLayout>,
}

/// Its sites lie beside their rows, as in a [`FailureRecord`].
#[derive(Clone)]
pub struct PoolLayout {
    pub figures: Fragmentation,
    pub segments: Vec<(Segment, Vec<(SiteId, SegmentBlock)>)>,
}

/// The counters that a reset zeroes.
#[derive(Default)]
pub struct Totals {
    pub bytes: u64,
    pub blocks: u64,
    pub frees: u64,
    pub reallocs: u64,
    pub failures: u64,
    pub misuse: Misuse,
    pub sizes: Histogram,
    pub size_range: Extremes,
    pub first_failure: Option<FailureRecord>,
    pub(super) has_final_failure: bool,
    /// Whether that failure was captured, and nothing has been allocated since.
    pub(super) may_be_retried: bool,
}

impl Totals {
    /// For the first allocation after a captured failure. If it is as large, the program has recovered.
    #[cold]
    pub(super) fn settle_failure(&mut self, size: u64) {
        self.may_be_retried = false;
        self.first_failure.take_if(|failure| size >= failure.figures.size_bytes);
    }
}
