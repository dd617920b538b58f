//! glibc's arenas: finding each `struct malloc_state`, and reading it.
//!
//! No symbol exports them. The main arena is in a module's data, and is recognised by its bins: an
//! empty bin is two words that both point 16 bytes before it. `next` links all arenas in a ring.

use crate::internal::MmapVec;
use crate::leak::scan::halt::Halt;
use crate::leak::scan::memory::mappings::Mappings;
use crate::leak::scan::memory::reader::{Reader, WORD};
use crate::sys::maps::Backing;
use std::ops::Range;

/// The structure's size with fastbins, up to glibc 2.42, and without them.
const BYTES_WITH_FASTBINS: usize = 2200;
const BYTES_WITHOUT_FASTBINS: usize = 2112;
const FASTBINS: Range<usize> = 16..96;
/// Field offsets back from the structure's end, the same in both layouts. The last bin is unused.
const TOP: usize = 2104;
const LAST_BIN: usize = 72;
const NEXT: usize = 40;
const SYSTEM_BYTES: usize = 16;
/// Far more than glibc makes: eight for each processor.
const MAX_ARENAS: usize = 1 << 16;

#[derive(Clone, Copy)]
pub struct Arena {
    pub start: usize,
    pub end: usize,
    /// The free chunk at the end of its newest heap.
    pub top: usize,
    /// Bytes obtained from the system (`system_mem`).
    pub system_bytes: usize,
    /// Whether its mutex is held, so that a thread may be changing it.
    pub is_locked: bool,
    pub is_contiguous: bool,
    next: usize,
}

impl Arena {
    fn read(reader: &mut Reader, start: usize, bytes: usize) -> Option<Self> {
        const NONCONTIGUOUS: usize = 2 << 32;
        let (0, Some(end)) = (start % WORD, start.checked_add(bytes)) else { return None };
        let mut word = |address| reader.word(address, end);
        let (lock_and_flags, top) = (word(start)?, word(end - TOP)?);
        let last_bin = end - LAST_BIN;
        (word(last_bin)? == last_bin - 2 * WORD).then_some(Self {
            start,
            end,
            top,
            next: word(end - NEXT)?,
            system_bytes: word(end - SYSTEM_BYTES)?,
            is_locked: lock_and_flags as u32 != 0,
            is_contiguous: lock_and_flags & NONCONTIGUOUS == 0,
        })
    }

    /// Where the heads of its fastbins are.
    pub fn fastbins(&self) -> Range<usize> {
        let offsets = if self.end - self.start == BYTES_WITH_FASTBINS { FASTBINS } else { 0..0 };
        self.start + offsets.start..self.start + offsets.end
    }
}

/// The arenas, main one first. Empty if glibc's `malloc` is unused or has an unknown layout.
pub fn find(reader: &mut Reader, mappings: &Mappings) -> Result<MmapVec<Arena>, Halt> {
    let (mut empty_bins, mut arenas) = (MmapVec::default(), MmapVec::default());
    let data = mappings.iter().filter(|it| it.backing == Backing::PrivateFile && it.writable);
    for mapping in data.filter(|mapping| mapping.may_be_written) {
        reader.each_used_word(
            mapping.range.clone(),
            crate::sys::Pages::Written,
            |address, word| {
                if word == address.wrapping_sub(2 * WORD) {
                    empty_bins.push(address);
                }
            },
        )?;
        while let Some(bin) = empty_bins.pop() {
            reader.spend(0)?;
            for bytes in [BYTES_WITH_FASTBINS, BYTES_WITHOUT_FASTBINS] {
                if read_ring(reader, (bin + LAST_BIN).wrapping_sub(bytes), bytes, &mut arenas) {
                    return Ok(arenas);
                }
                arenas.truncate(0);
            }
        }
    }
    Ok(arenas)
}

/// Whether following `next` from `first` leads back to it.
pub fn read_ring(
    reader: &mut Reader,
    first: usize,
    bytes: usize,
    ring: &mut MmapVec<Arena>,
) -> bool {
    let mut start = first;
    while let Some(arena) = Arena::read(reader, start, bytes)
        && ring.len() < MAX_ARENAS
        && ring.push(arena).is_some()
    {
        start = arena.next;
        if start == first {
            return true;
        }
    }
    false
}
