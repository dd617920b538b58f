//! Sets of addresses.

use crate::internal::MmapVec;
use crate::leak::scan::halt::Halt;
use std::ops::Range;

/// Sorted, disjoint ranges.
#[derive(Default)]
pub struct RangeSet(MmapVec<Range<usize>>);

impl RangeSet {
    pub fn from_unsorted(mut ranges: MmapVec<Range<usize>>) -> Self {
        ranges.sort_unstable_by_key(|range| range.start);
        let mut kept = 0usize;
        for index in 0..ranges.len() {
            let range = ranges[index].clone();
            match kept.checked_sub(1).map(|last| &mut ranges[last]) {
                _ if range.is_empty() => {}
                Some(last) if range.start <= last.end => last.end = last.end.max(range.end),
                _ => (ranges[kept], kept) = (range, kept + 1),
            }
        }
        ranges.truncate(kept);
        Self(ranges)
    }

    pub fn add(&mut self, range: Range<usize>) -> Result<(), Halt> {
        self.extend(&[range])
    }

    pub fn extend(&mut self, ranges: &[Range<usize>]) -> Result<(), Halt> {
        ranges.iter().try_for_each(|range| self.0.push(range.clone())).ok_or(Halt::NoMemory)?;
        *self = Self::from_unsorted(std::mem::take(&mut self.0));
        Ok(())
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Range<usize>> {
        self.0.iter()
    }

    pub fn range_at(&self, address: usize) -> Option<Range<usize>> {
        let next = self.0.get(self.0.partition_point(|range| range.end <= address));
        next.filter(|range| range.start <= address).cloned()
    }

    /// The parts of `range` that are not in the set.
    pub fn gaps_in(&self, range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let first = self.0.partition_point(|taken| taken.end <= range.start);
        let taken = self.0[first..].iter().take_while(move |taken| taken.start < range.end);
        let mut from = range.start;
        let gap_before =
            move |taken: Range<usize>| std::mem::replace(&mut from, taken.end)..taken.start;
        let end = std::iter::once(range.end..range.end);
        taken.cloned().chain(end).map(gap_before).filter(|gap| !gap.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gaps_are_what_no_range_covers() {
        let mut set = RangeSet::default();
        for range in [50..60, 10..20, 15..30, 70..70, 52..55, 30..35] {
            assert!(set.add(range).is_ok());
        }
        assert!(*set.0 == [10..35, 50..60]);
        assert!(set.gaps_in(0..100).eq([0..10, 35..50, 60..100]));
        assert!(set.gaps_in(12..55).eq(std::iter::once(35..50)));
        assert_eq!(set.gaps_in(10..35).count(), 0);
        assert_eq!((set.range_at(34), set.range_at(35)), (Some(10..35), None));
    }
}
