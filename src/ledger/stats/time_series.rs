//! One domain's use over time, in bounded space.
//!
//! Time is cut into equal intervals, and each interval with a change gets a point. When the points
//! run out, the interval doubles and neighbours merge, keeping their minimum and maximum.

use crate::internal;
use crate::report::{self, Point};

const MAX_POINTS: usize = 512;
/// Intervals start at about a microsecond.
const FIRST_SHIFT: u32 = 10;

pub struct TimeSeries {
    points: Vec<Point>,
    /// An interval is `1 << shift` nanoseconds long.
    shift: u32,
    since_ns: u64,
    moments: Moments,
}

/// The running mean and variance of a step function, weighted by time.
#[derive(Clone, Copy)]
struct Moments {
    level: u64,
    at_ns: u64,
    mean: f64,
    squares: f64,
    least: u64,
    greatest: u64,
}

impl Moments {
    fn advance(&mut self, since_ns: u64, now_ns: u64) {
        if now_ns > self.at_ns {
            let (weight, level) = ((now_ns - self.at_ns) as f64, self.level as f64);
            let distance = level - self.mean;
            self.mean += distance * weight / (now_ns - since_ns) as f64;
            self.squares += weight * distance * (level - self.mean);
            self.at_ns = now_ns;
        }
    }
}

impl TimeSeries {
    pub const fn new(now_ns: u64, level: u64) -> Self {
        let (mean, least, greatest) = (level as f64, level, level);
        let moments = Moments { level, at_ns: now_ns, mean, squares: 0.0, least, greatest };
        Self { points: Vec::new(), shift: FIRST_SHIFT, since_ns: now_ns, moments }
    }

    /// Records that use is now `level`, having been as high as `high` since the last call.
    pub fn record(&mut self, now_ns: u64, level: u64, high: u64) {
        let moments = &mut self.moments;
        moments.advance(self.since_ns, now_ns);
        (moments.level, moments.least, moments.greatest) =
            (level, moments.least.min(level), moments.greatest.max(high));
        let at = moments.at_ns;
        let (least_bytes, greatest_bytes, last_bytes) = (level, high, level);
        let point = Point { start_ns: at, end_ns: at, least_bytes, greatest_bytes, last_bytes };
        while self.points.len() == MAX_POINTS {
            self.shift += 1;
            let shift = self.shift;
            self.points.dedup_by(|later, earlier| {
                let same = earlier.start_ns >> shift == later.start_ns >> shift;
                if same {
                    absorb(earlier, later);
                }
                same
            });
        }
        let is_new =
            self.points.last().is_none_or(|last| last.start_ns >> self.shift != at >> self.shift);
        if is_new && internal::reserve(&mut self.points, 1) {
            self.points.push(point);
        } else if let Some(last) = self.points.last_mut() {
            absorb(last, &point);
        }
    }

    pub fn to_report(&self, now_ns: u64) -> report::Series {
        let mut moments = self.moments;
        moments.advance(self.since_ns, now_ns);
        report::Series {
            mean_bytes: moments.mean,
            variance_bytes_squared: (moments.squares
                / (moments.at_ns - self.since_ns).max(1) as f64)
                .max(0.0),
            least_bytes: moments.least,
            greatest_bytes: moments.greatest,
            points: self.points.clone(),
            ..report::Series::default()
        }
    }
}

fn absorb(earlier: &mut Point, later: &Point) {
    earlier.least_bytes = earlier.least_bytes.min(later.least_bytes);
    earlier.greatest_bytes = earlier.greatest_bytes.max(later.greatest_bytes);
    (earlier.end_ns, earlier.last_bytes) = (later.end_ns, later.last_bytes);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mean_and_variance_are_weighted_by_time() {
        // 0 for a quarter of the time and 400 for the rest: mean 300, variance 30,000.
        let mut series = TimeSeries::new(1000, 0);
        series.record(2000, 400, 400);
        let report = series.to_report(5000);
        assert_eq!((report.mean_bytes, report.variance_bytes_squared), (300.0, 30_000.0));
        assert_eq!((report.least_bytes, report.greatest_bytes), (0, 400));
    }

    #[test]
    fn a_spike_survives_any_amount_of_merging() {
        let mut series = TimeSeries::new(0, 0);
        for step in 0..1_000_000 {
            let level = if step == 123_456 { 1 << 30 } else { 100 + step % 7 };
            series.record(step * 5000, level, level);
        }
        let points = series.to_report(0).points;
        assert!((MAX_POINTS / 2..=MAX_POINTS).contains(&points.len()));
        let spikes: Vec<_> = points.iter().filter(|point| point.greatest_bytes > 106).collect();
        assert_eq!((spikes.len(), spikes[0].greatest_bytes), (1, 1 << 30));
        assert!((spikes[0].start_ns..=spikes[0].end_ns).contains(&(123_456 * 5000)));
    }
}
