//! What a survey of the allocators finds.

use crate::config::{self, Inner};
use crate::internal::MmapVec;
use crate::leak::doubt::{Doubt, Doubts};
use crate::leak::scan::halt::Halt;
use crate::leak::scan::memory::ranges::RangeSet;
use crate::sys;
use std::ops::Range;

#[derive(Default)]
pub struct Survey {
    /// All allocator memory. Only the parts in `c_blocks` and `doubtful` are scanned.
    pub owned: RangeSet,
    /// Untracked `malloc` blocks in use, such as those of C code. They are roots.
    pub c_blocks: MmapVec<Range<usize>>,
    /// Where C's blocks cannot be told from free space. A block that is reached only from here is
    /// neither lost nor known to be reachable.
    pub doubtful: MmapVec<Range<usize>>,
    /// Why that memory is doubtful, or why any may be.
    pub doubts: Doubts,
    /// The recorded blocks that the allocator has taken back, since they were freed unseen.
    pub gone: MmapVec<usize>,
    /// Whether another allocator's memory was taken to hold nothing but the recorded blocks.
    pub has_unread_arena: bool,
    /// In `sampled` mode, the contents of the chunks that a recorded block fills.
    #[cfg(glibc)]
    pub(super) recorded_chunks: MmapVec<Range<usize>>,
    /// The heaps of glibc's that a thread was changing.
    pub locked: MmapVec<Range<usize>>,
    /// Chunks that count as in use, and may be in a cache that a thread was changing.
    pub may_be_cached: MmapVec<usize>,
    /// What looks like a chunk with a mapping of its own, if the allocator's figures do not bear that out.
    pub may_be_no_chunks: MmapVec<usize>,
    /// Whether every thread has stopped, so that what the allocator shows cannot change.
    #[cfg_attr(not(glibc), expect(dead_code))]
    pub(super) is_still: bool,
}

/// Whether Rust's blocks come straight from the system's allocator.
pub fn is_plain_system() -> bool {
    config::get().shim != Some(Inner::Other) && sys::malloc_is_systems()
}

impl Survey {
    pub(super) fn add_arena(
        &mut self,
        range: Range<usize>,
        doubt: Option<Doubt>,
    ) -> Result<(), Halt> {
        self.owned.add(range.clone())?;
        self.has_unread_arena |= doubt.is_none();
        doubt.map_or(Ok(()), |why| self.add_doubtful(range, why))
    }

    pub(super) fn add_doubtful(&mut self, range: Range<usize>, why: Doubt) -> Result<(), Halt> {
        self.doubts.add(why);
        self.doubtful.push(range).ok_or(Halt::NoMemory)
    }
}
