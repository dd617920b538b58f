//! What a scan needs to know of musl's `malloc`.
//!
//! Blocks lie in the equal slots of groups, and a small group may lie in a slot of a larger one. Each
//! group has a record, in pages of records that are linked in a list, with a bit for each free slot.

use super::Survey;
use crate::internal::MmapVec;
use crate::leak::doubt::Doubt;
use crate::leak::scan::halt::Halt;
use crate::leak::scan::index::BlockIndex;
use crate::leak::scan::memory::mappings::Mappings;
use crate::leak::scan::memory::reader::{Reader, WORD};
use crate::sys::allocator;
use std::ops::Range;

const PAGE_BYTES: usize = 4096;
const UNIT_BYTES: usize = 16;
const AREA_HEADER_BYTES: usize = 3 * WORD;
const RECORD_BYTES: usize = 5 * WORD;

/// The size of each class's slots, in units.
const SLOT_UNITS: [usize; 48] = [
    1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 15, 18, 20, 25, 31, 36, 42, 50, 63, 72, 84, 102, 127, 146,
    170, 204, 255, 292, 340, 409, 511, 584, 682, 818, 1023, 1169, 1364, 1637, 2047, 2340, 2730,
    3276, 4095, 4680, 5460, 6552, 8191,
];

struct Group {
    start: usize,
    slot_bytes: usize,
    slots_in_use: u32,
}

#[derive(Default)]
pub struct Heaps {
    groups: MmapVec<Group>,
    /// The pages of records, and the groups.
    memory: MmapVec<Range<usize>>,
}

impl Heaps {
    pub fn find(
        reader: &mut Reader,
        blocks: &BlockIndex,
        _: &Mappings,
        survey: &mut Survey,
    ) -> Result<Self, Halt> {
        let mut heaps = Self::default();
        if let Some(area) = allocator::early_area() {
            heaps.add_areas_from(area, reader, survey)?;
        }
        heaps.sort_slots(blocks, survey)?;
        Ok(heaps)
    }

    /// Follows the list of pages, as far as one that is known.
    fn add_areas_from(
        &mut self,
        mut area: usize,
        reader: &mut Reader,
        survey: &mut Survey,
    ) -> Result<(), Halt> {
        let secret = reader.word(area, area + PAGE_BYTES);
        while area != 0
            && survey.owned.range_at(area).is_none()
            && reader.word(area, area + PAGE_BYTES) == secret
        {
            let end = area + PAGE_BYTES;
            self.memory.push(area..end).ok_or(Halt::NoMemory)?;
            let mut words = [0; PAGE_BYTES / WORD];
            reader
                .each_word(area..end, end, |address, word| words[(address - area) / WORD] = word)?;
            for record in words[AREA_HEADER_BYTES / WORD..].chunks_exact(RECORD_BYTES / WORD) {
                self.add_group(record[2], record[3], record[4]).ok_or(Halt::NoMemory)?;
            }
            area = words[1];
        }
        survey.owned.extend(&self.memory)
    }

    /// `masks` has the available and the freed slots. `shape` has the index of the last slot in bits
    /// 0-4, the size class in 6-11 and the mapping's pages above.
    fn add_group(&mut self, start: usize, masks: usize, shape: usize) -> Option<()> {
        let (last, class, mapped_bytes) = (shape & 31, shape >> 6 & 63, shape & !(PAGE_BYTES - 1));
        let is_alone = last == 0 && mapped_bytes > 0;
        let slot_bytes = if is_alone {
            Some(mapped_bytes - UNIT_BYTES)
        } else {
            SLOT_UNITS.get(class).map(|it| it * UNIT_BYTES)
        };
        // A record that is unused, or is just being filled in, has no group.
        let (Some(slot_bytes), 1.., 1..) = (slot_bytes, start, shape) else {
            return Some(());
        };
        // The dynamic loader makes groups of the spare ends of modules' pages. Those have no mapping.
        let bytes = mapped_bytes.max(UNIT_BYTES + (last + 1) * slot_bytes);
        self.memory.push(start..start.saturating_add(bytes))?;
        let slots_in_use = !(masks | masks >> 32) as u32 & u32::MAX >> (31 - last);
        self.groups.push(Group { start, slot_bytes, slots_in_use })
    }

    /// A slot in use holds a group, a tracked block, or else a block of C's.
    fn sort_slots(&mut self, blocks: &BlockIndex, survey: &mut Survey) -> Result<(), Halt> {
        self.groups.sort_unstable_by_key(|group| group.start);
        for (index, group) in self.groups.iter().enumerate() {
            for slot in (0..32).filter(|slot| group.slots_in_use >> slot & 1 == 1) {
                let start = group.start + UNIT_BYTES + slot * group.slot_bytes;
                let (slot, later) = (start..start + group.slot_bytes, &self.groups[index + 1..]);
                let inner = later
                    .first()
                    .filter(|next| next.start < slot.end)
                    .and_then(|_| later.get(later.partition_point(|it| it.start < start)));
                match blocks.rank(slot.end - 1) - blocks.rank(start - 1) {
                    _ if inner.is_some_and(|inner| inner.start < slot.end) => {}
                    0 => survey.c_blocks.push(slot).ok_or(Halt::NoMemory)?,
                    1 => {}
                    _ => survey.add_doubtful(slot, Doubt::UnknownAllocator)?,
                }
            }
        }
        self.groups.truncate(0);
        Ok(())
    }

    /// Adds the pages of records that come before the known ones, if the block has one there.
    pub fn accounts_for(
        &mut self,
        reader: &mut Reader,
        blocks: &BlockIndex,
        block: Range<usize>,
        survey: &mut Survey,
    ) -> Result<bool, Halt> {
        let record = allocator::early_area().and_then(|_| {
            allocator::record_of(block.start, |at| reader.word(at, at.saturating_add(WORD)))
        });
        if let Some(record) = record {
            self.add_areas_from(record & !(PAGE_BYTES - 1), reader, survey)?;
            self.sort_slots(blocks, survey)?;
        }
        Ok(survey.owned.range_at(block.start).is_some())
    }
}
