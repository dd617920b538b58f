//! The captured mappings, as disjoint intervals. `munmap`, `mprotect` and fixed maps split them.

#![cfg_attr(not(can_capture), allow(dead_code))]

use super::domains::DomainState;
use super::hook_blocks::{self, BlockId, CallingThread};
use super::logs;
use crate::internal::{self, ArenaKind};
use crate::sync::{Count, SpinLock};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// The call of `mmap` that an interval comes from. A fixed map inside a reservation has the reservation's.
#[derive(Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct MapCall {
    /// Later calls have greater ones.
    pub serial: u64,
    /// The program may keep only this address, even once it has unmapped the page there.
    pub start: usize,
}

static ORIGINS: Count = Count::new(0);

impl MapCall {
    pub fn new(start: usize) -> Self {
        Self { serial: ORIGINS.add_shared(1) as u64 + 1, start }
    }

    /// The greatest serial number so far.
    pub fn latest() -> u64 {
        ORIGINS.get() as u64
    }
}

/// A run of pages of one origin, all accessible or all not.
#[derive(Clone)]
pub struct Interval {
    pub addresses: Range<usize>,
    pub origin: MapCall,
    /// `None` for an allocator's own memory.
    pub domain: Option<&'static DomainState>,
    /// The path of its file, if it has one.
    pub label: Option<Arc<str>>,
    /// The serial number of its block, if it counts as in use.
    pub block: Option<u64>,
}

impl Interval {
    /// Frees its block.
    pub fn uncount(&mut self, caller: CallingThread) {
        let Some((domain, serial)) = self.domain.zip(self.block.take()) else { return };
        if let Some(blocks) = hook_blocks::of(domain) {
            blocks.lock().free(domain, BlockId::Token(serial), caller);
        }
    }

    /// Returns its part from `address` on, which gets a block of its own.
    fn split_off(&mut self, address: usize) -> Self {
        let block = self.domain.zip(self.block).and_then(|(domain, serial)| {
            let (offset, new) =
                (address - self.addresses.start, hook_blocks::next_captured_serial());
            hook_blocks::of(domain)?.lock().split(domain, serial, offset as u64, new);
            Some(new)
        });
        let end = std::mem::replace(&mut self.addresses.end, address);
        Self { addresses: address..end, block, ..self.clone() }
    }

    /// Takes in `next`, if it goes on where this one ends and is the same but for that.
    fn join(&mut self, next: &Self) -> bool {
        let is_alike = self.addresses.end == next.addresses.start
            && self.origin == next.origin
            && self.label == next.label
            && self.domain.map(|it| it.id) == next.domain.map(|it| it.id);
        let is_joined = is_alike
            && match (self.domain, self.block, next.block) {
                (Some(domain), Some(head), Some(tail)) => hook_blocks::of(domain)
                    .is_some_and(|blocks| blocks.lock().join(domain, head, tail)),
                _ => true,
            };
        if is_joined {
            self.addresses.end = next.addresses.end;
        }
        is_joined
    }
}

/// The intervals that have no block, and those that have one, each by start address. They are kept
/// apart so that `mprotect` looks only at those that it changes.
pub struct Intervals([BTreeMap<usize, Interval>; 2]);

pub static MAPPINGS: SpinLock<Intervals> = SpinLock::new(Intervals::new());

impl Intervals {
    const fn new() -> Self {
        Self([BTreeMap::new(), BTreeMap::new()])
    }

    /// It is joined with its neighbours, if they are parts of the same.
    pub fn insert(&mut self, mut interval: Interval) {
        let map = &mut self.0[usize::from(interval.block.is_some())];
        let Range { start, end } = interval.addresses;
        if map.get(&end).is_some_and(|next| interval.join(next)) {
            map.remove(&end);
        }
        if !map.range_mut(..start).next_back().is_some_and(|(_, before)| before.join(&interval)) {
            map.insert(start, interval);
        }
    }

    /// In no order.
    pub fn iter(&self) -> impl Iterator<Item = &Interval> {
        self.0.iter().flat_map(BTreeMap::values)
    }

    pub fn at(&self, address: usize) -> Option<&Interval> {
        let mut before = self.0.iter().filter_map(|map| Some(map.range(..=address).next_back()?.1));
        before.find(|interval| interval.addresses.contains(&address))
    }

    /// Removes and returns the parts in `range` of the `chosen` intervals that are in use, or of those
    /// that are not. Their blocks stay live.
    pub fn take(
        &mut self,
        range: Range<usize>,
        is_in_use: bool,
        chosen: impl Fn(&Interval) -> bool,
    ) -> Vec<Interval> {
        let map = &mut self.0[usize::from(is_in_use)];
        for cut in [range.start, range.end] {
            if let Some((_, head)) = map.range_mut(..cut).next_back()
                && head.addresses.end > cut
                && chosen(head)
            {
                let tail = head.split_off(cut);
                map.insert(cut, tail);
            }
        }
        map.extract_if(range, |_, interval| chosen(interval)).map(|entry| entry.1).collect()
    }

    /// Forgets the parts in `range` of the `chosen` intervals. Returns the origin of one of them.
    pub fn clear(
        &mut self,
        range: Range<usize>,
        chosen: impl Fn(&Interval) -> bool,
        caller: CallingThread,
    ) -> Option<MapCall> {
        let mut origin = None;
        for is_in_use in [true, false] {
            for mut interval in self.take(range.clone(), is_in_use, &chosen) {
                interval.uncount(caller);
                origin = Some(interval.origin);
            }
        }
        origin
    }
}

/// A captured call that may have unmapped pages whose records it has yet to remove.
pub struct Unmapping(());

static UNMAPPINGS: Count = Count::new(0);

impl Unmapping {
    pub fn begin() -> Self {
        UNMAPPINGS.add_shared(1);
        Self(())
    }
}

impl Drop for Unmapping {
    fn drop(&mut self) {
        UNMAPPINGS.add_shared(-1);
    }
}

/// Forgets a part of a mapping that was unmapped unseen. The thread must be inside the tracker.
pub fn forget_unseen(range: Range<usize>, origin: MapCall) {
    internal::with_arena(ArenaKind::Unscanned, || {
        let mut intervals = MAPPINGS.lock();
        let was_counted = intervals.at(range.start).is_some_and(|it| it.block.is_some());
        intervals.clear(range, |it| it.origin == origin, CallingThread::of_no_thread());
        if was_counted && UNMAPPINGS.get() == 0 {
            logs::note(format_args!(
                "some mappings were unmapped by a raw system call, so they counted until a report \
                 found them gone"
            ));
        }
    });
}

/// Forgets what the kernel no longer lists. The thread must be inside the tracker, on a side stack.
#[cfg(can_capture)]
pub fn forget_unmapped() {
    use crate::sys::maps::{self, Backing};
    internal::with_arena(ArenaKind::Unscanned, || {
        // A mapping is recorded after it is made. So one that is known now, and not listed later, is gone.
        let describe = |it: &Interval| (it.addresses.clone(), it.origin, it.label.is_none());
        let known: Vec<_> = MAPPINGS.lock().iter().map(describe).collect();
        let mut listed = Vec::new();
        if known.is_empty() || !maps::each_mapping(false, |mapping| listed.push(mapping)) {
            return;
        }
        for (range, origin, is_anonymous) in known {
            let first = listed.partition_point(|it| it.range.end <= range.start);
            let inside = listed[first..].iter().take_while(|it| it.range.start < range.end);
            let kept = inside.filter(|it| !(is_anonymous && it.backing == Backing::PrivateFile));
            let mut from = range.start;
            for next in kept.map(|it| it.range.clone()).chain(Some(range.end..range.end)) {
                if from < next.start && is_still_gone(from..next.start, origin, is_anonymous) {
                    forget_unseen(from..next.start, origin);
                }
                from = next.end;
            }
        }
    });
}

/// The kernel's list can skip memory that another thread is changing, and that thread may have put a file
/// in the place of anonymous memory. So the table is asked again, and the kernel about that page alone.
#[cfg(can_capture)]
fn is_still_gone(range: Range<usize>, origin: MapCall, was_anonymous: bool) -> bool {
    let is_same = |it: &Interval| it.origin == origin && it.label.is_none() == was_anonymous;
    MAPPINGS.lock().at(range.start).is_some_and(is_same)
        && (!crate::sys::is_mapped(range.start)
            || crate::sys::find_module(range.start, false).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hash::mix;

    fn idle(addresses: Range<usize>, origin: MapCall) -> Interval {
        Interval { addresses, origin, domain: None, label: None, block: None }
    }

    #[test]
    fn random_cuts_agree_with_a_flag_for_each_page() {
        let (mut intervals, mut is_mapped) = (Intervals::new(), [false; 64]);
        let origins = [MapCall::new(0), MapCall::new(0)];
        for round in 0..2000 {
            let [a, b, maps] = [0, 1, 2].map(|index| mix(3 * round + index) as usize % 64);
            let range = a.min(b)..a.max(b) + 1;
            let taken = intervals.take(range.clone(), false, |_| true);
            let pages: Vec<_> = taken.into_iter().flat_map(|it| it.addresses).collect();
            assert_eq!(pages, range.clone().filter(|&page| is_mapped[page]).collect::<Vec<_>>());
            is_mapped[range.clone()].fill(maps % 2 == 0);
            if maps % 2 == 0 {
                intervals.insert(idle(range, origins[maps / 2 % 2]));
            }
        }
    }

    #[test]
    fn parts_of_one_origin_grow_together_again() {
        let (mut intervals, origin) = (Intervals::new(), MapCall::new(0));
        for page in [0, 2, 1, 4, 3] {
            intervals.insert(idle(page..page + 1, origin));
        }
        intervals.insert(idle(5..6, MapCall::new(5)));
        assert!(intervals.iter().map(|it| it.addresses.clone()).eq([0..5, 5..6]));
    }
}
