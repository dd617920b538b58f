//! A two-way set-associative cache from the key of a stack, as it was walked, to its site. It is shared and lock-free.
//!
//! The part in use grows with the number of stacks, so that it stays in the CPU cache.

use crate::ledger::ids::SiteId;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

const ID_BITS: u32 = 20;
const MIN_PAIRS: usize = 1 << 9;
const MAX_PAIRS: usize = 1 << 17;

/// Indexed by a key's top bits. An entry has the id in bits 0-19 and the rest of the key above.
static PAIRS: [[AtomicU64; 2]; MAX_PAIRS] = [const { [const { AtomicU64::new(0) }; 2] }; MAX_PAIRS];
static INDEX_MASK: AtomicUsize = AtomicUsize::new(MIN_PAIRS - 1);

#[inline(always)]
fn pair_of(key: u64) -> &'static [AtomicU64; 2] {
    &PAIRS[(key >> (u64::BITS - MAX_PAIRS.ilog2())) as usize & INDEX_MASK.load(Relaxed)]
}

/// The site with that [key](super::Place::key) if it was used lately, and else what `missing` gives.
#[inline(always)]
pub fn get_or(key: u64, missing: impl FnOnce() -> SiteId) -> SiteId {
    let [newer, older] = pair_of(key);
    let mut id = newer.load(Acquire) ^ key << ID_BITS;
    if id >= 1 << ID_BITS {
        id = older.load(Acquire) ^ key << ID_BITS;
        if id >= 1 << ID_BITS {
            return missing();
        }
    }
    SiteId::from_index(id as usize)
}

/// Returns `id`.
pub fn put(key: u64, id: SiteId) -> SiteId {
    static MISSES: AtomicUsize = AtomicUsize::new(0);
    let misses = MISSES.load(Relaxed);
    if misses < MAX_PAIRS {
        MISSES.store(misses + 1, Relaxed);
    }
    let mask = misses.next_power_of_two().min(MAX_PAIRS) - 1;
    if mask > INDEX_MASK.load(Relaxed) {
        INDEX_MASK.store(mask, Relaxed);
    }
    let [newer, older] = pair_of(key);
    older.store(newer.load(Acquire), Release);
    newer.store(key << ID_BITS | id.index() as u64, Release);
    id
}
