//! What a scan needs to know of the process's heap on Windows, which can list its own blocks.

use super::Survey;
use crate::internal::MmapVec;
use crate::leak::doubt::Doubt;
use crate::leak::scan::halt::Halt;
use crate::leak::scan::index::BlockIndex;
use crate::leak::scan::memory::mappings::Mappings;
use crate::leak::scan::memory::reader::Reader;
use crate::sys::allocator;
use std::ops::Range;

pub struct Heaps;

impl Heaps {
    pub fn find(
        reader: &mut Reader,
        blocks: &BlockIndex,
        _: &Mappings,
        survey: &mut Survey,
    ) -> Result<Self, Halt> {
        let (mut reservations, mut outcome) = (MmapVec::<Range<usize>>::default(), Ok(()));
        let mut add = |entry: Range<usize>, is_in_use: bool| {
            if reservations.last().is_none_or(|last| !last.contains(&entry.start)) {
                allocator::reservation_at(entry.start)
                    .into_iter()
                    .try_for_each(|it| reservations.push(it))
                    .ok_or(Halt::NoMemory)?;
            }
            // std puts a header in front of a block that is aligned to more than the heap's are.
            let tracked =
                || blocks.rank(entry.end.max(entry.start + 1) - 1) - blocks.rank(entry.start - 1);
            match (is_in_use && !allocator::is_own_fiber(&entry)).then(tracked) {
                Some(0) => survey.c_blocks.push(entry).ok_or(Halt::NoMemory)?,
                Some(2..) => survey.add_doubtful(entry, Doubt::UnknownAllocator)?,
                _ => {}
            }
            reader.spend(0)
        };
        let is_whole = allocator::each_entry(|entry, is_in_use| {
            outcome = add(entry, is_in_use);
            outcome.is_ok()
        });
        outcome?;
        survey.owned.extend(&reservations)?;
        // The blocks of C's that the walk did not reach may hold any of the program's.
        if !is_whole {
            let mut all = reservations.iter().cloned();
            all.try_for_each(|it| survey.add_doubtful(it, Doubt::UnknownAllocator))?;
        }
        Ok(Self)
    }

    pub fn accounts_for(
        &mut self,
        _: &mut Reader,
        _: &BlockIndex,
        _: Range<usize>,
        _: &mut Survey,
    ) -> Result<bool, Halt> {
        Ok(false)
    }
}
