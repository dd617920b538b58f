//! Telling from a series of readings whether it keeps growing.
//!
//! Two patterns count as growth. Monotonic: never falls and is still rising, even if ever more
//! rarely, like a doubling `Vec`. Noisy: the minimum rises in every quarter of the run, and ends
//! above the first quarter's maximum.

const BUCKETS: usize = 8;
/// With fewer readings than these, noise is too often mistaken for growth.
pub const MIN_READINGS: u64 = 5;
pub const MIN_NOISY_READINGS: u64 = 12;
const MIN_RISES: u64 = 3;

/// The readings, in bounded space.
#[derive(Clone, Default, PartialEq, Debug)]
pub struct History {
    /// The minimum and maximum reading in each bucket of consecutive steps.
    ranges: [(i64, i64); BUCKETS],
    /// How many readings it has.
    count: u64,
    pub first: i64,
    pub last: i64,
    pub fell: bool,
    rises: u64,
    last_rise: u64,
    longest_gap: u64,
    /// The last reading before the program went idle, and whether it was growing then.
    pub before_idle: i64,
    grew_before_idle: bool,
}

/// How a series has grown.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Trend {
    StillGrowing,
    /// It grew until the program went idle, and has kept most of that.
    GrewAndStayed,
}

/// How many readings share a bucket once there are `count`.
fn stretch(count: u64) -> u64 {
    count.div_ceil(BUCKETS as u64).next_power_of_two()
}

fn join(a: (i64, i64), b: (i64, i64)) -> (i64, i64) {
    (a.0.min(b.0), a.1.max(b.1))
}

impl History {
    /// Adds reading number `index`. Earlier readings that were not added are the same as the last, or 0.
    pub fn add(&mut self, index: u64, bytes: i64) {
        self.catch_up(index);
        self.add_next(bytes);
    }

    /// Repeats the last reading until there are `count`. Within one bucket, a repeat changes nothing more.
    pub fn catch_up(&mut self, count: u64) {
        while self.count < count {
            self.add_next(self.last);
            self.count = self.count.next_multiple_of(stretch(self.count)).min(count);
        }
    }

    fn add_next(&mut self, bytes: i64) {
        let index = self.count;
        self.count += 1;
        let stretch_now = stretch(index + 1);
        if stretch_now > stretch(index) {
            let old = self.ranges;
            self.ranges =
                std::array::from_fn(|at| join(old[2 * at % BUCKETS], old[(2 * at + 1) % BUCKETS]));
        }
        let range = &mut self.ranges[(index / stretch_now) as usize];
        *range = if index.is_multiple_of(stretch_now) {
            (bytes, bytes)
        } else {
            join(*range, (bytes, bytes))
        };
        if index == 0 {
            self.first = bytes;
        } else if bytes > self.last {
            self.longest_gap =
                self.longest_gap.max(if self.rises > 0 { index - self.last_rise } else { 1 });
            (self.rises, self.last_rise) = (self.rises + 1, index);
        }
        self.fell |= bytes < self.last;
        self.last = bytes;
    }

    /// Notes that the program has been idle since the last of the `count` readings so far.
    pub fn begin_idle(&mut self, count: u64) {
        self.catch_up(count);
        (self.before_idle, self.grew_before_idle) = (self.last, self.is_growing(count));
    }

    pub fn trend(&self, count: u64, is_idle: bool) -> Option<Trend> {
        match self.grew_before_idle.then_some(self.before_idle) {
            Some(level) if is_idle && self.last > level && self.is_growing(count) => {
                Some(Trend::StillGrowing)
            }
            Some(level) if is_idle && self.last - self.first > (level - self.first) / 2 => {
                Some(Trend::GrewAndStayed)
            }
            _ => self.is_growing(count).then_some(Trend::StillGrowing),
        }
    }

    fn is_growing(&self, count: u64) -> bool {
        let still_rising = count.saturating_sub(1 + self.last_rise) <= 2 * self.longest_gap;
        let steadily =
            count >= MIN_READINGS && !self.fell && self.rises >= MIN_RISES && still_rising;
        self.last > self.first
            && (steadily || count >= MIN_NOISY_READINGS && self.floor_rises(count))
    }

    fn floor_rises(&self, count: u64) -> bool {
        let used = count.div_ceil(stretch(count)) as usize;
        let quarter = |n: usize| {
            self.ranges[n * used / 4..(n + 1) * used / 4]
                .iter()
                .copied()
                .reduce(join)
                .unwrap_or_default()
        };
        (0..3).all(|n| quarter(n).0 < quarter(n + 1).0) && quarter(3).0 > quarter(0).1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grows(count: u64, reading: impl Fn(u64) -> u64) -> bool {
        let mut history = History::default();
        (0..count).for_each(|index| history.add(index, reading(index) as i64));
        history.is_growing(count)
    }

    fn noise(index: u64) -> u64 {
        crate::hash::mix(index) % 1000
    }

    #[test]
    fn growth_is_found_at_any_length_of_run() {
        for count in 16..300 {
            assert!(grows(count, |n| 100 * n), "steady, {count}");
            assert!(grows(count, |n| (n + 1).next_power_of_two()), "doubling, {count}");
            assert!(grows(count, |n| n / 4), "every fourth step, {count}");
            assert!(grows(count, |n| 500 * n + noise(n)), "noisy, {count}");
        }
    }

    #[test]
    fn readings_that_repeat_need_not_be_added() {
        for seed in 0..200 {
            let (mut every, mut sparse, mut bytes) = (History::default(), History::default(), 0);
            for index in 0..seed * 3 {
                if noise(seed << 20 | index) < 30 {
                    bytes = noise(index + seed) as i64;
                    sparse.add(index, bytes);
                }
                every.add(index, bytes);
            }
            sparse.catch_up(seed * 3);
            assert_eq!(sparse, every);
        }
    }

    #[test]
    fn growth_outlasts_the_load_only_if_it_is_kept() {
        let after_idling_at = |level| {
            let mut history = History::default();
            (0..20).for_each(|index| history.add(index, 100 * index as i64));
            history.begin_idle(20);
            (20..90).for_each(|index| history.add(index, level));
            [true, false].map(|is_idle| history.trend(90, is_idle))
        };
        assert_eq!(after_idling_at(1900), [Some(Trend::GrewAndStayed), None]);
        assert_eq!(after_idling_at(100), [None, None]);
    }

    #[test]
    fn a_steady_working_set_is_not_growth() {
        for count in 16..300 {
            assert!(!grows(count, |_| 100), "flat, {count}");
            assert!(!grows(count, |n| n.min(count / 3)), "fills and stays, {count}");
            assert!(!grows(count, |n| n % 5), "sawtooth, {count}");
            assert!(!grows(count, |n| noise(n + count)), "noise, {count}");
            assert!(!grows(count, |n| u64::from(n > count / 2)), "one rise, {count}");
        }
    }
}
