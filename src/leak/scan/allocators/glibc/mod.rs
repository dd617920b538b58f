//! What a scan needs to know of glibc's `malloc`, from 2.28 to 2.43.
//!
//! Its heaps hold the program's blocks, C's blocks and free space side by side. They are found from
//! the arenas, and their chunks are told apart by walking the headers.

pub(super) mod arenas;
mod caches;
pub(super) mod chunks;

use super::Survey;
use crate::internal::MmapVec;
use crate::leak::doubt::Doubt;
use crate::leak::scan::halt::Halt;
use crate::leak::scan::index::BlockIndex;
use crate::leak::scan::memory::mappings::Mappings;
use crate::leak::scan::memory::reader::{Reader, WORD};
use crate::sys;
use crate::sys::maps::Backing;
use arenas::Arena;
use chunks::{
    Chunk, ChunkWalk, Ending, FLAGS, HEADER_BYTES, IS_MMAPPED, PREVIOUS_IN_USE, is_whole_chunk,
};
use std::ops::Range;

/// A non-main heap is aligned to its maximum size: 64 MiB, or four huge pages.
const HEAP_ALIGNMENT_BITS: Range<u32> = 18..37;

pub struct Heaps {
    arenas: MmapVec<Arena>,
    pub ranges: MmapVec<Range<usize>>,
    chunks: MmapVec<Chunk>,
}

/// The `heap_info` at the start of a heap that is not the main arena's.
struct ThreadHeap {
    start: usize,
    arena: Arena,
    previous: usize,
    bytes: usize,
    mapped_bytes: usize,
}

impl Heaps {
    /// Walks every heap that the arenas lead to.
    pub fn find(
        reader: &mut Reader,
        blocks: &BlockIndex,
        mappings: &Mappings,
        survey: &mut Survey,
    ) -> Result<Self, Halt> {
        let arenas = arenas::find(reader, mappings)?;
        let mut heaps = Self { arenas, ranges: MmapVec::default(), chunks: MmapVec::default() };
        let Some(&main) = heaps.arenas.first() else { return Ok(heaps) };
        survey.owned.add(main.start..main.end)?;
        for index in 1..heaps.arenas.len() {
            for address in [heaps.arenas[index].top, heaps.arenas[index].start] {
                heaps.add_heap_at(reader, blocks, address, survey)?;
            }
        }
        if main.is_contiguous {
            heaps.add_main_heap(reader, blocks, mappings, survey)?;
        } else {
            heaps.add_scattered_main_heaps(reader, blocks, mappings, survey)?;
        }
        Ok(heaps)
    }

    fn add_range(&mut self, range: Range<usize>, survey: &mut Survey) -> Result<(), Halt> {
        self.ranges.push(range.clone()).ok_or(Halt::NoMemory)?;
        survey.owned.add(range)
    }

    /// The heap that `brk` grows ends with the top chunk.
    fn add_main_heap(
        &mut self,
        reader: &mut Reader,
        blocks: &BlockIndex,
        mappings: &Mappings,
        survey: &mut Survey,
    ) -> Result<(), Halt> {
        let Arena { top, system_bytes, is_locked, .. } = self.arenas[0];
        let top_bytes = reader.word(top + WORD, top + HEADER_BYTES).unwrap_or(0) & !FLAGS;
        let end = top.wrapping_add(top_bytes);
        let is_sound = mappings.at(top).is_some() && end > top && end - top <= system_bytes;
        // While a thread is moving the top chunk, its size and `system_bytes` can disagree.
        let heap = match mappings.at(top) {
            Some(mapping) if is_locked && !(is_sound && end.is_multiple_of(4096)) => {
                mapping.range.end.saturating_sub(system_bytes)..mapping.range.end
            }
            _ if is_sound => end.saturating_sub(system_bytes)..end,
            _ => return Ok(()),
        };
        let heap = heap.start.next_multiple_of(HEADER_BYTES)..heap.end;
        self.add_range(heap.clone(), survey)?;
        let may_be_changing = is_locked || !survey.is_still;
        ChunkWalk { reader, blocks, chunks: &mut self.chunks, survey, top, may_be_changing }
            .heap(heap, is_locked)
    }

    /// With huge pages, or once `brk` has failed, the main arena grows by `mmap` and keeps no list
    /// of the mappings. Each is found as a page-aligned run of chunks that ends properly.
    fn add_scattered_main_heaps(
        &mut self,
        reader: &mut Reader,
        blocks: &BlockIndex,
        mappings: &Mappings,
        survey: &mut Survey,
    ) -> Result<(), Halt> {
        let Arena { top, system_bytes, is_locked, .. } = self.arenas[0];
        let may_be_changing = is_locked || !survey.is_still;
        let (mut found_bytes, mut starts) = (0, MmapVec::default());
        let memory = mappings.iter().filter(|it| it.backing == Backing::Anonymous && it.writable);
        for mapping in memory.filter(|mapping| mapping.may_be_written) {
            starts.truncate(0);
            for gap in survey.owned.gaps_in(mapping.range.clone()) {
                reader.each_word(gap, 0, |address, word| {
                    let is_header =
                        address % 4096 == WORD && word % HEADER_BYTES == PREVIOUS_IN_USE;
                    if is_header && word <= system_bytes + FLAGS && !blocks.is_in_a_block(address) {
                        starts.push(address - WORD);
                    }
                })?;
            }
            for &start in starts.iter() {
                if survey.owned.range_at(start).is_some() {
                    continue;
                }
                let before =
                    (self.chunks.len(), survey.doubtful.len(), survey.doubts, survey.gone.len());
                let (chunks, recorded) = (&mut self.chunks, survey.recorded_chunks.len());
                let mut walk = ChunkWalk { reader, blocks, chunks, survey, top, may_be_changing };
                if let Ending::Whole(end) = walk.run(start..start.saturating_add(system_bytes))? {
                    found_bytes += end - start;
                    self.add_range(start..end, survey)?;
                    if is_locked {
                        survey.locked.push(start..end).ok_or(Halt::NoMemory)?;
                    }
                } else {
                    self.chunks.truncate(before.0);
                    survey.doubtful.truncate(before.1);
                    survey.doubts = before.2;
                    survey.gone.truncate(before.3);
                    survey.recorded_chunks.truncate(recorded);
                }
            }
        }
        if found_bytes + sys::page_bytes() < system_bytes {
            survey.doubts.add(Doubt::UnknownAllocator);
        }
        Ok(())
    }

    fn thread_heap_at(&self, reader: &mut Reader, address: usize) -> Option<ThreadHeap> {
        HEAP_ALIGNMENT_BITS.rev().find_map(|bits| {
            let start = address >> bits << bits;
            let mut field = |index: usize| reader.word(start + index * WORD, start + 4 * WORD);
            let owner = field(0)?;
            let arena = *self.arenas.iter().skip(1).find(|arena| arena.start == owner)?;
            let (previous, bytes, mapped_bytes) = (field(1)?, field(2)?, field(3)?);
            (address - start < bytes && bytes <= mapped_bytes && mapped_bytes <= 1 << bits)
                .then_some(ThreadHeap { start, arena, previous, bytes, mapped_bytes })
        })
    }

    /// Whether a block that lies in no known heap is glibc's all the same.
    pub fn accounts_for(
        &mut self,
        reader: &mut Reader,
        blocks: &BlockIndex,
        block: Range<usize>,
        survey: &mut Survey,
    ) -> Result<bool, Halt> {
        /// glibc gives no smaller block a mapping of its own, unless it is told to.
        const MIN_MAPPED_BYTES: usize = 100 << 10;
        if is_mapped_alone(reader, block.clone())
            || self.add_heap_at(reader, blocks, block.start, survey)?
        {
            return Ok(true);
        }
        // The block's mapping, or the end of its heap, was given back, and other memory lies there.
        let is_in_trimmed_heap =
            reader.word(block.start & !(WORD - 1), block.start + WORD).is_none();
        let is_gone = survey.is_still
            && !self.ranges.is_empty()
            && !survey.doubts.has(Doubt::UnknownAllocator)
            && is_whole_chunk(blocks.nodes[blocks.rank(block.start) - 1])
            && (block.len() >= MIN_MAPPED_BYTES || is_in_trimmed_heap);
        if is_gone {
            survey.gone.push(block.start).ok_or(Halt::NoMemory)?;
        }
        Ok(is_gone)
    }

    /// Walks the non-main heap containing `address`, and its arena's earlier heaps. False if it
    /// finds no new one.
    fn add_heap_at(
        &mut self,
        reader: &mut Reader,
        blocks: &BlockIndex,
        address: usize,
        survey: &mut Survey,
    ) -> Result<bool, Halt> {
        let (mut next, mut found) = (address, false);
        while self.arenas.len() > 1
            && survey.owned.range_at(next).is_none()
            && let Some(heap) = self.thread_heap_at(reader, next)
        {
            let ThreadHeap { start, arena, .. } = heap;
            // An arena follows the header of its first heap.
            let header_end = start + arena.start % 4096;
            let first = if header_end == arena.start { arena.end } else { header_end };
            self.add_range(start..start + heap.mapped_bytes, survey)?;
            let (top, may_be_changing) = (arena.top, arena.is_locked || !survey.is_still);
            if !may_be_changing {
                // glibc keeps the pages mapped when it shrinks such a heap.
                let trimmed =
                    blocks.rank(start + heap.bytes)..blocks.rank(start + heap.mapped_bytes - 1);
                for node in blocks.nodes.get(trimmed).unwrap_or_default() {
                    survey.gone.push(node.start()).ok_or(Halt::NoMemory)?;
                }
            }
            ChunkWalk { reader, blocks, chunks: &mut self.chunks, survey, top, may_be_changing }
                .heap(first.next_multiple_of(HEADER_BYTES)..start + heap.bytes, arena.is_locked)?;
            (next, found) = (heap.previous, true);
        }
        Ok(found)
    }

    /// Call it after every heap has been walked: a tcache can hold chunks from any of them.
    pub fn add_c_blocks(
        &mut self,
        reader: &mut Reader,
        blocks: &BlockIndex,
        survey: &mut Survey,
    ) -> Result<(), Halt> {
        self.chunks.sort_unstable_by_key(|chunk| chunk.start);
        let gone = survey.is_still.then_some(&mut survey.gone);
        let lists = (gone, &mut survey.may_be_cached);
        caches::mark_cached(reader, &self.arenas, &mut self.chunks, blocks, lists)?;
        let mut in_use = self.chunks.iter().filter(|chunk| !chunk.is_cached);
        in_use.try_for_each(|chunk| survey.c_blocks.push(chunk.contents())).ok_or(Halt::NoMemory)
    }
}

/// Whether the block is in an mmapped chunk, which has a mapping to itself.
fn is_mapped_alone(reader: &mut Reader, block: Range<usize>) -> bool {
    /// Mappings may be rounded up to huge pages.
    const MAX_SPARE_BYTES: usize = 2 << 20;
    let own_header = block.start.wrapping_sub(HEADER_BYTES) & !(HEADER_BYTES - 1);
    // An inner allocator may have put a header of its own in front of the block.
    [own_header, own_header & !4095].into_iter().any(|chunk| {
        let mut word = |index: usize| reader.word(chunk + index * WORD, chunk + HEADER_BYTES);
        let (Some(offset), Some(header)) = (word(0), word(1)) else { return false };
        let (start, end) = (chunk.wrapping_sub(offset), chunk.wrapping_add(header & !FLAGS));
        header & FLAGS == IS_MMAPPED
            && start.is_multiple_of(4096)
            && start <= chunk
            && end.checked_sub(block.end - WORD).is_some_and(|spare| {
                chunk == own_header || spare <= MAX_SPARE_BYTES.min(block.len())
            })
    })
}
