//! Listing the allocator's blocks, where that is not possible. Nothing asks for it there.

use super::Survey;
use crate::internal::MmapVec;
use crate::leak::scan::halt::Halt;
use crate::leak::scan::memory::{mappings::Mappings, reader::Reader};
use crate::sys::Deadline;
use std::ops::Range;

pub struct ArenaLocks;

impl ArenaLocks {
    pub fn find(_: Deadline) -> Result<Self, Halt> {
        Ok(Self)
    }

    pub fn is_any_held(&mut self) -> bool {
        false
    }
}

pub fn take_chunks(
    _: &mut Reader,
    _: &Mappings,
    _: &mut Survey,
) -> Result<MmapVec<Range<usize>>, Halt> {
    Ok(MmapVec::default())
}
