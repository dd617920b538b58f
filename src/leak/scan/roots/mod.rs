//! The roots of a scan: registers, and all memory that is neither a tracked block nor known to
//! be dead.
//!
//! Starting from all memory and subtracting avoids false leaks: statics, thread-locals, stacks and
//! C's memory are roots without having to be located. A captured mapping is a block, so it is read
//! only once it has been reached.

mod in_transit;
pub mod second_look;
pub mod stacks;

use self::stacks::{ThreadInfo, side_stack_of};
use crate::config;
use crate::heap::dirty_lines;
use crate::internal::regions::{self, REGION_BYTES};
use crate::internal::{ArenaKind, MmapVec};
use crate::leak::ownership::Ownership;
use crate::leak::scan::allocators::{self, Survey};
use crate::leak::scan::evidence::hash_tables::Tables;
use crate::leak::scan::evidence::{Memory, TREE_KEY_STEP};
use crate::leak::scan::halt::Halt;
use crate::leak::scan::index::nodes::NodeFlag;
use crate::leak::scan::index::{BlockIndex, Target};
use crate::leak::scan::memory::mappings::Mappings;
use crate::leak::scan::memory::ranges::RangeSet;
use crate::leak::scan::memory::reader::{LARGE_BYTES, Reader, WORD};
use crate::leak::scan::traversal::deep_hits::Company;
use crate::leak::scan::traversal::edges::{Edges, WordSource};
use crate::leak::scan::traversal::marker::{Marker, MemoryOwner};
use crate::ledger::aggregate;
use crate::modules::{KnownModule, Role};
use crate::sys::maps::{Backing, Mapping};
use crate::sys::stop::Stopped;
use crate::sys::{Pages, signal_mask};
use std::ops::Range;

pub struct Roots<'a> {
    pub marker: Marker<'a>,
    reader: &'a mut Reader,
    mappings: &'a Mappings,
    survey: &'a Survey,
    /// The memory that is never read as a root: dead stacks, large blocks, jemalloc's metadata and the
    /// tracker's tables.
    excluded: RangeSet,
    /// The memory of captured blocks, which counts only once its block is reached.
    held: RangeSet,
    /// The drivers' data and mappings.
    drivers: RangeSet,
    /// The modules' constants. A page that was relocated counts as written, and so is a root, but it may
    /// have tables of numbers too.
    constants: RangeSet,
    modules: &'a [KnownModule],
    /// Words that may be in jemalloc's cache, with each one's address.
    possible_keys: MmapVec<(usize, usize)>,
    /// The roots that have been read, apart from the drivers'. The search for unaligned words reads them again.
    scanned: MmapVec<Range<usize>>,
    /// The memory of reached blocks that is slow to read, and so waits until it could matter.
    put_off: MmapVec<Range<usize>>,
}

impl<'a> Roots<'a> {
    pub fn new(
        blocks: &'a mut BlockIndex,
        reader: &'a mut Reader,
        (mappings, survey): (&'a Mappings, &'a Survey),
        stopped: &Stopped<'_>,
        around: &ThreadInfo<'a>,
        edges: (Option<Edges<'a>>, &'a Ownership),
    ) -> Result<Self, Halt> {
        let mut excluded =
            stacks::dead_stacks(reader, stopped, around, mappings).ok_or(Halt::NoMemory)?;
        let all_blocks = blocks.nodes.iter().map(|&node| blocks.nodes.range_of(node));
        let large = all_blocks.filter(|block| block.len() >= LARGE_BYTES);
        let mut rest =
            large.chain(mappings.iter().flat_map(tables_in)).chain([dirty_lines::table()]);
        rest.try_for_each(|range| excluded.push(range)).ok_or(Halt::NoMemory)?;
        if around.has_other_allocator {
            allocators::add_base_blocks(reader, mappings, &mut excluded)?;
        }
        let (mut held, mut drivers) = (MmapVec::default(), MmapVec::default());
        for (head, addresses) in blocks.tokens.memory() {
            // What a forked child has inherited is a root like any other memory.
            let list = match blocks.tokens[*head].is_drivers {
                true => &mut drivers,
                false if blocks.is_reached(blocks.nodes.len() + head) => continue,
                false => &mut held,
            };
            list.push(addresses.clone()).ok_or(Halt::NoMemory)?;
        }
        let mut constants = MmapVec::default();
        for module in around.modules {
            // Without capture, a driver's memory is like any other library's.
            if module.role == Role::Driver && config::get().settings.installed.sources != 0 {
                drivers.push(module.addresses.clone()).ok_or(Halt::NoMemory)?;
            }
            let mut ranges = module.constants.iter().cloned();
            ranges.try_for_each(|range| constants.push(range)).ok_or(Halt::NoMemory)?;
        }
        let mut marker = Marker::new(blocks, mappings, around.has_other_allocator, edges)?;
        // A table is known by its size, which a scan in `sampled` mode does not have exactly.
        let are_at_rest =
            stopped.threads().filter(Option::is_none).count() == stopped.sleepers().count();
        if are_at_rest && !crate::leak::estimates::is_sampled() {
            marker.tables = Some(tables_in_hand(marker.blocks, reader, mappings, stopped, around)?);
        }
        Ok(Self {
            constants: RangeSet::from_unsorted(constants),
            modules: around.modules,
            marker,
            reader,
            mappings,
            survey,
            excluded: RangeSet::from_unsorted(excluded),
            held: RangeSet::from_unsorted(held),
            drivers: RangeSet::from_unsorted(drivers),
            possible_keys: MmapVec::default(),
            scanned: MmapVec::default(),
            put_off: MmapVec::default(),
        })
    }

    /// Marks what the program can reach.
    pub fn mark(&mut self, stopped: &Stopped<'_>, around: &ThreadInfo<'_>) -> Result<(), Halt> {
        self.mark_from_registers(stopped, around)?;
        // Modules' data and the main stack come first: they often reach every block.
        let is_likely =
            |it: &Mapping| matches!(it.backing, Backing::PrivateFile | Backing::MainStack);
        self.scan_roots(is_likely)?;
        let has_other_allocator = self.marker.has_other_allocator;
        self.scan_roots(|it| {
            !(is_likely(it) || has_other_allocator && allocators::may_be_arena(it))
        })
    }

    fn mark_from_registers(
        &mut self,
        stopped: &Stopped<'_>,
        around: &ThreadInfo<'_>,
    ) -> Result<(), Halt> {
        let Self { marker, reader, .. } = self;
        // The kernel may have the only pointer to a signal stack.
        if let Some(caller) = around.caller {
            marker.set_holder(WordSource::Address(caller.stack_pointer));
            let others = [caller.stack_pointer, signal_mask::signal_stack().start];
            caller.registers.into_iter().chain(others).for_each(|word| marker.visit(word));
        }
        for context in stopped.threads().flatten() {
            let low = stacks::low_of(&context, reader);
            marker.set_holder(WordSource::Address(low));
            [low, context.signal_stack().start].into_iter().for_each(|word| marker.visit(word));
            if side_stack_of(&context).is_none() {
                for saved in context.registers() {
                    reader.each_word(saved, 0, |_, word| marker.visit(word))?;
                }
            }
        }
        for [_, stack_pointer, _] in stopped.sleepers() {
            marker.set_holder(WordSource::Address(stack_pointer));
            marker.visit(stack_pointer);
        }
        Ok(())
    }

    /// Marks from the `chosen` mappings, if they are of a kind that every scan reads.
    fn scan_roots(&mut self, chosen: impl Fn(&Mapping) -> bool) -> Result<(), Halt> {
        for mapping in self.mappings.iter().filter(|it| may_hold_roots(it) && chosen(it)) {
            self.scan_unclaimed(mapping)?;
        }
        self.settle()
    }

    /// Marks from the parts of a mapping that are not an allocator's, a driver's or a captured block.
    fn scan_unclaimed(&mut self, mapping: &Mapping) -> Result<(), Halt> {
        let drivers = std::mem::take(&mut self.drivers);
        for gap in self.survey.owned.gaps_in(mapping.range.clone()) {
            drivers.gaps_in(gap).try_for_each(|part| self.scan_unheld(part))?;
        }
        self.drivers = drivers;
        Ok(())
    }

    /// Marks from the parts of a range that lie in no captured block.
    fn scan_unheld(&mut self, range: Range<usize>) -> Result<(), Halt> {
        let held = std::mem::take(&mut self.held);
        held.gaps_in(range).try_for_each(|part| self.scan(part))?;
        self.held = held;
        Ok(())
    }

    /// Marks what is reached only from memory that has no records: blocks of `malloc` that were not
    /// captured, and mappings that may be an allocator's. Returns the bytes of that.
    pub fn mark_from_untracked(&mut self) -> Result<u64, Halt> {
        let before = self.marker.marked_bytes;
        if self.marker.has_other_allocator {
            self.scan_roots(allocators::may_be_arena)?;
        }
        // With `malloc` captured, the only such blocks are drivers' stores of device memory.
        let is_captured = aggregate::knows_c_blocks();
        self.marker.keeper = if is_captured { MemoryOwner::Driver } else { MemoryOwner::UnknownC };
        self.survey.c_blocks.iter().try_for_each(|block| self.scan_unheld(block.clone()))?;
        self.settle()?;
        Ok(self.marker.marked_bytes - before)
    }

    pub fn mark_from_drivers(&mut self) -> Result<(), Halt> {
        self.marker.add_drivers_blocks();
        let drivers = std::mem::take(&mut self.drivers);
        drivers.iter().try_for_each(|range| self.scan_mapped(range))?;
        self.drivers = drivers;
        self.settle()?;
        self.marker.keeper = MemoryOwner::Program;
        Ok(())
    }

    /// Marks what is reached only by a pointer that may be one past its end, but is also the start of
    /// another block. Returns the bytes of that.
    pub fn mark_from_spare_pointers(&mut self) -> Result<u64, Halt> {
        let before = self.marker.marked_bytes;
        self.marker.start_lending();
        self.settle()?;
        Ok(self.marker.marked_bytes - before)
    }

    /// Marks, as doubtful, what is reached only from memory that may be the allocator's own.
    pub fn mark_doubtful(&mut self) -> Result<(), Halt> {
        self.marker.is_doubtful = true;
        // An allocator that was stopped in mid-change may give a range that is not all mapped.
        self.survey.doubtful.iter().try_for_each(|range| self.scan_mapped(range))?;
        self.settle()
    }

    /// Visits the words that types call no pointers. An unsafe container may keep a live one there, so what
    /// only they reach is possibly lost. Call it last, once the edges have been taken.
    pub fn weigh_stale_words(&mut self) -> Result<(), Halt> {
        let Self { marker, reader, .. } = self;
        let ownership = marker.ownership;
        if marker.is_done() || ownership.nodes.is_empty() {
            return Ok(());
        }
        (marker.is_stale, marker.is_doubtful, marker.memory) = (true, false, Memory::Program);
        for &address in ownership.stale_words.iter() {
            marker.company = Company::Alone;
            reader.word(address, address + WORD).into_iter().for_each(|word| marker.visit(word));
        }
        for index in 0..marker.blocks.nodes.len() {
            if ownership.is_exact(index) && marker.blocks.is_reached(index) {
                marker.read_block(reader, index)?;
            }
        }
        self.settle()
    }

    /// Follows the marked blocks and tokens, and weighs the deep hits, until none of them marks anything new.
    fn settle(&mut self) -> Result<(), Halt> {
        loop {
            self.marker.follow(self.reader)?;
            if let Some(token) = self.marker.pending_tokens.pop() {
                self.scan_memory_of(token)?;
            } else if !self.marker.weigh(self.reader)? {
                return Ok(());
            }
        }
    }

    /// Marks from the memory of a captured block that has been reached, or puts it off if it is slow to read.
    fn scan_memory_of(&mut self, token: usize) -> Result<(), Halt> {
        let (mappings, survey) = (self.mappings, self.survey);
        let is_mapping = self.marker.blocks.tokens[token].is_mapping;
        for index in self.marker.blocks.tokens.memory_of(token) {
            let memory = self.marker.blocks.tokens.memory()[index].1.clone();
            for (mapping, part) in mappings.overlapping(memory) {
                if !may_hold_roots(mapping) {
                    let may_hold_pointers =
                        mapping.writable && (mapping.backing == Backing::SharedFile || !is_mapping);
                    if may_hold_pointers {
                        self.put_off.push(part).ok_or(Halt::NoMemory)?;
                    }
                } else if is_mapping {
                    // The program may have given the mapping to its allocator.
                    survey.owned.gaps_in(part).try_for_each(|gap| self.scan(gap))?;
                } else {
                    self.scan(part)?;
                }
            }
        }
        Ok(())
    }

    fn scan_mapped(&mut self, range: &Range<usize>) -> Result<(), Halt> {
        let mut parts = self.mappings.overlapping(range.clone()).filter(|it| may_hold_roots(it.0));
        parts.try_for_each(|(_, part)| self.scan(part))
    }

    /// Marks from the words of a range that lies in one mapping, but for its excluded parts.
    fn scan(&mut self, range: Range<usize>) -> Result<(), Halt> {
        let Self { marker, reader, possible_keys, mappings, constants, .. } = self;
        let Some(mapping) = mappings.at(range.start) else { return Ok(()) };
        if marker.is_done() {
            return Ok(());
        }
        debug_assert!(range.end <= mapping.range.end);
        let overlaps =
            |it: &&KnownModule| it.addresses.start < range.end && range.start < it.addresses.end;
        let role = self.modules.iter().find(overlaps).map(|module| module.role);
        let usual = match role {
            _ if marker.is_doubtful => Memory::Doubtful,
            Some(Role::Loader) => Memory::Loader,
            Some(Role::Users) => Memory::Program,
            _ if mapping.backing == Backing::MainStack => Memory::Program,
            _ => Memory::other(),
        };
        // PE headers do not tell constants. But without address randomisation, as under Wine, the heap
        // lies so low that the text and the counts in the system's libraries hit many blocks.
        let is_constant = |source: usize, word: usize| {
            let is_small_number = cfg!(windows) && word >> 32 == 0 && role != Some(Role::Users);
            mapping.backing == Backing::PrivateFile
                && (is_small_number || constants.range_at(source).is_some())
        };
        let memory_of = |source: usize, word: usize| {
            if regions::owns(source) {
                Memory::Report
            } else if is_constant(source, word) {
                Memory::Constants
            } else {
                usual
            }
        };
        for part in self.excluded.gaps_in(range) {
            if marker.keeper != MemoryOwner::Driver {
                self.scanned.push(part.clone()).ok_or(Halt::NoMemory)?;
            }
            marker.company = Company::Addresses(part.start, part.end);
            let visit = |source: usize, word: usize| {
                // A word in a block counts only once that block is reached. And the tracker's tables may
                // have taken this address since the list of mappings was read.
                if !marker.may_hit(word) || marker.blocks.is_in_a_block(source) || is_table(source)
                {
                    return;
                }
                if marker.ownership.stale_words.binary_search(&source).is_ok() {
                    return;
                }
                // Telling a key of jemalloc's cache takes more reads, so such a word waits for the loop below.
                let may_be_key = marker.has_other_allocator && word.is_multiple_of(TREE_KEY_STEP);
                if may_be_key && possible_keys.push((source, word)).is_some() {
                    return;
                }
                marker.memory = memory_of(source, word);
                marker.set_holder(WordSource::Address(source));
                marker.visit(word);
            };
            if mapping.backing == Backing::Foreign {
                reader.each_used_word(part, Pages::Mapped, visit)?;
            } else {
                reader.each_word_in(mappings, part, visit)?;
            }
            while let Some((source, word)) = possible_keys.pop() {
                reader.spend(0)?;
                if !allocators::is_cached_key(source, reader, marker.blocks, mappings) {
                    marker.memory = memory_of(source, word);
                    marker.set_holder(WordSource::Address(source));
                    marker.visit(word);
                }
            }
        }
        marker.follow(reader)
    }
}

/// Finds the hash tables that threads may be changing.
fn tables_in_hand(
    blocks: &BlockIndex,
    reader: &mut Reader,
    mappings: &Mappings,
    stopped: &Stopped<'_>,
    around: &ThreadInfo<'_>,
) -> Result<Tables, Halt> {
    /// The frames of a table's own code, and those of a drop that it calls, take less than these.
    const CHANGE_BYTES: usize = 2 << 10;
    const DROP_BYTES: usize = 32 << 10;
    let (mut tables, mut fits) = (Tables::default(), true);
    let mut add = |word: usize, runs: bool| {
        if let Some(Target::Block(_, hit)) = blocks.target(word, 0) {
            fits &= tables.add_in_hand(hit.block.clone(), hit.address(), runs).is_some();
        }
    };
    let mut stacks = MmapVec::default();
    for context in stopped.threads().flatten() {
        let runs = !context.is_in_system_call();
        for saved in context.registers() {
            reader.each_word(saved, 0, |_, word| add(word, runs))?;
        }
        stacks.push((stacks::low_of(&context, reader), runs)).ok_or(Halt::NoMemory)?;
    }
    if let Some(caller) = around.caller {
        caller.registers.into_iter().for_each(|word| add(word, false));
        stacks.push((caller.stack_pointer, false)).ok_or(Halt::NoMemory)?;
    }
    for &(low, runs) in stacks.iter() {
        let end = mappings.at(low).map_or(low, |stack| stack.range.end.min(low + DROP_BYTES));
        reader.each_word(low - low % WORD..end, 0, |address, word| {
            add(word, runs && address < low + CHANGE_BYTES);
        })?;
    }
    tables.finish();
    if fits { Ok(tables) } else { Err(Halt::NoMemory) }
}

/// Whether a mapping is read in every scan. Of a file, only pages that the process wrote are read. They
/// may have been made read-only since.
fn may_hold_roots(mapping: &Mapping) -> bool {
    let is_code =
        mapping.backing == Backing::PrivateFile && mapping.executable && !mapping.writable;
    !matches!(mapping.backing, Backing::Foreign | Backing::SharedFile | Backing::Ring)
        && mapping.may_be_written
        && (mapping.readable || mapping.writable)
        && !is_code
}

/// Clears `StaysMapped` for blocks not wholly in a readable mapping, so that the kernel reads them.
pub fn distrust_unreadable(blocks: &mut BlockIndex, mappings: &Mappings) {
    let mut readable = mappings.iter().filter(|mapping| mapping.readable).peekable();
    for index in 0..blocks.nodes.len() {
        let block = blocks.nodes.range(index);
        while readable.next_if(|mapping| mapping.range.end <= block.start).is_some() {}
        let mapping = readable.peek().map(|mapping| &mapping.range);
        if !mapping.is_some_and(|it| it.start <= block.start && block.end <= it.end) {
            blocks.nodes[index].set(NodeFlag::StaysMapped, false);
        }
    }
}

/// The regions of the tracker's own tables that lie in a mapping.
fn tables_in(mapping: &Mapping) -> impl Iterator<Item = Range<usize>> {
    let range = if mapping.backing == Backing::Anonymous && mapping.writable && !mapping.unreserved
    {
        mapping.range.clone()
    } else {
        0..0
    };
    let starts = (range.start.next_multiple_of(REGION_BYTES)..range.end).step_by(REGION_BYTES);
    starts.filter(|&start| is_table(start)).map(|start| start..start + REGION_BYTES)
}

fn is_table(address: usize) -> bool {
    regions::use_of(address).is_some_and(|purpose| purpose.kind == ArenaKind::Unscanned)
}
