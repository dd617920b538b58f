//! A per-thread buffer of the newest blocks' records. Most blocks are freed while still in it.

use super::Record;
use crate::internal::zeroable;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

const SLOTS: usize = 2048;
const NEAR_BYTES: u64 = 32 << 10;

zeroable! {
    pub struct BufferSlot {
        /// The block's address, inverted. 0 if the slot is empty.
        key: AtomicU64,
        record: [AtomicU64; 2],
    }
}

zeroable! {
    /// Direct-mapped by address. Only its thread fills a slot, and only an empty one.
    pub struct Buffer {
        /// This buffer's index in `BUFFERS`.
        index: usize,
        /// 1 if it is not among the searched buffers, and so must claim each address.
        must_claim: u64,
        /// The last block that its thread freed from the map, and how many came before it nearby.
        last_freed: AtomicU64,
        streak: AtomicU64,
        slots: [BufferSlot; SLOTS],
    }
}

impl Buffer {
    #[inline(always)]
    pub(super) fn index(&self) -> usize {
        self.index
    }

    pub(super) fn set_index(&mut self, index: usize) {
        (self.index, self.must_claim) = (index, u64::from(index >= super::SEARCHED_BUFFERS));
    }

    /// Whether the slot is empty and needs no claim, in one test.
    #[inline(always)]
    pub(super) fn may_fill(&self, slot: &BufferSlot) -> bool {
        slot.key.load(Acquire) | self.must_claim == 0
    }

    /// Counts `blocks` that leave the map near `address`. Returns how many have done so in a row.
    #[inline(always)]
    pub(super) fn extend_streak(&self, address: usize, blocks: usize) -> usize {
        let is_near = self.last_freed.load(Relaxed).abs_diff(address as u64) < NEAR_BYTES;
        let before = if is_near { self.streak.load(Relaxed) } else { 0 };
        let streak = (before + blocks as u64).min(SLOTS as u64);
        self.last_freed.store(address as u64, Relaxed);
        self.streak.store(streak, Relaxed);
        streak as usize
    }

    #[inline(always)]
    pub(super) fn slot(&self, address: usize) -> &BufferSlot {
        &self.slots[(address.wrapping_add(address >> 11) >> 4) % SLOTS]
    }

    pub(super) fn filled_slots(&self) -> impl Iterator<Item = &BufferSlot> {
        self.slots.iter().filter(|slot| !slot.is_empty())
    }

    /// The buffered blocks. Callable from any thread; skips a slot that changes during the read.
    pub(super) fn iter(&self) -> impl Iterator<Item = (usize, Record)> {
        self.slots.iter().filter_map(|slot| {
            let (address, record) = (slot.address()?, slot.record());
            fence(Acquire);
            slot.holds(address).then_some((address, record))
        })
    }
}

impl BufferSlot {
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.key.load(Acquire) == 0
    }

    /// Its block's address shifted right by `bits`, worked out without ever forming the address.
    #[inline(always)]
    pub(super) fn address_above(&self, bits: u32) -> u64 {
        self.key.load(Acquire) >> bits ^ u64::MAX >> bits
    }

    #[inline(always)]
    pub(super) fn address(&self) -> Option<usize> {
        let key = self.key.load(Acquire);
        (key != 0).then_some(!key as usize)
    }

    #[inline(always)]
    pub(super) fn holds(&self, address: usize) -> bool {
        self.key.load(Acquire) == !(address as u64)
    }

    #[inline(always)]
    pub(super) fn record(&self) -> Record {
        Record(self.record[0].load(Relaxed), self.record[1].load(Relaxed))
    }

    #[inline(always)]
    pub(super) fn fill(&self, address: usize, record: Record) {
        self.record[0].store(record.0, Release);
        self.record[1].store(record.1, Release);
        self.key.store(!(address as u64), Release);
    }

    #[inline(always)]
    pub(super) fn empty(&self) -> Record {
        let record = self.record();
        self.key.store(0, Release);
        record
    }
}
