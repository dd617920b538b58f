//! Stored stacks. Each frame is a node that points to its caller's, so stacks share outer frames.

#![deny(unsafe_code)]

use crate::internal::Table;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

#[derive(Default)]
struct StoredCall {
    address: AtomicU64,
    caller: AtomicU32,
    /// The number of its module, or 0.
    module: AtomicU32,
    /// The head of the list of nodes that it called, and the next in its own caller's list.
    newest_callee: AtomicU32,
    older_sibling: AtomicU32,
}

/// The head of the list of outermost frames.
static NEWEST_ROOT: AtomicU32 = AtomicU32::new(0);

static NODES: Table<StoredCall, 4096, 8192> = Table::new();

/// Node numbers start at 1, so 0 means none.
pub(super) const NO_NODE: u32 = 0;

/// A lookup gives up after this many of one caller's nodes, and makes another.
const MAX_SIBLINGS: usize = 256;

fn node(number: u32) -> Option<&'static StoredCall> {
    NODES.get(number.checked_sub(1)?)
}

/// The number of a frame's node, which is made if it is new. Threads that race may each make one.
pub(super) fn add_node(address: u64, module: u32, caller: u32) -> Option<u32> {
    let head = node(caller).map_or(&NEWEST_ROOT, |caller| &caller.newest_callee);
    let mut number = head.load(Acquire);
    for _ in 0..MAX_SIBLINGS {
        let Some(known) = node(number) else { break };
        if (known.address.load(Relaxed), known.module.load(Relaxed)) == (address, module) {
            return Some(number);
        }
        number = known.older_sibling.load(Acquire);
    }
    let (index, new) = NODES.push()?;
    new.address.store(address, Relaxed);
    new.module.store(module, Relaxed);
    new.caller.store(caller, Relaxed);
    new.older_sibling.store(head.load(Acquire), Release);
    head.store(index + 1, Release);
    Some(index + 1)
}

/// A stored stack. Nodes use relaxed stores, so passing it to another thread must synchronise.
#[derive(Clone, Copy, Default)]
pub struct Stack {
    pub(super) innermost: u32,
    pub(super) depth: u16,
    /// Whether outer frames are missing.
    pub cut: bool,
    /// Whether it stands for a recursion of any depth.
    pub folded: bool,
}

impl Stack {
    /// Its return addresses, innermost first, each with the number of its [module](crate::modules), or 0.
    pub fn frames(self) -> impl Iterator<Item = (u64, u32)> {
        std::iter::successors(node(self.innermost), |callee| node(callee.caller.load(Relaxed)))
            .take(self.depth.into())
            .map(|node| (node.address.load(Relaxed), node.module.load(Relaxed)))
    }

    /// `innermost` in bits 0-31, `depth` in bits 32-47, `cut` in bit 48 and `folded` in bit 49.
    pub fn to_bits(self) -> u64 {
        u64::from(self.innermost)
            | u64::from(self.depth) << 32
            | u64::from(self.cut) << 48
            | u64::from(self.folded) << 49
    }

    pub fn from_bits(bits: u64) -> Self {
        Self {
            innermost: bits as u32,
            depth: (bits >> 32) as u16,
            cut: bits >> 48 & 1 == 1,
            folded: bits >> 49 & 1 == 1,
        }
    }
}
