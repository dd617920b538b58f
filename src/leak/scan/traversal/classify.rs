//! Classifying the nodes that were not reached: as possibly lost, as lost, or as indirect.
//!
//! What weak evidence leads to is possibly lost, and comes first. Of the rest, the first pass makes
//! each unvisited node a leader and follows its pointers. A leader is reachable only from later
//! leaders. So a second pass, over the leaders in reverse, leaves exactly one lost node for each
//! structure that nothing else points to, cycles included.

use super::tally::{self, Tallies};
use super::work_list::WorkList;
use crate::internal::MmapVec;
use crate::leak::doubt::Weakness;
use crate::leak::estimates::UnsampledSites;
use crate::leak::scan::evidence::{Aim, Hit};
use crate::leak::scan::halt::Halt;
use crate::leak::scan::index::nodes::NodeFlag;
use crate::leak::scan::index::{BlockIndex, Target};
use crate::leak::scan::memory::mappings::Mappings;
use crate::leak::scan::memory::reader::Reader;
use crate::leak::verdict::Classification;
use crate::report::LeakClass::{Indirect, Lost, PossiblyLost, Unjudged};

/// Returns the sums of the heap blocks among them. Tokens get their classification.
pub fn classify(
    blocks: &mut BlockIndex,
    reader: &mut Reader,
    mappings: &Mappings,
    weak: &[(usize, Weakness)],
    unsampled: Option<UnsampledSites>,
) -> Result<Tallies, Halt> {
    let pending = WorkList::new(blocks.nodes.len()).ok_or(Halt::NoMemory)?;
    let tallies = Tallies::new().ok_or(Halt::NoMemory)?;
    let mut walk =
        Walk { blocks, pending, tokens: MmapVec::default(), tallies, unsampled, counts: true };
    for &(node, weakness) in weak {
        let classification = Classification { weakness, ..Classification::of(PossiblyLost) };
        walk.lead(node, classification, reader, mappings)?;
    }

    let mut unreached = MmapVec::default();
    for node in walk.blocks.all().filter(|&node| walk.blocks.class_of(node) == Unjudged) {
        unreached.push(node as u32).ok_or(Halt::NoMemory)?;
    }
    // Sorted by site, so that a cycle's leader does not depend on addresses, which vary by run. A heap
    // block comes before the mapping or the device block that it shares a cycle with.
    let first_token = walk.blocks.nodes.len() as u32;
    let order = |&node: &u32| (node >= first_token, walk.blocks.site_of(node as usize), node);
    // In `sampled` mode that would make the samples lead more often than their share.
    if unsampled.is_none() {
        unreached.sort_unstable_by_key(order);
    }
    let mut leaders = 0;
    walk.counts = false;
    for at in 0..unreached.len() {
        if walk.lead(unreached[at] as usize, Classification::of(Lost), reader, mappings)? {
            unreached.swap(leaders, at);
            leaders += 1;
        }
    }
    unreached.iter().for_each(|&node| walk.set(node as usize, Classification::of(Unjudged)));
    walk.counts = true;
    for &node in unreached[..leaders].iter().rev() {
        walk.lead(node as usize, Classification::of(Lost), reader, mappings)?;
    }
    if walk.tallies.has_dropped { Err(Halt::NoMemory) } else { Ok(walk.tallies) }
}

struct Walk<'a> {
    blocks: &'a mut BlockIndex,
    pending: WorkList,
    /// The tokens that wait to be read, as nodes.
    tokens: MmapVec<usize>,
    tallies: Tallies,
    unsampled: Option<UnsampledSites>,
    counts: bool,
}

impl Walk<'_> {
    fn set(&mut self, node: usize, classification: Classification) {
        let BlockIndex { nodes, tokens, .. } = &mut *self.blocks;
        if let Some(index) = node.checked_sub(nodes.len()) {
            tokens[index].classification = classification;
            return;
        }
        // The node only has to tell that it was visited.
        nodes[node].set_class(if classification.class == Unjudged { Unjudged } else { Lost });
        if self.counts && nodes[node].is(NodeFlag::Selected) {
            let (site, size) = (nodes[node].site(), [nodes.range(node).len() as u64].into_iter());
            tally::count(site, classification, size, self.unsampled, |site, found, sums| {
                self.tallies.add(site, found, sums);
            });
        }
    }

    fn push(&mut self, node: usize) -> Option<()> {
        if node >= self.blocks.nodes.len() {
            return self.tokens.push(node);
        }
        self.pending.push(&mut self.blocks.nodes, node);
        Some(())
    }

    /// Gives `leader` its classification, and marks every unvisited node that it reaches as held by
    /// it. False if it has been visited itself.
    fn lead(
        &mut self,
        leader: usize,
        own: Classification,
        reader: &mut Reader,
        mappings: &Mappings,
    ) -> Result<bool, Halt> {
        if self.blocks.class_of(leader) != Unjudged {
            return Ok(false);
        }
        let own = Classification { test: self.blocks.test_of(leader), ..own };
        let class = if own.class == Lost { Indirect } else { own.class };
        let (root_site, first_token) = (self.blocks.site_of(leader), self.blocks.nodes.len());
        let (counts, mut closer) = (std::mem::take(&mut self.counts), None);
        self.set(leader, own);
        self.counts = counts;
        let mut fits = self.push(leader).is_some();
        while let Some(node) =
            self.pending.pop(&mut self.blocks.nodes).or_else(|| self.tokens.pop())
        {
            let held =
                Classification { class, root_site, holder_site: self.blocks.site_of(node), ..own };
            let mut near = node;
            let extent = (node < first_token).then(|| self.blocks.nodes.extent(node));
            let memory = node.checked_sub(first_token).map(|it| self.blocks.tokens.memory_of(it));
            let mut visit = |walk: &mut Self, word: usize| {
                if walk.blocks.handles.may_match(word) {
                    let handles = std::mem::take(&mut walk.blocks.handles);
                    for (index, block) in handles.hits(word) {
                        if (Hit { word, block, aim: Aim::Device }).is_link() {
                            fits &= walk.hold(first_token + index, held);
                        }
                    }
                    walk.blocks.handles = handles;
                }
                match walk.blocks.target(word, near) {
                    Some(Target::Token(index)) => fits &= walk.hold(first_token + index, held),
                    Some(Target::Block(index, hit)) if hit.is_link() => {
                        near = index;
                        fits &= walk.hold(index, held);
                        // An interior pointer from a block to itself is not an ownership cycle.
                        if index == leader
                            && hit.address() < hit.block.end
                            && (index != node || hit.address() == hit.block.start)
                        {
                            closer = Some(held.holder_site);
                        }
                    }
                    _ => {}
                }
            };
            if let Some(extent) = extent {
                reader.each_word_of(extent, |word| visit(self, word))?;
            }
            for index in memory.unwrap_or_default() {
                let addresses = self.blocks.tokens.memory()[index].1.clone();
                reader.each_word_in(mappings, addresses, |_, word| visit(self, word))?;
            }
        }
        let (in_cycle, holder_site) = (closer.is_some(), closer.unwrap_or(own.holder_site));
        self.set(leader, Classification { in_cycle, holder_site, ..own });
        if fits { Ok(true) } else { Err(Halt::NoMemory) }
    }

    /// False if memory ran out.
    #[inline(always)]
    fn hold(&mut self, node: usize, classification: Classification) -> bool {
        if self.blocks.class_of(node) != Unjudged {
            return true;
        }
        self.set(node, classification);
        self.push(node).is_some()
    }
}
