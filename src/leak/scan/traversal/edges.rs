//! Copying the pointers that the marker follows, so that holders can be worked out later.

use crate::internal::{MmapVec, regions};
use crate::leak::graph::{Graph, GraphNode, IN_ARENA, RootWord, StackFrame, ThreadPlaces};
use crate::leak::ownership::{Fact, Ownership, STRONG, VariableLink};
use crate::leak::scan::index::BlockIndex;
use crate::leak::scan::memory::reader::{Reader, WORD};
use crate::leak::scan::roots::stacks::{Innermost, ThreadInfo, innermost_frames};
use crate::ledger::threads;
use crate::stack::other_thread;
use crate::sys::stop::Stopped;

/// Where the word that is being visited lies.
#[derive(Clone, Copy)]
pub enum WordSource {
    /// In the block whose words are being read.
    Block,
    /// In memory that is no block.
    Address(usize),
}

/// Stands for the source of a pointer that may be stale, or is not the program's.
pub const NOWHERE: WordSource = WordSource::Address(0);

pub struct Edges<'a> {
    graph: Graph,
    ownership: &'a Ownership,
    block: usize,
    pub holder: WordSource,
    /// A bit for each node that an edge leads to.
    is_held: MmapVec<u64>,
    is_whole: bool,
}

impl<'a> Edges<'a> {
    pub fn new(blocks: &BlockIndex, ownership: &'a Ownership) -> Option<Self> {
        let mut graph = Graph::default();
        let count = blocks.nodes.len() + blocks.tokens.len();
        graph.nodes.reserve(Some(count).filter(|&count| count < u32::MAX as usize / 2)?)?;
        let heap =
            blocks.nodes.iter().map(|&it| (it.site(), blocks.nodes.range_of(it).len() as u64));
        for (site, bytes) in heap.chain(blocks.tokens.iter().map(|it| (it.site, it.bytes))) {
            graph.nodes.push(GraphNode { bytes, site, first_edge: 0, edges: 0 })?;
        }
        let is_held = MmapVec::filled(count.div_ceil(64), || 0)?;
        let mut edges =
            Self { graph, ownership, block: 0, holder: NOWHERE, is_held, is_whole: true };
        for &VariableLink { target, place, address, is_owner, .. } in
            ownership.variable_links.iter()
        {
            edges.graph.root_words.push(RootWord {
                address,
                target,
                owners: 0,
                place,
                is_owner,
            })?;
        }
        // The first piece of a mapping stands for it, and so holds the others.
        let mut pieces = MmapVec::default();
        for (index, token) in blocks.tokens.iter().enumerate().filter(|it| it.1.head != it.0) {
            pieces.push([token.head, index].map(|index| blocks.nodes.len() + index))?;
        }
        pieces.sort_unstable();
        for mapping in pieces.chunk_by(|a, b| a[0] == b[0]) {
            edges.begin_block(mapping[0][0]);
            mapping.iter().for_each(|&[_, piece]| edges.add(WordSource::Block, piece, false));
        }
        Some(edges)
    }

    /// Each block is read once, so its edges lie in a row.
    pub fn begin_block(&mut self, index: usize) {
        (self.block, self.holder) = (index, WordSource::Block);
        self.graph.nodes[index].first_edge = self.graph.edges.len() as u32;
        let ownership = self.ownership;
        for &listed in ownership.targets_of(index) {
            let target = (listed & !STRONG) as usize;
            let facts = ownership.of(target);
            let is_owner = if facts.has(Fact::Owned) {
                facts.holder as usize == index
            } else {
                listed & STRONG != 0
            };
            if facts.is_settled() && is_owner {
                self.push(WordSource::Block, target, false);
            }
        }
    }

    /// `target` is a block's index or, past those, a token's.
    #[inline]
    pub fn add(&mut self, holder: WordSource, target: usize, is_to_start: bool) {
        let facts = self.ownership.of(target);
        if !facts.is_settled() {
            self.push(holder, target, is_to_start);
        } else if !facts.has(Fact::Rooted) {
            // Only its owners hold it. But they may be lost, and then this word is all that reaches it.
            self.add_if_unheld(target);
        }
    }

    #[inline]
    fn push(&mut self, holder: WordSource, target: usize, is_to_start: bool) {
        let Graph { nodes, edges, root_words, .. } = &mut self.graph;
        let added = match holder {
            WordSource::Block if target == self.block => Some(()),
            WordSource::Block if edges.len() >= u32::MAX as usize / 2 => None,
            WordSource::Block => edges.push(target as u32).map(|()| nodes[self.block].edges += 1),
            WordSource::Address(address) => root_words.push(RootWord {
                address,
                target: target as u32,
                owners: is_to_start.into(),
                place: 0,
                is_owner: false,
            }),
        };
        self.is_whole &= added.is_some();
        self.is_held[target / 64] |= 1 << (target % 64);
    }

    /// For a node that is reachable by a word whose place is no longer known.
    pub fn add_if_unheld(&mut self, target: usize) {
        if self.is_held[target / 64] & 1 << (target % 64) == 0 {
            self.push(NOWHERE, target, false);
        }
    }

    /// `None` if memory ran out.
    pub fn into_graph(mut self, blocks: &BlockIndex) -> Option<Graph> {
        self.move_into_mappings(blocks)?;
        self.is_whole.then_some(self.graph)
    }

    /// The memory of a captured block is read as the roots are. This makes its words edges of that block.
    fn move_into_mappings(&mut self, blocks: &BlockIndex) -> Option<()> {
        let (mut memory, mut tops) = (MmapVec::default(), MmapVec::default());
        threads::all().filter_map(|it| it.stack().last()).try_for_each(|top| tops.push(top))?;
        tops.sort_unstable();
        for (head, addresses) in blocks.tokens.memory() {
            let node = blocks.nodes.len() + head;
            // A thread may run on a mapping, and its frames are roots.
            let has_frames = tops
                .get(tops.partition_point(|&top| top < addresses.start))
                .is_some_and(|top| addresses.contains(top));
            if self.is_held[node / 64] & 1 << (node % 64) != 0 && !has_frames {
                memory.push((addresses.start, addresses.end, node as u32))?;
            }
        }
        memory.sort_unstable();
        let (Graph { nodes, edges, root_words, .. }, mut moved, mut kept) =
            (&mut self.graph, MmapVec::default(), 0);
        for index in 0..root_words.len() {
            let word = root_words[index];
            match memory[..memory.partition_point(|it| it.0 <= word.address)].last() {
                Some(&(_, end, node)) if word.address < end && word.place == 0 => {
                    moved.push((node, word.target))?
                }
                _ => (root_words[kept], kept) = (word, kept + 1),
            }
        }
        root_words.truncate(kept);
        moved.sort_unstable();
        for words in moved.chunk_by(|a, b| a.0 == b.0) {
            let (node, first) = (&mut nodes[words[0].0 as usize], edges.len());
            (node.first_edge..node.first_edge + node.edges)
                .try_for_each(|it| edges.push(edges[it as usize]))?;
            words.iter().filter(|it| it.0 != it.1).try_for_each(|it| edges.push(it.1))?;
            (node.first_edge, node.edges) = (first as u32, (edges.len() - first) as u32);
        }
        (edges.len() < u32::MAX as usize).then_some(())
    }
}

/// Adds what can be known only while the threads are stopped. `None` if memory ran out.
pub fn complete(
    mut graph: Graph,
    blocks: &BlockIndex,
    reader: &mut Reader,
    (stopped, around): (&Stopped<'_>, &ThreadInfo<'_>),
) -> Option<Graph> {
    let mut is_whole = true;
    for &Innermost { low: thread, frame: registers, .. } in
        innermost_frames(stopped, around, reader)?.iter()
    {
        // The innermost frame also has the registers, which were saved below it.
        let mut lowest = Some(thread);
        let read = |address: usize| reader.word(address, address.saturating_add(4096));
        other_thread::each_frame(registers, read, |return_address, own| {
            let addresses = lowest.take().unwrap_or(own.start)..own.end;
            let frame = StackFrame { addresses, return_address, thread };
            is_whole &= graph.frames.push(frame).is_some();
        });
    }
    for thread in threads::all().filter(|thread| !thread.stack().is_empty()) {
        let local_address = thread.local_address.get() as usize;
        let places = ThreadPlaces { stack: thread.stack(), local_address, tag: thread.tag() };
        graph.threads.push(places)?;
    }
    let Graph { frames, root_words, .. } = &mut graph;
    frames.sort_unstable_by_key(|frame| frame.addresses.start);
    root_words
        .iter_mut()
        .filter(|word| regions::owns(word.address))
        .for_each(|word| word.address = IN_ARENA);
    for word in root_words.iter_mut().filter(|word| word.owners > 0) {
        let node = StackFrame::at(frames, word.address)
            .and_then(|_| blocks.nodes.get(word.target as usize))
            .map(|&node| blocks.nodes.range_of(node));
        word.owners = node.and_then(|node| strong_count(reader, node.start, node.end)).unwrap_or(0);
    }
    is_whole.then_some(graph)
}

/// The number of owners, if the block starts as an `Arc` or an `Rc` does: with two small counts.
fn strong_count(reader: &mut Reader, start: usize, end: usize) -> Option<u32> {
    let [strong, weak] =
        [start, start + WORD].map(|at| reader.word(at, end).and_then(|it| u32::try_from(it).ok()));
    if weak? > 0 && end - start > 2 * WORD { strong } else { None }
}
