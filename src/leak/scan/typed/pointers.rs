//! Reading each kind of pointer and collection, and checking it against the block that it leads to.

use super::plans::{Action, Buffer, Hold, PlanId, Table, WORD, Width};
use super::walk::{Block, Contents, Holder, Job, Memory, Reference, ReferenceKind, Trust, Walk};
use crate::leak::ownership::{Fact, PlaceId, STRONG, Spare, VARIABLE};

/// Slices are noted for blocks of at least this size.
const LARGE_BYTES: usize = 64 << 10;
/// hashbrown has this many more control bytes than buckets, by the width of the processor's vectors.
const GROUP_BYTES: [usize; 2] = [16, 8];
const MAX_STACK_VALUES: usize = 10_000;

/// The address of a value, and its place.
type At = (usize, PlaceId);

impl<M: Memory> Walk<'_, M> {
    /// The heap block that the word at `address` points to, and that word. Any other target is only linked.
    #[inline(always)]
    pub(super) fn target(
        &mut self,
        holder: Holder,
        address: usize,
        place: PlaceId,
    ) -> Option<(Block, usize)> {
        let word = self.read(address, WORD, holder.node)?;
        let block = self.memory.block_at(word);
        if block.is_none()
            && let Some((token, _)) = self.memory.token_of(word)
        {
            self.link(holder, token, place);
        }
        Some((block?, word))
    }

    fn link_raw(&mut self, holder: Holder, node: u32, place: PlaceId) {
        self.found.nodes[node as usize].set(Fact::HasRawPointer, true);
        self.link(holder, node, place);
    }

    pub(super) fn note_slice(&mut self, holder: Holder, block: &Block, bytes: usize) {
        if block.addresses.len() >= LARGE_BYTES && holder.trust != Trust::Doubtful {
            self.is_whole &= self.found.slices.push((block.node, bytes as u64)).is_some();
        }
    }

    fn note_buffer(&mut self, node: u32, bytes: usize, entries: usize) {
        let facts = &mut self.found.nodes[node as usize];
        if !facts.has(Fact::Buffer) && bytes > 0 {
            self.is_whole &= self
                .found
                .spares
                .push(Spare { node, bytes: bytes as u64, entries: entries as u64 })
                .is_some();
        }
        facts.set(Fact::Buffer, true);
    }

    /// The size that the pointer gives its block, and the values in that, as far as each is known.
    #[inline(always)]
    pub(super) fn pointee(
        &mut self,
        holder: Holder,
        (address, start): (usize, usize),
        width: Width,
        index: usize,
    ) -> Option<(usize, Option<Contents>)> {
        let plan = self.plans.pointee(index, self.types).plan;
        let second = match width {
            Width::Thin => {
                return Some((
                    self.plans.get(plan?, self.types).size,
                    Some(Contents::one(plan?, start)),
                ));
            }
            Width::Length(at) | Width::Vtable(at) => {
                self.read(address.wrapping_add(at), WORD, holder.node)?
            }
        };
        let offsets = self.plans.pointee(index, self.types).offsets.clone();
        let (plan, count, bytes, alignment) = if let Width::Length(_) = width {
            (plan, second, self.plans.get(plan?, self.types).size.checked_mul(second)?, 1)
        } else {
            // A vtable starts with the destructor, the size and the alignment.
            let [size, alignment] =
                [WORD, 2 * WORD].map(|at| self.memory.word(second.wrapping_add(at), VARIABLE));
            let plan = self.types.of_vtable(second).map(|id| self.plans.at(id, 0));
            let plan = plan.filter(|&it| Some(self.plans.get(it, self.types).size) == size);
            (plan, 1, size?, alignment.filter(|it| it.is_power_of_two())?)
        };
        let offset = offsets
            .iter()
            .try_fold(0usize, |sum, at| sum.checked_add(at.checked_next_multiple_of(alignment)?))?;
        let size = offset.checked_add(bytes)?;
        let size = if offsets.is_empty() {
            size
        } else {
            size.checked_next_multiple_of(alignment.max(WORD))?
        };
        Some((
            size,
            plan.map(|plan| {
                Contents::Elements(plan, [(start.wrapping_add(offset), count), (0, 0)])
            }),
        ))
    }

    #[inline(always)]
    pub(super) fn pointer(
        &mut self,
        holder: Holder,
        (address, place): At,
        hold: Hold,
        width: Width,
        index: usize,
    ) -> Option<()> {
        let Some((block, word)) = self.target(holder, address, place) else {
            let may_be_of_a_local =
                hold == Hold::Borrowed && width == Width::Thin && holder.node == VARIABLE;
            return if may_be_of_a_local {
                self.reference_to_a_local(holder, (address, place), index)
            } else {
                None
            };
        };
        let (node, start) = (block.node, block.addresses.start);
        let is_typed = self.found.nodes[node as usize].has(Fact::Typed);
        let is_needed = word == start && !(is_typed && matches!(hold, Hold::Raw | Hold::Borrowed));
        let described =
            if is_needed { self.pointee(holder, (address, start), width, index) } else { None };
        let fitting = described.filter(|it| self.memory.fits(&block.addresses, it.0));
        // The struct around a trait object, such as a lock, is not read. An `Arc`'s own has only its counts.
        let counts = usize::from(matches!(hold, Hold::Strong | Hold::Weak));
        if matches!(width, Width::Vtable(_))
            && self.plans.pointee(index, self.types).offsets.len() > counts
        {
            self.found.nodes[node as usize].set(Fact::InDoubt, true);
        }
        match (hold, fitting) {
            (Hold::Owned | Hold::Receiver, Some((_, contents))) => {
                self.own(holder, (node, place), hold, contents)
            }
            (Hold::Strong | Hold::Weak, Some((_, contents))) => {
                self.counted(holder, (&block, place), hold, contents);
            }
            (Hold::Borrowed, _) => {
                self.link(holder, node, place);
                if let Width::Length(at) = width {
                    let plan = self.plans.pointee(index, self.types).plan;
                    let size = plan.map(|plan| self.plans.get(plan, self.types).size);
                    let bytes = size.zip(self.read(address.wrapping_add(at), WORD, holder.node));
                    self.note_slice(
                        holder,
                        &block,
                        bytes.map_or(usize::MAX, |(size, count)| size.saturating_mul(count)),
                    );
                }
            }
            _ => self.link_raw(holder, node, place),
        }
        if matches!(hold, Hold::Raw | Hold::Borrowed) {
            let (trust, contents) = match (fitting, described?) {
                (Some((_, contents)), _) => (holder.trust.min(Trust::Likely), contents?),
                // A library's own vector keeps a pointer to its first element, and a length somewhere.
                (None, (size @ 1.., Some(Contents::Elements(plan, _))))
                    if width == Width::Thin && block.addresses.len() % size == 0 =>
                {
                    (
                        Trust::Doubtful,
                        Contents::Elements(plan, [(start, block.addresses.len() / size), (0, 0)]),
                    )
                }
                _ => return None,
            };
            let holder = Holder { node, trust, is_local: false, is_rooted: false, ..holder };
            self.put_off(Job { holder, contents, is_block: true });
        }
        Some(())
    }

    /// An optimised function may have lost the place of a local that the functions it calls still refer to.
    fn reference_to_a_local(
        &mut self,
        holder: Holder,
        (address, place): At,
        index: usize,
    ) -> Option<()> {
        let (word, id) =
            (self.read(address, WORD, holder.node)?, self.plans.type_of_pointee(index));
        if self.memory.is_on_a_stack(word)
            && self.stack_values.len() < MAX_STACK_VALUES
            && self.stack_values.insert((word, id), ()).is_none()
        {
            let holder =
                Holder { trust: holder.trust.min(Trust::Likely), is_local: true, ..holder };
            let contents = Contents::one(self.plans.at(id, place), word);
            self.put_off(Job { holder, contents, is_block: false });
        }
        Some(())
    }

    /// An `Arc`, an `Rc` or a `Weak`. Its block starts with the strong count.
    fn counted(
        &mut self,
        holder: Holder,
        (block, place): (&Block, PlaceId),
        hold: Hold,
        contents: Option<Contents>,
    ) {
        let (node, count) = (
            block.node,
            self.memory
                .word(block.addresses.start, block.node)
                .and_then(|it| u32::try_from(it).ok()),
        );
        match (hold, count) {
            (Hold::Strong, Some(1)) => self.own(holder, (node, place), hold, contents),
            (Hold::Weak, Some(0)) => {
                self.link(holder, node, place);
                // Its value has been dropped, so it points to nothing.
                let facts = &mut self.found.nodes[node as usize];
                if holder.trust != Trust::Doubtful && !facts.has(Fact::Typed) {
                    [Fact::OnlyWeak, Fact::Typed]
                        .into_iter()
                        .for_each(|fact| facts.set(fact, true));
                    facts.set(Fact::Exact, holder.trust == Trust::Firm);
                }
            }
            (_, Some(count @ 2..)) if holder.trust != Trust::Doubtful => {
                let kind = match hold {
                    // Pointers are later counted along the graph's edges, and this one may have none.
                    Hold::Weak if holder.node == node || holder.trust != Trust::Firm => {
                        return self.link(holder, node, place);
                    }
                    Hold::Weak => ReferenceKind::Weak,
                    _ if holder.node == VARIABLE && holder.is_local => ReferenceKind::Local,
                    _ => ReferenceKind::Lasting,
                };
                let weak_count =
                    self.memory.word(block.addresses.start + WORD, node).unwrap_or(0) as u32;
                let is_owner = hold == Hold::Strong;
                self.add_link(holder, node, place, is_owner);
                self.is_whole &= self
                    .references
                    .push(Reference { target: node, kind, count, weak_count, place })
                    .is_some()
                    && self.targets.push(node | if is_owner { STRONG } else { 0 }).is_some();
                if is_owner && holder.is_rooted && kind == ReferenceKind::Lasting {
                    self.found.nodes[node as usize].set(Fact::Rooted, true);
                }
                if let (true, Some(contents)) = (is_owner, contents) {
                    self.enter(Holder { node, is_local: false, ..holder }, contents);
                }
            }
            (Hold::Strong, Some(2..)) => self.own(holder, (node, place), hold, contents),
            _ => self.link(holder, node, place),
        }
    }

    #[inline(always)]
    pub(super) fn buffer(
        &mut self,
        holder: Holder,
        (address, place): At,
        layout: Buffer,
    ) -> Option<()> {
        let (block, word) = self.target(holder, address.wrapping_add(layout.pointer), place)?;
        let (size, start) =
            (self.plans.get(layout.element, self.types).size, block.addresses.start);
        let mut read = |offset: usize| self.read(address.wrapping_add(offset), WORD, holder.node);
        // The compiler may have dropped a local's capacity.
        let capacity =
            read(layout.capacity).or(block.addresses.len().checked_div(size)).unwrap_or(0);
        let (length, head) = (read(layout.length), layout.head.map_or(Some(0), read));
        let fits = word == start
            && capacity
                .checked_mul(size)
                .is_some_and(|it| it > 0 && self.memory.fits(&block.addresses, it));
        match length.zip(head) {
            Some((length, head)) if fits && length <= capacity && head <= capacity => {
                let first = length.min(capacity - head);
                let contents = Contents::Elements(
                    layout.element,
                    [(start + head * size, first), (start, length - first)],
                );
                self.note_buffer(block.node, (capacity - length) * size, length);
                if length == 0 && holder.trust == Trust::Firm {
                    self.is_whole &= self.empty_buffers.push((address, block.node)).is_some();
                }
                self.own(holder, (block.node, place), Hold::Owned, Some(contents));
            }
            None if fits => self.own(holder, (block.node, place), Hold::Owned, None),
            _ => self.link_raw(holder, block.node, place),
        }
        Some(())
    }

    pub(super) fn table(
        &mut self,
        holder: Holder,
        (address, place): At,
        layout: Table,
    ) -> Option<()> {
        let (block, control) = self.target(holder, address.wrapping_add(layout.control), place)?;
        let size = self.plans.get(layout.entry, self.types).size;
        let [mask, items] = [layout.mask, layout.items]
            .map(|at| self.read(address.wrapping_add(at), WORD, holder.node));
        let (below, count) = (
            control.wrapping_sub(block.addresses.start),
            mask.map_or(0, |mask| mask.wrapping_add(1)),
        );
        let fits = count.is_power_of_two()
            && below < block.addresses.len()
            && count
                .checked_mul(size)
                .is_some_and(|bytes| bytes <= below && below - bytes < GROUP_BYTES[0])
            && GROUP_BYTES.iter().any(|group| {
                self.memory.fits(&block.addresses, (below + group).saturating_add(count))
            });
        if !fits {
            self.link_raw(holder, block.node, place);
            return None;
        }
        self.found.nodes[block.node as usize].set(Fact::Table, true);
        // A table keeps an eighth of its buckets empty.
        let capacity = if count < 8 { count - 1 } else { count / 8 * 7 };
        if let Some(items) = items {
            self.note_buffer(block.node, capacity.saturating_sub(items) * size, items);
        }
        self.own(
            holder,
            (block.node, place),
            Hold::Owned,
            Some(Contents::Buckets { entry: layout.entry, control, count }),
        );
        Some(())
    }

    /// A bucket is in use if the top bit of its control byte is clear.
    pub(super) fn buckets(&mut self, holder: Holder, entry: PlanId, control: usize, count: usize) {
        let plan = self.plans.get(entry, self.types);
        if !self.must_read(plan.demand) {
            return;
        }
        let (size, mut batch) = (plan.size, self.batch(plan, count));
        for first in (0..count).step_by(WORD) {
            let Some(bytes) = self.read(control + first, WORD, holder.node) else { return };
            for (index, byte) in (first..count).zip(bytes.to_le_bytes()) {
                if byte < 0x80 && !self.add_to(&mut batch, holder, control - (index + 1) * size) {
                    return;
                }
            }
        }
        self.finish_batch(&mut batch, holder);
    }

    pub(super) fn tree_edge(
        &mut self,
        holder: Holder,
        (address, place): At,
        tree: usize,
    ) -> Option<()> {
        let (block, word) = self.target(holder, address, place)?;
        let layout = self.plans.trees[tree];
        let inner_bytes = layout
            .leaf_bytes
            .saturating_add(layout.capacity.saturating_add(1).saturating_mul(WORD));
        // The node is aligned as its keys and values are.
        let is_inner = [WORD, 16, 32, 64].iter().any(|&it| {
            inner_bytes
                .checked_next_multiple_of(it)
                .is_some_and(|size| self.memory.fits(&block.addresses, size))
        });
        let is_leaf = self.memory.fits(&block.addresses, layout.leaf_bytes);
        if word == block.addresses.start && is_inner != is_leaf {
            self.own(
                holder,
                (block.node, place),
                Hold::Owned,
                Some(Contents::Tree { tree, address: word, is_inner }),
            );
        } else {
            self.link_raw(holder, block.node, place);
        }
        Some(())
    }

    pub(super) fn tree_node(
        &mut self,
        holder: Holder,
        tree: usize,
        address: usize,
        is_inner: bool,
    ) {
        let layout = self.plans.trees[tree];
        let length = self
            .read(address.wrapping_add(layout.length), 2, holder.node)
            .filter(|&it| it <= layout.capacity);
        self.is_exact &= length.is_some();
        let Some(length) = length else { return };
        for (offset, plan) in layout.arrays {
            self.repeat(holder, plan, address.wrapping_add(offset), length);
        }
        self.depth += 1;
        for index in 0..if is_inner { length + 1 } else { 0 } {
            let edge = address.wrapping_add(layout.leaf_bytes).wrapping_add(index * WORD);
            if self.memory.is_discovering() {
                self.discover(holder, Action::Tree(tree), edge);
            }
            self.tree_edge(holder, (edge, 0), tree);
        }
        self.depth -= 1;
    }
}
