//! The records of the blocks that start in one 4 KiB page.
//!
//! Blocks allocated together tend to be adjacent and freed together, so the map is keyed by page:
//! one entry and one short array serve dozens of blocks, and a record needs only an offset.

use super::Record;
use crate::internal;
use crate::sys::cpu::prefetch;

pub const PAGE_BYTES: usize = 4096;

/// A 1 in each 16-bit lane of a word.
const LANES: u64 = 0x0001_0001_0001_0001;

/// The bytes that one block takes: its offset and its record.
const ENTRY_BYTES: usize = 18;

/// For a capacity of n, a multiple of 4: n offsets, then n records. Unused offsets are all ones.
#[derive(Default)]
pub struct PageRecords {
    bytes: Vec<u8>,
    length: u16,
    capacity: u16,
}

impl PageRecords {
    pub fn len(&self) -> usize {
        self.length.into()
    }

    #[inline(always)]
    fn parts(&mut self) -> (&mut [[u8; 2]], &mut [[u8; 16]]) {
        let (offsets, records) =
            self.bytes.split_at_mut_checked(2 * usize::from(self.capacity)).unwrap_or_default();
        (offsets.as_chunks_mut().0, records.as_chunks_mut().0)
    }

    /// Adds the blocks at `offsets`, whose records `take` gives. `None` if there is no memory.
    #[inline(always)]
    pub fn add(&mut self, offsets: &[u16], mut take: impl FnMut(u16) -> Record) -> Option<()> {
        let (old, new) = (self.len(), self.len() + offsets.len());
        if new > self.capacity.into() {
            self.grow(new)?;
        }
        let (places, records) = self.parts();
        let places = places.get_mut(old..new)?.iter_mut().zip(records.get_mut(old..new)?);
        for ((place, record), &offset) in places.zip(offsets) {
            (*place, *record) = (offset.to_le_bytes(), take(offset).to_bytes());
        }
        self.length = new as u16;
        Some(())
    }

    #[inline(never)]
    fn grow(&mut self, least: usize) -> Option<()> {
        // Capacities of 88, 128 and 256 fit a page full of glibc's 48, 32 and 16 byte chunks.
        let fitting = [4, 8, 16, 28, 44, 68, 88, 128].into_iter().find(|&step| step >= least);
        let capacity = fitting.unwrap_or(least.next_power_of_two());
        let (mut bytes, stored) = (Vec::new(), u16::try_from(capacity).ok()?);
        internal::reserve(&mut bytes, ENTRY_BYTES * capacity).then_some(())?;
        let (offsets, records) = self.parts();
        bytes.extend_from_slice(offsets.as_flattened());
        bytes.resize(2 * capacity, u8::MAX);
        bytes.extend_from_slice(records.as_flattened());
        bytes.resize(ENTRY_BYTES * capacity, 0);
        (self.bytes, self.capacity) = (bytes, stored);
        Some(())
    }

    #[inline(always)]
    pub fn take(&mut self, offset: u16) -> Option<Record> {
        let last = self.len().checked_sub(1)?;
        let (offsets, records) = self.parts();
        // An old page is out of cache. Its blocks were mostly added in order, so their records can be guessed.
        for guess in [last, usize::from(offset) * last / PAGE_BYTES] {
            prefetch(records.as_ptr().wrapping_add(guess).addr());
        }
        let wanted = u64::from(offset).wrapping_mul(LANES);
        let words = offsets.as_flattened().as_chunks().0.get(..=last / 4)?;
        let index = words.iter().enumerate().find_map(|(at, &word)| {
            // The lowest lane that is zero gets its top bit set.
            let difference = u64::from_le_bytes(word) ^ wanted;
            let zeros = difference.wrapping_sub(LANES) & !difference & (LANES << 15);
            (zeros != 0).then(|| 4 * at + zeros.trailing_zeros() as usize / 16)
        })?;
        *offsets.get_mut(index)? = *offsets.get(last)?;
        *offsets.get_mut(last)? = [u8::MAX; 2];
        let moved = *records.get(last)?;
        let record = std::mem::replace(records.get_mut(index)?, moved);
        self.length -= 1;
        Some(Record::from_bytes(record))
    }

    /// Removes blocks for as long as `accept` takes them.
    #[inline(always)]
    pub fn give_while(&mut self, mut accept: impl FnMut(usize, Record) -> bool) {
        let mut length = self.len();
        let (offsets, records) = self.parts();
        let (Some(offsets), Some(records)) = (offsets.get_mut(..length), records.get(..length))
        else {
            return;
        };
        for (offset, record) in offsets.iter_mut().zip(records).rev() {
            if !accept(u16::from_le_bytes(*offset).into(), Record::from_bytes(*record)) {
                break;
            }
            (*offset, length) = ([u8::MAX; 2], length - 1);
        }
        self.length = length as u16;
    }

    /// Each offset and record, in no order.
    pub fn iter(&self) -> impl Iterator<Item = (usize, Record)> {
        let (offsets, records) = self.bytes.split_at(2 * usize::from(self.capacity));
        let entries = offsets.as_chunks().0.iter().zip(records.as_chunks().0).take(self.len());
        entries.map(|(&offset, &record)| {
            (u16::from_le_bytes(offset).into(), Record::from_bytes(record))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_page_gives_back_each_record_once() {
        let mut page = PageRecords::default();
        for offset in 0..PAGE_BYTES as u16 {
            page.add(&[offset], |offset| Record(offset.into(), 7)).unwrap();
        }
        assert!(page.iter().all(|(offset, record)| record == Record(offset as u64, 7)));
        for offset in (0..PAGE_BYTES).map(|index| (index * 1237 % PAGE_BYTES) as u16) {
            assert_eq!(page.take(offset), Some(Record(offset.into(), 7)));
            assert_eq!(page.take(offset), None);
        }
        assert_eq!(page.len(), 0);
    }
}
