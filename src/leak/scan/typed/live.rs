//! The memory of this process while its threads are stopped, as a walk by types reads it.

use super::plans::WORD;
use super::walk::{Block, Memory};
use crate::hash::Map;
use crate::internal::{MmapVec, regions};
use crate::leak::scan::evidence::{Aim, Hit, sizes};
use crate::leak::scan::index::nodes::NodeFlag;
use crate::leak::scan::index::{BlockIndex, Target};
use crate::leak::scan::memory::mappings::Mappings;
use crate::leak::scan::memory::reader::{Extent, Reader};
use crate::ledger::hook_blocks::token_value;
use crate::ledger::ids::NO_SITE;
use crate::sys::Deadline;
use crate::sys::maps::{Backing, Mapping};
use std::ops::Range;

const PAGE_BYTES: usize = 4096;
const NEARBY: usize = 64;

pub struct Live<'a> {
    pub blocks: &'a BlockIndex,
    pub reader: &'a mut Reader,
    pub mappings: &'a Mappings,
    /// The parts of the threads' stacks that are in use.
    pub stacks: Vec<Range<usize>>,
    deadline: Deadline,
    /// Copies of pages, each with its number. A walk goes back and forth between blocks, which the
    /// reader's one window does not serve. Their count is a power of two.
    pages: MmapVec<(usize, [usize; PAGE_BYTES / WORD])>,
    last: usize,
    /// While blocks are being discovered: each by the word that points to it. They are numbered after the tokens.
    pub discovered: Option<Map<usize, Block>>,
}

impl<'a> Live<'a> {
    pub fn new(
        blocks: &'a BlockIndex,
        reader: &'a mut Reader,
        mappings: &'a Mappings,
        deadline: Deadline,
    ) -> Option<Self> {
        let count = 2 * super::batches::batch_bytes(blocks.nodes.len()) / PAGE_BYTES;
        let pages = MmapVec::filled(count, || (usize::MAX, [0; _]))?;
        Some(Self {
            blocks,
            reader,
            mappings,
            stacks: Vec::new(),
            deadline,
            pages,
            last: 0,
            discovered: None,
        })
    }

    /// Whether an allocator could have a block there.
    pub fn may_be_heap(&self, range: Range<usize>) -> bool {
        let is_heap = |it: &Mapping| {
            it.backing == Backing::Anonymous && it.writable && range.end <= it.range.end
        };
        self.mappings.at(range.start).is_some_and(is_heap)
            && !regions::owns(range.start)
            && !self.is_on_a_stack(range.start)
    }

    fn copied_word(&mut self, address: usize) -> Option<usize> {
        let number = address / PAGE_BYTES;
        let index = number & (self.pages.len() - 1);
        let page = &mut self.pages[index];
        if page.0 != number {
            // Reading a device's memory, or a file's that is not there yet, could wait or have an effect.
            let backing = self.mappings.at(address).filter(|it| it.readable)?.backing;
            matches!(backing, Backing::Anonymous | Backing::MainStack | Backing::PrivateFile)
                .then_some(())?;
            page.0 = usize::MAX;
            self.reader.copy(number * PAGE_BYTES, &mut page.1).then_some(())?;
            page.0 = number;
        }
        Some(page.1[address % PAGE_BYTES / WORD])
    }
}

impl Memory for Live<'_> {
    #[inline(always)]
    fn word(&mut self, address: usize, within: u32) -> Option<usize> {
        let loaded = self.blocks.nodes.get(within as usize).and_then(|&node| {
            let Range { start, end } = self.blocks.nodes.small_range_of(node)?;
            self.reader.load(
                Extent { start, end, spare_bytes: 0, stays_mapped: node.is(NodeFlag::StaysMapped) },
                address,
            )
        });
        loaded.or_else(|| address.is_multiple_of(WORD).then(|| self.copied_word(address))?)
    }

    #[inline(always)]
    fn block_at(&mut self, word: usize) -> Option<Block> {
        if let Some(block) = self.discovered.as_ref().and_then(|all| all.get(&word)) {
            return Some(block.clone());
        }
        // A batch's pointers rise in short steps, which a scan of the next blocks follows best.
        let ahead = self.blocks.nodes.get(self.last + 1..self.last + NEARBY).unwrap_or_default();
        if ahead
            .first()
            .zip(ahead.last())
            .is_some_and(|(first, last)| (first.start()..last.start()).contains(&word))
        {
            self.last += ahead.iter().take_while(|node| node.start() <= word).count() - 1;
        }
        let Target::Block(index, hit) = self.blocks.target(word, self.last)? else { return None };
        self.last = index;
        // A probe's address is stale wherever the program has it.
        (self.blocks.nodes[index].site() != NO_SITE)
            .then_some(Block { node: index as u32, addresses: hit.block })
    }

    #[inline]
    fn token_of(&self, word: usize) -> Option<(u32, bool)> {
        let BlockIndex { nodes, tokens, handles, .. } = self.blocks;
        let by_value = token_value::read(word as u64)
            .and_then(|it| tokens.index_of(it))
            .map(|index| (index, true));
        let by_handle = || {
            let hits = handles.may_match(word).then(|| handles.hits(word))?;
            let hits = hits.map(|(index, block)| (index, Hit { word, block, aim: Aim::Device }));
            hits.filter(|it| it.1.is_link())
                .map(|(index, hit)| (index, hit.is_exact()))
                .max_by_key(|it| it.1)
        };
        by_value
            .or_else(by_handle)
            .map(|(index, is_exact)| ((nodes.len() + index) as u32, is_exact))
    }

    #[inline(always)]
    fn prefetch(&self, address: usize, pointer: usize) {
        let page = &self.pages[(address / PAGE_BYTES) & (self.pages.len() - 1)];
        [
            (&raw const page.0).addr(),
            (&raw const page.1[address % PAGE_BYTES / WORD]).addr(),
            pointer,
        ]
        .into_iter()
        .for_each(crate::sys::cpu::prefetch);
    }

    #[inline(always)]
    fn is_discovering(&self) -> bool {
        self.discovered.is_some()
    }

    fn add_block(&mut self, word: usize, block: Block) -> bool {
        let is_new = !self.blocks.is_in_a_block(word) && self.may_be_heap(block.addresses.clone());
        let all = self.discovered.as_mut().filter(|all| is_new && !all.contains_key(&word));
        all.map(|all| all.insert(word, block)).is_some()
    }

    fn has_tokens(&self) -> bool {
        !self.blocks.tokens.is_empty()
    }

    #[inline(always)]
    fn fits(&self, block: &Range<usize>, size: usize) -> bool {
        sizes::fits(block, size)
    }

    fn is_on_a_stack(&self, address: usize) -> bool {
        self.stacks.iter().any(|stack| stack.contains(&address))
    }

    fn has_time(&self) -> bool {
        self.deadline.is_ahead()
    }
}
