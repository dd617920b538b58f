//! A two-way set-associative cache from site key to site id, shared and lock-free.
//!
//! The part in use grows with the number of sites, so that it stays in the CPU cache.

use crate::ledger::ids::SiteId;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

const ID_BITS: u32 = 20;
const MIN_PAIRS: usize = 1 << 9;
const MAX_PAIRS: usize = 1 << 17;

/// Indexed by a key's top 20 bits. An entry has the id in bits 0-19 and the rest of the key above.
static PAIRS: [[AtomicU64; 2]; MAX_PAIRS] = [const { [const { AtomicU64::new(0) }; 2] }; MAX_PAIRS];
static INDEX_MASK: AtomicUsize = AtomicUsize::new(MIN_PAIRS - 1);

#[inline(always)]
fn pair_of(key: u64) -> &'static [AtomicU64; 2] {
    &PAIRS[((key >> (u64::BITS - ID_BITS)) as usize & INDEX_MASK.load(Relaxed)) % MAX_PAIRS]
}

/// The site with that [key](super::Place::key), if it was used lately.
#[inline(always)]
pub fn get(key: u64) -> Option<SiteId> {
    pair_of(key).iter().find_map(|entry| {
        let id = entry.load(Acquire) ^ key << ID_BITS;
        (id < 1 << ID_BITS).then(|| SiteId::from_index(id as usize))
    })
}

pub fn put(key: u64, id: SiteId, site_count: usize) {
    let mask = site_count.next_power_of_two().min(MAX_PAIRS) - 1;
    if mask > INDEX_MASK.load(Relaxed) {
        INDEX_MASK.store(mask, Relaxed);
    }
    let [newer, older] = pair_of(key);
    older.store(newer.load(Acquire), Release);
    newer.store(key << ID_BITS | id.index() as u64, Release);
}
