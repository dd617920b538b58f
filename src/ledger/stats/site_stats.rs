//! Per-site statistics, both shared and per-thread.
//!
//! Usage at the peak is saved lazily: a new peak only starts a new epoch, and each `SiteStats`
//! saves its live counts the first time that it changes in that epoch. The high half of an epoch counts steps.

use super::changed_sites;
use crate::internal::zeroable;
use crate::report::SHORT_LIFE_MS;
use crate::sync::{Count, clamp_to_u64, rarely};

/// The bytes and blocks that a record represents: itself, or a scaled estimate if sampled.
#[derive(Clone, Copy, Default)]
pub struct Weight {
    pub bytes: i64,
    pub blocks: i64,
}

impl Weight {
    /// In `sampled` mode, heap block counts are fixed-point with this denominator.
    const BLOCK_PARTS: i64 = 256;

    /// Converts a sum of `blocks` to a whole number of blocks.
    pub fn count_of(blocks: i64, sampled: bool) -> u64 {
        clamp_to_u64(if sampled {
            (blocks + Self::BLOCK_PARTS / 2) / Self::BLOCK_PARTS
        } else {
            blocks
        })
    }

    #[inline(always)]
    pub fn whole(size: u64) -> Self {
        Self { bytes: size as i64, blocks: 1 }
    }

    /// A block of `size` is sampled with probability `1 - exp(-size / period)`.
    pub fn sampled(size: u64, period: u64) -> Self {
        let blocks = -1.0 / (-(size.max(1) as f64) / period as f64).exp_m1();
        Self {
            bytes: (blocks * size as f64).round() as i64,
            blocks: (blocks * Self::BLOCK_PARTS as f64).round() as i64,
        }
    }
}

zeroable! {
    /// Has one writer at a time.
    #[derive(Default)]
    #[repr(C)]
    pub struct SiteStats {
        /// Its site in bits 0-31. A thread's own stats keep more above that.
        pub key: Count,
        epoch: Count,
        live_bytes: Count,
        live_blocks: Count,
        total_bytes: Count,
        total_blocks: Count,
        freed_blocks: Count,
        /// Freed blocks that outlived `SHORT_LIFE_MS`; then the summed lifetime of all freed
        /// blocks.
        long_lived_blocks: Count,
        lifetime_ms: Count,
        /// The live bytes and blocks when `epoch` began.
        saved_bytes: Count,
        saved_blocks: Count,
        /// Blocks that were made by resizing another; then those that were resized, and their bytes.
        reallocs: Count,
        resized_blocks: Count,
        resized_bytes: Count,
    }
}

/// A snapshot of a [`SiteStats`], as of one epoch.
#[derive(Clone, Copy, Default)]
pub struct SiteTotals {
    pub live: Weight,
    pub at_peak: Weight,
    pub total: Weight,
    pub freed_blocks: i64,
    pub long_lived_blocks: i64,
    pub lifetime_ms: i64,
    pub reallocs: i64,
    pub resized: Weight,
}

impl SiteTotals {
    pub fn add(&mut self, other: &Self) {
        let sum = SiteStats::default();
        sum.absorb(0, *self);
        sum.absorb(0, *other);
        *self = sum.read(0);
    }
}

/// What a step adds to an epoch.
pub const STEP: i64 = 1 << 32;

impl SiteStats {
    /// Whether it has changed since the peak that began `epoch`.
    #[inline(always)]
    fn is_of(&self, epoch: i64) -> bool {
        self.epoch.get() as u32 == epoch as u32
    }

    #[inline(always)]
    fn enter(&self, epoch: i64) {
        if self.epoch.get() != epoch {
            rarely();
            if !self.is_of(epoch) {
                self.saved_bytes.set(self.live_bytes.get());
                self.saved_blocks.set(self.live_blocks.get());
            }
            changed_sites::mark(self.key.get() as usize);
            self.epoch.set(epoch);
        }
    }

    #[inline(always)]
    pub fn allocated(&self, epoch: i64, weight: Weight) {
        self.enter(epoch);
        self.live_bytes.add(weight.bytes);
        self.live_blocks.add(weight.blocks);
        self.total_bytes.add(weight.bytes);
        self.total_blocks.add(weight.blocks);
    }

    #[inline(always)]
    pub fn freed(&self, epoch: i64, weight: Weight, age_ms: u32) {
        self.enter(epoch);
        self.live_bytes.add(weight.bytes.wrapping_neg());
        self.live_blocks.add(weight.blocks.wrapping_neg());
        self.freed_blocks.add(weight.blocks);
        if age_ms != 0 {
            rarely();
            self.lifetime_ms.add(weight.blocks.wrapping_mul(age_ms.into()));
            self.long_lived_blocks.add(if age_ms > SHORT_LIFE_MS { weight.blocks } else { 0 });
        }
    }

    /// Notes that a block which has been counted as allocated was made by resizing another.
    #[inline(always)]
    pub fn reallocated(&self, weight: Weight) {
        self.reallocs.add(weight.blocks);
    }

    /// Notes that a block which has been counted as freed was resized.
    #[inline(always)]
    pub fn resized(&self, weight: Weight) {
        self.resized_blocks.add(weight.blocks);
        self.resized_bytes.add(weight.bytes);
    }

    #[inline]
    pub fn read(&self, epoch: i64) -> SiteTotals {
        let pair =
            |bytes: &Count, blocks: &Count| Weight { bytes: bytes.get(), blocks: blocks.get() };
        let live = pair(&self.live_bytes, &self.live_blocks);
        SiteTotals {
            live,
            at_peak: if self.is_of(epoch) {
                pair(&self.saved_bytes, &self.saved_blocks)
            } else {
                live
            },
            total: pair(&self.total_bytes, &self.total_blocks),
            freed_blocks: self.freed_blocks.get(),
            long_lived_blocks: self.long_lived_blocks.get(),
            lifetime_ms: self.lifetime_ms.get(),
            reallocs: self.reallocs.get(),
            resized: pair(&self.resized_bytes, &self.resized_blocks),
        }
    }

    #[inline]
    pub fn absorb(&self, epoch: i64, other: SiteTotals) {
        self.enter(epoch);
        self.live_bytes.add(other.live.bytes);
        self.live_blocks.add(other.live.blocks);
        self.saved_bytes.add(other.at_peak.bytes);
        self.saved_blocks.add(other.at_peak.blocks);
        self.add_totals(other, 1);
    }

    /// Adds `other`'s cumulative counters, or subtracts them if `sign` is -1.
    #[inline]
    pub fn add_totals(&self, other: SiteTotals, sign: i64) {
        self.total_bytes.add(other.total.bytes.wrapping_mul(sign));
        self.total_blocks.add(other.total.blocks.wrapping_mul(sign));
        self.freed_blocks.add(other.freed_blocks.wrapping_mul(sign));
        self.long_lived_blocks.add(other.long_lived_blocks.wrapping_mul(sign));
        self.lifetime_ms.add(other.lifetime_ms.wrapping_mul(sign));
        self.reallocs.add(other.reallocs.wrapping_mul(sign));
        self.resized_blocks.add(other.resized.blocks.wrapping_mul(sign));
        self.resized_bytes.add(other.resized.bytes.wrapping_mul(sign));
    }

    #[inline]
    pub fn clear(&self) {
        let live = [&self.live_bytes, &self.live_blocks, &self.saved_bytes, &self.saved_blocks];
        let Self { total_bytes, total_blocks, freed_blocks, long_lived_blocks, .. } = self;
        let totals =
            [total_bytes, total_blocks, freed_blocks, long_lived_blocks, &self.lifetime_ms];
        live.into_iter().for_each(|count| count.set(0));
        totals.into_iter().for_each(|count| count.set(0));
        [&self.reallocs, &self.resized_blocks, &self.resized_bytes]
            .into_iter()
            .for_each(|count| count.set(0));
    }
}
