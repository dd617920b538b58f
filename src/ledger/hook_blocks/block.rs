//! What is known of one block that a hook reported.

use crate::ledger::ids::{DomainId, ScopeId, SiteId, ThreadTag};
use crate::report::Key;
use crate::sync::Count;
use std::ops::Range;

/// Larger sizes are cut to this, 4 PiB, so that sums do not overflow.
pub const MAX_BYTES: u64 = 1 << 52;

/// A serial number for a captured block. The top bit keeps these apart from those of tokens.
pub fn next_captured_serial() -> u64 {
    static LAST: Count = Count::new(0);
    LAST.add_shared(1) as u64 | 1 << 63
}

/// What a block is known by.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum BlockId {
    Keyed(Key),
    /// The nth block of size zero with this key. Allocators give many of them one address.
    Empty(Key, u64),
    Token(u64),
    /// A segment of the pool with this id.
    Segment(DomainId, Key),
}

impl BlockId {
    pub fn key(self) -> Option<Key> {
        match self {
            Self::Keyed(key) | Self::Empty(key, _) | Self::Segment(_, key) => Some(key),
            Self::Token(_) => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Flags {
    pub estimated: bool,
    pub permanent: bool,
    pub pending: bool,
}

#[derive(Clone, Default)]
pub struct HookBlock {
    pub size: u64,
    pub requested: u64,
    pub address: Option<Key>,
    pub label: Option<Box<str>>,
    pub flags: Flags,
    pub site: SiteId,
    pub scope: ScopeId,
    pub thread_tag: ThreadTag,
    pub born_ms: u32,
    pub fork_generation: u32,
    pub captured: Option<Captured>,
}

/// What the leak scan needs to know of a block that was captured, and so has no token to look for.
#[derive(Clone, Default)]
#[cfg_attr(not(leak_scan), allow(dead_code))]
pub struct Captured {
    /// Unique in the process, and never a token's serial number.
    pub serial: u64,
    /// The program holds the block if it has this handle, or an address in this range or at its end.
    pub handle: u64,
    pub addresses: Range<u64>,
    /// For a pool's block, the serial number of its segment. Else 0.
    pub segment: u64,
}
