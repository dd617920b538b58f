//! Ids of domains, sites, scopes and threads.

use serde::{Deserialize, Serialize};

/// A domain, such as the heap or one device. It fits in 12 bits.
#[derive(
    Clone, Copy, Default, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct DomainId(pub u32);

/// A call stack in one domain and scope. It fits in 20 bits.
///
/// A report numbers its sites anew, with `u32`s. So that an id cannot be put in such a row by mistake, it
/// never gives a `u32`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct SiteId(u32);

impl SiteId {
    #[inline(always)]
    pub fn from_index(index: usize) -> Self {
        debug_assert!(index < 1 << 20);
        Self(index as u32)
    }

    #[inline(always)]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A node of the tree of scopes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ScopeId(pub u32);

impl DomainId {
    /// Whether it is Rust's heap or C's, whose blocks are counted by each thread and kept by address.
    #[inline(always)]
    pub fn is_heap(self) -> bool {
        self.0 < HEAPS as u32
    }
}

pub const HEAPS: usize = 2;
pub const HEAP_ID: DomainId = DomainId(0);
pub const MALLOC_ID: DomainId = DomainId(1);
/// Used when a block has no site, as when there is no memory for one.
pub const NO_SITE: SiteId = SiteId(0);
/// Outside any scope.
pub const NO_SCOPE: ScopeId = ScopeId(0);

/// Identifies a thread: the index of its name in bits 0-9, its number in bits 10-31.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ThreadTag(pub u32);

impl ThreadTag {
    pub const NAMES: usize = 1 << 10;

    pub fn new(number: u32, name: usize) -> Self {
        Self(number << 10 | (name % Self::NAMES) as u32)
    }

    pub fn number(self) -> u32 {
        self.0 >> 10
    }

    pub fn name(self) -> usize {
        self.0 as usize % Self::NAMES
    }
}
