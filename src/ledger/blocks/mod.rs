//! The live heap blocks: thread-local buffers in front of a shared map.
//!
//! The invariant across threads: a live address is recorded in exactly one place, and its record is
//! removed before the inner allocator gets the block back.
//!
//! A thread fills and empties its own buffer without a lock. That is safe because only one thread
//! ever frees a block, and because the two things that could race over a slot, its owner flushing
//! it to the map and another thread freeing its block, both hold the lock of that address's shard.
//!
//! Neighbours tend to come and go together, so they move between a buffer and the map in batches.

mod buffer;
mod page;
mod record;

pub use buffer::Buffer;
pub use record::Record;

use crate::hash::{SPREAD, mix};
use crate::internal::sharded_map::{Shard, ShardedMap};
use crate::internal::{self, Table, allowance};
use crate::sync::{LockVisitor, rarely};
use buffer::BufferSlot;
use once_cell::race::OnceBox;
use page::{PAGE_BYTES, PageRecords};
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

const SHARDS: usize = 256;
/// Each 256 KiB address range maps to one shard, so that a thread touches few shards.
const RANGE_BITS: u32 = 18;
/// A free searches this many buffers. Later buffers register their addresses in `CLAIMED_BY`, so
/// the cost of a free does not grow with the number of threads.
const SEARCHED_BUFFERS: usize = 8;
const CLAIMS: usize = 1 << 18;
/// The most blocks that are flushed at once: a page of glibc's smallest.
const MAX_RUN: usize = 128;
/// The stack in which a flush leaves the addresses of blocks.
const FLUSH_FRAME_BYTES: usize = 768;
/// After this many frees of neighbours, the next ones are expected.
const MIN_STREAK: usize = 8;

static PAGES: ShardedMap<PageRecords, SHARDS> = ShardedMap::new();
static BUFFERS: Table<OnceBox<Buffer>, 64, 1024> = Table::new();
/// The index of the buffer that holds an address with this hash, or 0.
static CLAIMED_BY: [AtomicU16; CLAIMS] = [const { AtomicU16::new(0) }; CLAIMS];

/// How many calls of [`each`] are under way. It would miss a block that left the map for a buffer.
static VISITORS: AtomicU16 = AtomicU16::new(0);

/// `range` is an address shifted right by [`RANGE_BITS`].
#[inline(always)]
fn shard_of(range: u64) -> usize {
    (range.wrapping_mul(SPREAD) >> 56) as usize
}

#[inline(always)]
fn lock_shard(address: usize) -> Shard<'static, PageRecords> {
    PAGES.lock(shard_of(address as u64 >> RANGE_BITS))
}

/// The page number, inverted so that it never looks like a pointer, and the offset in the page.
#[inline(always)]
fn split(address: usize) -> (u64, u16) {
    (!(address / PAGE_BYTES) as u64, (address % PAGE_BYTES) as u16)
}

#[inline(always)]
fn claim(address: usize) -> &'static AtomicU16 {
    &CLAIMED_BY[(address >> 4).wrapping_add(mix(address as u64 >> 16) as usize) % CLAIMS]
}

pub fn new_buffer() -> Option<&'static Buffer> {
    let mut buffer = internal::zeroed::<Buffer>()?;
    let (index, row) = BUFFERS.push()?;
    buffer.set_index(index as usize);
    Some(row.get_or_init(|| buffer))
}

/// Records a new block. `buffer` is the calling thread's. If that still has a record of this address,
/// whose block must have been freed unseen, it is taken out and given to `on_stale`.
#[inline(always)]
pub fn insert(buffer: &Buffer, address: usize, record: Record, on_stale: fn(Record)) {
    let slot = buffer.slot(address);
    if buffer.may_fill(slot) {
        slot.fill(address, record);
    } else {
        rarely();
        insert_slowly(buffer, address, record, on_stale);
        internal::wipe_dead_frames::<FLUSH_FRAME_BYTES>();
    }
}

#[inline(never)]
fn insert_slowly(buffer: &Buffer, address: usize, record: Record, on_stale: fn(Record)) {
    let slot = buffer.slot(address);
    if slot.holds(address) {
        let stale = {
            let _shard = lock_shard(address);
            take_from(buffer, address)
        };
        stale.into_iter().for_each(on_stale);
    } else if !slot.is_empty() {
        flush(buffer, slot);
    }
    if !try_fill(buffer, address, record) {
        insert_in_map(address, record);
    }
}

/// Puts a block in the calling thread's buffer, unless its slot or its claim is taken.
#[inline(always)]
fn try_fill(buffer: &Buffer, address: usize, record: Record) -> bool {
    let (slot, index) = (buffer.slot(address), buffer.index());
    let has_room = slot.is_empty()
        && (index < SEARCHED_BUFFERS
            || claim(address).compare_exchange(0, index as u16, Relaxed, Relaxed).is_ok());
    if has_room {
        slot.fill(address, record);
    }
    has_room
}

/// Moves a block from the calling thread's buffer to the map, with those that follow it in its page.
#[inline(never)]
fn flush(buffer: &Buffer, slot: &BufferSlot) {
    // A scan holds this lock. The block may be lost, and its address on a waiting thread's stack would hide that.
    let mut shard = PAGES.lock(shard_of(slot.address_above(RANGE_BITS)));
    // Only this thread fills the slot, so it has the same block or none.
    let Some(address) = slot.address() else { return };
    let (start, mut run, mut length) = (address - address % PAGE_BYTES, [0; MAX_RUN], 0);
    // Each block found here is in the locked shard's range, so no other thread can take it.
    let held = |offset: usize| {
        let slot = (offset < PAGE_BYTES).then(|| buffer.slot(start + offset))?;
        slot.holds(start + offset).then_some((offset, slot))
    };
    let mut next = held(address - start);
    while let Some((offset, slot)) = next
        && let Some(place) = run.get_mut(length)
    {
        (*place, length) = (offset as u16, length + 1);
        // The next block lies past glibc's header, or right after this one.
        let size = slot.record().size().min(PAGE_BYTES as u64) as usize;
        let past = |bytes: usize| offset + ((bytes + 15) & !15);
        next = held(past(size.max(9) + 8)).or_else(|| held(past(size.max(1))));
    }
    let take = |offset: u16| release(buffer, start + usize::from(offset));
    if length > 0 && add_to(&mut shard, address, &run[..length], take).is_none() {
        release(buffer, address);
    }
}

/// Moves every block of the calling thread's buffer to the map.
pub fn flush_all(buffer: &Buffer) {
    for slot in buffer.filled_slots() {
        flush(buffer, slot);
        internal::wipe_dead_frames::<{ 2 * FLUSH_FRAME_BYTES }>();
    }
}

#[inline(never)]
pub fn insert_in_map(address: usize, record: Record) {
    add_to(&mut lock_shard(address), address, &[split(address).1], |_| record);
}

/// Adds blocks to the page that `address` is in. `None` if there is no memory.
#[inline(always)]
fn add_to(
    shard: &mut Shard<'_, PageRecords>,
    address: usize,
    offsets: &[u16],
    take: impl FnMut(u16) -> Record,
) -> Option<()> {
    let key = split(address).0;
    let page = match shard.get(key) {
        Some(page) => Some(page),
        None => shard.insert(key, PageRecords::default()),
    };
    page.and_then(|page| page.add(offsets, take)).or_else(|| {
        allowance::set_exhausted();
        None
    })
}

/// Removes a block's record from one buffer: the caller's own, or any under the shard's lock.
#[inline(always)]
pub fn take_from(buffer: &Buffer, address: usize) -> Option<Record> {
    buffer.slot(address).holds(address).then(|| release(buffer, address))
}

/// The same, for a block that is known to be there.
#[inline(always)]
fn release(buffer: &Buffer, address: usize) -> Record {
    let record = buffer.slot(address).empty();
    if buffer.index() >= SEARCHED_BUFFERS {
        rarely();
        claim(address).store(0, Relaxed);
    }
    record
}

/// Removes a block's record from wherever it is.
pub fn take(address: usize) -> Option<Record> {
    take_and(address, |_| {})
}

/// The same, for a thread that has `buffer`. If it has been freeing neighbours, the rest of the
/// page's blocks move to its buffer, where they can be freed without a lock.
#[inline(never)]
pub fn take_with_neighbours(buffer: &Buffer, address: usize) -> Option<Record> {
    let (streak, mut in_the_way) = (buffer.extend_streak(address, 1), None);
    let record = take_and(address, |page| {
        // The page is refilled only after a run of frees in it, so that a wasted refill is rare.
        let length = page.len();
        if streak >= length.max(MIN_STREAK) && VISITORS.load(Relaxed) == 0 {
            let start = address - address % PAGE_BYTES;
            page.give_while(|offset, record| {
                try_fill(buffer, start + offset, record) || {
                    in_the_way = Some(buffer.slot(start + offset));
                    false
                }
            });
            buffer.extend_streak(address, length - page.len());
        }
    });
    if let Some(slot) = in_the_way
        && !slot.is_empty()
    {
        flush(buffer, slot);
    }
    record
}

/// If the block is in the map, `then` is called with its page, under the lock.
#[inline(always)]
fn take_and(address: usize, then: impl FnOnce(&mut PageRecords)) -> Option<Record> {
    let (key, offset) = split(address);
    let mut shard = lock_shard(address);
    if let Some(page) = shard.get(key)
        && let Some(record) = page.take(offset)
    {
        then(page);
        if page.len() == 0 {
            shard.remove(key);
        }
        return Some(record);
    }
    let count = BUFFERS.len();
    let claimant = (count > SEARCHED_BUFFERS).then(|| usize::from(claim(address).load(Relaxed)));
    let mut candidates = claimant.into_iter().chain(0..count.min(SEARCHED_BUFFERS));
    candidates.find_map(|index| take_from(BUFFERS.get(index as u32)?.get()?, address))
}

/// Removes that very record, if it is still there. A block that has its address now keeps its own.
#[cfg(linux_sys)]
pub fn take_stale(address: usize, stale: Record) -> bool {
    let ((key, offset), mut shard) = (split(address), lock_shard(address));
    if let Some(page) = shard.get(key) {
        let mut all = Vec::from_iter(std::iter::from_fn(|| page.take(offset)));
        let found = all.iter().position(|&it| it == stale).map(|index| all.swap_remove(index));
        all.into_iter().for_each(|record| _ = page.add(&[offset], |_| record));
        if found.is_some() {
            return true;
        }
    }
    let mut buffers = BUFFERS.iter().filter_map(|(_, buffer)| buffer.get());
    let has_it =
        |it: &&Buffer| it.slot(address).holds(address) && it.slot(address).record() == stale;
    buffers.find(has_it).map(|buffer| release(buffer, address)).is_some()
}

/// Each block in a thread's buffer.
pub fn buffered() -> impl Iterator<Item = (usize, Record)> {
    BUFFERS.iter().filter_map(|(_, buffer)| buffer.get()).flat_map(Buffer::iter)
}

fn blocks_of(key: u64, page: &PageRecords) -> impl Iterator<Item = (usize, Record)> {
    page.iter().map(move |(offset, record)| (!key as usize * PAGE_BYTES + offset, record))
}

/// The indices of the shards, of which there are none until the map is first used.
fn shards() -> std::ops::Range<usize> {
    0..if PAGES.is_in_use() { SHARDS } else { 0 }
}

/// Calls `visit` on every block, locking one shard at a time. Exact only if other threads are idle.
pub fn each(mut visit: impl FnMut(usize, Record)) {
    VISITORS.fetch_add(1, Relaxed);
    // Whoever takes a shard's lock after this sees the count.
    shards().for_each(|index| drop(PAGES.lock(index)));
    buffered().for_each(|(address, record)| visit(address, record));
    for index in shards() {
        let shard = PAGES.lock(index);
        shard
            .iter()
            .flat_map(|(key, page)| blocks_of(key, page))
            .for_each(|(address, record)| visit(address, record));
    }
    VISITORS.fetch_sub(1, Relaxed);
}

/// Gives the map's memory back, once blocks are no longer recorded.
pub fn forget_all() {
    shards().for_each(|index| PAGES.lock(index).clear());
}

pub fn each_lock(visit: LockVisitor<'_>) {
    PAGES.each_lock(visit);
}

/// The map with every shard locked: none of its blocks can be freed.
#[cfg(leak_scan)]
pub struct FrozenBlocks(Vec<Shard<'static, PageRecords>>);

#[cfg(leak_scan)]
impl FrozenBlocks {
    /// `None` if a shard is still busy at the deadline.
    pub fn new(deadline: crate::sys::Deadline) -> Option<Self> {
        let lock = |index| crate::sync::retry_until(deadline, || PAGES.try_lock(index));
        let mut shards = Vec::new();
        shards.try_reserve_exact(SHARDS).ok()?;
        for index in 0..SHARDS {
            shards.push(lock(index)?);
        }
        Some(Self(shards))
    }

    pub fn count(&self) -> usize {
        self.0.iter().flat_map(Shard::iter).map(|(_, page)| page.len()).sum()
    }

    /// Takes out the records of `address`, or all but the newest. Every thread must be stopped.
    pub fn remove_at(
        &mut self,
        address: usize,
        keeps_newest: bool,
        mut removed: impl FnMut(Record),
    ) {
        let (key, offset) = split(address);
        let buffers = || BUFFERS.iter().filter_map(|(_, buffer)| buffer.get());
        let holders = || buffers().filter(|buffer| buffer.slot(address).holds(address));
        let now_ms = crate::sys::coarse_ms();
        let age = |record: Record| now_ms.wrapping_sub(record.born_ms());
        // A buffered record that is kept stays in its slot, since its thread may be about to take it.
        let mut kept_buffer = holders().min_by_key(|buffer| age(buffer.slot(address).record()));
        let mut kept_age = kept_buffer.map(|buffer| age(buffer.slot(address).record()));
        if let Some(page) = self.0[shard_of(address as u64 >> RANGE_BITS) % SHARDS].get(key) {
            let mut kept = None;
            while let Some(record) = page.take(offset) {
                if keeps_newest && kept_age.is_none_or(|kept_age| age(record) < kept_age) {
                    (kept_age, kept_buffer) = (Some(age(record)), None);
                    kept.replace(record).into_iter().for_each(&mut removed);
                } else {
                    removed(record);
                }
            }
            // The page has room for it, so nothing is allocated.
            kept.and_then(|record| page.add(&[offset], |_| record));
        }
        for buffer in holders() {
            if !(keeps_newest && kept_buffer.is_some_and(|kept| std::ptr::eq(kept, buffer))) {
                removed(release(buffer, address));
            }
        }
    }

    /// Calls `visit` on each page of the map, in address order. Takes no allocator lock.
    pub fn each_by_page(
        &self,
        mut visit: impl FnMut(
            std::ops::Range<usize>,
            &mut dyn Iterator<Item = (usize, Record)>,
        ) -> Option<()>,
    ) -> Option<()> {
        let mut pages = internal::MmapVec::default();
        self.0.iter().flat_map(Shard::iter).try_for_each(|page| pages.push(page))?;
        pages.sort_unstable_by_key(|&(key, _)| !key);
        pages.iter().try_for_each(|&(key, page)| {
            let start = !key as usize * PAGE_BYTES;
            visit(start..start + PAGE_BYTES, &mut blocks_of(key, page))
        })
    }
}

#[cfg(all(test, linux_sys))]
mod tests {
    use super::*;
    use std::sync::mpsc;
    use std::time::Duration;

    #[test]
    #[expect(unsafe_code, reason = "it reads another thread's stack, as a scan does")]
    fn a_thread_that_waits_to_flush_a_block_has_no_copy_of_its_address() {
        const OLDER: usize = 0x7123_4567_8010;
        let buffer = new_buffer().unwrap();
        let mut others = (1..).map(|step| OLDER + (step << 20));
        let newer = others.find(|&it| std::ptr::eq(buffer.slot(it), buffer.slot(OLDER))).unwrap();
        insert(buffer, OLDER, Record(1, 2), drop);
        let (held, (sender, receiver)) = (lock_shard(OLDER), mpsc::channel());
        let waiter = std::thread::spawn(move || {
            let top = 0_usize;
            sender.send((&raw const top).expose_provenance()).unwrap();
            insert(buffer, newer, Record(3, 4), drop);
        });
        let top = receiver.recv().unwrap();
        // SAFETY: the words are in the stack of a thread that cannot end while the lock is held.
        let has_copy =
            || (1..512).any(|it| unsafe { crate::sys::cpu::load_word(top - 8 * it) } == OLDER);
        // Nothing tells when it has begun to wait, and no moment before that may show a copy either.
        let was_seen = (0..50).any(|_| {
            std::thread::sleep(Duration::from_millis(1));
            has_copy()
        });
        drop(held);
        waiter.join().unwrap();
        assert!(!was_seen);
        assert_eq!([take(OLDER), take(newer)], [Some(Record(1, 2)), Some(Record(3, 4))]);
    }
}
