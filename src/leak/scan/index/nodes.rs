//! What a scan keeps of each heap block, in 12 bytes.

use crate::capture::usable_bytes;
use crate::internal::MmapVec;
use crate::leak::scan::evidence::ADDRESS_BITS;
use crate::leak::scan::memory::reader::Extent;
use crate::ledger::ids::SiteId;
use crate::modules::Role;
use crate::report::LeakClass;
use std::ops::Range;

/// The size in a node whose block has at least this many bytes.
const LARGE: usize = u16::MAX as usize;
/// `Lost` stands for any class of a block that is not reachable.
const CLASSES: [LeakClass; 4] =
    [LeakClass::Unjudged, LeakClass::Reachable, LeakClass::Lost, LeakClass::Lost];
const CLASS_SHIFT: u32 = 20;

/// Each is a bit of [`Node::facts`].
#[derive(Clone, Copy)]
pub enum NodeFlag {
    /// A pointer to its very start has been seen.
    StartSeen = 22,
    /// It has another pointer too, so that one may be one past the end of the previous block.
    StartSpare,
    /// It was reached only from memory that may be the allocator's own.
    Doubtful,
    /// It is sure to stay mapped and readable.
    StaysMapped,
    /// The check was asked about it.
    Selected,
    /// It was first reached by a pointer to where a hash table's control bytes would be.
    MayBeTable,
    FromMalloc,
    /// It is not the program's own, and so cannot be its leak.
    Systems,
    Drivers,
    /// It is marked but has not been read, and the work list had no room for it.
    Waiting,
}

#[derive(Clone, Copy)]
#[repr(C, packed(4))]
pub struct Node {
    /// The start in bits 16-63, and the size, or `LARGE`, in bits 0-15.
    place: usize,
    /// The site in bits 0-19, the class in bits 20-21, and the flags.
    facts: u32,
}

impl Node {
    #[inline(always)]
    pub fn start(self) -> usize {
        self.place >> 16
    }

    #[inline(always)]
    pub fn site(self) -> SiteId {
        SiteId::from_index(self.facts as usize % (1 << CLASS_SHIFT))
    }

    /// `Unjudged` until the scan has come to it.
    #[inline(always)]
    pub fn class(self) -> LeakClass {
        CLASSES[(self.facts >> CLASS_SHIFT) as usize % CLASSES.len()]
    }

    #[inline(always)]
    pub fn set_class(&mut self, class: LeakClass) {
        let bits = CLASSES.iter().position(|&it| it == class).unwrap_or(0) as u32;
        self.facts = self.facts & !(3 << CLASS_SHIFT) | bits << CLASS_SHIFT;
    }

    #[inline(always)]
    pub fn is(self, flag: NodeFlag) -> bool {
        self.facts & 1 << flag as u32 != 0
    }

    #[inline(always)]
    pub fn set(&mut self, flag: NodeFlag, is_on: bool) {
        self.facts = self.facts & !(1 << flag as u32) | u32::from(is_on) << flag as u32;
    }

    pub fn with_facts_of(self, other: Self) -> Self {
        Self { facts: other.facts, ..self }
    }

    pub fn set_c_owner(&mut self, owner: Role) {
        self.set(NodeFlag::FromMalloc, true);
        self.set(
            NodeFlag::Systems,
            matches!(owner, Role::Driver | Role::Loader | Role::Allocator | Role::Interpreter),
        );
        self.set(NodeFlag::Drivers, owner == Role::Driver);
    }
}

/// Once sorted, in order of address.
#[derive(Default)]
pub struct Nodes {
    all: MmapVec<Node>,
    /// The addresses of the blocks whose size does not fit in a node.
    large: MmapVec<Range<usize>>,
}

impl Nodes {
    pub fn with_capacity(count: usize) -> Option<Self> {
        let mut nodes = Self::default();
        // Work lists hold 32-bit indices.
        nodes.all.reserve(u32::try_from(count).ok()? as usize)?;
        Some(nodes)
    }

    /// A node for a block, which is then to be pushed.
    #[inline]
    pub fn make(&mut self, start: usize, size: usize, site: SiteId) -> Option<Node> {
        let start = start & ADDRESS_BITS;
        if size >= LARGE {
            self.large.push(start..start + size)?;
        }
        Some(Node { place: start << 16 | size.min(LARGE), facts: site.index() as u32 })
    }

    #[inline]
    pub fn push(&mut self, node: Node) -> Option<()> {
        self.all.push(node)
    }

    /// Call it once all have been made.
    pub fn finish(&mut self) {
        self.large.sort_unstable_by_key(|block| block.start);
    }

    #[inline(always)]
    pub fn range_of(&self, node: Node) -> Range<usize> {
        let (start, size) = (node.start(), node.place & LARGE);
        start..if size < LARGE { start + size } else { self.end_of_large(start) }
    }

    /// `None` for a large block, whose end takes a search.
    #[cfg(linux_sys)]
    #[inline(always)]
    pub fn small_range_of(&self, node: Node) -> Option<Range<usize>> {
        let size = node.place & LARGE;
        (size < LARGE).then(|| node.start()..node.start() + size)
    }

    #[inline(never)]
    fn end_of_large(&self, start: usize) -> usize {
        let index = self.large.partition_point(|block| block.start < start);
        self.large.get(index).map_or(start + LARGE, |block| block.end)
    }

    #[inline(always)]
    pub fn range(&self, index: usize) -> Range<usize> {
        self.range_of(self.all[index])
    }

    /// Call it once `StaysMapped` is settled, since the allocator may read the block's header.
    #[inline(always)]
    pub fn extent(&self, index: usize) -> Extent {
        let node = self.all[index];
        let (Range { start, end }, stays_mapped) =
            (self.range_of(node), node.is(NodeFlag::StaysMapped));
        let has_spare = node.is(NodeFlag::FromMalloc) && stays_mapped;
        let spare_bytes =
            if has_spare { usable_bytes(start).saturating_sub(end - start) } else { 0 };
        Extent { start, end, spare_bytes: spare_bytes.min(u16::MAX.into()), stays_mapped }
    }
}

impl std::ops::Deref for Nodes {
    type Target = [Node];

    #[inline(always)]
    fn deref(&self) -> &[Node] {
        &self.all
    }
}

impl std::ops::DerefMut for Nodes {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [Node] {
        &mut self.all
    }
}
