//! Adding up blocks by site and classification, while no allocator may be called.

use crate::hash::mix;
use crate::internal::MmapVec;
use crate::leak::estimates::{self, UnsampledSites};
use crate::leak::verdict::Classification;
use crate::ledger::ids::SiteId;

const RECENT: usize = 1 << 12;

pub struct Tally {
    pub site: SiteId,
    pub classification: Classification,
    /// The bytes, the blocks, and the bytes of the largest.
    pub sums: [u64; 3],
}

fn plus(a: [u64; 3], b: [u64; 3]) -> [u64; 3] {
    [a[0] + b[0], a[1] + b[1], a[2].max(b[2])]
}

/// Gives `add` the sums of some blocks of one site. In `sampled` mode those are estimates, and the exact sums go
/// to the site without a stack.
#[inline]
pub fn count(
    site: SiteId,
    found: Classification,
    sizes: impl Iterator<Item = u64> + Clone,
    unsampled: Option<UnsampledSites>,
    mut add: impl FnMut(SiteId, Classification, [u64; 3]),
) {
    let exact = sizes.clone().map(|size| [size, 1, size]).fold([0; 3], plus);
    let Some(unsampled) = unsampled else { return add(site, found, exact) };
    let Classification { class, weakness, .. } = found;
    add(unsampled.beside(site), Classification { weakness, ..Classification::of(class) }, exact);
    let estimates =
        sizes.map_while(|size| estimates::stands_for(site, size).map(|it| [it[0], it[1], size]));
    estimates.reduce(plus).into_iter().for_each(|sums| add(site, found, sums));
}

/// One site and classification may have several tallies.
#[derive(Default)]
pub struct Tallies {
    pub all: MmapVec<Tally>,
    /// By hash, the index of the last tally that was used.
    recent: MmapVec<u32>,
    /// Whether memory ran out.
    pub has_dropped: bool,
}

impl Tallies {
    pub fn new() -> Option<Self> {
        Some(Self { recent: MmapVec::filled(RECENT, || 0)?, ..Self::default() })
    }

    pub fn add(&mut self, site: SiteId, classification: Classification, sums: [u64; 3]) {
        let Classification { class, root_site, holder_site, in_cycle, test, .. } = classification;
        let sites = (site.index() as u64) << 40
            | (root_site.index() as u64) << 20
            | (holder_site.index() as u64);
        let hash = mix(sites << 4 | (class as u64) << 1 | u64::from(in_cycle)) ^ u64::from(test.0);
        let (recent, next) = (&mut self.recent[hash as usize % RECENT], self.all.len() as u32);
        match self.all.get_mut(*recent as usize) {
            Some(it) if it.site == site && it.classification == classification => {
                it.sums = plus(it.sums, sums);
            }
            _ => {
                *recent = next;
                let tally = Tally { site, classification, sums };
                self.has_dropped |= self.all.push(tally).is_none();
            }
        }
    }
}
