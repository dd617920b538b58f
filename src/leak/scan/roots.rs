//! The roots of a scan: registers, and all memory that is neither a tracked block nor known to
//! be dead.
//!
//! Starting from everything and taking away is what keeps the verdict from accusing falsely:
//! statics, thread-locals, stacks and C's memory need not be found, only not left out.

use super::graph::{Graph, Target};
use super::marker::Marker;
use super::reader::{LARGE_BYTES, Reader, WORD};
use super::stacks::{Surroundings, dead_stacks, side_stack_of};
use super::{Halt, Ranges, arenas, glibc};
use crate::own::granules::{self, GRANULE_BYTES};
use crate::own::{DirectVec, Pool};
use crate::sys::maps::{self, Backing, Mapping};
use crate::sys::{self, stop::Stopped};
use std::ops::Range;

pub fn mark(
    graph: &mut Graph,
    reader: &mut Reader,
    stopped: &Stopped<'_>,
    around: &Surroundings,
) -> Result<(), Halt> {
    let heap_end = sys::break_address();
    let mappings = read_mappings(arenas::can_be_skipped(), heap_end)?;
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
        suspects: DirectVec::default(),
        heap_end,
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
            roots.scan_mapping(mapping)?;
        }
    }
    roots.marker.follow(roots.reader)
}

fn read_mappings(with_flags: bool, heap_end: usize) -> Result<DirectVec<Mapping>, Halt> {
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
    // Emulators do not name it.
    let is_heap = |mapping: &&mut Mapping| {
        mapping.backing == Backing::Anonymous && mapping.range.contains(&heap_end.wrapping_sub(1))
    };
    mappings.iter_mut().filter(is_heap).for_each(|mapping| mapping.backing = Backing::Break);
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
    /// Words that may be an allocator's own, and where they are.
    suspects: DirectVec<(usize, Target)>,
    /// Of the heap that `brk` grows.
    heap_end: usize,
}

impl Roots<'_> {
    fn scan_mapping(&mut self, mapping: &Mapping) -> Result<(), Halt> {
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
                let last = self.heap_end.min(end);
                if self.scan_chunks(first..last, mapping)? {
                    // An emulator may list the next mapping as part of this one.
                    self.scan(last.next_multiple_of(sys::page_bytes()).min(end)..end, mapping)?;
                    return self.scan(start..first, mapping);
                }
            }
        } else if mapping.backing == Backing::Anonymous && mapping.writable {
            let first = start.next_multiple_of(glibc::HEAP_ALIGNMENT);
            for heap in (first..end).step_by(glibc::HEAP_ALIGNMENT).take(glibc::MOST_HEAPS_IN_A_ROW)
            {
                if let Some((chunks, heap_end)) = glibc::thread_heap(self.reader, heap, end) {
                    self.scan_plain(from..heap, mapping)?;
                    if !self.scan_chunks(chunks, mapping)? {
                        self.scan(heap..heap_end, mapping)?;
                    }
                    from = heap_end;
                }
            }
        }
        self.scan_plain(from..end, mapping)
    }

    /// Scans the chunks of a glibc heap that are C's. False if it is not one.
    fn scan_chunks(&mut self, chunks: Range<usize>, mapping: &Mapping) -> Result<bool, Halt> {
        let mut foreign = Ranges::default();
        let is_heap = !chunks.is_empty()
            && glibc::find_foreign_chunks(self.reader, self.marker.graph, chunks, &mut foreign)?;
        foreign.iter().try_for_each(|contents| self.scan(contents.clone(), mapping))?;
        Ok(is_heap)
    }

    fn scan_plain(&mut self, range: Range<usize>, mapping: &Mapping) -> Result<(), Halt> {
        if arenas::is_arena(self.marker.graph, &range, mapping) {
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
        let Self { marker, reader, suspects, heap_end, .. } = self;
        let visit = |source: usize, word: usize| match marker.target(word) {
            // The scan's own lists can land where a mapping was when the mappings were read.
            Some(_) if marker.graph.is_in_a_block(source) || is_table(source) => {}
            // The symbol cache is megabytes of dense data, some of which looks like tagged pointers.
            Some(Target::Block(_, address)) if address != word && granules::owns(source) => {}
            Some(target)
                if suspect(marker.graph, source, target, mapping).is_some()
                    && suspects.push((source, target)).is_some() => {}
            Some(target) => marker.mark(target),
            None => {}
        };
        match mapping.backing {
            Backing::SharedMemory => reader.each_used_word(range, true, visit)?,
            Backing::PrivateFile => reader.each_used_word(range, false, visit)?,
            _ => reader.each_word(range, mapping.range.end, visit)?,
        }
        for &(source, target) in suspects.iter() {
            reader.spend(0)?;
            let is_bookkeeping = match suspect(marker.graph, source, target, mapping) {
                Some(Suspect::NextHeader) => {
                    glibc::is_in_arena(reader, source, mapping.range.clone())
                }
                Some(Suspect::FormerHeader) => glibc::is_last_remainder(
                    reader,
                    marker.graph,
                    source,
                    mapping.range.clone(),
                    *heap_end,
                ),
                Some(Suspect::ExtentAddress(size)) => {
                    arenas::is_extent_record(reader, source, size)
                }
                Some(Suspect::TreeKey) => true,
                None => false,
            };
            if !is_bookkeeping {
                marker.mark(target);
            }
        }
        suspects.truncate(0);
        Ok(())
    }
}

/// A way in which a word could be an allocator's pointer, and not the program's.
enum Suspect {
    NextHeader,
    FormerHeader,
    /// With the size of the block that it points to.
    ExtentAddress(usize),
    TreeKey,
}

fn suspect(graph: &Graph, source: usize, target: Target, mapping: &Mapping) -> Option<Suspect> {
    let Target::Block(index, address) = target else { return None };
    let block = graph.nodes[index].start..graph.nodes[index].end;
    if arenas::is_tree_key(address, &block) {
        return Some(Suspect::TreeKey);
    }
    if mapping.unreserved && address == block.start && arenas::may_be_extent_address(source) {
        return Some(Suspect::ExtentAddress(block.len()));
    }
    if mapping.backing != Backing::PrivateFile || !address.is_multiple_of(2 * WORD) {
        return None;
    }
    let is_at_end = glibc::may_be_next_header(block, address);
    Some(if is_at_end { Suspect::NextHeader } else { Suspect::FormerHeader })
}
