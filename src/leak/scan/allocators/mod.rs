//! The scan's knowledge of allocator layouts, and checks that it holds for this process.
//!
//! An allocator's free space and metadata point at blocks whether or not they are lost, so they
//! must not be roots. Blocks that C code allocated lie among them, and must be roots. If a tracked
//! block is not in memory of a known layout, the scan cannot rule out hidden leaks.

mod jemalloc_mimalloc;
#[expect(unsafe_code, reason = "it calls the allocator")]
mod probes;
/// The system's allocator. Each has a `Heaps` with the same methods.
#[cfg_attr(glibc, path = "glibc/mod.rs")]
#[cfg_attr(target_env = "musl", path = "musl.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

pub use jemalloc_mimalloc::{add_base_blocks, is_cached_key, may_be_arena};
pub use probes::Probes;

use super::Halt;
use super::block_index::BlockIndex;
use super::mappings::Mappings;
use super::ranges::RangeSet;
use super::reader::Reader;
use crate::config::{self, Inner};
use crate::internal::MmapVec;
use crate::leak::doubt::{Doubt, Doubts};
use crate::ledger::mappings::Intervals;
use crate::ledger::{aggregate, threads};
use crate::settings::sources::Source;
use crate::sys;
use std::ops::Range;

/// What the allocators' memory is used for.
#[derive(Default)]
pub struct Survey {
    /// All allocator memory. Only the parts in `c_blocks` and `doubtful` are scanned.
    pub owned: RangeSet,
    /// Untracked `malloc` blocks in use, such as those of C code. They are roots.
    pub c_blocks: MmapVec<Range<usize>>,
    /// Where C's blocks cannot be told from free space. A block that is reached only from here is
    /// neither lost nor known to be reachable.
    pub doubtful: MmapVec<Range<usize>>,
    /// Why that memory is doubtful, or why any may be.
    pub doubts: Doubts,
    /// The recorded blocks that the allocator has taken back, since they were freed unseen.
    pub gone: MmapVec<usize>,
    /// Whether another allocator's memory was taken to hold nothing but the recorded blocks.
    pub has_unread_arena: bool,
    /// Whether every thread has stopped, so that what the allocator shows cannot change.
    #[cfg_attr(not(glibc), expect(dead_code))]
    is_still: bool,
}

/// Whether Rust's blocks come straight from the system's allocator.
pub fn is_plain_system() -> bool {
    config::get().shim != Some(Inner::Other) && sys::malloc_is_systems()
}

impl Survey {
    fn add_arena(&mut self, range: Range<usize>, doubt: Option<Doubt>) -> Result<(), Halt> {
        self.owned.add(range.clone())?;
        self.has_unread_arena |= doubt.is_none();
        doubt.map_or(Ok(()), |why| self.add_doubtful(range, why))
    }

    fn add_doubtful(&mut self, range: Range<usize>, why: Doubt) -> Result<(), Halt> {
        self.doubts.add(why);
        self.doubtful.push(range).ok_or(Halt::NoMemory)
    }
}

/// `shares_arenas` says that C's `malloc` is not the system's, and is not captured.
pub fn survey(
    reader: &mut Reader,
    blocks: &BlockIndex,
    mappings: &Mappings,
    captured: &Intervals,
    shares_arenas: bool,
    all_stopped: bool,
) -> Result<Survey, Halt> {
    let mut survey = Survey { is_still: all_stopped, ..Survey::default() };
    let mut heaps = system::Heaps::find(reader, blocks, mappings, &mut survey)?;
    // A block without a record is still live, at an unknown place in the allocator's memory.
    let is_reallocating = threads::all().any(|thread| thread.is_reallocating());
    let arena_doubt = if shares_arenas {
        Some(Doubt::SharedWithC)
    } else {
        (is_reallocating || aggregate::UNRECORDED_BYTES.get() > 0).then_some(Doubt::Busy)
    };

    // Capture saw which memory the allocators mapped, and which the program did.
    let (mut theirs, mut programs) = (MmapVec::default(), MmapVec::default());
    for interval in captured.iter() {
        let list = if interval.domain.is_none() { &mut theirs } else { &mut programs };
        list.push(interval.addresses.clone()).ok_or(Halt::NoMemory)?;
    }
    let programs = RangeSet::from_unsorted(programs);
    for range in RangeSet::from_unsorted(theirs).iter() {
        survey.add_arena(range.clone(), arena_doubt)?;
    }

    let mut next = 0;
    while let Some(block) = blocks.nodes.get(next).map(|&node| blocks.nodes.range_of(node)) {
        reader.spend(0)?;
        if let Some(known) = survey.owned.range_at(block.start) {
            next = blocks.rank(known.end - 1);
            continue;
        }
        next += 1;
        let Some(mapping) = mappings.at(block.start) else {
            // A thread that did not stop may have freed the block since its record was read.
            if all_stopped && !block.is_empty() {
                survey.gone.push(block.start).ok_or(Halt::NoMemory)?;
            }
            continue;
        };
        if heaps.accounts_for(reader, blocks, block.clone(), &mut survey)? {
            continue;
        }
        let around = survey.owned.gaps_in(mapping.range.clone()).find(|gap| block.start < gap.end);
        let Some(around) = around else { continue };
        let is_arena = jemalloc_mimalloc::may_be_arena(mapping)
            // tcmalloc grows the program break, as glibc would.
            || mapping.is_program_break && !sys::malloc_is_systems() && config::captures(Source::Malloc);
        let own_part = programs.gaps_in(around.clone()).find(|gap| gap.contains(&block.start));
        match own_part.filter(|_| is_arena) {
            Some(arena) => survey.add_arena(arena, arena_doubt)?,
            None => survey.add_arena(around, Some(Doubt::UnknownAllocator))?,
        }
    }
    heaps.add_c_blocks(reader, blocks, &mut survey)?;

    if is_reallocating {
        for heap in heaps.ranges() {
            survey.add_doubtful(heap, Doubt::Busy)?;
        }
    }
    // An allocator shared with C also has metadata in arenas that hold no tracked block.
    for mapping in mappings.iter().filter(|it| shares_arenas && jemalloc_mimalloc::may_be_arena(it))
    {
        loop {
            let Some(rest) = survey.owned.gaps_in(mapping.range.clone()).next() else { break };
            survey.add_arena(rest, Some(Doubt::SharedWithC))?;
        }
    }
    Ok(survey)
}
