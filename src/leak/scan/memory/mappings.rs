//! The process's mappings, as they were when its threads had stopped.

use crate::internal::MmapVec;
use crate::leak::scan::halt::Halt;
use crate::sys::maps::{self, Mapping};
use std::ops::Range;

/// In order of address.
pub struct Mappings {
    all: MmapVec<Mapping>,
    /// A bit for each stretch of `1 << STRETCH_BITS` bytes that has any mapping.
    stretches: [u64; 64],
}

const STRETCH_BITS: u32 = 36;

impl Mappings {
    /// `in_detail` reads `smaps`, which is slower than `maps`.
    pub fn read(in_detail: bool) -> Result<Self, Halt> {
        let (mut mappings, mut fits) = (MmapVec::default(), true);
        // Reserve first: growing the vector would change the mappings while they are being read.
        mappings.reserve(1 << 16).ok_or(Halt::NoMemory)?;
        if !maps::each_mapping(in_detail, |mapping| fits &= mappings.push(mapping).is_some()) {
            return Err(Halt::NoProc);
        }
        let mut stretches = [0; 64];
        for Mapping { range, .. } in mappings.iter() {
            for stretch in range.start >> STRETCH_BITS..=(range.end - 1) >> STRETCH_BITS {
                stretches[stretch / 64 % 64] |= 1 << (stretch % 64);
            }
        }
        fits.then_some(Self { all: mappings, stretches }).ok_or(Halt::NoMemory)
    }

    /// Quick for a number, which is seldom anywhere near a mapping.
    #[inline(always)]
    pub fn is_readable_at(&self, address: usize) -> bool {
        let stretch = address >> STRETCH_BITS;
        self.stretches[stretch / 64 % 64] & 1 << (stretch % 64) != 0
            && self.at(address).is_some_and(|mapping| mapping.readable)
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Mapping> {
        self.all.iter()
    }

    /// Each mapping comes with its part of `range`.
    pub fn overlapping(
        &self,
        range: Range<usize>,
    ) -> impl Iterator<Item = (&Mapping, Range<usize>)> {
        let first = self.all.partition_point(|mapping| mapping.range.end <= range.start);
        let all = self.all[first..].iter().take_while(move |it| it.range.start < range.end);
        all.map(move |it| (it, it.range.start.max(range.start)..it.range.end.min(range.end)))
    }

    pub fn at(&self, address: usize) -> Option<&Mapping> {
        let next = self.all.get(self.all.partition_point(|mapping| mapping.range.end <= address));
        next.filter(|mapping| mapping.range.start <= address)
    }
}
