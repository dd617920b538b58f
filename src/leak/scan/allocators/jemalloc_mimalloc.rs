//! What a scan needs to know of mimalloc and jemalloc.
//!
//! Both map their arenas with `MAP_NORESERVE`. Outside the blocks in use, an arena holds only freed
//! memory and metadata. Some metadata lies elsewhere, and is recognised by its layout.

use crate::internal::MmapVec;
use crate::leak::scan::evidence::TREE_KEY_STEP;
use crate::leak::scan::halt::Halt;
use crate::leak::scan::index::BlockIndex;
use crate::leak::scan::memory::mappings::Mappings;
use crate::leak::scan::memory::reader::{Reader, WORD};
use crate::sys::maps::{Backing, Mapping};
use std::ops::Range;

pub fn may_be_arena(mapping: &Mapping) -> bool {
    mapping.unreserved && mapping.backing == Backing::Anonymous
}

/// Adds jemalloc's base blocks, which hold its metadata. They need not adjoin an arena.
///
/// In versions 5.1 to 5.4, each starts with its size, a link, and the record of its unused end. That
/// record has flags that name no arena, then an address and a length. A block whose record is
/// being changed, or has been reused, is missed and stays a root.
pub fn add_base_blocks(
    reader: &mut Reader,
    mappings: &Mappings,
    ranges: &mut MmapVec<Range<usize>>,
) -> Result<(), Halt> {
    const ALIGNMENT: usize = 2 << 20;
    const NO_ARENA: usize = 0xfff;
    let mut fits = true;
    for mapping in mappings.iter().filter(|it| may_be_arena(it) && it.may_be_written) {
        reader.each_header(
            mapping.range.clone(),
            ALIGNMENT,
            |_| true,
            |start, header| {
                let [size, link, flags, unused, unused_bytes] = header;
                if (size | link).is_multiple_of(ALIGNMENT)
                    && size <= mapping.range.end - start
                    && flags & NO_ARENA == NO_ARENA
                    && unused_bytes < size
                    && unused == start + size - unused_bytes
                {
                    fits &= ranges.push(start..start + size).is_some();
                }
            },
        )?;
    }
    fits.then_some(()).ok_or(Halt::NoMemory)
}

/// Whether the word at `source` is a key in the cache that jemalloc has among its thread-locals. That
/// is an array of pairs: a key and a leaf of its tree of addresses, or 1 and null if unused.
pub fn is_cached_key(
    source: usize,
    reader: &mut Reader,
    blocks: &BlockIndex,
    mappings: &Mappings,
) -> bool {
    let mut word = |at: usize| reader.word(at, at.saturating_add(WORD)).unwrap_or(0);
    let [before, own, after] =
        [source - 2 * WORD, source, source + 2 * WORD].map(|at| (word(at), word(at + WORD)));
    let is_used = |(key, leaf): (usize, usize)| {
        key.is_multiple_of(TREE_KEY_STEP)
            && mappings.at(leaf).is_some_and(may_be_arena)
            && !blocks.is_in_a_block(leaf)
            && !blocks.is_in_a_block(leaf - 1)
    };
    is_used(own) && [before, after].into_iter().any(|it| it == (1, 0) || is_used(it))
}
