//! One scan: freeze the ledger, stop the threads, mark, then release both.
//!
//! While threads are stopped, one of them may hold any lock, the allocators' included. So that
//! part takes no lock and allocates only straight from the system.

mod allocators;
mod collect;
mod evidence;
mod halt;
mod index;
mod memory;
mod roots;
mod stale_records;
mod traversal;
#[cfg(linux_sys)]
mod typed;
#[cfg(not(linux_sys))]
#[path = "untyped.rs"]
mod typed;

use super::doubt::{Doubt, Doubts};
use super::graph::Graph;
use super::ownership::Ownership;
use super::verdict::Verdict;
use super::{Purpose, Request};
use crate::config;
use crate::internal::{MmapVec, allowance, arena};
use crate::ledger::mappings::MAPPINGS;
use crate::ledger::threads::{self, guard};
use crate::ledger::{aggregate, blocks, locks};
use crate::modules::{self, KnownModule, Role};
use crate::sync::retry_until;
use crate::sys::signal_mask::SignalsHeld;
use crate::sys::{self, Deadline, stop};
use allocators::Probes;
use collect::Found;
use halt::{Halt, check_time};
use index::BlockIndex;
use index::hook_tokens::{self, Tokens};
use memory::mappings::Mappings;
use memory::reader;
use roots::stacks;
use traversal::{classify, edges, marker};

/// What a scan needs that takes the allocator's or the loader's lock to get.
struct Prepared {
    probes: Probes,
    modules: Vec<KnownModule>,
    has_pymalloc: bool,
    may_have_dropped_locals: bool,
}

/// If the request wants it, and the scan reached its end, the heap's graph comes too.
pub fn run(request: Request) -> (Verdict, Option<Graph>) {
    // No probes in a mid-run report: they would disturb the inner allocator's own statistics.
    let wants_probes = (request.at_exit || request.only.is_some())
        && config::get().shim.is_some()
        && !allocators::is_plain_system();
    let is_probed = wants_probes && crate::debuginfo::loader_is_usable() && Probes::are_possible();
    // Work on a side stack, so that no block address is left where a later scan would find it.
    sys::on_side_stack(|| {
        let timeout = config::get().leak_time_limit();
        // Time spent waiting for other checks does not count against this one's limit.
        let queue = Deadline::after(timeout.saturating_mul(12));
        let mut found = Found::default();
        if wants_probes && !is_probed {
            found.doubts.add(Doubt::Unprobed);
        }
        let outcome = prepare(is_probed, request).and_then(|prepared| {
            found.has_pymalloc = prepared.has_pymalloc;
            let mut run = |types: Option<&mut typed::Session>| {
                let _alone =
                    retry_until(queue, || locks::WORLD.try_lock()).ok_or(Halt::OutOfTime)?;
                scan(request, (&prepared, types), Deadline::after(timeout), &mut found)
            };
            if request.purpose == Purpose::Verdict {
                run(None)
            } else {
                typed::with_session(&prepared.modules, run)
            }
        });
        stale_records::count_as_freed(&found.stale);
        let graph = found.graph.take();
        match outcome {
            Err(Halt::NoProc) => (Verdict::not_run(Doubt::NoProc), None),
            _ if request.purpose == Purpose::Holders => (Verdict::default(), graph),
            _ => (found.into_verdict(outcome.err()), graph),
        }
    })
}

/// Whether the program has the debug info that names fields.
pub fn has_types() -> bool {
    crate::debuginfo::may_use_loader()
        && sys::on_side_stack(|| typed::with_session(&modules::loaded(), |it| it.is_some()))
}

/// This comes before any lock is taken: the allocator may wait for a forking thread that wants one.
fn prepare(is_probed: bool, request: Request) -> Result<Prepared, Halt> {
    #[cfg(can_capture)]
    crate::ledger::mappings::forget_unmapped();
    let modules = if crate::debuginfo::may_use_loader() {
        modules::loaded()
    } else {
        modules::permanent().cloned().collect()
    };
    let has_python =
        config::get().is_python || modules.iter().any(|it| it.path.contains("/libpython"));
    let python_allocator = sys::variable(c"PYTHONMALLOC").unwrap_or_default();
    Ok(Prepared {
        probes: if is_probed { Probes::allocate()? } else { Probes::default() },
        modules,
        has_pymalloc: has_python && !python_allocator.to_string_lossy().starts_with("malloc"),
        may_have_dropped_locals: request.at_exit
            && request.start.0.is_some_and(may_have_dropped_locals),
    })
}

/// Whether the compiler may have dropped the locals of the functions that led to `process::exit`. Only
/// landing pads keep them alive in optimised code.
fn may_have_dropped_locals(caller: sys::caller_frame::Caller) -> bool {
    #[cfg(has_launcher)]
    if sys::preloaded::is_this() {
        return super::foreign_build::aborts_on_panic(caller.return_address);
    }
    caller.exits && cfg!(all(panic = "abort", any(optimised, not(debug_assertions))))
}

const NO_TYPES: &str =
    "To name the fields, build Rust with `debug = 2`, and without split debug info.";
const TOO_SLOW: &str =
    "Fields are not named: following the types took too long. Raise MEMLEDGER_LEAK_TIMEOUT.";

/// Stack space that the stop signal's handler needs, with a wide margin.
const HANDLER_STACK_BYTES: usize = 32 << 10;

fn scan(
    request: Request,
    (Prepared { probes, modules, may_have_dropped_locals, .. }, types): (
        &Prepared,
        Option<&mut typed::Session>,
    ),
    deadline: Deadline,
    found: &mut Found,
) -> Result<(), Halt> {
    let slots = MmapVec::filled(stop::slots_needed().ok_or(Halt::NoProc)?, stop::Slot::default)
        .ok_or(Halt::NoMemory)?;
    let mut reader = reader::Reader::new(deadline)?;
    let own = guard::current_thread();
    let thread_stack = own.map_or_else(|| threads::stack_bounds().0, |own| own.stack());
    let (has_other_allocator, shares_arenas) =
        (!allocators::is_plain_system(), !sys::malloc_is_systems() && !aggregate::knows_c_blocks());

    let _quiet = SignalsHeld::new();
    let _threads = threads::FrozenThreads::new(own, deadline).ok_or(Halt::OutOfTime)?;
    // `MAPPINGS` is taken after the thread list, against the usual order, because a realloc that the
    // list waits for may map memory. That is safe, since none of its holders asks for that list.
    let captured = retry_until(deadline, || MAPPINGS.try_lock()).ok_or(Halt::OutOfTime)?;
    let (tokens, _locked) = hook_tokens::freeze(request, deadline)?;
    let mut tokens = Tokens::new(tokens, &captured).ok_or(Halt::NoMemory)?;
    let mut frozen = blocks::FrozenBlocks::new(deadline).ok_or(Halt::OutOfTime)?;

    let has_room = |pointer: usize| {
        let stack = threads::all().map(|thread| thread.stack()).find(|it| it.contains(&pointer));
        stack.is_some_and(|stack| pointer - stack.start >= HANDLER_STACK_BYTES)
    };
    let options = stop::Options {
        is_last: request.at_exit,
        is_unobtrusive: request.purpose == Purpose::Holders,
        in_sandbox: config::get().settings.in_sandbox,
        has_room: &has_room,
        deadline,
    };
    let stop = || stop::stop_others(&slots, &options);
    let stopped = if types.is_some() {
        arena::while_locked(deadline, stop).ok_or(Halt::OutOfTime)?
    } else {
        stop()
    };
    found.unstopped_threads = stopped.threads().filter(Option::is_none).count() as u32;
    let all_stopped = found.unstopped_threads == 0;
    if !all_stopped {
        found.doubts.add(Doubt::Unstopped);
    }
    check_time(deadline)?;
    if allowance::exhausted() {
        return Err(Halt::NoMemory);
    } else if !stopped.listed_all {
        return Err(Halt::NoProc);
    }
    reader.avoid_waiting_for_pages()?;

    // Records of blocks that were freed unseen are taken out, and the survey is made again: at most
    // once for those that share an address, and once for those that the allocator has taken back.
    let mut rounds = 0..2;
    let (blocks, mappings, survey) = loop {
        let blocks = BlockIndex::new(&frozen, tokens, probes.ranges(), request, all_stopped)
            .ok_or(Halt::NoMemory)?;
        let mappings = Mappings::read(has_other_allocator || !reader.knows_written_pages())?;
        let survey = allocators::survey(
            &mut reader,
            &blocks,
            &mappings,
            &captured,
            shares_arenas,
            all_stopped,
        )?;
        let may_remove = all_stopped && rounds.next().is_some();
        if !may_remove || !found.stale.remove(&mut frozen, &blocks, &survey)? {
            break (blocks, mappings, survey);
        }
        tokens = (blocks.tokens, blocks.handles);
    };
    let blocks = found.blocks.insert(blocks);
    found.stale.find_replaced_mappings(blocks, &captured)?;

    found.has_unread_arena = survey.has_unread_arena;
    // A software driver's stores of device memory have no records either.
    if aggregate::knows_c_blocks() && modules.iter().all(|it| it.role != Role::Driver) {
        found.uncaptured_c_bytes = survey.c_blocks.iter().map(|block| block.len() as u64).sum();
    }

    let caller = request.start.0;
    let around = stacks::ThreadInfo { has_other_allocator, thread_stack, caller, modules };
    roots::distrust_unreadable(blocks, &mappings);
    let (why_untyped, ownership) = match types {
        None => (
            (cfg!(linux_sys) && config::get().shim.is_some() && !config::get().is_python)
                .then_some(NO_TYPES),
            None,
        ),
        // A thread that stops late could do so with a lock of the arena.
        #[cfg(linux_sys)]
        Some(_) if stopped.may_stop_late() => {
            (Some("Fields are not named, since a thread did not stop."), None)
        }
        Some(types) => {
            (Some(TOO_SLOW), types.walk((&*blocks, &mut reader, &mappings), (&stopped, &around)))
        }
    };
    let (why_untyped, mut ownership) =
        ownership.map_or((why_untyped, Ownership::default()), |it| (None, it));
    if !all_stopped {
        // A thread that runs may have made a clone between the counting of owners and of pointers.
        ownership.short_counts.truncate(0);
    }
    let edges = (request.purpose != Purpose::Verdict)
        .then(|| edges::Edges::new(blocks, &ownership))
        .flatten();
    let mut roots = roots::Roots::new(
        blocks,
        &mut reader,
        (&mappings, &survey),
        &stopped,
        &around,
        (edges, &ownership),
    )?;
    roots.mark(&stopped, &around)?;
    found.held_by_untracked_bytes = roots.mark_from_untracked()?;
    roots.mark_from_drivers()?;
    if probes.were_reached(&mut roots.marker) {
        found.doubts.add(Doubt::KeepsPointers);
    }
    found.held_by_spare_bytes = roots.mark_from_spare_pointers()?;
    if request.purpose != Purpose::Holders {
        roots.look_again(&mut found.doubts)?;
    }
    roots.mark_doubtful()?;
    let graph = roots.marker.edges.take().and_then(|edges| edges.into_graph(roots.marker.blocks));
    if request.purpose != Purpose::Holders {
        roots.weigh_stale_words()?;
    }
    let marker::Marker { weak, known_to_c, .. } = roots.marker;
    let graph =
        graph.and_then(|graph| edges::complete(graph, blocks, &mut reader, (&stopped, &around)));
    found.graph = graph.map(|graph| Graph { ownership, why_untyped, ..graph });
    if request.purpose == Purpose::Holders {
        return Ok(());
    }
    if !all_stopped {
        blocks.drop_freed().ok_or(Halt::NoMemory)?;
    }
    add_doubts_of_survey(&mut found.doubts, survey.doubts, blocks);
    if *may_have_dropped_locals && blocks.suspects().next().is_some() {
        return Err(Halt::LocalsGone);
    }
    found.has_lost_what_c_knows = known_to_c.iter().any(|&node| !blocks.is_reached(node));
    found.lost = classify::classify(blocks, &mut reader, &mappings, &weak)?;
    Ok(())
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
