//! The roots of a scan: registers, and all memory that is neither a tracked block nor known to
//! be dead.
//!
//! Starting from everything and taking away is what keeps the verdict from accusing falsely:
//! statics, thread-locals, stacks and C's memory need not be found, only not left out.

#![deny(unsafe_code)]

use super::graph::{Graph, Target};
use super::marker::Marker;
use super::reader::{LARGE_BYTES, Reader, WORD};
use super::{Halt, glibc};
use crate::ledger::config::{self, Inner};
use crate::ledger::{inside, thread, totals};
use crate::own::granules::{self, GRANULE_BYTES};
use crate::own::{DirectVec, Pool};
use crate::sys;
use crate::sys::callers::Caller;
use crate::sys::maps::{self, Backing, Mapping};
use crate::sys::stop::{Context, Stopped};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

/// What is learned before threads are stopped.
pub struct Surroundings {
    /// The stacks of ended threads, each with the address of its tombstone.
    pub graves: Vec<(Range<usize>, usize)>,
    /// The scanning thread's own stack.
    pub thread_stack: Range<usize>,
    pub caller: Option<Caller>,
}

type Ranges = DirectVec<Range<usize>>;

pub fn mark(
    graph: &mut Graph,
    reader: &mut Reader,
    stopped: &Stopped<'_>,
    around: &Surroundings,
) -> Result<(), Halt> {
    // Another allocator's arenas can be left out only if all that is live in them has a record.
    let skips_arenas = config::get().shim == Some(Inner::Other)
        && sys::malloc_is_glibcs()
        && totals::UNRECORDED_BYTES.get() == 0
        && !thread::all().any(|thread| thread.reallocating.load(Relaxed));
    let mappings = read_mappings(skips_arenas)?;
    distrust_unreadable(graph, &mappings);
    let mut excluded = dead_stacks(reader, stopped, around, &mappings).ok_or(Halt::NoMemory)?;
    let large = graph
        .nodes
        .iter()
        .map(|node| node.start..node.end)
        .filter(|block| block.len() >= LARGE_BYTES);
    large
        .chain(mappings.iter().flat_map(tables_in))
        .try_for_each(|range| excluded.push(range))
        .ok_or(Halt::NoMemory)?;

    let mut roots = Roots {
        marker: Marker::new(graph)?,
        reader,
        excluded,
        arena_suspects: DirectVec::default(),
    };
    for word in around
        .caller
        .iter()
        .flat_map(|caller| caller.registers.into_iter().chain([caller.stack_pointer]))
    {
        roots.marker.visit(word);
    }
    let in_program = stopped.threads().flatten().filter(|context| side_stack_of(context).is_none());
    for saved in in_program.flat_map(|context| context.registers()) {
        roots.reader.each_word(saved, 0, |_, word| roots.marker.visit(word))?;
    }
    roots.excluded.sort_unstable_by_key(|range| range.start);
    join_overlapping(&mut roots.excluded);

    // Modules' data and the main stack come first: they often settle everything.
    let is_likely =
        |mapping: &&Mapping| matches!(mapping.backing, Backing::PrivateFile | Backing::MainStack);
    for mapping in mappings
        .iter()
        .filter(is_likely)
        .chain(mappings.iter().filter(|mapping| !is_likely(mapping)))
    {
        roots.marker.follow(roots.reader)?;
        if !roots.marker.is_done() && may_hold_roots(mapping) {
            roots.scan_mapping(mapping, skips_arenas)?;
        }
    }
    roots.marker.follow(roots.reader)
}

fn read_mappings(with_flags: bool) -> Result<DirectVec<Mapping>, Halt> {
    let (mut mappings, mut fits) = (DirectVec::<Mapping>::default(), true);
    // Growing it while the list is read would change the list.
    mappings.reserve(1 << 16).ok_or(Halt::NoMemory)?;
    let whole = maps::each_mapping(with_flags, |mapping| match mappings.last_mut() {
        Some(last)
            if last.range.end == mapping.range.start
                && last.backing == Backing::Break
                && mapping.backing == Backing::Break =>
        {
            (last.range.end, last.readable) =
                (mapping.range.end, last.readable && mapping.readable);
            last.writable |= mapping.writable;
        }
        _ => fits &= mappings.push(mapping).is_some(),
    });
    if !whole { Err(Halt::NoProc) } else { fits.then_some(mappings).ok_or(Halt::NoMemory) }
}

fn may_hold_roots(mapping: &Mapping) -> bool {
    match mapping.backing {
        Backing::Foreign => false,
        Backing::PrivateFile => mapping.writable,
        _ => mapping.readable || mapping.writable,
    }
}

/// A block that the program has partly protected is read by way of the kernel.
fn distrust_unreadable(graph: &mut Graph, mappings: &[Mapping]) {
    let mut readable = mappings.iter().filter(|mapping| mapping.readable).peekable();
    for node in graph.nodes.iter_mut() {
        while readable.next_if(|mapping| mapping.range.end <= node.start).is_some() {}
        node.is_steady &= readable.peek().is_some_and(|mapping| {
            mapping.range.start <= node.start && node.end <= mapping.range.end
        });
    }
}

fn tables_in(mapping: &Mapping) -> impl Iterator<Item = Range<usize>> {
    let range = if mapping.backing == Backing::Anonymous && mapping.writable && !mapping.unreserved
    {
        mapping.range.clone()
    } else {
        0..0
    };
    let starts = (range.start.next_multiple_of(GRANULE_BYTES)..range.end).step_by(GRANULE_BYTES);
    starts.filter(|&start| is_table(start)).map(|start| start..start + GRANULE_BYTES)
}

fn is_table(address: usize) -> bool {
    granules::use_of(address).is_some_and(|purpose| purpose.pool == Pool::Tables)
}

fn side_stack_of(context: &Context<'_>) -> Option<Range<usize>> {
    sys::side_stacks().find(|stack| stack.contains(&context.stack_low()))
}

/// What lies below each live thread's stack pointer, and the stacks of ended threads.
fn dead_stacks(
    reader: &mut Reader,
    stopped: &Stopped<'_>,
    around: &Surroundings,
    mappings: &[Mapping],
) -> Option<Ranges> {
    let mut stacks = Ranges::default();
    let main = mappings
        .iter()
        .filter(|mapping| mapping.backing == Backing::MainStack)
        .map(|mapping| mapping.range.clone());
    main.chain(thread::all().map(|thread| thread.stack()))
        .chain([around.thread_stack.clone()])
        .try_for_each(|stack| stacks.push(stack))?;
    stacks.sort_unstable_by_key(|stack| stack.end);

    let (mut dead, mut lows) = (Ranges::default(), DirectVec::default());
    sys::side_stacks().try_for_each(|stack| dead.push(stack))?;
    if let Some(caller) = around.caller {
        lows.push(caller.stack_pointer)?;
        // Earlier checks by other threads left this one's registers there.
        sys::signals::idle_signal_stack(caller.stack_pointer)
            .into_iter()
            .try_for_each(|stack| dead.push(stack))?;
    }
    for context in stopped.threads().flatten() {
        let left_at =
            side_stack_of(&context).and_then(|side| reader.word(side.end - WORD, side.end));
        lows.push(left_at.unwrap_or(context.stack_low()))?;
        context.borrowed_signal_stack().into_iter().try_for_each(|stack| dead.push(stack))?;
    }
    lows.sort_unstable();
    for stack in stacks.iter() {
        // The lowest, should a thread run on memory that lies in another's stack.
        let low = lows
            .get(lows.partition_point(|&low| low < stack.start))
            .filter(|low| stack.contains(low));
        low.into_iter().try_for_each(|&low| dead.push(stack.start..low))?;
    }
    for (stack, tombstone) in &around.graves {
        let is_in_use = stack.contains(&around.thread_stack.end.wrapping_sub(1))
            || lows
                .get(lows.partition_point(|&low| low < stack.start))
                .is_some_and(|low| stack.contains(low));
        let mapping =
            mappings.get(mappings.partition_point(|mapping| mapping.range.end <= *tombstone));
        let is_memory = mapping.is_some_and(|mapping| {
            mapping.backing == Backing::Anonymous && mapping.range.start <= stack.start
        });
        if is_memory
            && !is_in_use
            && reader.word(*tombstone, tombstone + WORD) == Some(inside::tombstone_at(*tombstone))
        {
            dead.push(stack.clone())?;
        }
    }
    Some(dead)
}

/// Leaves sorted ranges sorted by their ends too.
fn join_overlapping(ranges: &mut [Range<usize>]) {
    let mut end = 0;
    for range in ranges {
        *range = range.start.max(end)..range.end.max(range.start).max(end);
        end = range.end;
    }
}

struct Roots<'a> {
    marker: Marker<'a>,
    reader: &'a mut Reader,
    excluded: Ranges,
    /// Words that may be glibc's pointers to chunk headers, and where they are.
    arena_suspects: DirectVec<(usize, Target)>,
}

impl Roots<'_> {
    fn scan_mapping(&mut self, mapping: &Mapping, skips_arenas: bool) -> Result<(), Halt> {
        let Range { start, end } = mapping.range;
        let mut from = start;
        if mapping.backing == Backing::Break && sys::malloc_is_glibcs() {
            // In a static program, the first thread's TLS comes before the first chunk.
            let first_block = self
                .marker
                .graph
                .nodes
                .get(self.marker.graph.rank(start))
                .map(|node| node.start.wrapping_sub(2 * WORD));
            for first in [Some(start), first_block]
                .into_iter()
                .flatten()
                .filter(|first| (start..end).contains(first))
            {
                if self.scan_chunks(first..sys::break_address().min(end), mapping)? {
                    return self.scan(start..first, mapping);
                }
            }
        } else if mapping.backing == Backing::Anonymous && mapping.writable {
            let mut heap_starts = (start.next_multiple_of(glibc::HEAP_ALIGNMENT)..end)
                .step_by(glibc::HEAP_ALIGNMENT)
                .take(4096);
            while let Some(heap) = heap_starts.next() {
                if let Some((chunks, heap_end)) = glibc::thread_heap(self.reader, heap, end) {
                    self.scan_plain(from..heap, mapping, skips_arenas)?;
                    if !self.scan_chunks(chunks, mapping)? {
                        self.scan(heap..heap_end, mapping)?;
                    }
                    from = heap_end;
                }
            }
        }
        self.scan_plain(from..end, mapping, skips_arenas)
    }

    /// Scans the chunks of a glibc heap that are C's. False if it is not one.
    fn scan_chunks(&mut self, chunks: Range<usize>, mapping: &Mapping) -> Result<bool, Halt> {
        let mut foreign = Ranges::default();
        let is_heap = !chunks.is_empty()
            && glibc::find_foreign_chunks(self.reader, self.marker.graph, chunks, &mut foreign)?;
        foreign.iter().try_for_each(|contents| self.scan(contents.clone(), mapping))?;
        Ok(is_heap)
    }

    /// mimalloc and jemalloc map their arenas without reserving swap. Outside the tracked blocks
    /// there is only their own bookkeeping, which points at blocks whether they are lost or not.
    fn scan_plain(
        &mut self,
        range: Range<usize>,
        mapping: &Mapping,
        skips_arenas: bool,
    ) -> Result<(), Halt> {
        let graph = &*self.marker.graph;
        let holds_blocks =
            graph.rank(range.end.wrapping_sub(1)) > graph.rank(range.start.wrapping_sub(1));
        if skips_arenas && mapping.unreserved && holds_blocks {
            Ok(())
        } else {
            self.scan(range, mapping)
        }
    }

    fn scan(&mut self, range: Range<usize>, mapping: &Mapping) -> Result<(), Halt> {
        let (mut from, mut next) =
            (range.start, self.excluded.partition_point(|gap| gap.end <= range.start));
        while from < range.end {
            let gap = self.excluded.get(next).cloned().unwrap_or(range.end..range.end);
            if from < gap.start {
                self.scan_words(from..gap.start.min(range.end), mapping)?;
            }
            (from, next) = (from.max(gap.end), next + 1);
        }
        Ok(())
    }

    fn scan_words(&mut self, range: Range<usize>, mapping: &Mapping) -> Result<(), Halt> {
        let Self { marker, reader, arena_suspects, .. } = self;
        let visit = |source: usize, word: usize| match marker.target(word) {
            // The scan's own lists can land where a mapping was when the mappings were read.
            Some(_) if marker.graph.is_in_a_block(source) || is_table(source) => {}
            Some(target @ Target::Block(index, address))
                if glibc::may_be_next_header(
                    marker.graph.nodes[index].start..marker.graph.nodes[index].end,
                    address,
                ) && matches!(mapping.backing, Backing::PrivateFile)
                    && arena_suspects.push((source, target)).is_some() => {}
            Some(target) => marker.mark(target),
            None => {}
        };
        match mapping.backing {
            Backing::SharedMemory => reader.each_used_word(range, true, visit)?,
            Backing::PrivateFile => reader.each_used_word(range, false, visit)?,
            _ => reader.each_word(range, mapping.range.end, visit)?,
        }
        while let Some((source, target)) = arena_suspects.pop() {
            if !glibc::is_in_arena(reader, source, mapping.range.clone()) {
                marker.mark(target);
            }
        }
        Ok(())
    }
}
