//! The blocks and tokens that a scan judges, and finding the one that a word lies in.
//!
//! Together they are the scan's nodes, which are numbered with the tokens after the blocks.

pub mod handles;
pub mod hook_tokens;
pub mod nodes;

use self::handles::Handles;
use self::hook_tokens::Tokens;
use self::nodes::{Node, NodeFlag, Nodes};
use crate::capture::owners;
use crate::config;
use crate::internal::MmapVec;
use crate::leak::Request;
use crate::leak::scan::evidence::{ADDRESS_BITS, Aim, Hit};
use crate::ledger::blocks::{self, FrozenBlocks, Record};
use crate::ledger::hook_blocks::token_value;
use crate::ledger::ids::{MALLOC_ID, NO_SITE, SiteId};
use crate::ledger::sites::{self, StoredSite};
use crate::ledger::tests::{self, TestId};
use crate::ledger::threads::ancestry::Standing;
use crate::modules::Role;
use crate::report::LeakClass;
use crate::settings::sources::Source;
use std::ops::Range;

/// `index` holds the start of one block in this many, so that it fits in the CPU cache.
const INDEX_STEP: usize = 32;

/// What a word refers to.
pub enum Target {
    /// A block's index. The word's address is in the block, or just past it.
    Block(usize, Hit),
    /// The index of the token whose value the word is.
    Token(usize),
}

pub struct BlockIndex {
    pub nodes: Nodes,
    pub tokens: Tokens,
    pub handles: Handles,
    /// The addresses of the blocks whose [`Standing`] is unclear.
    pub unclear: MmapVec<usize>,
    /// Sorted addresses of the blocks that were in threads' buffers.
    was_buffered: MmapVec<usize>,
    /// The addresses of the blocks that tests made, in order, each with its test.
    tests: MmapVec<(usize, TestId)>,
    index: MmapVec<usize>,
    lowest: usize,
    span: usize,
}

impl BlockIndex {
    /// Blocks in threads' buffers can be freed without a lock, so are stable only if `all_stopped`.
    pub fn new(
        frozen: &FrozenBlocks,
        (tokens, handles): (Tokens, Handles),
        probes: impl ExactSizeIterator<Item = Range<usize>>,
        request: Request,
        all_stopped: bool,
    ) -> Option<Self> {
        let generation = config::fork_generation();
        let (mut unclear, mut of_tests, has_tests) =
            (MmapVec::default(), MmapVec::default(), tests::are_named());
        let mut node = |nodes: &mut Nodes, (start, record): (usize, Record), stays_mapped| {
            let mut node = nodes.make(start, record.size() as usize, record.site())?;
            if !record.is_of_generation(generation) {
                node.set_class(LeakClass::Reachable);
            }
            node.set(NodeFlag::StaysMapped, stays_mapped);
            let standing = request.standing_of(record.tag(), record.born_ms());
            node.set(NodeFlag::Selected, standing == Standing::Selected);
            if standing == Standing::Unclear {
                unclear.push(start)?;
            }
            if has_tests && let test @ TestId(1..) = tests::of_thread(record.tag()) {
                of_tests.push((start, test))?;
            }
            Some(node)
        };
        let (mut buffered, mut was_buffered) = (MmapVec::default(), MmapVec::default());
        blocks::buffered().try_for_each(|block| buffered.push(block))?;
        buffered.iter().try_for_each(|block| was_buffered.push(block.0))?;
        was_buffered.sort_unstable();
        let mut nodes = Nodes::with_capacity(frozen.count() + buffered.len() + probes.len())?;
        let mut young = MmapVec::default();
        buffered.iter().try_for_each(|&block| young.push(node(&mut nodes, block, all_stopped)?))?;
        for probe in probes {
            young.push(nodes.make(probe.start, probe.len(), NO_SITE)?)?;
        }
        young.sort_unstable_by_key(|node| std::cmp::Reverse(node.start()));

        frozen.each_by_page(|addresses, page| {
            while young.last().is_some_and(|node| node.start() < addresses.start) {
                nodes.push(young.pop()?)?;
            }
            let first = nodes.len();
            while young.last().is_some_and(|node| node.start() < addresses.end) {
                nodes.push(young.pop()?)?;
            }
            for block in page {
                let node = node(&mut nodes, block, true)?;
                nodes.push(node)?;
            }
            nodes[first..].sort_unstable_by_key(|node| node.start());
            Some(())
        })?;
        young.iter().rev().try_for_each(|&node| nodes.push(node))?;
        nodes.finish();
        of_tests.sort_unstable();
        debug_assert!(nodes.is_sorted_by_key(|node| node.start()));

        if config::captures(Source::Malloc) {
            describe_c_blocks(&mut nodes)?;
        }
        let (index, lowest, span) = index_of(&nodes)?;
        Some(Self {
            nodes,
            tokens,
            handles,
            unclear,
            was_buffered,
            tests: of_tests,
            index,
            lowest,
            span,
        })
    }

    /// Adds blocks that have no record, with `site`. They are in order of address, and do not overlap each other.
    /// One that starts where a sample of Rust's does gives that its size, so that all are counted alike.
    pub fn adopt(&mut self, more: &[Range<usize>], site: SiteId, stay_mapped: bool) -> Option<()> {
        let (old, mut next) = (&self.nodes, 0);
        let mut nodes = Nodes::with_capacity(old.len() + more.len())?;
        let keep = |nodes: &mut Nodes, node: Node, range: Range<usize>| {
            let moved = nodes.make(range.start, range.len(), node.site())?;
            nodes.push(moved.with_facts_of(node))
        };
        for block in more {
            while next < old.len()
                && old.range(next).end <= block.start
                && old[next].start() < block.start
            {
                keep(&mut nodes, old[next], old.range(next))?;
                next += 1;
            }
            match old.get(next).filter(|it| it.start() < block.end) {
                None => {
                    let mut node = nodes.make(block.start, block.len(), site)?;
                    node.set(NodeFlag::Selected, true);
                    node.set(NodeFlag::StaysMapped, stay_mapped);
                    nodes.push(node)?;
                }
                Some(&node) if node.start() == block.start && !node.is(NodeFlag::FromMalloc) => {
                    let is_alone = old.get(next + 1).is_none_or(|it| it.start() >= block.end);
                    let end = if is_alone {
                        block.end.max(old.range(next).end)
                    } else {
                        old.range(next).end
                    };
                    keep(&mut nodes, node, block.start..end)?;
                    next += 1;
                }
                Some(_) => {}
            }
        }
        (next..old.len()).try_for_each(|index| keep(&mut nodes, old[index], old.range(index)))?;
        nodes.finish();
        debug_assert!(nodes.is_sorted_by_key(|node| node.start()));
        (self.index, self.lowest, self.span) = index_of(&nodes)?;
        self.nodes = nodes;
        Some(())
    }

    /// Leaves out the buffered blocks that a thread which did not stop has freed meanwhile.
    pub fn drop_freed(&mut self) -> Option<()> {
        let mut still = MmapVec::default();
        blocks::buffered().try_for_each(|(start, _)| still.push(start))?;
        still.sort_unstable();
        for node in self.nodes.iter_mut().filter(|node| !node.is(NodeFlag::StaysMapped)) {
            if node.class() != LeakClass::Reachable
                && still.binary_search(&node.start()).is_err()
                && self.was_buffered.binary_search(&node.start()).is_ok()
            {
                node.set_class(LeakClass::Reachable);
                node.set(NodeFlag::Selected, false);
            }
        }
        Some(())
    }

    pub fn has_doubtful(&self) -> bool {
        self.nodes.iter().any(|node| node.is(NodeFlag::Doubtful) && node.is(NodeFlag::Selected))
            || self.tokens.iter().any(|token| token.is_doubtful)
    }

    /// The numbers of the blocks, and of the tokens that are judged for themselves.
    pub fn all(&self) -> impl Iterator<Item = usize> + Clone {
        let heads = self.tokens.iter().enumerate().filter(|(index, token)| token.head == *index);
        (0..self.nodes.len()).chain(heads.map(|(index, _)| self.nodes.len() + index))
    }

    #[inline(always)]
    pub fn class_of(&self, node: usize) -> LeakClass {
        match self.nodes.get(node) {
            Some(block) => block.class(),
            None => self.tokens[node - self.nodes.len()].classification.class,
        }
    }

    #[inline(always)]
    pub fn is_reached(&self, node: usize) -> bool {
        self.class_of(node) == LeakClass::Reachable
    }

    pub fn site_of(&self, node: usize) -> SiteId {
        self.nodes
            .get(node)
            .map_or_else(|| self.tokens[node - self.nodes.len()].site, |it| it.site())
    }

    pub fn test_of(&self, node: usize) -> TestId {
        let Some(block) = self.nodes.get(node) else {
            return self.tokens[node - self.nodes.len()].test;
        };
        let found = self.tests.binary_search_by_key(&block.start(), |it| it.0);
        found.map_or(TestId::default(), |index| self.tests[index].1)
    }

    /// The nodes that the check was asked about, and has not reached.
    pub fn suspects(&self) -> impl Iterator<Item = usize> {
        self.all().filter(|&node| {
            let is_selected = match self.nodes.get(node) {
                Some(block) => block.is(NodeFlag::Selected),
                None => self.tokens[node - self.nodes.len()].is_selected,
            };
            is_selected && !self.is_reached(node)
        })
    }

    /// The addresses that have more than one record, since a block there was freed unseen.
    pub fn recorded_twice(&self) -> impl Iterator<Item = usize> {
        let runs = self.nodes.chunk_by(|a, b| a.start() == b.start());
        runs.filter(|run| run.len() > 1).map(|run| run[0].start())
    }

    /// How many blocks start at or below `address`.
    #[inline]
    pub fn rank(&self, address: usize) -> usize {
        let Some(step) = self.index.partition_point(|&start| start <= address).checked_sub(1)
        else {
            return 0;
        };
        let (first, low) = (step * INDEX_STEP, self.index[step]);
        // Nearby blocks tend to be evenly spaced, so interpolating saves cache misses.
        let guess =
            self.index.get(step + 1).map_or(0, |high| (address - low) * INDEX_STEP / (high - low));
        let mut rank = first + guess + 1;
        while self.nodes[rank - 1].start() > address {
            rank -= 1;
        }
        while self.nodes.get(rank).is_some_and(|node| node.start() <= address) {
            rank += 1;
        }
        rank
    }

    pub fn is_in_a_block(&self, address: usize) -> bool {
        self.rank(address).checked_sub(1).is_some_and(|index| address < self.nodes.range(index).end)
    }

    pub fn has_blocks_in(&self, range: &Range<usize>) -> bool {
        self.is_in_a_block(range.start) || self.rank(range.end - 1) > self.rank(range.start)
    }

    /// Whether the address lies between the first block and the end of the last.
    #[inline(always)]
    pub fn spans(&self, address: usize) -> bool {
        address.wrapping_sub(self.lowest) < self.span
    }

    /// Tries the neighbours of block `near` first, since pointers mostly go to those.
    #[inline(always)]
    pub fn target(&self, word: usize, near: usize) -> Option<Target> {
        if let Some(index) = token_value::read(word as u64).and_then(|it| self.tokens.index_of(it))
        {
            return Some(Target::Token(index));
        }
        let address = word & ADDRESS_BITS;
        if !self.spans(address) {
            return None;
        }
        let holds = |index: &usize| {
            self.nodes.get(*index).is_some_and(|&node| {
                node.start() <= address && address < self.nodes.range_of(node).end
            })
        };
        let index = [near.wrapping_add(1), near.wrapping_sub(1)].into_iter().find(holds);
        let index = index.or_else(|| self.rank(address).checked_sub(1))?;
        let block = self.nodes.range(index);
        (address <= block.end)
            .then_some(Target::Block(index, Hit { word, block, aim: Aim::HeapBlock }))
    }
}

/// The index of sorted nodes, their lowest address, and how far they span.
fn index_of(nodes: &Nodes) -> Option<(MmapVec<usize>, usize, usize)> {
    let mut index = MmapVec::default();
    index.reserve(nodes.len() / INDEX_STEP + 1)?;
    nodes.iter().step_by(INDEX_STEP).try_for_each(|node| index.push(node.start()))?;
    let lowest = nodes.first().map_or(0, |node| node.start());
    Some((index, lowest, nodes.last().map_or(0, |&node| nodes.range_of(node).end + 1 - lowest)))
}

/// Sets the owner of each block that `malloc` made.
fn describe_c_blocks(nodes: &mut [Node]) -> Option<()> {
    // By site: its owner, or `None` if it is Rust's.
    let mut known = MmapVec::filled(sites::count() + 1, || None::<Option<Role>>)?;
    for node in nodes {
        let site = node.site();
        let is_c = || {
            sites::get(site).and_then(StoredSite::place).is_some_and(|it| it.domain == MALLOC_ID)
        };
        let find = || is_c().then(|| owners::owner_of(site));
        let known = known.get_mut(site.index());
        let Some(owner) = known.map_or_else(find, |known| *known.get_or_insert_with(find)) else {
            continue;
        };
        node.set_c_owner(owner);
    }
    Some(())
}
