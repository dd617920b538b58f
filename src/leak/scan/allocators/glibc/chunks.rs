//! Walking a run of glibc's chunks, to find those that C code has in use, and the recorded blocks that
//! are no longer there.

use crate::internal::MmapVec;
use crate::leak::doubt::Doubt;
use crate::leak::estimates;
use crate::leak::scan::allocators::{Survey, is_plain_system};
use crate::leak::scan::halt::Halt;
use crate::leak::scan::index::BlockIndex;
use crate::leak::scan::index::nodes::{Node, NodeFlag};
use crate::leak::scan::memory::reader::{Reader, WORD};
use crate::sys;
use std::ops::Range;

/// `prev_size`, valid only if the previous chunk is free, then this chunk's size and flags.
pub const HEADER_BYTES: usize = 2 * WORD;
pub const FLAGS: usize = 7;
pub const PREVIOUS_IN_USE: usize = 1;
pub const IS_MMAPPED: usize = 2;

/// A chunk that is marked as in use, and that holds no tracked block.
#[derive(Clone, Copy)]
pub struct Chunk {
    /// Address of its contents, just past the header.
    pub start: usize,
    /// Size, including the header.
    pub bytes: usize,
    pub first_word: usize,
    /// Whether it has been freed into a fastbin or a tcache.
    pub is_cached: bool,
}

impl Chunk {
    /// The contents extend over the next chunk's `prev_size` word.
    pub fn contents(&self) -> Range<usize> {
        self.start..self.start + self.bytes - WORD
    }
}

pub struct ChunkWalk<'a> {
    pub reader: &'a mut Reader,
    pub blocks: &'a BlockIndex,
    pub chunks: &'a mut MmapVec<Chunk>,
    pub survey: &'a mut Survey,
    /// The arena's top chunk, at which a run ends.
    pub top: usize,
    /// Whether a thread may be in the middle of splitting or joining chunks.
    pub may_be_changing: bool,
}

/// Whether the block came straight from glibc, so that it is a chunk in use for as long as it lives.
pub fn is_whole_chunk(block: Node) -> bool {
    if block.is(NodeFlag::FromMalloc) { sys::malloc_is_systems() } else { is_plain_system() }
}

pub enum Ending {
    /// It ends properly, at this address.
    Whole(usize),
    /// The chunk at this address, or the one after it, is invalid.
    Broken(usize),
}

impl ChunkWalk<'_> {
    /// Walks from `range.start`, but not past `range.end`.
    pub fn run(&mut self, range: Range<usize>) -> Result<Ending, Halt> {
        let mut next_block = self.blocks.rank(range.start);
        let (mut at, mut previous) = (range.start, None::<(Chunk, Range<usize>)>);
        let mut last = at;
        while at < range.end
            && let Some(header) = self.reader.word(at + WORD, range.end)
        {
            let (bytes, room) = (header & !FLAGS, range.end - at);
            // An arena's older heaps end in fenceposts: two bare headers, or one of size 0.
            let is_fence = bytes == HEADER_BYTES || bytes == 0 && room == HEADER_BYTES;
            let is_sound = bytes >= 2 * HEADER_BYTES && bytes.is_multiple_of(HEADER_BYTES);
            if !(is_fence || is_sound && bytes <= room) || header & IS_MMAPPED != 0 {
                break;
            }
            if let Some((chunk, held)) = previous.take() {
                if header & PREVIOUS_IN_USE != 0 {
                    self.add_in_use(chunk, held)?;
                } else if !held.is_empty() && !self.add_gone(held, None)? {
                    break;
                }
            }
            if is_fence {
                let end = (at + 1).next_multiple_of(4096);
                let is_whole = end - at <= 4 * HEADER_BYTES && end <= range.end;
                return Ok(if is_whole { Ending::Whole(end) } else { Ending::Broken(last) });
            } else if at == self.top {
                let held = next_block..self.blocks.rank(at + bytes - 1).max(next_block);
                self.add_gone(held, None)?;
                return Ok(Ending::Whole(at + bytes));
            }
            let start = at + HEADER_BYTES;
            let mut chunk = Chunk { start, bytes, first_word: 0, is_cached: false };
            let first_block = next_block;
            while self.blocks.nodes.get(next_block).is_some_and(|it| it.start() < at + bytes + WORD)
            {
                next_block += 1;
            }
            if first_block == next_block {
                chunk.first_word = self.reader.word(start, range.end).unwrap_or(0);
            }
            (previous, last) = (Some((chunk, first_block..next_block)), at);
            at += bytes;
            self.reader.spend(0)?;
        }
        Ok(Ending::Broken(last))
    }

    /// `held` has the indices of the tracked blocks that start in the chunk.
    fn add_in_use(&mut self, chunk: Chunk, held: Range<usize>) -> Result<(), Halt> {
        let blocks = self.blocks;
        match &blocks.nodes[held.clone()] {
            [] => self.chunks.push(chunk).ok_or(Halt::NoMemory),
            &[block] if self.fills(block, chunk) => {
                let is_wanted = estimates::is_sampled() && !block.is(NodeFlag::FromMalloc);
                let mut wanted = is_wanted.then(|| chunk.contents()).into_iter();
                wanted.try_for_each(|it| self.survey.recorded_chunks.push(it)).ok_or(Halt::NoMemory)
            }
            _ if self.add_gone(held, Some(chunk))? => Ok(()),
            // An inner allocator has put a header of its own in front, or has carved the chunk up.
            [_] => self.survey.add_doubtful(chunk.contents(), Doubt::Unclear),
            _ => self.survey.add_doubtful(chunk.contents(), Doubt::UnknownAllocator),
        }
    }

    fn fills(&self, block: Node, chunk: Chunk) -> bool {
        block.start() == chunk.start
            && self.blocks.nodes.range_of(block).end <= chunk.contents().end
    }

    /// Notes that the `held` blocks are gone, but for one that fills the chunk `in_use`. False if they
    /// may be there all the same.
    fn add_gone(&mut self, held: Range<usize>, in_use: Option<Chunk>) -> Result<bool, Halt> {
        let held = &self.blocks.nodes[held];
        if self.may_be_changing || !held.iter().all(|&block| is_whole_chunk(block)) {
            return Ok(false);
        }
        for &block in held {
            if !in_use.is_some_and(|chunk| self.fills(block, chunk)) {
                self.survey.gone.push(block.start()).ok_or(Halt::NoMemory)?;
            }
        }
        Ok(true)
    }

    /// Walks a whole heap. After an invalid chunk, it resumes at the next tracked block.
    ///
    /// A thread stopped in `malloc` can leave an invalid chunk (`may_be_broken`), and another user
    /// of `sbrk` a gap. Any other invalid chunk means that the layout is unknown.
    pub fn heap(&mut self, heap: Range<usize>, may_be_broken: bool) -> Result<(), Halt> {
        let why = if may_be_broken { Doubt::Unclear } else { Doubt::UnknownAllocator };
        if may_be_broken {
            self.survey.locked.push(heap.clone()).ok_or(Halt::NoMemory)?;
        }
        let mut from = heap.start;
        while from < heap.end {
            let (unclear, why) = match self.run(from..heap.end)? {
                Ending::Whole(end) => (end, Doubt::Unclear),
                Ending::Broken(chunk) => (chunk, why),
            };
            let next_block = self.blocks.nodes.get(self.blocks.rank(unclear + HEADER_BYTES));
            let next_chunk =
                next_block.map(|block| (block.start() - HEADER_BYTES) & !(HEADER_BYTES - 1));
            from = next_chunk
                .map_or(heap.end, |chunk| chunk.max(unclear + HEADER_BYTES).min(heap.end));
            if unclear < from {
                self.survey.add_doubtful(unclear..from + WORD, why)?;
            }
        }
        Ok(())
    }
}
