//! Records that have outlived their blocks, which were freed by a call that the tracker does not see.

use super::allocators::{self, Survey};
use super::halt::Halt;
use super::index::BlockIndex;
use crate::heap::record;
use crate::internal::MmapVec;
use crate::leak::verdict::Classification;
use crate::ledger::blocks::{FrozenBlocks, Record};
use crate::ledger::mappings::{self, Intervals, MapCall};
use crate::report::LeakClass;
use std::ops::Range;

#[derive(Default)]
pub struct StaleRecords {
    /// The heap's, which have been taken out of the ledger but not yet counted as freed.
    records: MmapVec<(usize, Record)>,
    mappings: MmapVec<(Range<usize>, MapCall)>,
}

impl StaleRecords {
    /// Takes the heap's stale records out of the ledger. Returns whether there were any.
    pub fn remove(
        &mut self,
        frozen: &mut FrozenBlocks,
        blocks: &BlockIndex,
        survey: &Survey,
    ) -> Result<bool, Halt> {
        let (before, mut fits) = (self.records.len(), true);
        let mut keep = |address, record| fits &= self.records.push((address, record)).is_some();
        let mut has_twins = false;
        for address in blocks.recorded_twice() {
            frozen.remove_at(address, true, |it| keep(address, it));
            has_twins = true;
        }
        // Of two records at one address, the survey may have taken either for the one that is gone.
        if !has_twins {
            survey
                .gone
                .iter()
                .for_each(|&address| frozen.remove_at(address, false, |it| keep(address, it)));
        }
        if fits { Ok(self.records.len() > before) } else { Err(Halt::NoMemory) }
    }

    /// Finds the captured mappings in which heap blocks lie, and keeps them from being judged. The
    /// system's allocator puts none there, unless the mapping is gone.
    pub fn find_replaced_mappings(
        &mut self,
        blocks: &mut BlockIndex,
        captured: &Intervals,
    ) -> Result<(), Halt> {
        for piece in captured.iter() {
            let Some((domain, serial)) = piece.domain.zip(piece.block) else { continue };
            let Some(index) = blocks.tokens.index_of((domain.id, serial)) else { continue };
            if blocks.has_blocks_in(&piece.addresses) {
                let head = blocks.tokens[index].head;
                blocks.tokens[head].classification = Classification::of(LeakClass::Reachable);
                if allocators::is_plain_system() {
                    self.mappings
                        .push((piece.addresses.clone(), piece.origin))
                        .ok_or(Halt::NoMemory)?;
                }
            }
        }
        Ok(())
    }

    #[cfg(linux_sys)]
    pub fn list(&self) -> StaleList {
        (self.records.to_vec(), self.mappings.to_vec())
    }
}

/// Call it once the ledger is no longer frozen.
pub fn count_as_freed(stale: &StaleRecords) {
    stale.records.iter().for_each(|&(_, record)| record::count_stale(record));
    for (addresses, origin) in stale.mappings.iter() {
        mappings::forget_unseen(addresses.clone(), *origin);
    }
}

/// What a copy of the process has found. The process itself still has these records.
#[cfg(linux_sys)]
pub type StaleList = (Vec<(usize, Record)>, Vec<(Range<usize>, MapCall)>);

#[cfg(linux_sys)]
pub fn remove_listed((records, unmapped): StaleList) {
    let removed = records.into_iter().filter(|it| crate::ledger::blocks::take_stale(it.0, it.1));
    removed.for_each(|(_, record)| record::count_stale(record));
    unmapped.into_iter().for_each(|(addresses, origin)| mappings::forget_unseen(addresses, origin));
}
