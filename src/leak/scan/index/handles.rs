//! Finding the captured blocks that a word stands for: by a handle, or by an address in a range.

use crate::internal::MmapVec;
use crate::leak::scan::evidence::ADDRESS_BITS;
use std::ops::Range;

struct HandleRange {
    start: usize,
    /// Inclusive, since a pointer may be just past its memory.
    last: usize,
    /// The greatest `last` up to and including this entry. Ranges may overlap.
    reach: usize,
    token: usize,
}

/// In order of start, once finished.
#[derive(Default)]
pub struct Handles {
    entries: MmapVec<HandleRange>,
    bounds: Range<usize>,
}

impl Handles {
    /// Says that a word in `addresses`, or at their end, holds a token. A handle is an empty range.
    pub fn add(&mut self, token: usize, addresses: Range<usize>) -> Option<()> {
        if addresses.start == 0 {
            return Some(());
        }
        let Range { start, end: last } = addresses;
        self.entries.push(HandleRange { start, last, reach: 0, token })
    }

    /// Call it after the last [`Self::add`].
    pub fn finish(&mut self) {
        self.entries.sort_unstable_by_key(|entry| (entry.start, entry.last));
        let mut reach = 0;
        for entry in self.entries.iter_mut() {
            reach = entry.last.max(reach);
            entry.reach = reach;
        }
        self.bounds = self.entries.first().map_or(0..0, |it| it.start..reach.saturating_add(1));
    }

    /// The words that can hold a token, tags aside, lie in this range.
    pub fn bounds(&self) -> Range<usize> {
        self.bounds.clone()
    }

    #[inline(always)]
    pub fn may_match(&self, word: usize) -> bool {
        self.bounds.contains(&word) || self.bounds.contains(&(word & ADDRESS_BITS))
    }

    /// The index of each token that `word` lies in, with the range that it lies in.
    #[inline(always)]
    pub fn hits(&self, word: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
        let address = word & ADDRESS_BITS;
        // A tag may be added to an address, but not to a handle.
        let untagged =
            (address != word).then(|| self.around(address).filter(|it| !it.1.is_empty()));
        self.around(word).chain(untagged.into_iter().flatten())
    }

    #[inline(always)]
    fn around(&self, word: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
        let count = if self.bounds.contains(&word) {
            self.entries.partition_point(|entry| entry.start <= word)
        } else {
            0
        };
        let before = &self.entries[..count];
        // Mappings touch, so the end of one counts only if no other starts there.
        let starts_another = before.last().is_some_and(|it| it.start == word && it.last > word);
        let holds = move |entry: &&HandleRange| {
            word == entry.start || word < entry.last || word == entry.last && !starts_another
        };
        let near = before.iter().rev().take_while(move |entry| entry.reach >= word);
        near.filter(holds).map(|entry| (entry.token, entry.start..entry.last))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_holds_every_range_around_it() {
        let mut handles = Handles::default();
        for (token, addresses) in [(0, 100..900), (1, 200..300), (2, 250..250), (3, 900..950)] {
            handles.add(token, addresses).unwrap();
        }
        handles.add(3, 7777..7777).unwrap();
        handles.finish();
        let held = |word| handles.hits(word).map(|hit| hit.0).collect::<Vec<_>>();
        assert_eq!([held(250), held(300), held(301)], [&[2, 1, 0][..], &[1, 0], &[0]]);
        assert_eq!(
            [held(99), held(900), held(950), held(951), held(7777)],
            [&[][..], &[3], &[3], &[], &[3]]
        );
        assert_eq!([held(1 << 60 | 250), held(1 << 60 | 7777)], [&[1, 0][..], &[]]);
    }
}
