//! The sizes of a domain's blocks.

use crate::report::{SizeBucket, Sizes};
use crate::sync::{Count, clamp_to_u64};

const BUCKETS: usize = 65;

/// Bucket `n` counts the sizes that need `n` bits. Has one writer at a time.
pub struct Histogram([Count; BUCKETS]);

impl Default for Histogram {
    fn default() -> Self {
        Self::new()
    }
}

impl Histogram {
    pub const fn new() -> Self {
        Self([const { Count::new(0) }; BUCKETS])
    }

    /// `size` is below 2^63.
    #[inline(always)]
    pub fn count(&self, size: u64) {
        // The top bit of this is one place higher, or bit 0 if there is none.
        self.0[(size << 1 | 1).ilog2() as usize].add(1);
    }

    /// Adds `other`, or subtracts it if `sign` is -1.
    pub fn add(&self, other: &Self, sign: i64) {
        for (count, other) in self.0.iter().zip(&other.0) {
            count.add(other.get() * sign);
        }
    }

    /// `None` if nothing was counted.
    pub fn to_report(&self, extremes: &Extremes, total_bytes: u64) -> Option<Sizes> {
        let buckets =
            self.0.iter().zip(0..).filter(|(count, _)| count.get() > 0).map(|(count, bits)| {
                let to_bytes = u64::MAX.checked_shr(u64::BITS - bits).unwrap_or(0);
                let blocks = clamp_to_u64(count.get());
                SizeBucket { from_bytes: to_bytes - to_bytes / 2, to_bytes, blocks }
            });
        let (least_bytes, greatest_bytes) = extremes.get()?;
        // The pieces of a mapping count as blocks of the domain, but not here.
        let histogram: Vec<_> = buckets.collect();
        let mean = total_bytes.checked_div(histogram.iter().map(|it| it.blocks).sum())?;
        // Other threads may be counting while these are read.
        let mean_bytes = mean.clamp(least_bytes, greatest_bytes);
        Some(Sizes { least_bytes, greatest_bytes, mean_bytes, histogram })
    }
}

/// A minimum and maximum shared between threads. Written only on a new minimum or maximum.
pub struct Extremes {
    least: Count,
    greatest: Count,
}

impl Default for Extremes {
    fn default() -> Self {
        Self::new()
    }
}

impl Extremes {
    pub const fn new() -> Self {
        Self { least: Count::new(i64::MAX), greatest: Count::new(-1) }
    }

    #[inline(always)]
    pub fn include(&self, value: u64) {
        self.least.lower(value as i64);
        self.greatest.raise(value as i64);
    }

    pub fn get(&self) -> Option<(u64, u64)> {
        let (least, greatest) = (self.least.get(), self.greatest.get());
        (least <= greatest).then_some((clamp_to_u64(least), clamp_to_u64(greatest)))
    }

    pub fn clear(&self) {
        self.least.set(i64::MAX);
        self.greatest.set(-1);
    }
}
