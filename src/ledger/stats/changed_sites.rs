//! Which sites' live bytes may have changed since the last step.
//!
//! A step moves each domain's epoch on. A site's stats look at that anyway, so the allocation path pays only
//! at a site's first change after a step.

use crate::ledger::ids::SiteId;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const SITES: usize = 1 << 20;
const GROUP: usize = 128;

/// A byte for each site, and one for each group of those, so that marking takes no read.
static MARKS: [AtomicU8; SITES] = [const { AtomicU8::new(0) }; _];
static GROUPS: [AtomicU8; SITES / GROUP] = [const { AtomicU8::new(0) }; _];

#[inline(always)]
pub fn mark(index: usize) {
    MARKS[index % SITES].store(1, Relaxed);
    GROUPS[index % SITES / GROUP].store(1, Release);
}

/// Takes the marks of the first `count` sites, in order.
pub fn take(count: usize) -> Vec<SiteId> {
    let take = |mark: &AtomicU8| mark.load(Relaxed) != 0 && mark.swap(0, Acquire) != 0;
    let groups = (0..=count / GROUP).filter(|&group| take(&GROUPS[group]));
    let indices = groups.flat_map(|group| group * GROUP..(group + 1) * GROUP);
    indices.filter(|&index| take(&MARKS[index])).map(SiteId::from_index).collect()
}
