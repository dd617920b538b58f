//! The blocks and pointers of one moment, as a scan copied them.

use super::ownership::{Ownership, PlaceId};
use crate::internal::MmapVec;
use crate::ledger::ids::{SiteId, ThreadTag};
use std::ops::Range;

/// A heap block or a hook's block.
#[derive(Clone, Copy)]
#[repr(Rust, packed(4))]
pub struct GraphNode {
    pub bytes: u64,
    pub site: SiteId,
    pub first_edge: u32,
    pub edges: u32,
}

/// The address of any root word that lies in the tracker's own arena.
pub const IN_ARENA: usize = 1;
/// The address of the words that stand for Python's hold on its own blocks.
pub const IN_PYTHON: usize = 2;

/// A pointer that is in no block.
#[derive(Clone, Copy, Default)]
pub struct RootWord {
    /// Where it lies, or 0 if that is of no use. A register counts as the innermost frame's.
    pub address: usize,
    pub target: u32,
    /// If it is on a stack and points to what looks like an `Arc` or `Rc`, the strong count. Else 0.
    pub owners: u32,
    /// The field that it is, or 0 if no type describes it. Unless it `is_owner`, the word is then listed
    /// without its place too.
    pub place: PlaceId,
    /// Whether its type and the block's count show that it owns the block.
    pub is_owner: bool,
}

pub struct StackFrame {
    pub addresses: Range<usize>,
    pub return_address: usize,
    /// The same for all frames of one thread.
    pub thread: usize,
}

impl StackFrame {
    /// The index of the frame that holds `address`. `frames` are in order of address.
    pub fn at(frames: &[Self], address: usize) -> Option<usize> {
        let index =
            frames.partition_point(|frame| frame.addresses.start <= address).checked_sub(1)?;
        frames[index].addresses.contains(&address).then_some(index)
    }
}

pub struct ThreadPlaces {
    pub stack: Range<usize>,
    /// The address of the thread's [`Local`](crate::sys::local::Local).
    pub local_address: usize,
    pub tag: ThreadTag,
}

#[derive(Default)]
pub struct Graph {
    pub nodes: MmapVec<GraphNode>,
    /// The nodes that pointers lead to.
    pub edges: MmapVec<u32>,
    pub root_words: MmapVec<RootWord>,
    /// In order of address.
    pub frames: MmapVec<StackFrame>,
    pub threads: MmapVec<ThreadPlaces>,
    pub ownership: Ownership,
    /// The counters' figure, if the nodes are only those that types lead to. Else 0.
    pub least_live_bytes: u64,
    /// Why no types were read, if the user could change that.
    pub why_untyped: Option<&'static str>,
}

impl Graph {
    pub fn edges_of(&self, node: u32) -> &[u32] {
        let GraphNode { first_edge, edges, .. } = self.nodes[node as usize];
        &self.edges[first_edge as usize..][..edges as usize]
    }
}
