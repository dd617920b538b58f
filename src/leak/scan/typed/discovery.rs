//! Finding blocks by the types of their owners, over an allocator that cannot list them.

use super::plans::{Action, Hold, WORD};
use super::walk::{Block, Holder, Memory, Trust, Walk};
use crate::internal::MmapVec;
use crate::leak::ownership::{Facts, VARIABLE};
use crate::leak::scan::evidence::hash_tables::GROUP_BYTES;
use std::ops::Range;

impl<M: Memory> Walk<'_, M> {
    /// Adds the block that the value at `address` owns, so that the walk then finds it there.
    #[cold]
    pub(super) fn discover(
        &mut self,
        holder: Holder,
        action: Action,
        address: usize,
    ) -> Option<()> {
        if holder.trust == Trust::Doubtful {
            return None;
        }
        let (word, addresses) = self.owned_by(holder, action, address)?;
        let node = self.found.nodes.len() as u32;
        self.is_whole &= self.found.nodes.reserve(1).is_some() && node < u32::MAX / 2;
        if self.is_whole
            && !addresses.is_empty()
            && self.memory.add_block(word, Block { node, addresses })
        {
            self.found.nodes.push(Facts::default())?;
        }
        Some(())
    }

    /// The pointer, and the addresses of its block.
    fn owned_by(
        &mut self,
        holder: Holder,
        action: Action,
        address: usize,
    ) -> Option<(usize, Range<usize>)> {
        let mut read = |offset: usize| self.read(address.wrapping_add(offset), WORD, holder.node);
        let (word, below, size) = match action {
            Action::Pointer { hold: Hold::Raw | Hold::Borrowed, .. } => return None,
            Action::Pointer { width, pointee, .. } => {
                let word = read(0)?;
                (word, 0, self.pointee(holder, (address, word), width, pointee)?.0)
            }
            Action::Buffer(buffer) => {
                let (word, capacity) = (read(buffer.pointer)?, read(buffer.capacity)?);
                (read(buffer.length)? <= capacity).then_some(())?;
                (word, 0, capacity.checked_mul(self.plans.get(buffer.element, self.types).size)?)
            }
            Action::Table(table) => {
                let (word, count) = (read(table.control)?, read(table.mask)?.checked_add(1)?);
                (count.is_power_of_two() && read(table.items)? < count).then_some(())?;
                let entries = count.checked_mul(self.plans.get(table.entry, self.types).size)?;
                let below = entries.checked_next_multiple_of(GROUP_BYTES)?;
                (word, below, below.checked_add(count)?.checked_add(GROUP_BYTES)?)
            }
            Action::Tree(tree) => {
                let (word, layout) = (read(0)?, self.plans.trees[tree]);
                let is_inner = self.is_parent(word, layout.leaf_bytes);
                (
                    word,
                    0,
                    layout.leaf_bytes + if is_inner { (layout.capacity + 1) * WORD } else { 0 },
                )
            }
            _ => return None,
        };
        let start = word.checked_sub(below)?;
        Some((word, start..start.checked_add(size)?))
    }

    /// Whether a B-tree's node has edges after its leaf's part. The node at its first edge then points back.
    fn is_parent(&mut self, node: usize, leaf_bytes: usize) -> bool {
        let child = self.memory.word(node.wrapping_add(leaf_bytes), VARIABLE).unwrap_or(0);
        let mut words = (0..leaf_bytes)
            .step_by(WORD)
            .map_while(|at| self.memory.word(child.wrapping_add(at), VARIABLE));
        words.any(|word| word == node)
    }
}

/// The blocks in order of address. Of two that overlap, the one that was found first stays, since statics come
/// before the locals, which may be stale.
pub fn sorted(mut found: impl Iterator<Item = Block>) -> Option<MmapVec<Range<usize>>> {
    let (mut all, mut kept) = (MmapVec::default(), MmapVec::<Block>::default());
    found.try_for_each(|block| all.push(block))?;
    all.sort_unstable_by_key(|block| block.addresses.start);
    for block in all.iter() {
        match kept.last_mut().filter(|last| last.addresses.end > block.addresses.start) {
            Some(last) if last.node < block.node => {}
            Some(last) => *last = block.clone(),
            None => kept.push(block.clone())?,
        }
    }
    drop(all);
    let mut ranges = MmapVec::default();
    kept.iter().try_for_each(|block| ranges.push(block.addresses.clone()))?;
    Some(ranges)
}
