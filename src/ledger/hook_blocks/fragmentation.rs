//! How a pool's free bytes are distributed over its segments.

use super::figures::PoolLayout;
use super::table::HookBlocks;
use crate::ledger::ids::SiteId;
use crate::order::OrderBy;
use crate::report::{Fragmentation, Key, Segment, SegmentBlock};

const MAX_SEGMENTS_LISTED: usize = 64;
const MAX_BLOCKS_LISTED: usize = 256;

impl HookBlocks {
    /// `None` if there is no segment, if segments or blocks overlap, or if a block is outside every
    /// segment. A key stands in for a missing address.
    pub fn fragmentation(&self) -> Option<PoolLayout> {
        if self.segments.is_empty() {
            return None;
        }
        let mut spans: Vec<_> =
            self.segments.values().map(|extent| (extent.address, extent.size)).collect();
        spans.sort_unstable();
        let sized = self.blocks.iter().filter(|(_, block)| block.size > 0);
        let placed = sized
            .map(|(id, block)| Some((block.address.or(id.key())?.get(), block.size, block.site)));
        let mut blocks = placed.collect::<Option<Vec<_>>>()?;
        blocks.sort_unstable();

        let (mut rest, mut previous_end) = (&blocks[..], 0);
        let (mut figures, mut segments) = (Fragmentation::default(), Vec::new());
        let free = |segment: &Segment| segment.size_bytes - segment.used_bytes;
        for (start, size) in spans {
            let (true, Some(end)) = (start >= previous_end, start.checked_add(size)) else {
                return None;
            };
            let (inside, later) = rest.split_at(rest.partition_point(|block| block.0 < end));
            let (segment, listed) = lay_out(start, size, inside)?;
            figures.free_bytes += free(&segment);
            figures.largest_gap_bytes = figures.largest_gap_bytes.max(segment.largest_gap_bytes);
            figures.empty_segment_bytes += if inside.is_empty() { size } else { 0 };
            figures.segment_count += 1;
            segments.push((segment, listed));
            (rest, previous_end) = (later, end);
        }
        segments.order_by(|(segment, _)| std::cmp::Reverse(free(segment)));
        segments.truncate(MAX_SEGMENTS_LISTED);
        rest.is_empty().then_some(PoolLayout { figures, segments })
    }
}

/// `blocks` are `(address, size, site)`, sorted by address.
fn lay_out(
    start: u64,
    size: u64,
    blocks: &[(u64, u64, SiteId)],
) -> Option<(Segment, Vec<(SiteId, SegmentBlock)>)> {
    let (address, block_count) = (Key::new(start), blocks.len() as u64);
    let mut segment = Segment { address, size_bytes: size, block_count, ..Segment::default() };
    let (mut free_from, mut listed) = (start, Vec::new());
    for &(address, size_bytes, site) in blocks {
        segment.largest_gap_bytes = segment.largest_gap_bytes.max(address.checked_sub(free_from)?);
        segment.used_bytes += size_bytes;
        free_from = address.checked_add(size_bytes)?;
        if listed.len() < MAX_BLOCKS_LISTED {
            listed.push((
                site,
                SegmentBlock { offset_bytes: address - start, size_bytes, site: None },
            ));
        }
    }
    segment.largest_gap_bytes =
        segment.largest_gap_bytes.max((start + size).checked_sub(free_from)?);
    Some((segment, listed))
}
