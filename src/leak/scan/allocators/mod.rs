//! The scan's knowledge of allocator layouts, and checks that it holds for this process.
//!
//! An allocator's free space and metadata point at blocks whether or not they are lost, so they
//! must not be roots. Blocks that C code allocated lie among them, and must be roots. If a tracked
//! block is not in memory of a known layout, the scan cannot rule out hidden leaks.

mod jemalloc_mimalloc;
#[cfg_attr(glibc, path = "glibc/listing.rs")]
#[cfg_attr(not(glibc), path = "no_listing.rs")]
mod listing;
#[expect(unsafe_code, reason = "it calls the allocator")]
mod probes;
mod survey;
/// The system's allocator. Each has a `Heaps`.
#[cfg_attr(glibc, path = "glibc/mod.rs")]
#[cfg_attr(target_env = "musl", path = "musl.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

pub use jemalloc_mimalloc::{add_base_blocks, is_cached_key, may_be_arena};
pub use listing::{ArenaLocks, take_chunks};
pub use probes::Probes;
pub use survey::{Survey, is_plain_system};

use crate::config;
use crate::internal::MmapVec;
use crate::leak::doubt::Doubt;
use crate::leak::scan::halt::Halt;
use crate::leak::scan::index::BlockIndex;
use crate::leak::scan::memory::mappings::Mappings;
use crate::leak::scan::memory::ranges::RangeSet;
use crate::leak::scan::memory::reader::Reader;
use crate::ledger::mappings::Intervals;
use crate::ledger::{aggregate, threads};
use crate::settings::sources::Source;
use crate::sys;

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
        (is_reallocating || aggregate::unrecorded_bytes() > 0).then_some(Doubt::Busy)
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
        let is_arena = may_be_arena(mapping)
            // tcmalloc grows the program break, as glibc would.
            || mapping.is_program_break && !sys::malloc_is_systems() && config::captures(Source::Malloc);
        let own_part = programs.gaps_in(around.clone()).find(|gap| gap.contains(&block.start));
        match own_part {
            Some(arena) if is_arena => survey.add_arena(arena, arena_doubt)?,
            _ => survey.add_arena(around, Some(Doubt::UnknownAllocator))?,
        }
    }
    #[cfg(glibc)]
    heaps.add_c_blocks(reader, blocks, &mut survey)?;
    // In the other systems' heaps, a block that is being resized passes for one of C's meanwhile.
    #[cfg(glibc)]
    if is_reallocating {
        for heap in heaps.ranges.iter().cloned() {
            survey.add_doubtful(heap, Doubt::Busy)?;
        }
    }
    // An allocator shared with C also has metadata in arenas that hold no tracked block.
    for mapping in mappings.iter().filter(|it| shares_arenas && may_be_arena(it)) {
        loop {
            let Some(rest) = survey.owned.gaps_in(mapping.range.clone()).next() else { break };
            survey.add_arena(rest, Some(Doubt::SharedWithC))?;
        }
    }
    Ok(survey)
}
