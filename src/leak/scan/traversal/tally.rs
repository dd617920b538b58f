//! Adding up blocks by site and classification, while no allocator may be called.

use crate::hash::mix;
use crate::internal::MmapVec;
use crate::leak::verdict::Classification;
use crate::ledger::ids::SiteId;

const RECENT: usize = 1 << 12;

pub struct Tally {
    pub site: SiteId,
    pub classification: Classification,
    /// The bytes, the blocks, and the bytes of the largest.
    pub sums: [u64; 3],
}

/// One site and classification may have several tallies.
#[derive(Default)]
pub struct Tallies {
    all: MmapVec<Tally>,
    /// By hash, the index of the last tally that was used.
    recent: MmapVec<u32>,
    has_dropped: bool,
}

impl Tallies {
    pub fn new() -> Option<Self> {
        Some(Self { recent: MmapVec::filled(RECENT, || 0)?, ..Self::default() })
    }

    pub fn add(&mut self, site: SiteId, classification: Classification, size: u64) {
        let Classification { class, root_site, holder_site, in_cycle, test, .. } = classification;
        let sites = (site.index() as u64) << 40
            | (root_site.index() as u64) << 20
            | (holder_site.index() as u64);
        let hash = mix(sites << 4 | (class as u64) << 1 | u64::from(in_cycle)) ^ u64::from(test.0);
        let (recent, next) = (&mut self.recent[hash as usize % RECENT], self.all.len() as u32);
        match self.all.get_mut(*recent as usize) {
            Some(it) if it.site == site && it.classification == classification => {
                it.sums = [it.sums[0] + size, it.sums[1] + 1, it.sums[2].max(size)];
            }
            _ => {
                *recent = next;
                let tally = Tally { site, classification, sums: [size, 1, size] };
                self.has_dropped |= self.all.push(tally).is_none();
            }
        }
    }

    /// False if memory ran out.
    pub fn is_whole(&self) -> bool {
        !self.has_dropped
    }

    pub fn iter(&self) -> impl Iterator<Item = &Tally> {
        self.all.iter()
    }
}
