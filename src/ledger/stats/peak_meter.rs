//! Live bytes and their peak, with a bound on the peak's error.
//!
//! Threads publish their counts in batches, so the shared value is off by at most the drift limit
//! per thread. A meter keeps the highest value seen, and upper and lower bounds on the true peak.
//! With one thread all three are equal.

use crate::report::Usage;
use crate::sync::{Count, clamp_to_u64};

/// Upper bound on how far unpublished counts put the true value from the published one.
#[derive(Clone, Copy, Default)]
pub struct ErrorBound {
    pub now: i64,
    /// The bound over the whole time since the publishing thread last published.
    pub earlier: i64,
}

/// What a thread did since it last published.
#[derive(Clone, Copy, Default)]
pub struct Change {
    pub delta: i64,
    /// The maximum that `delta` reached in that time. At least 0.
    pub earlier_high: i64,
    pub error_bound: ErrorBound,
}

impl Change {
    /// A change with no error bound, for a meter that has no unpublished counts.
    pub fn exact(delta: i64) -> Self {
        Self { delta, ..Self::default() }
    }
}

/// A meter's values as a result of a change.
#[derive(Clone, Copy)]
pub struct Levels {
    pub after: i64,
    /// The maximum during the change, excluding the starting value.
    pub high: i64,
}

#[derive(Default)]
pub struct PeakMeter {
    current: Count,
    peak: Count,
    peak_at_most: Count,
    peak_at_least: Count,
}

impl PeakMeter {
    pub const fn new() -> Self {
        let [current, peak, peak_at_most, peak_at_least] = [const { Count::new(0) }; 4];
        Self { current, peak, peak_at_most, peak_at_least }
    }

    pub fn published(&self) -> i64 {
        self.current.get()
    }

    #[inline]
    pub fn apply(&self, change: Change) -> Levels {
        let before = self.current.add_shared(change.delta);
        let (earlier, after) =
            (before.wrapping_add(change.earlier_high), before.wrapping_add(change.delta));
        self.observe(earlier, change.error_bound.earlier);
        self.observe(after, change.error_bound.now);
        Levels { after, high: if change.earlier_high > 0 { earlier.max(after) } else { after } }
    }

    /// Notes that the true value was within `error_bound` of `level`.
    #[inline]
    fn observe(&self, level: i64, error_bound: i64) {
        self.peak_at_most.raise(level.saturating_add(error_bound));
        self.peak.raise(level);
        self.peak_at_least.raise(level.saturating_sub(error_bound));
    }

    /// Reads the meter with `unpublished` added. That is applied to a copy, since its threads will
    /// publish it themselves and it would be counted twice.
    pub fn read(&self, unpublished: Change) -> Usage {
        let copy = |count: &Count| Count::new(count.get());
        let Self { current, peak, peak_at_most, peak_at_least } = self;
        let (current, peak) = (copy(current), copy(peak));
        let [peak_at_most, peak_at_least] = [peak_at_most, peak_at_least].map(copy);
        let whole = Self { current, peak, peak_at_most, peak_at_least };
        whole.apply(unpublished);
        whole.usage()
    }

    fn usage(&self) -> Usage {
        let (current, peak) = (self.published(), self.peak.get());
        let above = self.peak_at_most.get().wrapping_sub(peak);
        let error = above.max(peak.wrapping_sub(self.peak_at_least.get()));
        let [current_bytes, peak_bytes, peak_error_bytes] =
            [current, peak, error].map(clamp_to_u64);
        Usage { current_bytes, peak_bytes, peak_error_bytes }
    }

    pub fn reset_peak(&self, unpublished: Change) {
        [&self.peak, &self.peak_at_most, &self.peak_at_least]
            .into_iter()
            .for_each(|count| count.set(0));
        self.observe(self.published().wrapping_add(unpublished.delta), unpublished.error_bound.now);
    }
}
