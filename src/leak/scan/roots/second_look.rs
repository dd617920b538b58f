//! Looking harder before a block is accused: in places that are slow to read or seldom hold a pointer,
//! and for unaligned words. A scan that has reached every block is spared all of it.

use super::{Roots, may_hold_roots};
use crate::internal::{MmapVec, regions};
use crate::leak::doubt::{Doubt, Doubts};
use crate::leak::scan::evidence::Memory;
use crate::leak::scan::halt::Halt;
use crate::leak::scan::index::nodes::NodeFlag;
use crate::leak::scan::memory::mappings::Mappings;
use crate::leak::scan::memory::ranges::RangeSet;
use crate::leak::scan::memory::uncopied::Uncopied;
use crate::leak::scan::traversal::deep_hits::Company;
use crate::leak::scan::traversal::edges::NOWHERE;
use crate::leak::scan::traversal::unaligned::Search;
use crate::ledger::threads;
use crate::sys::maps::{Backing, Mapping};
use crate::sys::{self, Rings, kernel_words};
use std::ops::Range;

impl Roots<'_> {
    fn has_suspects(&self) -> bool {
        !self.marker.is_done() && self.marker.blocks.suspects().next().is_some()
    }

    /// Adds a doubt for each place that cannot be read, if a block is left that it could hold.
    pub fn look_again(
        &mut self,
        doubts: &mut Doubts,
        uncopied: Option<&Uncopied>,
    ) -> Result<(), Halt> {
        if !self.has_suspects() {
            return Ok(());
        }
        let marker = &mut self.marker;
        (marker.memory, marker.company) = (Memory::Program, Company::Alone);
        marker.set_holder(NOWHERE);
        match uncopied {
            Some(uncopied) => {
                for &(address, word) in uncopied.words_in(0..usize::MAX) {
                    if self.held.range_at(address).or(self.drivers.range_at(address)).is_none() {
                        marker.visit(word);
                    }
                }
            }
            None => kernel_words::each(|word| marker.visit(word)),
        }
        self.settle()?;

        // The details tell which of the vast reservations have any page in use.
        let (detailed, rings) =
            (Mappings::read(true)?, uncopied.map_or_else(kernel_words::rings, |it| it.rings));
        let knows_written_pages = self.reader.knows_written_pages();
        for mapping in detailed.iter() {
            if is_worth_a_look(mapping, rings, knows_written_pages) {
                self.scan_unclaimed(mapping)?;
            }
        }
        let mut has_missed_pages = false;
        let has_missed_device_pages = self.read_reached(uncopied, &mut has_missed_pages)?;
        if self.has_suspects() {
            self.search_for_unaligned_words()?;
        }
        let has_missed_device_pages =
            self.read_reached(uncopied, &mut has_missed_pages)? || has_missed_device_pages;
        self.marker.unaligned = None;

        let is_paged_out = |it: &Mapping| it.has_pager && it.resident_bytes < it.range.len() as u64;
        let blocks = &*self.marker.blocks;
        let is_devices = |node: usize| {
            node.checked_sub(blocks.nodes.len()).is_some_and(|it| !blocks.tokens[it].is_mapping)
        };
        if self.has_suspects() && (has_missed_pages || detailed.iter().any(is_paged_out)) {
            doubts.add(Doubt::UnreadPages);
        }
        if self.has_suspects() && rings == Rings::Wrapped {
            doubts.add(Doubt::UnreadRing);
        }
        if has_missed_device_pages && blocks.suspects().any(is_devices) {
            doubts.add(Doubt::UnreadDevice);
        }
        Ok(())
    }

    /// Reads what has waited for its block to be reached. A shared block may have changed since the copy was made, so
    /// the words that it had then count too. Returns what [`Self::read_all_put_off`] does.
    fn read_reached(
        &mut self,
        uncopied: Option<&Uncopied>,
        has_missed_pages: &mut bool,
    ) -> Result<bool, Halt> {
        let mut has_missed_device_pages = self.read_all_put_off(has_missed_pages)?;
        let Some(uncopied) = uncopied else { return Ok(has_missed_device_pages) };
        let (blocks, mut waiting) = (&*self.marker.blocks, MmapVec::default());
        for (head, addresses) in blocks.tokens.memory() {
            let words = uncopied.words_in(addresses.clone());
            if !words.is_empty() && !blocks.tokens[*head].is_drivers {
                waiting.push((blocks.nodes.len() + head, words)).ok_or(Halt::NoMemory)?;
            }
        }
        while let Some(next) = waiting
            .iter_mut()
            .find(|(node, words)| !words.is_empty() && self.marker.blocks.is_reached(*node))
        {
            let marker = &mut self.marker;
            (marker.memory, marker.company) = (Memory::Program, Company::Alone);
            marker.set_holder(NOWHERE);
            std::mem::take(&mut next.1).iter().for_each(|&(_, word)| marker.visit(word));
            has_missed_device_pages |= self.read_all_put_off(has_missed_pages)?;
        }
        Ok(has_missed_device_pages)
    }

    /// Returns whether some of a device's pages could not be read.
    fn read_all_put_off(&mut self, has_missed_pages: &mut bool) -> Result<bool, Halt> {
        let mut has_missed_device_pages = false;
        loop {
            self.settle()?;
            *has_missed_pages |= self.reader.take_missed_pages();
            let Some(range) = self.put_off.pop() else { return Ok(has_missed_device_pages) };
            self.scan(range.clone())?;
            if self.mappings.at(range.start).is_some_and(|it| it.backing == Backing::Foreign) {
                // To read a page that is on the device would move it.
                let mut pages = range.step_by(sys::page_bytes());
                has_missed_device_pages |= self.reader.take_missed_pages()
                    || pages.any(|page| !self.reader.has_page_at(page));
            }
        }
    }

    fn search_for_unaligned_words(&mut self) -> Result<(), Halt> {
        self.marker.unaligned = Some(Search::new(self.marker.blocks));
        for index in 0..self.marker.blocks.nodes.len() {
            let node = self.marker.blocks.nodes[index];
            let is_probe = node.site() == crate::ledger::ids::NO_SITE;
            if self.marker.blocks.is_reached(index) && !node.is(NodeFlag::Systems) && !is_probe {
                self.marker.search_block(self.reader, index)?;
            }
        }
        let mut stacks = MmapVec::default();
        threads::all().try_for_each(|it| stacks.push(it.stack())).ok_or(Halt::NoMemory)?;
        let stacks = RangeSet::from_unsorted(stacks);
        // The list grows whenever a mapping is reached.
        let mut next = 0;
        while let Some(range) = self.scanned.get(next).cloned() {
            self.search_root(range.clone(), stacks.range_at(range.start).is_some())?;
            next += 1;
            if next == self.scanned.len() {
                self.settle()?;
            }
        }
        self.settle()
    }

    fn search_root(&mut self, range: Range<usize>, is_on_a_stack: bool) -> Result<(), Halt> {
        let (marker, mut before) = (&mut self.marker, 0);
        self.reader.each_word_in(self.mappings, range, |source, word| {
            let low = std::mem::replace(&mut before, word);
            let mut is_likely = false;
            if let Some(search) = marker.unaligned {
                search.each_likely(low, word, |_| is_likely = true);
            }
            if is_likely && !marker.blocks.is_in_a_block(source) && !regions::owns(source) {
                marker.search_between(low, word, is_on_a_stack);
            }
        })
    }
}

/// Whether a mapping that is not read in every scan could hold a pointer.
fn is_worth_a_look(mapping: &Mapping, rings: Rings, knows_written_pages: bool) -> bool {
    match mapping.backing {
        _ if may_hold_roots(mapping) => false,
        Backing::Foreign => false,
        Backing::Ring => rings != Rings::Idle,
        Backing::SharedFile => mapping.writable,
        Backing::SharedMemory => mapping.resident_bytes > 0,
        // These are locked pages, and code that has been patched.
        Backing::PrivateFile => mapping.may_be_written && knows_written_pages,
        Backing::Anonymous | Backing::MainStack => mapping.may_be_written,
    }
}
