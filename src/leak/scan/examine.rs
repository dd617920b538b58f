//! The steps of a scan, over a process that stands still or a copy of one.

use super::allocators::{self, Survey};
use super::collect::Found;
use super::freeze::Frozen;
use super::halt::Halt;
use super::index::BlockIndex;
use super::index::hook_tokens::Tokens;
use super::memory::mappings::Mappings;
use super::memory::reader::Reader;
use super::memory::uncopied::Uncopied;
use super::prepare::{BlockSource, Prepared};
use super::roots::stacks::ThreadInfo;
use super::traversal::{classify, edges, marker};
use super::{roots, typed};
use crate::config;
use crate::leak::doubt::{Doubt, Doubts};
use crate::leak::graph::Graph;
use crate::leak::ownership::Ownership;
use crate::leak::{Purpose, Request};
use crate::ledger::aggregate;
use crate::ledger::ids::HEAP_ID;
use crate::modules::Role;
use crate::sys;

const NO_TYPES: &str =
    "To name the fields, build Rust with `debug = 2`, and without split debug info.";
const TOO_SLOW: &str =
    "Fields are not named: following the types took too long. Raise MEMLEDGER_LEAK_TIMEOUT.";

/// `uncopied` is given in a copy of the process.
pub fn examine(
    mut frozen: Frozen<'_>,
    reader: &mut Reader,
    (request, prepared): (Request, &Prepared),
    (mut types, uncopied): (Option<&mut typed::Session>, Option<&Uncopied>),
    found: &mut Found,
) -> Result<(), Halt> {
    let sleepers = frozen.stopped.sleepers().count();
    let running = frozen.stopped.threads().filter(Option::is_none).count() - sleepers;
    found.unstopped_threads = running as u32;
    if running > 0 {
        found.doubts.add(Doubt::Unstopped);
    }
    let all_stopped = running + sleepers == 0;
    let is_still = all_stopped || uncopied.is_some();
    reader.avoid_waiting_for_pages()?;
    let (blocks, mappings, mut survey) =
        find_blocks(&mut frozen, reader, (request, prepared), is_still, found)?;
    if uncopied.is_some_and(|it| it.has_lost_blocks(&blocks, &survey.owned)) {
        return Err(Halt::NotInCopy);
    }
    let blocks = found.blocks.insert(blocks);
    found.stale.find_replaced_mappings(blocks, &frozen.captured)?;

    let (stopped, modules) = (&frozen.stopped, &prepared.modules[..]);
    let around = ThreadInfo {
        has_other_allocator: !allocators::is_plain_system(),
        thread_stack: frozen.thread_stack.clone(),
        caller: request.start.0,
        modules,
    };
    let mut why_untyped =
        (cfg!(linux_sys) && config::get().shim.is_some() && !config::get().is_python)
            .then_some(NO_TYPES);
    // A thread that stops late could do so with a lock of the arena.
    #[cfg(linux_sys)]
    if types.is_some() && stopped.may_stop_late() && uncopied.is_none() {
        (types, why_untyped) = (None, Some("Fields are not named, since a thread did not stop."));
    }
    roots::distrust_unreadable(blocks, &mappings);
    if let Some(site) = prepared.unsampled.map(|it| it.of_rust()) {
        match (prepared.source, &mut types) {
            (BlockSource::Chunks, _) => {
                let chunks = allocators::take_chunks(reader, &mappings, &mut survey)?;
                blocks.adopt(&chunks, site, is_still).ok_or(Halt::NoMemory)?;
                check_count(blocks, &survey, &mut found.doubts);
                found.may_have_missed_caches =
                    !survey.locked.is_empty() && survey.doubts.has(Doubt::Unclear);
            }
            (BlockSource::Types, Some(types)) => {
                let known = types.discover((&*blocks, &mut *reader, &mappings), (stopped, &around));
                blocks
                    .adopt(&known.ok_or(Halt::OutOfTime)?, site, is_still)
                    .ok_or(Halt::NoMemory)?;
            }
            (BlockSource::Types, None) => return Ok(()),
            (BlockSource::Records, _) => {}
        }
        roots::distrust_unreadable(blocks, &mappings);
    }
    found.has_unread_arena = survey.has_unread_arena;
    // A software driver's stores of device memory have no records either.
    let has_driver = modules.iter().any(|it| it.role == Role::Driver);
    if aggregate::knows_c_blocks() && !has_driver {
        found.uncaptured_c_bytes = survey.c_blocks.iter().map(|block| block.len() as u64).sum();
    }

    let mut ownership = Ownership::default();
    if let Some(types) = types {
        let walked = types.walk((&*blocks, &mut *reader, &mappings), (stopped, &around));
        (why_untyped, ownership) = walked.map_or((Some(TOO_SLOW), ownership), |it| (None, it));
    }
    let has_all_blocks = prepared.source != BlockSource::Types;
    if !all_stopped || !has_all_blocks {
        // A clone may lie in a register or a block that was not read.
        ownership.short_counts.truncate(0);
    }
    let wants_verdict = request.purpose != Purpose::Holders && has_all_blocks;
    let edges = (request.purpose != Purpose::Verdict)
        .then(|| edges::Edges::new(blocks, &ownership))
        .flatten();
    let mut roots = roots::Roots::new(
        blocks,
        reader,
        (&mappings, &survey),
        stopped,
        &around,
        (edges, &ownership),
    )?;
    roots.mark(stopped, &around)?;
    found.held_by_untracked_bytes = roots.mark_from_untracked()?;
    roots.mark_from_drivers()?;
    if prepared.probes.were_reached(&mut roots.marker) {
        found.doubts.add(Doubt::KeepsPointers);
    }
    found.held_by_spare_bytes = roots.mark_from_spare_pointers()?;
    if prepared.source == BlockSource::Chunks {
        roots.mark_chunks_in_transit(stopped)?;
    }
    if wants_verdict {
        roots.look_again(&mut found.doubts, uncopied)?;
    }
    if has_all_blocks {
        roots.mark_doubtful()?;
    }
    let graph = roots.marker.edges.take().and_then(|edges| edges.into_graph(roots.marker.blocks));
    if wants_verdict {
        roots.weigh_stale_words()?;
    }
    let marker::Marker { weak, known_to_c, .. } = roots.marker;
    let graph = graph.and_then(|graph| edges::complete(graph, blocks, reader, (stopped, &around)));
    let least_live_bytes = if has_all_blocks { 0 } else { aggregate::of_process().current_bytes };
    found.graph = graph.map(|graph| Graph { ownership, why_untyped, least_live_bytes, ..graph });
    if !wants_verdict {
        return Ok(());
    }
    if !is_still {
        blocks.drop_freed().ok_or(Halt::NoMemory)?;
    }
    add_doubts_of_survey(&mut found.doubts, survey.doubts, blocks);
    if blocks.suspects().next().is_some() {
        if sleepers > 0 {
            found.doubts.add(Doubt::LeftAsleep);
            found.unstopped_threads += sleepers as u32;
        }
        if prepared.may_have_dropped_locals {
            return Err(Halt::LocalsGone);
        }
    }
    let has_heap_suspects = || blocks.suspects().next().is_some_and(|it| it < blocks.nodes.len());
    if prepared.unsampled.is_some()
        && (has_driver || config::get().is_python || config::has_lost_threads())
        && has_heap_suspects()
    {
        found.doubts.add(Doubt::UnknownOwners);
    }
    found.has_lost_what_c_knows = known_to_c.iter().any(|&node| !blocks.is_reached(node));
    found.lost = classify::classify(blocks, reader, &mappings, &weak, prepared.unsampled)?;
    Ok(())
}

/// Lists the recorded blocks, and surveys the allocators.
///
/// Records of blocks that were freed unseen are taken out, and the survey is made again: at most
/// once for those that share an address, and once for those that the allocator has taken back.
fn find_blocks(
    frozen: &mut Frozen<'_>,
    reader: &mut Reader,
    (request, prepared): (Request, &Prepared),
    is_still: bool,
    found: &mut Found,
) -> Result<(BlockIndex, Mappings, Survey), Halt> {
    let shares_arenas = !sys::malloc_is_systems() && !aggregate::knows_c_blocks();
    let in_detail = !allocators::is_plain_system() || !reader.knows_written_pages();
    let mut tokens =
        Tokens::new(&frozen.hooked, &frozen.captured, request).ok_or(Halt::NoMemory)?;
    let mut rounds = 0..2;
    loop {
        let blocks =
            BlockIndex::new(&frozen.blocks, tokens, prepared.probes.ranges(), request, is_still)
                .ok_or(Halt::NoMemory)?;
        let mappings = Mappings::read(in_detail)?;
        let survey = allocators::survey(
            reader,
            &blocks,
            &mappings,
            &frozen.captured,
            shares_arenas,
            is_still,
        )?;
        let may_remove = is_still && rounds.next().is_some();
        if !may_remove || !found.stale.remove(&mut frozen.blocks, &blocks, &survey)? {
            return Ok((blocks, mappings, survey));
        }
        tokens = (blocks.tokens, blocks.handles);
    }
}

/// The counters know how many blocks Rust has. Each thread may be in the middle of counting one.
fn check_count(blocks: &BlockIndex, survey: &Survey, doubts: &mut Doubts) {
    let found = blocks.nodes.len() + crate::ledger::threads::all().count();
    if !survey.locked.is_empty() {
        doubts.add(Doubt::LockedArena);
    } else if (found as i64) < aggregate::heap_sums(HEAP_ID).live_blocks {
        doubts.add(Doubt::UnknownAllocator);
    }
}

/// Doubtful memory matters only if a block depends on it, unless the allocator is not understood at all.
fn add_doubts_of_survey(doubts: &mut Doubts, of_survey: Doubts, blocks: &BlockIndex) {
    let has_doubtful = of_survey != Doubts::default() && blocks.has_doubtful();
    for doubt in of_survey.iter() {
        if has_doubtful || doubt == Doubt::UnknownAllocator {
            doubts.add(doubt);
        }
    }
}
