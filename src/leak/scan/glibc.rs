//! What a scan needs to know of glibc's `malloc`.
//!
//! Its heaps hold the program's blocks, C's blocks and free space side by side. C's blocks are
//! roots. Free space is full of stale pointers, and is told from them by walking the chunk headers.
//! Whatever does not walk cleanly is left to be scanned whole, which can only hide a leak.

use super::Halt;
use super::graph::Graph;
use super::reader::{Reader, WORD};
use crate::own::DirectVec;
use std::ops::Range;

/// Threads' heaps start at multiples of this.
pub const HEAP_ALIGNMENT: usize = 64 << 20;
/// Looking for more would touch ever more pages of a vast reservation.
pub const MOST_HEAPS_IN_A_ROW: usize = 4096;
const HEADER_BYTES: usize = 2 * WORD;
/// glibc trims the top chunk before it grows past this.
const MOST_TOP_BYTES: usize = 128 << 20;
/// The size of `struct malloc_state`.
const ARENA_BYTES: usize = 2200;

/// If a thread's heap starts at `start`: where its chunks are, and where its memory ends.
pub fn thread_heap(
    reader: &mut Reader,
    start: usize,
    limit: usize,
) -> Option<(Range<usize>, usize)> {
    let mut field = |index: usize| reader.word(start + index * WORD, limit.min(start + 4 * WORD));
    let (arena, size, mapped) = (field(0)?, field(2)?, field(3)?);
    let header_bytes = arena % HEAP_ALIGNMENT;
    let is_heap = [32, 48].contains(&header_bytes)
        && size > 0
        && size % 4096 == 0
        && size <= mapped
        && mapped <= HEAP_ALIGNMENT;
    let first = start + header_bytes + if arena == start + header_bytes { ARENA_BYTES } else { 0 };
    (is_heap && start + mapped <= limit)
        .then(|| (first.next_multiple_of(HEADER_BYTES)..start + size, start + mapped))
}

/// Adds the chunks in use that hold no tracked block to `foreign`. False, with nothing added,
/// unless `chunks` is a whole run of chunks.
pub fn find_foreign_chunks(
    reader: &mut Reader,
    graph: &Graph,
    chunks: Range<usize>,
    foreign: &mut DirectVec<Range<usize>>,
) -> Result<bool, Halt> {
    const PREVIOUS_IN_USE: usize = 1;
    let (known, mut next_block) = (foreign.len(), graph.rank(chunks.start));
    let (mut chunk, mut previous) = (chunks.start, None);
    while let Some(header) = reader.word(chunk + WORD, chunks.end) {
        if let Some(contents) = previous.take().filter(|_| header & PREVIOUS_IN_USE != 0) {
            foreign.push(contents).ok_or(Halt::NoMemory)?;
        }
        let (size, room) = (header & !7, chunks.end - chunk);
        // The last chunk is the free top one, or a header that marks the end.
        if size == room || size == 0 && room == HEADER_BYTES {
            return Ok(true);
        } else if size == 0 || size % HEADER_BYTES != 0 || size > room {
            break;
        }
        // A chunk's contents run on over the first word of the next one's header.
        let contents = chunk + HEADER_BYTES..chunk + size + WORD;
        let first_block = next_block;
        while graph.nodes.get(next_block).is_some_and(|node| node.start < contents.end) {
            next_block += 1;
        }
        // An inner allocator may carve a chunk up, or put a header of its own in front.
        let is_tracked =
            next_block == first_block + 1 && graph.nodes[first_block].start == contents.start;
        previous = (!is_tracked).then_some(contents);
        chunk += size;
        reader.spend(0)?;
    }
    foreign.truncate(known);
    Ok(false)
}

/// Whether `address`, at the end of `block`, could be the header of the chunk after it.
pub fn may_be_next_header(block: Range<usize>, address: usize) -> bool {
    address >= block.start + HEADER_BYTES && address + WORD >= block.end
}

/// Whether the word at `address` is the main arena's `last_remainder`, which goes on pointing to a
/// chunk that has long been merged. It follows the pointer to the top chunk, which ends at the break.
pub fn is_last_remainder(
    reader: &mut Reader,
    graph: &Graph,
    address: usize,
    mapping: Range<usize>,
    heap_end: usize,
) -> bool {
    let may_be_top = |&top: &usize| {
        heap_end.checked_sub(top).is_some_and(|bytes| (1..MOST_TOP_BYTES).contains(&bytes))
            && top.is_multiple_of(HEADER_BYTES)
            && !graph.is_in_a_block(top + WORD)
    };
    reader.word(address - WORD, mapping.end).filter(may_be_top).is_some_and(|top| {
        reader.word(top + WORD, top + HEADER_BYTES).is_some_and(|size| size & !7 == heap_end - top)
            && is_in_arena(reader, address, mapping)
    })
}

/// Whether `address` is in an arena, whose pointers to chunk headers are not the program's. An
/// arena is known by its empty bins: pairs of words that point just before themselves.
pub fn is_in_arena(reader: &mut Reader, address: usize, mapping: Range<usize>) -> bool {
    let end = mapping.end.min(address + ARENA_BYTES);
    let mut is_empty_bin = |at: usize| {
        (0..2).all(|link| reader.word(at + link * WORD, end) == Some(at - HEADER_BYTES))
    };
    (mapping.start.max(address.saturating_sub(ARENA_BYTES))..end)
        .step_by(WORD)
        .filter(|&at| is_empty_bin(at))
        .nth(3)
        .is_some()
}
