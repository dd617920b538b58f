//! Marking what can be reached. The work list is explicit, so a long chain needs no deep stack.

use super::deep_hits::{Company, DeepHits};
use super::edges::{Edges, NOWHERE, WordSource};
use super::unaligned::Search;
use super::work_list::WorkList;
use crate::internal::MmapVec;
use crate::leak::doubt::Weakness;
use crate::leak::ownership::{Fact, Ownership, STRONG};
use crate::leak::scan::evidence::hash_tables::{self, Tables};
use crate::leak::scan::evidence::{self, Aim, Evidence, Hit, Memory, thread_table};
use crate::leak::scan::halt::Halt;
use crate::leak::scan::index::nodes::NodeFlag;
use crate::leak::scan::index::{BlockIndex, Target};
use crate::leak::scan::memory::mappings::Mappings;
use crate::leak::scan::memory::reader::Reader;
use crate::ledger::ids::NO_SITE;
use crate::report::LeakClass;

/// From this size on, a block can point to so many others that looking each up misses the caches.
const HUGE_BYTES: usize = 1 << 20;

/// Whose memory is being scanned, which decides the device blocks that its words can hold.
#[derive(Clone, Copy, PartialEq)]
pub enum MemoryOwner {
    Program,
    /// Blocks of `malloc` that were not captured. They may be a library's or the driver's, so they
    /// hold only what a library allocated.
    UnknownC,
    /// What a driver remembers does not count.
    Driver,
}

pub struct Marker<'a> {
    pub blocks: &'a mut BlockIndex,
    mappings: &'a Mappings,
    /// Whether to look out for the bookkeeping of allocators other than glibc's.
    pub has_other_allocator: bool,
    pending: WorkList,
    /// The tokens that are marked, and whose memory is still to be read.
    pub pending_tokens: MmapVec<usize>,
    /// Blocks and tokens that are still unmarked.
    unmarked: usize,
    /// The bytes of the heap blocks that have been marked.
    pub marked_bytes: u64,
    last: usize,
    /// These three describe the memory of the words that are visited next.
    pub keeper: MemoryOwner,
    pub memory: Memory,
    pub company: Company,
    /// Whether what is marked from now on is reached only from doubtful memory.
    pub is_doubtful: bool,
    /// Whether a spare pointer to a block's start holds the block before it. See [`Self::lend`].
    is_lending: bool,
    /// `None` if a thread that did not stop may be changing any table.
    pub tables: Option<Tables>,
    /// Once this is set, blocks are searched for unaligned words too.
    pub unaligned: Option<Search>,
    /// If holders are wanted, the pointers that have been followed.
    pub edges: Option<Edges<'a>>,
    pub ownership: &'a Ownership,
    /// Whether types say that the words which are visited next are no pointers.
    pub is_stale: bool,
    deep_hits: DeepHits,
    /// The nodes that have weak evidence. Some may have been marked since.
    pub weak: MmapVec<(usize, Weakness)>,
    /// The device blocks whose address was found in memory of C's that could not hold them.
    pub known_to_c: MmapVec<usize>,
    has_dropped: bool,
    /// Words of a huge block that wait to be visited in order of address.
    queued: MmapVec<usize>,
}

impl<'a> Marker<'a> {
    pub fn new(
        blocks: &'a mut BlockIndex,
        mappings: &'a Mappings,
        has_other_allocator: bool,
        (mut edges, ownership): (Option<Edges<'a>>, &'a Ownership),
    ) -> Result<Self, Halt> {
        let nodes = &mut blocks.nodes;
        let mut pending = WorkList::new(nodes.len()).ok_or(Halt::NoMemory)?;
        // Inherited blocks, and those of the loader and drivers, are roots.
        for index in 0..nodes.len() {
            if nodes[index].is(NodeFlag::Systems) || nodes[index].class() == LeakClass::Reachable {
                nodes[index].set_class(LeakClass::Reachable);
                if !nodes[index].is(NodeFlag::Drivers) {
                    pending.push(nodes, index);
                }
                edges.iter_mut().for_each(|edges| edges.add(NOWHERE, index, false));
            }
        }
        Ok(Self {
            unmarked: blocks.all().filter(|&node| !blocks.is_reached(node)).count(),
            blocks,
            mappings,
            has_other_allocator,
            pending,
            pending_tokens: MmapVec::default(),
            marked_bytes: 0,
            last: 0,
            keeper: MemoryOwner::Program,
            memory: Memory::Program,
            company: Company::Alone,
            is_doubtful: false,
            is_lending: false,
            tables: None,
            unaligned: None,
            edges,
            ownership,
            is_stale: false,
            deep_hits: DeepHits::new().ok_or(Halt::NoMemory)?,
            weak: MmapVec::default(),
            known_to_c: MmapVec::default(),
            has_dropped: false,
            queued: MmapVec::default(),
        })
    }

    /// Whether there is nothing left to find, so that the remaining roots need not be read.
    pub fn is_done(&self) -> bool {
        self.unmarked == 0 && self.edges.is_none()
    }

    /// Says where the words that are visited next lie.
    #[inline(always)]
    pub fn set_holder(&mut self, holder: WordSource) {
        if let Some(edges) = &mut self.edges {
            // C's blocks include the thread-locals of a library that was opened.
            let is_nameless = self.keeper == MemoryOwner::Driver || self.is_doubtful;
            edges.holder = if is_nameless { NOWHERE } else { holder };
        }
    }

    /// Whether `word` is worth a visit.
    #[inline(always)]
    pub fn may_hit(&self, word: usize) -> bool {
        self.blocks.handles.may_match(word) || self.blocks.target(word, self.last).is_some()
    }

    #[inline(always)]
    pub fn visit(&mut self, word: usize) {
        if self.blocks.handles.may_match(word) {
            self.visit_captured(word);
        }
        match self.blocks.target(word, self.last) {
            Some(Target::Token(index)) => self.mark_surely(self.blocks.nodes.len() + index, None),
            Some(Target::Block(index, hit)) => {
                self.last = index;
                self.consider(index, &hit);
            }
            None => {}
        }
    }

    /// Considers the captured blocks of which `word` is the handle or an address.
    #[inline(never)]
    fn visit_captured(&mut self, word: usize) {
        let handles = std::mem::take(&mut self.blocks.handles);
        for (index, block) in handles.hits(word) {
            let (token, node) = (&self.blocks.tokens[index], self.blocks.nodes.len() + index);
            let is_followed = word == block.end && self.mappings.at(word).is_some();
            // A driver maps pinned and managed memory wherever there is room, as the program does.
            let is_mapped =
                token.is_mapping || token.is_on_host && is_followed && !block.is_empty();
            let aim = if is_mapped { Aim::Mapping { is_followed } } else { Aim::Device };
            let hit = Hit { word, block, aim };
            match self.keeper {
                MemoryOwner::Driver if !token.is_mapping => {}
                MemoryOwner::UnknownC if !token.is_mapping && !token.is_from_library => {
                    if hit.is_exact() && !self.blocks.is_reached(node) {
                        self.known_to_c.push(node);
                    }
                }
                _ => self.consider(node, &hit),
            }
        }
        self.blocks.handles = handles;
    }

    #[inline(always)]
    fn consider(&mut self, node: usize, hit: &Hit) {
        let may_be_key = self.has_other_allocator && !matches!(self.company, Company::Site(_));
        match evidence::judge(hit, self.memory, may_be_key) {
            Some(Evidence::Sure) => self.mark_surely(node, Some(hit)),
            Some(evidence) => self.accept(node, evidence),
            None => {
                // The edge cannot wait for the verdict, since a block's edges lie in a row.
                if let Some(edges) = &mut self.edges
                    && hit.is_link()
                    && self.memory != Memory::Constants
                {
                    edges.add(edges.holder, node, false);
                }
                if !self.blocks.is_reached(node) {
                    self.deep_hits.add(node, hit, self.company, self.memory);
                }
            }
        }
    }

    /// Takes evidence that comes with no holder.
    pub fn accept(&mut self, node: usize, evidence: Evidence) {
        match evidence {
            _ if self.blocks.is_reached(node) => {}
            Evidence::Sure => {
                self.edges.iter_mut().for_each(|edges| edges.add_if_unheld(node));
                self.mark(node);
            }
            Evidence::Weak(why) if self.weak.last().is_none_or(|last| last.0 != node) => {
                self.has_dropped |= self.weak.push((node, why)).is_none();
            }
            _ => {}
        }
    }

    #[inline(always)]
    fn mark_surely(&mut self, node: usize, hit: Option<&Hit>) {
        let hit = hit.filter(|hit| hit.aim == Aim::HeapBlock);
        let is_to_start = hit.is_some_and(|hit| hit.address() == hit.block.start);
        if let Some(edges) = &mut self.edges {
            edges.add(edges.holder, node, is_to_start);
        }
        if is_to_start {
            self.blocks.nodes[node].set(NodeFlag::StartSeen, true);
        }
        if !self.blocks.is_reached(node) {
            if hit.is_some_and(|it| hash_tables::is_control_address(it.block.clone(), it.word)) {
                self.blocks.nodes[node].set(NodeFlag::MayBeTable, true);
            }
            self.mark(node);
        } else if hit.is_some()
            && !self.is_stale
            && self.blocks.nodes[node].is(NodeFlag::StartSeen)
            && !self.is_doubtful
        {
            if self.is_lending {
                self.lend(node);
            } else {
                self.blocks.nodes[node].set(NodeFlag::StartSpare, true);
            }
        }
    }

    /// For a node that is not marked yet.
    #[inline(always)]
    fn mark(&mut self, node: usize) {
        // A probe tests the allocator's own memory. In one of the program's blocks its address is stale.
        if matches!(self.company, Company::Site(_)) && self.blocks.site_of(node) == NO_SITE {
            return;
        }
        debug_assert!(!self.blocks.is_reached(node));
        if self.is_stale {
            return self.accept(node, Evidence::Weak(Weakness::NoPointerByType));
        }
        self.unmarked -= 1;
        let BlockIndex { nodes, tokens, .. } = &mut *self.blocks;
        if let Some(index) = node.checked_sub(nodes.len()) {
            let token = &mut tokens[index];
            (token.classification.class, token.is_doubtful) =
                (LeakClass::Reachable, self.is_doubtful);
            self.has_dropped |= self.pending_tokens.push(index).is_none();
        } else {
            nodes[node].set_class(LeakClass::Reachable);
            nodes[node].set(NodeFlag::Doubtful, self.is_doubtful);
            self.marked_bytes += nodes.range(node).len() as u64;
            self.pending.push(nodes, node);
        }
    }

    /// Takes a block out of the scan.
    pub fn retire(&mut self, index: usize) {
        self.unmarked -= usize::from(!self.blocks.is_reached(index));
        self.blocks.nodes[index].set_class(LeakClass::Reachable);
    }

    /// Has the drivers' blocks followed next. Call it once all else has been.
    pub fn add_drivers_blocks(&mut self) {
        self.keeper = MemoryOwner::Driver;
        let nodes = &mut self.blocks.nodes;
        for index in 0..nodes.len() {
            if nodes[index].is(NodeFlag::Drivers) {
                self.pending.push(nodes, index);
            }
        }
    }

    /// Lends the spare pointers that have been seen so far, and any later one at once.
    pub fn start_lending(&mut self) {
        self.is_lending = true;
        for index in (0..self.blocks.nodes.len()).rev() {
            if self.blocks.nodes[index].is(NodeFlag::StartSpare) {
                self.blocks.nodes[index].set(NodeFlag::StartSpare, false);
                self.lend(index);
            }
        }
    }

    /// For adjacent blocks, a pointer to the start of one is also one past the end of the other. If
    /// the later block has another pointer, this one is spare, and holds the earlier block. If that is
    /// held too, the same applies to its start pointer in turn.
    fn lend(&mut self, mut index: usize) {
        loop {
            let nodes = &mut self.blocks.nodes;
            if !nodes[index].is(NodeFlag::StartSeen) || nodes[index].is(NodeFlag::StartSpare) {
                return;
            }
            nodes[index].set(NodeFlag::StartSpare, true);
            if index == 0 || nodes.range(index - 1).end != nodes[index].start() {
                return;
            }
            index -= 1;
            if nodes[index].class() != LeakClass::Reachable {
                return self.accept(index, Evidence::Sure);
            }
        }
    }

    /// Visits a word of the block that is being read, now or with the rest of the queue.
    #[inline(always)]
    fn queue(&mut self, word: usize) {
        if !self.blocks.spans(word) || self.queued.push(word).is_none() {
            self.visit(word);
        } else if self.queued.len() > self.blocks.nodes.len() / 32 {
            self.visit_queued();
        }
    }

    #[inline(never)]
    fn visit_queued(&mut self) {
        self.queued.sort_unstable();
        while let Some(word) = self.queued.pop() {
            self.visit(word);
        }
    }

    /// Marks everything that the marked blocks lead to.
    pub fn follow(&mut self, reader: &mut Reader) -> Result<(), Halt> {
        while !self.is_done()
            && let Some(index) = self.pending.pop(&mut self.blocks.nodes)
        {
            self.edges.iter_mut().for_each(|edges| edges.begin_block(index));
            if self.ownership.is_exact(index) {
                self.follow_typed(index);
            } else {
                self.read_block(reader, index)?;
            }
            if self.unaligned.is_some() {
                self.search_block(reader, index)?;
            }
        }
        if self.has_dropped { Err(Halt::NoMemory) } else { Ok(()) }
    }

    fn follow_typed(&mut self, index: usize) {
        self.company = Company::Site(self.blocks.nodes[index].site());
        for target in self.ownership.targets_of(index).iter().map(|it| (it & !STRONG) as usize) {
            let block = (target < self.blocks.nodes.len()).then(|| self.blocks.nodes.range(target));
            let was_reached = self.blocks.is_reached(target);
            self.mark_surely(
                target,
                block.map(|block| Hit { word: block.start, block, aim: Aim::HeapBlock }).as_ref(),
            );
            // If its words are read after all, a table's empty buckets are still passed over.
            if !was_reached && self.ownership.of(target).has(Fact::Table) {
                self.blocks.nodes[target].set(NodeFlag::MayBeTable, true);
            }
        }
    }

    /// Visits every word of a block.
    #[inline(always)]
    pub fn read_block(&mut self, reader: &mut Reader, index: usize) -> Result<(), Halt> {
        let (node, block) = (self.blocks.nodes[index], self.blocks.nodes.extent(index));
        (self.last, self.company) = (index, Company::Site(node.site()));
        self.memory = if thread_table::is_node(reader, block)? {
            Memory::ThreadTable
        } else if node.is(NodeFlag::Systems) {
            Memory::other()
        } else {
            Memory::Program
        };
        let is_huge = block.end - block.start >= HUGE_BYTES;
        if node.is(NodeFlag::MayBeTable)
            && let Some(mut tables) = self.tables.take()
        {
            tables.each_word(reader, block, |word| {
                if is_huge { self.queue(word) } else { self.visit(word) }
            })?;
            self.tables = Some(tables);
        } else if is_huge {
            reader.each_word_of(block, |word| self.queue(word))?;
        } else {
            reader.each_word_of(block, |word| self.visit(word))?;
        }
        if is_huge {
            self.visit_queued();
        }
        Ok(())
    }

    /// Weighs the deep hits so far. Returns whether that marked anything.
    pub fn weigh(&mut self, reader: &mut Reader) -> Result<bool, Halt> {
        let (mut found, unmarked) = (MmapVec::default(), self.unmarked);
        self.deep_hits.weigh(self.blocks, reader, self.mappings, &mut found)?;
        found.iter().for_each(|&(node, evidence)| self.accept(node, evidence));
        Ok(self.unmarked < unmarked)
    }

    /// Looks for unaligned words in a block.
    pub fn search_block(&mut self, reader: &mut Reader, index: usize) -> Result<(), Halt> {
        let (mut block, mut before) = (self.blocks.nodes.extent(index), 0);
        // A packed struct can end in the middle of a word.
        (block.end, block.spare_bytes) = (block.end.next_multiple_of(size_of::<usize>()), 0);
        reader.each_word_of(block, |word| {
            self.search_between(std::mem::replace(&mut before, word), word, false);
        })
    }

    /// Visits the unaligned words that start in `low` and end in `high`, the word after it.
    #[inline(always)]
    pub fn search_between(&mut self, low: usize, high: usize, is_on_a_stack: bool) {
        if let Some(search) = self.unaligned {
            search.each_likely(low, high, |word| self.visit_unaligned(word, is_on_a_stack));
        }
    }

    #[inline(never)]
    fn visit_unaligned(&mut self, word: usize, is_on_a_stack: bool) {
        let (first_token, handles) = (self.blocks.nodes.len(), &self.blocks.handles);
        let captured = handles.hits(word).find(|hit| hit.1.start == word);
        if let Some((index, block)) = captured {
            let hit = Hit { word, block, aim: Aim::Device };
            self.accept(first_token + index, evidence::judge_unaligned(&hit, is_on_a_stack));
        }
        match self.blocks.target(word, self.last) {
            Some(Target::Token(index)) => self.accept(first_token + index, Evidence::Sure),
            Some(Target::Block(index, hit)) => {
                self.accept(index, evidence::judge_unaligned(&hit, is_on_a_stack));
            }
            None => {}
        }
    }
}
