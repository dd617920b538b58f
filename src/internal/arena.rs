//! A small allocator for the tracker's own blocks.
//!
//! A small block comes from a slab: one region of blocks of one size class. A large one has
//! regions to itself. Empty slabs go back to the system, so the tracker shrinks after a spike.

use super::allowance;
use super::regions::{self, ArenaKind, REGION_BYTES, Use};
use super::route::{Route, on_route};
use crate::hash::mix;
use crate::sync::{Count, LockVisitor, SpinLock};
use crate::sys;
use crossbeam_utils::CachePadded;
use std::alloc::Layout;
use std::ptr::{self, NonNull};
use std::sync::atomic::{Ordering::SeqCst, compiler_fence};

const LARGEST_SMALL_BYTES: usize = 96 << 10;
const CLASSES: usize = class_of(LARGEST_SMALL_BYTES).0 + 1;
/// The size of a slab's header, and so the largest alignment that its blocks can have.
const HEADER_BYTES: usize = 128;
/// Threads spread over this many heaps for `Unscanned` blocks. `Scanned` blocks have one more.
const TABLE_HEAPS: usize = 8;

/// The size class and its block size: steps of 16 up to 64, then four classes per doubling.
const fn class_of(size: usize) -> (usize, usize) {
    let last = size.saturating_sub(1);
    let shift = (last | 64).ilog2() as usize - 2;
    ((shift - 4) * 4 + (last >> shift), ((last >> shift) + 1) << shift)
}

/// The padded size, or `None` if the block is not small. Padding to the alignment makes the class's
/// block size a multiple of it.
fn small_size(layout: Layout) -> Option<usize> {
    let size = layout.pad_to_align().size();
    (size <= LARGEST_SMALL_BYTES && layout.align() <= HEADER_BYTES).then_some(size)
}

struct Slab {
    /// Links in the heap's list of non-full slabs of this class.
    next: *mut Slab,
    previous: *mut Slab,
    /// Head of the intrusive free list.
    freed: *mut u8,
    /// The offset of the first block that was never used.
    fresh: usize,
    live: usize,
    heap: usize,
}

impl Slab {
    fn is_full(&self, block_bytes: usize) -> bool {
        self.freed.is_null() && self.fresh + block_bytes > REGION_BYTES
    }
}

struct Heap {
    with_room: [*mut Slab; CLASSES],
    slabs: [u32; CLASSES],
    live_bytes: usize,
    peak_bytes: usize,
}

// SAFETY: a heap owns its slabs, and they are tied to no thread.
unsafe impl Send for Heap {}

static HEAPS: [CachePadded<SpinLock<Heap>>; TABLE_HEAPS + 1] = [const {
    let heap = Heap {
        with_room: [ptr::null_mut(); CLASSES],
        slabs: [0; CLASSES],
        live_bytes: 0,
        peak_bytes: 0,
    };
    CachePadded::new(SpinLock::new(heap))
}; TABLE_HEAPS + 1];
static LARGE_BYTES: Count = Count::new(0);

/// Records whether this thread holds the heap locks, for callers that take them by [`each_lock`].
pub fn set_holding(holding: bool) {
    compiler_fence(SeqCst);
    sys::local::get().holds_arena.set(holding);
    compiler_fence(SeqCst);
}

/// Whether this thread may hold a heap's lock, so that a signal handler must not take one.
pub fn is_holding() -> bool {
    sys::local::get().holds_arena.get()
}

pub fn each_lock(visit: LockVisitor<'_>) {
    HEAPS.iter().for_each(|heap| visit(&**heap));
}

/// Runs `work` while no other thread is in the arena. `None` if one has not come out by `deadline`.
#[cfg(leak_scan)]
pub fn while_locked<R>(deadline: sys::Deadline, work: impl FnOnce() -> R) -> Option<R> {
    let was_holding = is_holding();
    set_holding(true);
    let locked =
        HEAPS.each_ref().map(|heap| crate::sync::retry_until(deadline, || heap.try_lock()));
    let result = locked.iter().all(Option::is_some).then(work);
    drop(locked);
    set_holding(was_holding);
    result
}

/// `None` if this thread may already hold a heap's lock.
fn with_heap<R>(index: usize, work: impl FnOnce(&mut Heap) -> R) -> Option<R> {
    if is_holding() {
        return None;
    }
    let heap = HEAPS.get(index)?;
    // Dropping a report gets here from outside the tracker. `Busy` stops a signal handler from
    // taking a ledger lock while this one is held, which would invert the lock order.
    on_route(Route::Busy, || {
        set_holding(true);
        let result = work(&mut heap.lock());
        set_holding(false);
        Some(result)
    })
}

/// The bytes of all live blocks.
pub fn live_bytes() -> u64 {
    let small: usize =
        (0..HEAPS.len()).filter_map(|index| with_heap(index, |heap| heap.live_bytes)).sum();
    small as u64 + LARGE_BYTES.get() as u64
}

/// By how much the tables have shrunk since they were at their largest.
#[cfg(linux_sys)]
pub fn shrunk_bytes() -> u64 {
    let shrunk = |index| with_heap(index, |heap| heap.peak_bytes - heap.live_bytes);
    (0..TABLE_HEAPS).filter_map(shrunk).sum::<usize>() as u64
}

/// `None` if the system has no memory. Never waits for a lock that this thread holds.
pub fn allocate(layout: Layout, kind: ArenaKind, zeroed: bool) -> Option<NonNull<u8>> {
    let index = match kind {
        ArenaKind::Unscanned => mix(sys::local::get().address() as u64) as usize % TABLE_HEAPS,
        ArenaKind::Scanned => TABLE_HEAPS,
    };
    let small =
        small_size(layout).and_then(|size| with_heap(index, |heap| heap.take(size, index, kind)));
    let found = small.unwrap_or_else(|| Some((allocate_large(layout, kind)?, true)));
    if kind == ArenaKind::Unscanned && (found.is_none() || allowance::is_exceeded()) {
        allowance::set_exhausted();
    }
    let (block, untouched) = found?;
    if zeroed && !(untouched && sys::MAPS_ARE_ZEROED) {
        // SAFETY: the block is new, and at least this large.
        unsafe { block.write_bytes(0, layout.size()) };
    }
    Some(block)
}

/// Gives a block regions of its own, which takes no lock.
pub fn allocate_large(layout: Layout, kind: ArenaKind) -> Option<NonNull<u8>> {
    if layout.align() > REGION_BYTES {
        return None;
    }
    let block = regions::take(large_size(layout), Use { kind, slab: false })?;
    LARGE_BYTES.add_shared(layout.size() as i64);
    Some(block)
}

fn large_size(layout: Layout) -> usize {
    layout.size().max(1).next_multiple_of(REGION_BYTES)
}

/// # Safety
/// The block came from this module with this layout, and is no longer used.
pub unsafe fn free(block: NonNull<u8>, layout: Layout) {
    if regions::use_of(block.addr().get()).is_some_and(|purpose| purpose.slab) {
        let slab = block.as_ptr().map_addr(|address| address & !(REGION_BYTES - 1)).cast::<Slab>();
        // SAFETY: a slab starts with its header, and `heap` does not change.
        let index = unsafe { (*slab).heap };
        if index == TABLE_HEAPS {
            // The leak scan reads these slabs whole, and what was in the block could hide a leak.
            // SAFETY: the caller's promise.
            unsafe { block.write_bytes(0, layout.size()) };
        }
        // A signal handler that interrupts the arena cannot take the lock, so the block leaks.
        // SAFETY: the block is in that slab, which is that heap's.
        with_heap(index, |heap| unsafe {
            heap.put_back(slab, block, layout.pad_to_align().size())
        });
    } else {
        LARGE_BYTES.add_shared(-(layout.size() as i64));
        // SAFETY: `allocate_large` took this many bytes.
        unsafe { regions::give_back(block, large_size(layout)) };
    }
}

impl Heap {
    /// A block, and whether it was never used before.
    fn take(&mut self, size: usize, index: usize, kind: ArenaKind) -> Option<(NonNull<u8>, bool)> {
        let (class, block_bytes) = class_of(size);
        if self.with_room[class].is_null() {
            self.add_slab(class, block_bytes, index, kind)?;
        }
        let start = self.with_room[class];
        // SAFETY: a listed slab is live, and the heap's lock guards its header.
        let mut slab = unsafe { start.read() };
        let untouched = slab.freed.is_null();
        let block =
            if untouched { start.cast::<u8>().wrapping_add(slab.fresh) } else { slab.freed };
        if untouched {
            slab.fresh += block_bytes;
        } else {
            // SAFETY: a freed block holds the link that `put_back` wrote.
            slab.freed = unsafe { block.cast::<*mut u8>().read() };
        }
        // SAFETY: as above. `heap` is left alone, since `free` reads it without the lock.
        unsafe {
            ((*start).freed, (*start).fresh, (*start).live) =
                (slab.freed, slab.fresh, slab.live + 1)
        };
        if slab.is_full(block_bytes) {
            // SAFETY: it is on this list.
            unsafe { self.unlink(start, class) };
        }
        self.live_bytes += block_bytes;
        self.peak_bytes = self.peak_bytes.max(self.live_bytes);
        Some((NonNull::new(block)?, untouched))
    }

    #[cold]
    fn add_slab(
        &mut self,
        class: usize,
        block_bytes: usize,
        heap: usize,
        kind: ArenaKind,
    ) -> Option<()> {
        let memory = regions::take(REGION_BYTES, Use { kind, slab: true })?;
        // A class that has filled one slab with small blocks will likely fill the next.
        if self.slabs[class] > 0 && block_bytes <= 4096 {
            sys::prefault(memory, REGION_BYTES);
        }
        self.slabs[class] += 1;
        let (slab, null) = (memory.cast::<Slab>().as_ptr(), ptr::null_mut());
        // SAFETY: the region is new and aligned, and the slab is on no list.
        unsafe {
            let (freed, fresh) = (ptr::null_mut(), HEADER_BYTES);
            slab.write(Slab { next: null, previous: null, freed, fresh, live: 0, heap });
            self.link(slab, class);
        }
        Some(())
    }

    /// # Safety
    /// `block` is a live block of `size` in `start`, which is this heap's.
    unsafe fn put_back(&mut self, start: *mut Slab, block: NonNull<u8>, size: usize) {
        let (class, block_bytes) = class_of(size);
        self.live_bytes -= block_bytes;
        // SAFETY: the heap's lock guards the header, and the block has room for a pointer.
        let slab = unsafe {
            let slab = start.read();
            block.cast::<*mut u8>().write(slab.freed);
            ((*start).freed, (*start).live) = (block.as_ptr(), slab.live - 1);
            slab
        };
        if slab.is_full(block_bytes) {
            // SAFETY: a full slab is on no list.
            unsafe { self.link(start, class) };
        } else if slab.live == 1 && !(slab.next.is_null() && slab.previous.is_null()) {
            self.slabs[class] -= 1;
            // SAFETY: it is listed and now empty. The class has another with room.
            unsafe {
                self.unlink(start, class);
                regions::give_back(NonNull::new_unchecked(start.cast()), REGION_BYTES);
            }
        }
    }

    /// # Safety
    /// The slab is this heap's, of this class, and on no list.
    unsafe fn link(&mut self, slab: *mut Slab, class: usize) {
        let next = std::mem::replace(&mut self.with_room[class], slab);
        // SAFETY: both are live slabs of this heap.
        unsafe {
            ((*slab).next, (*slab).previous) = (next, ptr::null_mut());
            if !next.is_null() {
                (*next).previous = slab;
            }
        }
    }

    /// # Safety
    /// The slab is on this heap's list for this class.
    unsafe fn unlink(&mut self, slab: *mut Slab, class: usize) {
        // SAFETY: it and its neighbours are live slabs of this heap.
        unsafe {
            let (next, previous) = ((*slab).next, (*slab).previous);
            if !next.is_null() {
                (*next).previous = previous;
            }
            if previous.is_null() { self.with_room[class] = next } else { (*previous).next = next }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classes_fit_their_sizes_and_alignments() {
        for size in 1..=LARGEST_SMALL_BYTES {
            let (class, bytes) = class_of(size);
            assert!(class < CLASSES && bytes >= size && bytes <= size + size / 4 + 16, "{size}");
            assert_eq!(class_of(bytes), (class, bytes));
            assert!(bytes.trailing_zeros() >= size.trailing_zeros().min(7), "{size}");
        }
    }

    #[test]
    fn blocks_are_owned_zeroed_and_apart() {
        for _ in 0..2 {
            let layouts = (1..3000)
                .map(|n| Layout::from_size_align(n * n % 120_000 + 1, 1 << (n % 9)).unwrap());
            let blocks: Vec<_> =
                layouts.map(|l| (allocate(l, ArenaKind::Unscanned, true).unwrap(), l)).collect();
            for &(block, layout) in &blocks {
                assert!(
                    regions::owns(block.addr().get()) && block.addr().get() % layout.align() == 0
                );
                // SAFETY: the block is live and this large.
                let bytes =
                    unsafe { std::slice::from_raw_parts_mut(block.as_ptr(), layout.size()) };
                assert_eq!((bytes[0], bytes[layout.size() - 1]), (0, 0));
                bytes.fill(0xff);
            }
            assert!(!regions::owns(blocks.as_ptr().addr()));
            // SAFETY: each was allocated above.
            blocks.into_iter().for_each(|(block, layout)| unsafe { free(block, layout) });
        }
    }
}
