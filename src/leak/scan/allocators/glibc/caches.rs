//! Freed chunks in fastbins and per-thread caches (tcache). glibc leaves them marked as in use, and
//! their links and stale contents would hide leaks.
//!
//! A list is accepted only if every link leads to a chunk of its size, and it ends in null.

use super::arenas::Arena;
use super::chunks::{Chunk, FLAGS, HEADER_BYTES, is_whole_chunk};
use crate::hash::mix;
use crate::internal::MmapVec;
use crate::leak::scan::halt::Halt;
use crate::leak::scan::index::BlockIndex;
use crate::leak::scan::memory::reader::{Reader, WORD};
use crate::sys;
use std::ops::RangeInclusive;

const SMALLEST_CHUNK_BYTES: usize = 32;
/// Later bins have chunks of mixed sizes, and are unused unless a tunable says otherwise.
const CACHE_BINS: usize = 64;

/// A `tcache_perthread_struct`: a count for each bin, and then the bins.
struct CacheLayout {
    chunk_bytes: usize,
    bins_at: usize,
    /// Size of each count. 0 if the counts are of free slots, which do not give a list's length.
    count_bytes: usize,
    /// The minor versions of glibc that may have it. Distributions gave the second to older ones.
    versions: RangeInclusive<u32>,
}

static CACHE_LAYOUTS: [CacheLayout; 3] = [
    CacheLayout { chunk_bytes: 0x250, bins_at: 64, count_bytes: 1, versions: 0..=29 },
    CacheLayout { chunk_bytes: 0x290, bins_at: 128, count_bytes: 2, versions: 0..=41 },
    CacheLayout { chunk_bytes: 0x300, bins_at: 152, count_bytes: 0, versions: 42..=u32::MAX },
];

/// A singly linked list of freed chunks.
#[derive(Clone, Copy)]
struct List {
    head: usize,
    chunk_bytes: usize,
    /// Added to a link to get a chunk's contents: the header size for fastbins, 0 for tcache.
    offset: usize,
    /// Whether each link is XOR-ed with its own page number. glibc does that since 2.32. So does the
    /// 2.28 of RHEL 8, so an older version's lists are tried both ways.
    is_mangled: bool,
}

/// The chunks that a list can lead to.
struct Chunks<'a> {
    reader: &'a mut Reader,
    /// Those that hold no tracked block, in order of address.
    untracked: &'a mut [Chunk],
    blocks: &'a BlockIndex,
    /// Gets the recorded blocks that turn out to be cached. `None` if that cannot be relied on.
    gone: Option<&'a mut MmapVec<usize>>,
}

impl Chunks<'_> {
    fn index_at(&self, start: usize) -> Option<usize> {
        self.untracked.binary_search_by_key(&start, |chunk| chunk.start).ok()
    }

    fn at(&mut self, start: usize) -> Option<Chunk> {
        if let Some(index) = self.index_at(start) {
            return Some(self.untracked[index]);
        }
        let block = self.blocks.nodes[self.blocks.rank(start).checked_sub(1)?];
        if self.gone.is_none() || block.start() != start || !is_whole_chunk(block) {
            return None;
        }
        let mut word = |address| self.reader.word(address, start + WORD);
        let (bytes, first_word) = (word(start - WORD)? & !FLAGS, word(start)?);
        Some(Chunk { start, bytes, first_word, is_cached: false })
    }

    fn set_cached(&mut self, start: usize) -> Option<()> {
        match self.index_at(start) {
            Some(index) => self.untracked[index].is_cached = true,
            None => self.gone.as_mut()?.push(start)?,
        }
        Some(())
    }
}

impl List {
    fn chunk_at(self, chunks: &mut Chunks<'_>, link: usize) -> Option<Chunk> {
        chunks.at(link.wrapping_add(self.offset)).filter(|chunk| chunk.bytes == self.chunk_bytes)
    }

    fn link_in(self, chunk: Chunk) -> usize {
        chunk.first_word ^ if self.is_mangled { chunk.start >> 12 } else { 0 }
    }

    /// `None` if a link is invalid, or the list is longer than `max`.
    fn length(self, chunks: &mut Chunks<'_>, max: usize) -> Option<usize> {
        let (mut link, mut length) = (self.head, 0);
        while link != 0 && length < max.min(chunks.untracked.len() + chunks.blocks.nodes.len()) {
            (link, length) = (self.link_in(self.chunk_at(chunks, link)?), length + 1);
        }
        (link == 0).then_some(length)
    }

    /// Adds up to `max` of the list's chunks to `found`, unless they are marked as cached.
    fn add_unmarked(
        self,
        chunks: &mut Chunks<'_>,
        max: usize,
        found: &mut MmapVec<usize>,
    ) -> Result<(), Halt> {
        let mut next = self.chunk_at(chunks, self.head);
        for _ in 0..max {
            let Some(chunk) = next.filter(|chunk| !chunk.is_cached) else { break };
            found.push(chunk.start).ok_or(Halt::NoMemory)?;
            let links = [self, Self { is_mangled: true, ..self }].map(|list| list.link_in(chunk));
            next = links.into_iter().find_map(|link| self.chunk_at(chunks, link));
        }
        Ok(())
    }

    /// Marks the chunks as cached, if the list is valid and its length is in `lengths`.
    fn mark(self, chunks: &mut Chunks<'_>, lengths: RangeInclusive<usize>) -> Result<(), Halt> {
        let is_valid = |list: &Self| {
            list.length(chunks, *lengths.end()).is_some_and(|length| lengths.contains(&length))
        };
        if let Some(list) = [self, Self { is_mangled: true, ..self }].into_iter().find(is_valid) {
            let mut link = list.head;
            while let Some(chunk) = list.chunk_at(chunks, link) {
                chunks.set_cached(chunk.start).ok_or(Halt::NoMemory)?;
                link = list.link_in(chunk);
            }
        }
        Ok(())
    }
}

/// `untracked` are in order of address. A recorded block that is cached is added to `gone`. The chunks of a list
/// that is not as it should be, as while a thread changes it, are added to `unsure`.
pub fn mark_cached(
    reader: &mut Reader,
    arenas: &[Arena],
    untracked: &mut [Chunk],
    blocks: &BlockIndex,
    (gone, unsure): (Option<&mut MmapVec<usize>>, &mut MmapVec<usize>),
) -> Result<(), Halt> {
    let chunks = &mut Chunks { reader, untracked, blocks, gone };
    let version = sys::allocator::glibc_minor_version();
    let list = |head, bin: usize, offset| List {
        head,
        chunk_bytes: SMALLEST_CHUNK_BYTES + bin * HEADER_BYTES,
        offset,
        is_mangled: version >= 32,
    };
    for index in 0..chunks.untracked.len() {
        let (cache, end) = (chunks.untracked[index], chunks.untracked[index].contents().end);
        let layout = CACHE_LAYOUTS
            .iter()
            .find(|it| it.chunk_bytes == cache.bytes && it.versions.contains(&version));
        let Some(&CacheLayout { bins_at, count_bytes, .. }) = layout else { continue };
        chunks.reader.spend(CACHE_BINS)?;
        for bin in 0..CACHE_BINS {
            let count_at = cache.start + bin * count_bytes;
            let counts = chunks.reader.word(count_at & !(WORD - 1), end).unwrap_or(0);
            let count = counts >> (count_at % WORD * 8) & ((1 << (count_bytes * 8)) - 1);
            let head = chunks.reader.word(cache.start + bins_at + bin * WORD, end).unwrap_or(0);
            let list = list(head, bin, 0);
            // Since glibc 2.29 a key follows a cached chunk's link: the cache's address, and from 2.34 a random
            // number. `malloc` clears only the key.
            let has_key = list.chunk_at(chunks, head).is_some() && {
                let key = chunks.reader.word(head + WORD, head + 2 * WORD).unwrap_or(0);
                version < 29 || key == cache.start || version >= 34 && key != 0
            };
            if has_key {
                let lengths = if count_bytes == 0 { 1..=u16::MAX.into() } else { count..=count };
                list.mark(chunks, lengths)?;
            }
            list.add_unmarked(chunks, count.saturating_add(1).max(8), unsure)?;
        }
    }
    let mut fastbins = MmapVec::default();
    for arena in arenas {
        for (bin, address) in arena.fastbins().step_by(WORD).enumerate() {
            if let Some(head @ 1..) = chunks.reader.word(address, arena.end) {
                fastbins.push(list(head, bin, HEADER_BYTES)).ok_or(Halt::NoMemory)?;
            }
        }
    }
    let is_settled = mark_whole_sizes(chunks.untracked, &fastbins);
    let mut unsettled = fastbins.iter().filter(|list| !is_settled[list.chunk_bytes / HEADER_BYTES]);
    unsettled.try_for_each(|list| list.mark(chunks, 1..=usize::MAX))
}

/// Fastbins are for chunks under this size, in units of a header.
const FAST_SIZES: usize = 16;

/// Marks the chunks of `fastbins` without following them, which misses the cache at each of millions of links.
///
/// If the chunks of one size that have a plausible link are just those that these links and the heads lead to,
/// they are the lists. Sums of hashes compare the two sets. Returns the sizes for which they agree.
fn mark_whole_sizes(untracked: &mut [Chunk], fastbins: &[List]) -> [bool; FAST_SIZES] {
    let (Some(&list), Some(first), Some(last)) =
        (fastbins.first(), untracked.first(), untracked.last())
    else {
        return [false; _];
    };
    let (span, mut balances) = (first.start..=last.start, [0_u64; FAST_SIZES]);
    let hash =
        |link: usize| if link == 0 { 0 } else { mix(link.wrapping_add(HEADER_BYTES) as u64) };
    let link_of = |chunk: &Chunk| {
        let link = list.link_in(*chunk);
        let is_plausible = link == 0
            || link.is_multiple_of(HEADER_BYTES) && span.contains(&link.wrapping_add(HEADER_BYTES));
        (is_plausible && !chunk.is_cached && chunk.bytes / HEADER_BYTES < FAST_SIZES)
            .then_some(link)
    };
    for list in fastbins {
        let balance = &mut balances[list.chunk_bytes / HEADER_BYTES];
        *balance = balance.wrapping_add(hash(list.head));
    }
    for (chunk, link) in untracked.iter().filter_map(|chunk| Some((chunk, link_of(chunk)?))) {
        let balance = &mut balances[chunk.bytes / HEADER_BYTES];
        *balance = balance.wrapping_add(hash(link)).wrapping_sub(mix(chunk.start as u64));
    }
    let has_list =
        |size: usize| fastbins.iter().any(|list| list.chunk_bytes / HEADER_BYTES == size);
    let is_settled = std::array::from_fn(|size| balances[size] == 0 && has_list(size));
    for chunk in untracked {
        chunk.is_cached |= link_of(chunk).is_some() && is_settled[chunk.bytes / HEADER_BYTES];
    }
    is_settled
}
