//! What a copy of the process does not get, and so has to be read while the threads are stopped.

#![cfg_attr(not(linux_sys), allow(dead_code, reason = "only Linux makes a copy"))]

use super::mappings::Mappings;
use super::ranges::RangeSet;
use super::reader::Reader;
use crate::internal::MmapVec;
use crate::leak::scan::halt::Halt;
use crate::leak::scan::index::BlockIndex;
use crate::sys::maps::{Backing, Mapping};
use crate::sys::{Rings, kernel_words};
use std::ops::Range;

/// Reading this much takes a few milliseconds.
const MAX_BYTES: u64 = 16 << 20;

pub struct Uncopied {
    /// Each with its address, in order: the words that the kernel keeps for the process, at address 0, and those of
    /// the mappings that are shared or withheld.
    words: MmapVec<(usize, usize)>,
    pub rings: Rings,
    /// The mappings whose contents no child inherits.
    withheld: MmapVec<Range<usize>>,
}

/// Shared memory goes on changing after the copy is made.
fn is_uncopied(mapping: &Mapping) -> bool {
    let is_shared =
        matches!(mapping.backing, Backing::SharedMemory | Backing::SharedFile | Backing::Ring);
    mapping.writable && (is_shared || mapping.is_not_inherited)
}

impl Uncopied {
    /// Why a copy of a process with these mappings would not do, if it would not. They are read in detail.
    pub fn obstacle(mappings: &Mappings) -> Option<&'static str> {
        let bytes = mappings.iter().filter(|it| is_uncopied(it)).map(|it| match it.backing {
            Backing::SharedFile => it.range.len() as u64,
            _ => it.resident_bytes,
        });
        if mappings.iter().any(|it| it.backing == Backing::Foreign && it.writable) {
            Some("a copy of the process would lack a device's memory")
        } else if mappings.iter().any(|it| it.has_huge_pages) {
            Some("a copy of the process would need reserved huge pages")
        } else if mappings.iter().any(|it| it.has_pager) {
            Some("a copy of the process would wait for its userfaultfd")
        } else if bytes.sum::<u64>() > MAX_BYTES {
            Some("much of the memory is shared, or withheld from a copy of the process")
        } else {
            None
        }
    }

    /// `before` are the mappings in detail, from just before the threads stopped.
    pub fn read(reader: &mut Reader, before: &Mappings) -> Result<Self, Halt> {
        let (mut words, mut withheld, mut fits) = (MmapVec::default(), MmapVec::default(), true);
        let mut keep = |address, word| fits &= word == 0 || words.push((address, word)).is_some();
        kernel_words::each(|word| keep(0, word));
        let now = Mappings::read(false)?;
        for mapping in now.iter() {
            let is_withheld =
                before.overlapping(mapping.range.clone()).any(|it| it.0.is_not_inherited);
            if is_uncopied(&Mapping { is_not_inherited: is_withheld, ..mapping.clone() }) {
                reader.each_word_in(&now, mapping.range.clone(), &mut keep)?;
            }
            if is_withheld {
                withheld.push(mapping.range.clone()).ok_or(Halt::NoMemory)?;
            }
        }
        if fits {
            Ok(Self { words, rings: kernel_words::rings(), withheld })
        } else {
            Err(Halt::NoMemory)
        }
    }

    /// The words that were at those addresses, each with its own.
    pub fn words_in(&self, range: Range<usize>) -> &[(usize, usize)] {
        let index_of = |address| self.words.partition_point(|it| it.0 < address);
        &self.words[index_of(range.start)..index_of(range.end)]
    }

    /// Whether a withheld mapping has a block, or a part of the memory that the allocators own.
    pub fn has_lost_blocks(&self, blocks: &BlockIndex, owned: &RangeSet) -> bool {
        self.withheld.iter().any(|range| {
            blocks.has_blocks_in(range)
                || owned.gaps_in(range.clone()).next() != Some(range.clone())
        })
    }
}
