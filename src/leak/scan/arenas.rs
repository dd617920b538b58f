//! What a scan needs to know of mimalloc and jemalloc.
//!
//! Both map their arenas without reserving swap. Outside the tracked blocks, an arena holds only
//! freed memory and bookkeeping, which points at blocks whether they are lost or not.

use super::graph::Graph;
use super::reader::{Reader, WORD};
use crate::ledger::config::{self, Inner};
use crate::ledger::{thread, totals};
use crate::sys::{self, maps::Mapping};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

/// Only if all that is live in them has a record: C has an allocator of its own, and no block is
/// between records. Mappings are marked as unreserved only if this holds.
pub fn can_be_skipped() -> bool {
    config::get().shim == Some(Inner::Other)
        && sys::malloc_is_glibcs()
        && totals::UNRECORDED_BYTES.get() == 0
        && !thread::all().any(|thread| thread.reallocating.load(Relaxed))
}

pub fn is_arena(graph: &Graph, range: &Range<usize>, mapping: &Mapping) -> bool {
    mapping.unreserved
        && graph.rank(range.end.wrapping_sub(1)) > graph.rank(range.start.wrapping_sub(1))
}

/// jemalloc may keep its records of extents in a mapping of their own. Each is aligned, and has
/// some flags, then the extent's address, then its size.
pub fn may_be_extent_address(source: usize) -> bool {
    source % 64 == WORD
}

pub fn is_extent_record(reader: &mut Reader, source: usize, block_bytes: usize) -> bool {
    /// A slab of small blocks, or the padding of a large one.
    const MOST_SPARE_BYTES: usize = 128 << 10;
    let size = reader.word(source + WORD, source + 2 * WORD).map_or(0, |word| word & !0xfff);
    (block_bytes..=block_bytes + block_bytes / 4 + MOST_SPARE_BYTES).contains(&size)
}

/// jemalloc's thread-locals cache addresses rounded down to a whole GiB, which fall in large blocks.
pub fn is_tree_key(address: usize, block: &Range<usize>) -> bool {
    address.is_multiple_of(1 << 30)
        && address != block.start
        && address != block.end
        && config::get().shim == Some(Inner::Other)
}
