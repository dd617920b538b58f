//! What types say of the blocks of one moment: which pointer owns each, and by way of which fields.

#![cfg_attr(not(linux_sys), allow(dead_code, reason = "only Linux reads types"))]

use crate::debuginfo::types::{Type, VariableName};
use crate::internal::MmapVec;
use std::sync::Arc;

/// Stands for the holder of a pointer that lies in a variable, and in no block.
pub const VARIABLE: u32 = u32::MAX;
/// In a list of targets, marks a pointer that counts as a reference of an `Arc` or an `Rc`.
pub const STRONG: u32 = 1 << 31;

/// A place inside a variable or a block, as an index into [`Ownership::places`]. 0 is a block's start.
pub type PlaceId = u32;

/// One step from a place to one inside it.
#[derive(Clone)]
pub enum Step {
    Start,
    Variable(VariableName),
    /// The value here has this type.
    Enter(Arc<Type>),
    Field(Arc<str>),
    Element,
}

#[derive(Clone)]
pub struct Place {
    pub parent: PlaceId,
    pub step: Step,
}

/// Each is a bit of [`Facts::flags`].
#[derive(Clone, Copy)]
pub enum Fact {
    /// `holder` and `place` are set.
    Linked,
    /// Its contents have been read as a type.
    Typed,
    /// That link is its one owner, so any other pointer to it is borrowed or stale.
    Owned,
    /// Every reference that it counts has been found, so the same holds for any other pointer.
    AllOwnersFound,
    /// Its owner is a local, whose value may have been moved away since.
    OwnedByLocal,
    /// A chain of owners leads to it from a variable.
    Rooted,
    /// Its targets are all the pointers that it has.
    Exact,
    /// A thread may be changing it, or it was claimed twice, so its type may not describe it.
    InDoubt,
    /// It is a collection's buffer.
    Buffer,
    /// It is a hash table's.
    Table,
    /// It is an `Arc` or an `Rc` whose value has been dropped.
    OnlyWeak,
    /// A raw pointer leads to it, and may own it.
    HasRawPointer,
}

#[derive(Clone, Copy, Default)]
pub struct Facts {
    /// The block with the pointer that owns it, or else with the first that was seen.
    pub holder: u32,
    pub place: PlaceId,
    /// Where its list starts in [`Ownership::targets`].
    pub targets: u32,
    flags: u16,
}

impl Facts {
    #[inline(always)]
    pub fn has(self, fact: Fact) -> bool {
        self.flags & 1 << fact as u16 != 0
    }

    #[inline(always)]
    pub fn set(&mut self, fact: Fact, is_on: bool) {
        self.flags = self.flags & !(1 << fact as u16) | u16::from(is_on) << fact as u16;
    }

    /// Whether its owners are all known.
    #[inline(always)]
    pub fn is_settled(self) -> bool {
        self.has(Fact::Owned) || self.has(Fact::AllOwnersFound)
    }
}

/// A pointer that a type describes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Link {
    pub target: u32,
    pub holder: u32,
    pub place: PlaceId,
}

/// Such a pointer in a variable.
#[derive(Clone, Copy)]
pub struct VariableLink {
    pub target: u32,
    pub place: PlaceId,
    /// An address in the variable, or in its frame.
    pub address: usize,
    pub is_owner: bool,
    pub is_local: bool,
}

/// A buffer that is not full.
#[derive(Clone, Copy)]
#[repr(Rust, packed(4))]
pub struct Spare {
    pub node: u32,
    pub bytes: u64,
    pub entries: u64,
}

/// An `Arc` or an `Rc` that counts more references than types have found.
#[derive(Clone, Copy)]
pub struct ShortCount {
    pub node: u32,
    /// That of one of its pointers.
    pub place: PlaceId,
    pub count: u32,
    pub strong_pointers: u32,
    pub weak_pointers: u32,
    /// The words that types call numbers, and that `into_raw` may have given.
    pub numbers: u32,
}

#[derive(Default)]
pub struct Ownership {
    /// By node. Empty if no types were read.
    pub nodes: MmapVec<Facts>,
    /// For each typed block, the number of its pointers and then the node that each leads to.
    pub targets: MmapVec<u32>,
    /// The links from blocks that [`Facts`] has no room for, in order.
    pub links: MmapVec<Link>,
    pub variable_links: MmapVec<VariableLink>,
    /// The addresses of the words in variables that look like pointers and are none, in order.
    pub stale_words: MmapVec<usize>,
    pub spares: MmapVec<Spare>,
    pub short_counts: MmapVec<ShortCount>,
    /// For each slice of a large block: the block, and the slice's bytes. In order.
    pub slices: MmapVec<(u32, u64)>,
    pub places: Vec<Place>,
}

impl Ownership {
    #[inline(always)]
    pub fn of(&self, node: usize) -> Facts {
        self.nodes.get(node).copied().unwrap_or_default()
    }

    #[inline(always)]
    pub fn targets_of(&self, node: usize) -> &[u32] {
        match self.of(node).targets as usize {
            0 => &[],
            start => &self.targets[start + 1..][..self.targets[start] as usize],
        }
    }

    /// Whether the words of a block that are not among its targets are no pointers.
    #[inline(always)]
    pub fn is_exact(&self, node: usize) -> bool {
        let facts = self.of(node);
        // A `Drain` has such a pointer to the elements that its vector no longer counts.
        let may_be_drained = facts.has(Fact::Buffer) && facts.has(Fact::HasRawPointer);
        facts.has(Fact::Exact) && !facts.has(Fact::InDoubt) && !may_be_drained
    }

    /// The places in `holder` that point to `target`.
    pub fn places_between(&self, holder: u32, target: u32) -> impl Iterator<Item = PlaceId> {
        let facts = self.of(target as usize);
        let first = (facts.has(Fact::Linked) && facts.holder == holder).then_some(facts.place);
        let others = if facts.has(Fact::Owned) { &[][..] } else { &self.links };
        let start = others.partition_point(|it| (it.target, it.holder) < (target, holder));
        let others =
            others[start..].iter().take_while(move |it| (it.target, it.holder) == (target, holder));
        first.into_iter().chain(others.map(|it| it.place))
    }
}
