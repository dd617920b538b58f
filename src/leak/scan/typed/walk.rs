//! Following pointers by their types, from variables, and noting which pointer owns each block.
//!
//! Any value may be torn, uninitialised or of another type than it seems. So a pointer is believed only if
//! its block has just the size that the type gives, every read can fail, and a block is read once.

use super::plans::{Action, Demand, Hold, PlanId, PlannedAction, Plans, WORD};
use crate::debuginfo::types::{TypeId, Types};
use crate::hash::Map;
use crate::internal::MmapVec;
use crate::leak::ownership::{
    Fact, Facts, Link, Ownership, PlaceId, ShortCount, VARIABLE, VariableLink,
};
use std::ops::Range;

/// Past this depth a block waits in a list, so that little stack is needed.
const MAX_BLOCK_DEPTH: u32 = 12;
const MAX_DEPTH: u32 = 48;
const SPARE_JOBS: usize = 1 << 18;
/// The bytes of variables that lie in pieces are given addresses from here on.
const GATHERED_FROM: usize = 1 << 62;

#[derive(Clone)]
pub struct Block {
    pub node: u32,
    pub addresses: Range<usize>,
}

/// The memory that is walked, and its blocks.
pub trait Memory {
    /// The aligned word at `address`, which probably lies in the block `within`.
    fn word(&mut self, address: usize, within: u32) -> Option<usize>;
    /// The block that `word` points into, or just past.
    fn block_at(&mut self, word: usize) -> Option<Block>;
    /// The token, device block or mapping that `word` holds, and whether it is the very handle or start.
    fn token_of(&self, word: usize) -> Option<(u32, bool)>;
    /// Says that the word at `address` will soon be read, and then the block that `pointer` leads to.
    fn prefetch(&self, _address: usize, _pointer: usize) {}
    /// Whether there is no list of the blocks, so that types have to tell where they are.
    fn is_discovering(&self) -> bool {
        false
    }
    /// Takes it that `word` points to `block`. False if that cannot be, or is known already.
    fn add_block(&mut self, _word: usize, _block: Block) -> bool {
        false
    }
    fn has_tokens(&self) -> bool;
    /// Whether a block with these addresses could have been asked for with that size.
    fn fits(&self, block: &Range<usize>, size: usize) -> bool;
    fn is_on_a_stack(&self, address: usize) -> bool;
    fn has_time(&self) -> bool;
}

/// How sure it is that a value is alive, and of its type.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trust {
    /// It may be uninitialised. Its pointers name blocks, but do not own them.
    Doubtful,
    /// It is a local, which may have been moved, or it lies behind a raw pointer.
    Likely,
    /// Only owners lead to it from a static. What its type calls no pointer is none.
    Firm,
}

/// Where the value that is being read lies.
#[derive(Clone, Copy)]
pub struct Holder {
    /// The block, or `VARIABLE`.
    pub node: u32,
    /// For a variable, an address in it or in its frame.
    pub address: usize,
    pub trust: Trust,
    pub is_local: bool,
    pub is_rooted: bool,
}

/// The values in a block.
#[derive(Clone, Copy)]
pub enum Contents {
    /// Two runs of elements, each with its address and count.
    Elements(PlanId, [(usize, usize); 2]),
    /// The buckets lie below the address of their control bytes.
    Buckets {
        entry: PlanId,
        control: usize,
        count: usize,
    },
    Tree {
        tree: usize,
        address: usize,
        is_inner: bool,
    },
}

impl Contents {
    pub fn one(plan: PlanId, address: usize) -> Self {
        Self::Elements(plan, [(address, 1), (0, 0)])
    }
}

/// Values that wait to be read. If `is_block`, they are all of the holder, unless it gets a type meanwhile.
pub struct Job {
    pub holder: Holder,
    pub contents: Contents,
    pub is_block: bool,
}

/// A pointer to an `Arc` or an `Rc` whose count is more than 1.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reference {
    pub target: u32,
    pub kind: ReferenceKind,
    pub count: u32,
    pub weak_count: u32,
    pub place: PlaceId,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReferenceKind {
    Lasting,
    Local,
    Weak,
}

pub struct Walk<'a, M> {
    pub memory: M,
    pub types: &'a mut dyn Types,
    pub plans: &'a mut Plans,
    pub found: Ownership,
    /// False once time or memory has run out.
    pub is_whole: bool,
    /// Whether the type has described every word of the present holder so far.
    pub(super) is_exact: bool,
    /// The targets of the holders that are being read, from the outermost.
    pub(super) targets: MmapVec<u32>,
    pub(super) references: MmapVec<Reference>,
    /// What raw pointers and references lead to, and then what is doubtful. Owners get to claim first.
    later: [MmapVec<Job>; 2],
    pub(super) stack_values: Map<(usize, TypeId), ()>,
    /// The address of each vector that is empty, and its buffer.
    pub(super) empty_buffers: MmapVec<(usize, u32)>,
    deep: MmapVec<Job>,
    gathered: Vec<Option<u8>>,
    pub(super) depth: u32,
    steps: u32,
}

impl<'a, M: Memory> Walk<'a, M> {
    /// `None` if there is no memory.
    pub fn new(
        memory: M,
        types: &'a mut dyn Types,
        plans: &'a mut Plans,
        nodes: usize,
    ) -> Option<Self> {
        let mut found =
            Ownership { nodes: MmapVec::filled(nodes, Facts::default)?, ..Ownership::default() };
        found.targets.push(0)?;
        let (targets, references, later, stack_values, deep, gathered) = Default::default();
        Some(Self {
            memory,
            types,
            plans,
            found,
            is_whole: true,
            is_exact: true,
            targets,
            references,
            later,
            stack_values,
            empty_buffers: MmapVec::default(),
            deep,
            gathered,
            depth: 0,
            steps: 0,
        })
    }

    /// Gives an address to a variable's bytes, of which some may be unknown.
    pub fn gather(&mut self, bytes: impl Iterator<Item = Option<u8>>) -> usize {
        let address = GATHERED_FROM + self.gathered.len();
        self.gathered.extend(bytes);
        address
    }

    /// The number in up to a word of bytes, at any alignment.
    #[inline(always)]
    pub fn read(&mut self, address: usize, bytes: usize, within: u32) -> Option<usize> {
        let value = if bytes == WORD && address.is_multiple_of(WORD) && address < GATHERED_FROM {
            self.memory.word(address, within)
        } else {
            self.read_bytes(address, bytes, within)
        };
        self.is_exact &= value.is_some();
        value
    }

    fn read_bytes(&mut self, address: usize, bytes: usize, within: u32) -> Option<usize> {
        (0..bytes).try_fold(0, |value, index| {
            let at = address.wrapping_add(index);
            let byte = match at.checked_sub(GATHERED_FROM) {
                Some(index) => (*self.gathered.get(index)?)?,
                None => self.memory.word(at - at % WORD, within)?.to_le_bytes()[at % WORD],
            };
            Some(value | usize::from(byte) << (8 * index))
        })
    }

    /// Reads a variable and all that it owns. If its type describes all of it, returns its targets.
    pub fn variable(&mut self, holder: Holder, plan: PlanId, address: usize) -> Option<Vec<u32>> {
        self.is_exact = holder.trust == Trust::Firm;
        self.value(holder, plan, address);
        let targets = self.is_exact.then(|| self.targets.to_vec());
        self.targets.truncate(0);
        self.finish_deep();
        targets
    }

    /// Reads a block that no pointer has given a type, and all that it owns.
    pub fn loose_block(&mut self, node: u32, contents: Contents) {
        let holder =
            Holder { node, address: 0, trust: Trust::Likely, is_local: false, is_rooted: false };
        self.run(Job { holder, contents, is_block: true });
    }

    /// Reads what has been put off: first what pointers lead to, and with `all` also what is doubtful.
    pub fn catch_up(&mut self, all: bool) {
        while let Some(job) = self.later[0].pop().or_else(|| all.then(|| self.later[1].pop())?) {
            self.run(job);
        }
    }

    fn run(&mut self, job: Job) {
        if job.is_block {
            self.enter(job.holder, job.contents);
        } else {
            self.contents(job.holder, job.contents);
            self.targets.truncate(0);
        }
        self.finish_deep();
    }

    fn finish_deep(&mut self) {
        while let Some(job) = self.deep.pop() {
            self.block(job.holder, job.contents);
        }
    }

    /// Doubtful values only give names, and there may be one for each word of a huge block. So their number
    /// is bounded by that of the blocks which they could name.
    pub(super) fn put_off(&mut self, job: Job) {
        let is_doubtful = job.holder.trust == Trust::Doubtful;
        let list = &mut self.later[usize::from(is_doubtful)];
        if !is_doubtful || list.len() < self.found.nodes.len() + SPARE_JOBS {
            self.is_whole &= list.push(job).is_some();
        }
    }

    /// Gives a block its type, unless it has one.
    #[inline(always)]
    pub(super) fn enter(&mut self, holder: Holder, contents: Contents) {
        let facts = &mut self.found.nodes[holder.node as usize];
        if facts.has(Fact::Typed) {
            return;
        }
        facts.set(Fact::Typed, true);
        if self.depth < MAX_BLOCK_DEPTH {
            self.block(holder, contents);
        } else {
            self.is_whole &= self.deep.push(Job { holder, contents, is_block: true }).is_some();
        }
    }

    fn block(&mut self, holder: Holder, contents: Contents) {
        let (outer, start) = (
            std::mem::replace(&mut self.is_exact, holder.trust == Trust::Firm),
            self.targets.len(),
        );
        self.contents(holder, contents);
        let Ownership { nodes, targets, .. } = &mut self.found;
        let (facts, own) = (&mut nodes[holder.node as usize], &self.targets[start..]);
        facts.set(Fact::Exact, std::mem::replace(&mut self.is_exact, outer));
        if !own.is_empty() {
            facts.targets = targets.len() as u32;
            let mut list = [own.len() as u32].into_iter().chain(own.iter().copied());
            self.is_whole &= list.try_for_each(|it| targets.push(it)).is_some()
                && targets.len() < u32::MAX as usize;
        }
        self.targets.truncate(start);
    }

    fn contents(&mut self, holder: Holder, contents: Contents) {
        match contents {
            Contents::Elements(plan, runs) => {
                runs.into_iter()
                    .filter(|run| run.1 > 0)
                    .for_each(|(address, count)| self.repeat(holder, plan, address, count));
            }
            Contents::Buckets { entry, control, count } => {
                self.buckets(holder, entry, control, count)
            }
            Contents::Tree { tree, address, is_inner } => {
                self.tree_node(holder, tree, address, is_inner)
            }
        }
    }

    /// Whether values with that plan have to be read at all.
    #[inline(always)]
    pub(super) fn must_read(&mut self, demand: Demand) -> bool {
        self.is_exact &= demand != Demand::Opaque;
        demand == Demand::Reading || demand == Demand::Handles && self.memory.has_tokens()
    }

    pub(super) fn repeat(&mut self, holder: Holder, plan: PlanId, address: usize, count: usize) {
        let known = self.plans.get(plan, self.types);
        if self.must_read(known.demand) && (known.size > 0 || count == 1) {
            if count == 1 {
                self.actions(holder, known.actions, address);
                return;
            }
            let (size, mut batch) = (known.size, self.batch(known, count));
            let mut addresses =
                (0..count).map(|index| address.wrapping_add(index.wrapping_mul(size)));
            if addresses.all(|address| self.add_to(&mut batch, holder, address)) {
                self.finish_batch(&mut batch, holder);
            }
        }
    }

    fn value(&mut self, holder: Holder, plan: PlanId, address: usize) {
        self.repeat(holder, plan, address, 1);
    }

    /// Returns whether the walk is to go on.
    #[inline]
    pub(super) fn actions(
        &mut self,
        holder: Holder,
        actions: Range<usize>,
        address: usize,
    ) -> bool {
        self.steps = self.steps.wrapping_add(1);
        self.is_whole &= !self.steps.is_multiple_of(1024) || self.memory.has_time();
        if !self.is_whole || self.depth >= MAX_DEPTH {
            self.is_exact = false;
            return false;
        }
        self.depth += 1;
        for index in actions {
            let PlannedAction { offset, place, action } = self.plans.actions[index];
            self.act(holder, action, address.wrapping_add(offset), place);
        }
        self.depth -= 1;
        true
    }

    #[inline(always)]
    fn act(
        &mut self,
        holder: Holder,
        action: Action,
        address: usize,
        place: PlaceId,
    ) -> Option<()> {
        if self.memory.is_discovering() {
            self.discover(holder, action, address);
        }
        match action {
            Action::Number { may_point } if may_point || self.memory.has_tokens() => {
                let word = self.read(address, WORD, holder.node)?;
                match self.memory.token_of(word) {
                    Some((token, true)) => self.link(holder, token, place),
                    Some(_) => self.is_exact = false,
                    None => self.is_exact &= !may_point || self.memory.block_at(word).is_none(),
                }
            }
            Action::Number { .. } => {}
            Action::Opaque => self.is_exact = false,
            Action::Choice { tag, tag_bytes, variants: (start, end) } => {
                let tag = self.read(address.wrapping_add(tag), tag_bytes, holder.node)? as u64;
                let mask = u64::MAX.checked_shr(64 - 8 * tag_bytes as u32).unwrap_or(0);
                let variants = &self.plans.variants[start..end];
                let found =
                    variants.iter().find(|it| it.0.is_some_and(|value| value & mask == tag));
                let plan =
                    found.or_else(|| variants.iter().find(|it| it.0.is_none())).map(|it| it.1);
                self.is_exact &= plan.is_some();
                self.value(holder, plan?, address);
            }
            Action::Repeat { plan, count } => self.repeat(holder, plan, address, count),
            Action::Maybe { plan, is_set_once } => {
                if holder.trust == Trust::Doubtful
                    || is_set_once && holder.node == VARIABLE && !holder.is_local
                {
                    self.value(holder, plan, address);
                } else {
                    let holder = Holder { trust: Trust::Doubtful, ..holder };
                    self.is_exact = false;
                    self.put_off(Job {
                        holder,
                        contents: Contents::one(plan, address),
                        is_block: false,
                    });
                }
            }
            Action::Pointer { hold, width, pointee } => {
                self.pointer(holder, (address, place), hold, width, pointee)?
            }
            Action::Slice { length } => {
                let block = self.target(holder, address, place)?;
                let length = self.read(address.wrapping_add(length), WORD, holder.node);
                self.link(holder, block.0.node, place);
                self.note_slice(holder, &block.0, length?);
            }
            Action::Buffer(buffer) => self.buffer(holder, (address, place), buffer)?,
            Action::Table(table) => self.table(holder, (address, place), table)?,
            Action::Tree(tree) => self.tree_edge(holder, (address, place), tree)?,
        }
        Some(())
    }

    /// Notes a pointer that names a block and does not own it.
    pub(super) fn link(&mut self, holder: Holder, target: u32, place: PlaceId) {
        self.add_link(holder, target, place, false);
        self.is_whole &= self.targets.push(target).is_some();
    }

    #[inline(always)]
    pub(super) fn add_link(&mut self, holder: Holder, target: u32, place: PlaceId, is_owner: bool) {
        let Ownership { nodes, links, variable_links, .. } = &mut self.found;
        let facts = &mut nodes[target as usize];
        let added = if holder.node == VARIABLE {
            variable_links.push(VariableLink {
                target,
                place,
                address: holder.address,
                is_owner,
                is_local: holder.is_local,
            })
        } else if !facts.has(Fact::Linked) {
            (facts.holder, facts.place) = (holder.node, place);
            facts.set(Fact::Linked, true);
            Some(())
        } else if facts.has(Fact::Owned) || (facts.holder, facts.place) == (holder.node, place) {
            Some(())
        } else {
            links.push(Link { target, holder: holder.node, place })
        };
        self.is_whole &= added.is_some();
    }

    /// Notes a pointer whose type says that it is the one owner of its block, and reads the block.
    #[inline(always)]
    pub(super) fn own(
        &mut self,
        holder: Holder,
        (target, place): (u32, PlaceId),
        hold: Hold,
        contents: Option<Contents>,
    ) {
        let facts = &mut self.found.nodes[target as usize];
        let is_free =
            !facts.has(Fact::Owned) || facts.has(Fact::OwnedByLocal) && holder.node != VARIABLE;
        if holder.trust == Trust::Doubtful || !is_free || target == holder.node {
            // A local may be a stale copy. But of two firm owners one is wrong.
            if holder.trust == Trust::Firm {
                facts.set(Fact::InDoubt, true);
            }
            self.link(holder, target, place);
        } else {
            (facts.holder, facts.place) = (holder.node, place);
            facts.set(Fact::Linked, true);
            facts.set(Fact::Owned, true);
            facts.set(Fact::OwnedByLocal, holder.node == VARIABLE && holder.is_local);
            facts.set(Fact::Rooted, holder.is_rooted);
            if holder.node == VARIABLE {
                self.add_link(holder, target, place, true);
            }
            self.is_whole &= self.targets.push(target).is_some();
        }
        let trust =
            if hold == Hold::Receiver { holder.trust.min(Trust::Likely) } else { holder.trust };
        if let Some(contents) = contents {
            self.enter(Holder { node: target, trust, is_local: false, ..holder }, contents);
        }
    }

    /// `None` if time or memory ran out.
    pub fn finish(mut self) -> Option<Ownership> {
        self.catch_up(true);
        let Self { mut found, mut references, is_whole, plans, .. } = self;
        is_whole.then_some(())?;
        references.sort_unstable();
        // How many locals can still own each block whose owners have all been found. The rest are stale.
        let mut room = Map::<u32, u32>::default();
        for all in references.chunk_by(|a, b| a.target == b.target) {
            let Reference { target: node, count, weak_count, place, .. } = all[0];
            let [lasting, local, weak] =
                [ReferenceKind::Lasting, ReferenceKind::Local, ReferenceKind::Weak]
                    .map(|kind| all.iter().filter(|it| it.kind == kind).count() as u32);
            // A local may have been dropped, and its block used for other data since.
            let is_counted = !found.nodes[node as usize].has(Fact::Owned)
                && (lasting > 0 || local > 0 && weak_count == 1 + weak);
            if (lasting..=lasting + local).contains(&count) {
                found.nodes[node as usize].set(Fact::AllOwnersFound, true);
                room.extend((local > 0).then_some((node, count - lasting)));
            } else if count > lasting + local && is_counted {
                let strong_pointers = lasting + local;
                found.short_counts.push(ShortCount {
                    node,
                    place,
                    count,
                    strong_pointers,
                    weak_pointers: weak,
                    numbers: 0,
                })?;
            }
        }
        let mut kept = 0;
        for index in 0..found.variable_links.len() {
            let mut link = found.variable_links[index];
            let facts = &mut found.nodes[link.target as usize];
            let stays = match room.get_mut(&link.target) {
                _ if facts.has(Fact::Owned) => {
                    link.is_owner && (facts.holder, facts.place) == (VARIABLE, link.place)
                }
                Some(room) if link.is_owner && link.is_local => {
                    std::mem::replace(room, room.saturating_sub(1)) > 0
                }
                _ => link.is_owner || !facts.is_settled(),
            };
            link.is_owner &= facts.is_settled();
            found.variable_links[kept] = link;
            kept += usize::from(stays);
        }
        found.variable_links.truncate(kept);
        found.links.sort_unstable();
        found.slices.sort_unstable();
        found.stale_words.sort_unstable();
        found.places = plans.places.clone();
        Some(found)
    }
}
