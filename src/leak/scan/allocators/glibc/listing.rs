//! Listing all of glibc's chunks that are in use, for `sampled` mode, where few of them have a record.

use super::Survey;
use super::system::arenas::{self, Arena};
use super::system::chunks::{FLAGS, HEADER_BYTES, IS_MMAPPED};
use crate::internal::{MmapVec, regions};
use crate::leak::scan::halt::Halt;
use crate::leak::scan::memory::mappings::Mappings;
use crate::leak::scan::memory::ranges::RangeSet;
use crate::leak::scan::memory::reader::{Reader, WORD};
use crate::sys::maps::Backing;
use crate::sys::{self, Deadline, Pages};
use std::cell::Cell;
use std::ops::Range;

/// Tells whether a thread has stopped while it was splitting or joining chunks.
pub struct ArenaLocks {
    reader: Reader,
    main: Option<Arena>,
}

impl ArenaLocks {
    /// Call it before the threads stop.
    pub fn find(deadline: Deadline) -> Result<Self, Halt> {
        let mut reader = Reader::new(deadline)?;
        let main = arenas::find(&mut reader, &Mappings::read(false)?)?.first().copied();
        Ok(Self { reader, main })
    }

    pub fn is_any_held(&mut self) -> bool {
        let (Some(main), mut ring) = (self.main, MmapVec::default()) else { return false };
        self.reader.forget();
        !arenas::read_ring(&mut self.reader, main.start, main.end - main.start, &mut ring)
            || ring.iter().any(|arena| arena.is_locked)
    }
}

/// The contents of every chunk in use, in order. Those in a heap that was being changed stay roots.
pub fn take_chunks(
    reader: &mut Reader,
    mappings: &Mappings,
    survey: &mut Survey,
) -> Result<MmapVec<Range<usize>>, Halt> {
    let mut chunks = std::mem::take(&mut survey.c_blocks);
    let (mut locked, mut kept) = (RangeSet::default(), 0);
    locked.extend(&survey.locked)?;
    for index in 0..chunks.len() {
        let chunk = chunks[index].clone();
        if locked.range_at(chunk.start).is_some() {
            survey.c_blocks.push(chunk).ok_or(Halt::NoMemory)?;
        } else {
            (chunks[kept], kept) = (chunk, kept + 1);
        }
    }
    chunks.truncate(kept);
    let mapped = mapped_chunks(reader, mappings, survey)?;
    let mut more = mapped.iter().chain(survey.recorded_chunks.iter());
    more.try_for_each(|chunk| chunks.push(chunk.clone())).ok_or(Halt::NoMemory)?;
    // Most are in order already, and this sort would not profit from that.
    let (old, new) = chunks.split_at_mut(kept);
    new.sort_unstable_by_key(|chunk| chunk.start);
    let mut all = MmapVec::default();
    all.reserve(old.len() + new.len()).ok_or(Halt::NoMemory)?;
    let mut new = new.iter().peekable();
    for chunk in old.iter() {
        while let Some(earlier) = new.next_if(|it| it.start < chunk.start) {
            all.push(earlier.clone());
        }
        all.push(chunk.clone());
    }
    new.for_each(|chunk| _ = all.push(chunk.clone()));
    Ok(all)
}

/// The chunks that have a mapping each. glibc keeps no list of them, and the kernel merges their mappings with
/// others. Each starts a page with its header, and glibc has the sum of their sizes.
fn mapped_chunks(
    reader: &mut Reader,
    mappings: &Mappings,
    survey: &mut Survey,
) -> Result<MmapVec<Range<usize>>, Halt> {
    let (page, mut found, mut fits) = (sys::page_bytes(), MmapVec::<Range<usize>>::default(), true);
    let known_until = Cell::new(0);
    let may_be_header = |start: usize| start >= known_until.get() && !regions::owns(start);
    for mapping in mappings.iter().filter(|it| it.backing == Backing::Anonymous && it.writable) {
        for gap in survey.owned.gaps_in(mapping.range.clone()) {
            reader.each_header(gap, page, may_be_header, |start, [lead, header]| {
                let bytes = header & !FLAGS;
                let is_header =
                    lead == 0 && header & FLAGS == IS_MMAPPED && bytes.is_multiple_of(page);
                if is_header
                    && bytes > 0
                    && is_all_mapped(mappings, start..start.saturating_add(bytes))
                {
                    known_until.set(start + bytes);
                    fits &= found.push(start..start + bytes).is_some();
                }
            })?;
        }
    }
    let (total, mut is_borne_out) = (found.iter().map(Range::len).sum::<usize>(), found.is_empty());
    let data = arenas::find(reader, mappings)?.first().and_then(|main| mappings.at(main.start));
    if let Some(data) = data {
        reader.each_used_word(data.range.clone(), Pages::Written, |_, word| {
            is_borne_out |= word == total
        })?;
    }
    for chunk in found.iter_mut() {
        chunk.start = contents_of(reader, chunk.clone());
        fits &= is_borne_out || survey.may_be_no_chunks.push(chunk.start).is_some();
    }
    if fits { Ok(found) } else { Err(Halt::NoMemory) }
}

/// The program may have changed the protection of a part of its block, which splits the mapping.
fn is_all_mapped(mappings: &Mappings, range: Range<usize>) -> bool {
    let mut parts = mappings.overlapping(range.clone());
    let end = parts.try_fold(range.start, |end, (_, it)| (it.start <= end).then_some(it.end));
    end.is_some_and(|end| end >= range.end)
}

/// Where a mapped chunk's contents start. If they are aligned, a second header says how far in that is.
fn contents_of(reader: &mut Reader, chunk: Range<usize>) -> usize {
    let first = chunk.start + HEADER_BYTES;
    let aligned = (5..=30).map(|bits| first.next_multiple_of(1 << bits));
    // glibc leaves room for a chunk of the smallest size before the second header.
    let mut places =
        aligned.flat_map(|it| [it, it + (it & it.wrapping_neg()).min(2 * HEADER_BYTES)]);
    let has_header = |&contents: &usize| {
        let (header, lead) = (contents - HEADER_BYTES, contents - first);
        contents < chunk.end
            && reader.word(header, contents) == Some(lead)
            && reader.word(header + WORD, contents) == Some((chunk.len() - lead) | IS_MMAPPED)
    };
    places.find(has_header).unwrap_or(first)
}
