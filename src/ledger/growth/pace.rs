//! When the readings were taken, and whether the program was at work between them.

use super::history::Trend;
use crate::config;

/// An interval with fewer allocations than this share of a busy one's is idle.
const IDLE_SHARE: u64 = 50;
/// A program that allocates more often than this is at work, however much busier its start was.
const IDLE_GAP_NS: u64 = 1_000_000;

/// How far a series has got: the number of readings, and the time of the last.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub count: u64,
    pub at_ns: u64,
}

/// It covers the readings since the warm-up.
#[derive(Clone, Copy)]
pub struct Pace {
    pub first_ns: u64,
    pub last: Progress,
    /// Where the readings stood when the program went idle, if it still is.
    pub idle_since: Option<Progress>,
    /// Whether the readings are taken at intervals, since the program has marked no step.
    pub is_by_interval: bool,
    allocations: u64,
    /// A moving mean of the allocations in a busy interval.
    busy_allocations: u64,
}

impl Pace {
    pub const fn new() -> Self {
        let last = Progress { count: 0, at_ns: 0 };
        Self {
            first_ns: 0,
            last,
            idle_since: None,
            is_by_interval: false,
            allocations: 0,
            busy_allocations: 0,
        }
    }

    /// Counts a reading. `allocations` are all so far. Returns whether the program has just gone idle.
    pub fn advance(&mut self, now_ns: u64, allocations: u64) -> bool {
        let made =
            allocations.saturating_sub(std::mem::replace(&mut self.allocations, allocations));
        let was_busy = self.idle_since.is_none();
        let is_quiet = made.saturating_mul(IDLE_SHARE) < self.busy_allocations
            && made <= now_ns.saturating_sub(self.last.at_ns) / IDLE_GAP_NS;
        if self.last.count == 0 {
            self.first_ns = now_ns;
        } else if self.is_by_interval && is_quiet {
            self.idle_since.get_or_insert(self.last);
        } else {
            self.idle_since = None;
            self.busy_allocations = (3 * self.busy_allocations + made).div_ceil(4);
        }
        self.last = Progress { count: self.last.count + 1, at_ns: now_ns };
        was_busy && self.idle_since.is_some()
    }

    /// The time at which growth of this kind ended, if it has.
    pub fn until_ns(&self, trend: Trend) -> Option<u64> {
        if trend == Trend::GrewAndStayed { Some(self.idle_since?.at_ns) } else { None }
    }

    /// The steps that growth of this kind took. Intervals are counted by the clock, since a slow report
    /// makes the next reading late.
    pub fn steps(&self, trend: Trend) -> f64 {
        let end = match (trend, self.idle_since) {
            (Trend::GrewAndStayed, Some(end)) => end,
            _ => self.last,
        };
        let steps = if self.is_by_interval {
            (end.at_ns - self.first_ns) as f64 / config::get().reading_interval().as_nanos() as f64
        } else {
            end.count.saturating_sub(1) as f64
        };
        steps.max(1.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steady_work_after_a_heavy_start_is_not_idleness() {
        let is_idle_at = |per_second: u64| {
            let mut pace = Pace { is_by_interval: true, ..Pace::new() };
            for second in 0..20_u64 {
                let made = second.min(10) * 5_000_000 + second.saturating_sub(10) * per_second;
                pace.advance(second * 1_000_000_000, made);
            }
            pace.idle_since.is_some()
        };
        assert_eq!([0, 100, 50_000].map(is_idle_at), [true, true, false]);
    }
}
