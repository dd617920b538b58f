//! The blocks that are marked but not yet read, in bounded space.
//!
//! A block that finds the list full is only flagged. The flagged ones are taken later, in order of
//! address.

use crate::internal::MmapVec;
use crate::leak::scan::index::nodes::{NodeFlag, Nodes};
use std::ops::Range;

pub struct WorkList {
    indices: MmapVec<u32>,
    room: usize,
    /// All flagged blocks are in this range of indices.
    flagged: Range<usize>,
}

impl WorkList {
    pub fn new(blocks: usize) -> Option<Self> {
        // The range can grow again only once the list has refilled, so at most 16 times.
        let (mut indices, room) = (MmapVec::default(), (blocks / 16).max(1 << 12));
        indices.reserve(room)?;
        Some(Self { indices, room, flagged: blocks..0 })
    }

    #[inline(always)]
    pub fn push(&mut self, nodes: &mut Nodes, index: usize) {
        if self.indices.len() < self.room {
            self.indices.push(index as u32);
        } else {
            nodes[index].set(NodeFlag::Waiting, true);
            self.flagged = self.flagged.start.min(index)..self.flagged.end.max(index + 1);
        }
    }

    #[inline(always)]
    pub fn pop(&mut self, nodes: &mut Nodes) -> Option<usize> {
        self.indices.pop().map(|index| index as usize).or_else(|| {
            let found = self.flagged.find(|&index| nodes[index].is(NodeFlag::Waiting));
            match found {
                Some(index) => nodes[index].set(NodeFlag::Waiting, false),
                None => self.flagged = nodes.len()..0,
            }
            found
        })
    }
}
