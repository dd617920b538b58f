//! Figures for domains, pools and kinds of memory.

use super::Key;
use serde::de::value::StrDeserializer;
use serde::{Deserialize, Serialize};
use std::fmt;

/// What sort of memory a domain holds.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Kind {
    /// Ordinary host memory. The heap is of this kind.
    #[default]
    Host,
    /// Memory on an accelerator.
    Device,
    /// Page-locked host memory that a device can reach.
    Pinned,
    /// Memory that migrates between host and device.
    Unified,
    /// A mapped file, or device memory mapped into the host.
    Mapped,
    /// Memory shared between processes.
    Shared,
    /// None of these. A kind that this release does not know reads as this.
    #[serde(other)]
    Other,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// How full a domain's budget is.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Level {
    /// Under the first threshold, 50% by default.
    #[default]
    Low,
    /// From 50% by default.
    Medium,
    /// From 75% by default.
    High,
    /// From 90% by default.
    Critical,
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl DomainFigures {
    /// Whether its peak and its timeline rest on sizes that a caller could only estimate.
    pub(crate) fn has_estimated_past(&self) -> bool {
        self.ever_estimated || self.estimated_bytes > 0
    }
}

fn known_level<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<Level>, D::Error> {
    let name = Option::<String>::deserialize(from)?;
    Ok(name.and_then(|name| Level::deserialize(StrDeserializer::<D::Error>::new(&name)).ok()))
}

rows! {
    /// Bytes in use now, and the most that were in use at once.
    #[derive(Copy, Eq, Hash)]
    pub struct Usage {
        /// Live bytes.
        pub current_bytes: u64,
        /// The most bytes live at once.
        pub peak_bytes: u64,
        /// The most by which the peak can be off, either way. 0 means exact.
        pub peak_error_bytes: u64,
    }

    /// Simultaneous use of all domains of one kind.
    pub struct KindUsage {
        /// The kind.
        pub kind: Kind,
        /// Live bytes.
        pub current_bytes: u64,
        /// The most bytes live at once.
        pub peak_bytes: u64,
        /// The most by which the peak can be off, either way.
        pub peak_error_bytes: u64,
    }

    /// The figures of one domain or pool. For a pool, `current_bytes` is what is in use.
    pub struct DomainFigures {
        /// `"heap"` for the shim, and `"parent/pool"` for a pool.
        pub name: String,
        /// Its kind.
        pub kind: Kind,
        /// The domain that a pool is inside.
        pub parent: Option<String>,
        /// Which device it is on.
        pub device_index: Option<u32>,
        /// False where its bytes are already counted elsewhere: a pool, or memory pinned in place.
        pub counts_in_total: bool,
        /// Whether it has only gauges, so that its live bytes and peak are the driver's readings.
        pub from_gauges: bool,
        /// Live bytes.
        pub current_bytes: u64,
        /// Live blocks.
        pub current_blocks: u64,
        /// The most bytes live at once.
        pub peak_bytes: u64,
        /// The most by which the peak can be off, either way. 0 means exact.
        pub peak_error_bytes: u64,
        /// Blocks live at the moment that the sites' `at_peak_bytes` describe.
        pub at_peak_blocks: Option<u64>,
        /// When the sites' `at_peak_bytes` were live.
        pub peak_at_ns: Option<u64>,
        /// Bytes ever allocated. A realloc adds its new size.
        pub total_bytes: u64,
        /// Blocks ever allocated. A realloc adds one.
        pub total_blocks: u64,
        /// Blocks freed.
        pub frees: u64,
        /// Blocks resized.
        pub reallocs: u64,
        /// Allocations that failed.
        pub failures: u64,
        /// The part of `current_bytes` whose size the caller could only estimate.
        pub estimated_bytes: u64,
        /// Whether any block so far was of estimated size, which makes the peak an estimate too.
        pub ever_estimated: bool,
        /// The part of `current_bytes` that is meant to stay until exit.
        pub permanent_bytes: u64,
        /// The part of `current_bytes` that its user has released but that cannot be reused yet.
        pub pending_bytes: u64,
        /// Bytes in a pool's segments.
        pub reserved_bytes: Option<u64>,
        /// The most bytes in a pool's segments at once.
        pub peak_reserved_bytes: Option<u64>,
        /// Bytes that a pool's users asked for, before rounding.
        pub requested_bytes: Option<u64>,
        /// The most bytes asked for at once.
        pub peak_requested_bytes: Option<u64>,
        /// The layout of a pool's free space, if its blocks have addresses.
        pub fragmentation: Option<Fragmentation>,
        /// What the driver last said.
        pub driver: Option<DriverFigures>,
        /// The state at the first failure that was not retried.
        pub first_failure: Option<Failure>,
        /// Counts of invalid hook calls.
        pub misuse: Misuse,
        /// The sizes of all blocks ever allocated. For the heap, known in `full` mode.
        pub sizes: Option<Sizes>,
        /// The budget, if one is set.
        pub budget_bytes: Option<u64>,
        /// How full the budget is. A level that this release does not know reads as `None`.
        #[serde(deserialize_with = "known_level")]
        pub pressure: Option<Level>,
    }

    /// Counts of invalid hook calls.
    pub struct Misuse {
        /// Frees, resizes and flags of a key that was not live: never allocated, or freed twice.
        pub unknown_frees: u64,
        /// Allocations whose key was still live. The old block was removed from the ledger.
        pub missed_frees: u64,
    }

    /// A driver's own figures for a domain.
    pub struct DriverFigures {
        /// Bytes in use.
        pub in_use_bytes: Option<u64>,
        /// The greatest `in_use_bytes` that it has given.
        pub peak_in_use_bytes: Option<u64>,
        /// Bytes that it holds, in use or not.
        pub reserved_bytes: Option<u64>,
        /// The size of the device.
        pub capacity_bytes: Option<u64>,
        /// Its `in_use_bytes` less the bytes tracked at that moment. Negative if more was tracked.
        pub unattributed_bytes: Option<i64>,
        /// When these figures were recorded.
        pub at_ns: u64,
    }

    /// The layout of the free space in a pool's segments.
    pub struct Fragmentation {
        /// Bytes inside segments that no block covers.
        pub free_bytes: u64,
        /// The largest contiguous free range, in bytes.
        pub largest_gap_bytes: u64,
        /// Bytes of segments that hold no block, and so could be given back.
        pub empty_segment_bytes: u64,
        /// How many segments there are.
        pub segment_count: u64,
        /// The segments with the most free bytes, most first.
        pub segments: Vec<Segment>,
    }

    /// One segment of a pool.
    pub struct Segment {
        /// Where it starts.
        pub address: Key,
        /// Its size.
        pub size_bytes: u64,
        /// Bytes of it that blocks cover.
        pub used_bytes: u64,
        /// Its longest free run.
        pub largest_gap_bytes: u64,
        /// How many blocks lie in it.
        pub block_count: u64,
        /// Its blocks, by offset. The list is truncated if there are many.
        pub blocks: Vec<SegmentBlock>,
    }

    /// A block inside a segment.
    pub struct SegmentBlock {
        /// From the start of the segment.
        pub offset_bytes: u64,
        /// Its size.
        pub size_bytes: u64,
        /// Where it was made: an index into the report's sites.
        pub site: Option<u32>,
    }

    /// A failed allocation, and its domain as it stood then.
    pub struct Failure {
        /// When it failed.
        pub at_ns: u64,
        /// What was asked for.
        pub size_bytes: u64,
        /// What it was for.
        pub label: Option<String>,
        /// Who asked: an index into the report's sites.
        pub site: Option<u32>,
        /// Bytes in use then.
        pub current_bytes: u64,
        /// The peak until then.
        pub peak_bytes: u64,
        /// Bytes released but not yet reusable then.
        pub pending_bytes: u64,
        /// Bytes in a pool's segments then. For a domain, those of its pools.
        pub reserved_bytes: Option<u64>,
        /// The part of `reserved_bytes` that was not in use.
        pub cached_bytes: Option<u64>,
        /// The layout of that free space.
        pub fragmentation: Option<Fragmentation>,
        /// What the driver had last said, of this domain or the one that it is inside.
        pub driver: Option<DriverFigures>,
        /// The rise in that domain's tracked bytes since the driver's `in_use_bytes` was recorded.
        pub tracked_since_driver_bytes: Option<i64>,
        /// The sites that held the most, most first. For a pool, those of its whole domain.
        pub holders: Vec<Holder>,
        /// Steps marked until then.
        pub steps: u64,
        /// Bytes in use at the last step mark before it.
        pub last_step_bytes: Option<u64>,
    }

    /// What one site held when an allocation failed.
    pub struct Holder {
        /// An index into the report's sites.
        pub site: u32,
        /// Its live bytes.
        pub bytes: u64,
        /// Its live blocks.
        pub blocks: u64,
        /// The label of the largest of them.
        pub label: Option<String>,
    }

    /// The sizes of a domain's blocks.
    pub struct Sizes {
        /// The smallest.
        pub least_bytes: u64,
        /// The mean, rounded down.
        pub mean_bytes: u64,
        /// The largest.
        pub greatest_bytes: u64,
        /// Counts by power of two, without the empty ones.
        pub histogram: Vec<SizeBucket>,
    }

    /// How many blocks had a size in a range.
    pub struct SizeBucket {
        /// The least size in the range.
        pub from_bytes: u64,
        /// The greatest size in the range.
        pub to_bytes: u64,
        /// The count.
        pub blocks: u64,
    }
}
