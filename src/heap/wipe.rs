//! Zeroing stale pointers while the leak check is on. A pointer left in the uninitialised bytes of
//! a new block would make its target look reachable.
//!
//! Small blocks are simply zeroed. Zeroing a large one would be slow and commit unused pages, so
//! frees mark the 64-byte lines that they leave dirty, and only those are zeroed.

use crate::config::{Config, Inner};
use crate::heap::dirty_lines::{self, LINE_BYTES, PAGE_BYTES};
use crate::internal::route;
use crate::ledger::threads::guard;
use crate::sys;
use std::alloc::Layout;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

/// A tiny block is zeroed without a call.
const MAX_TINY_BYTES: usize = 64;
const MAX_SMALL_BYTES: usize = 4096;
/// Byte buffers count as small only up to here: they are often mostly unused.
const MAX_SMALL_BUFFER_BYTES: usize = 256;
/// Allocators keep free-list links in this many bytes at the start of a free block.
const LINK_BYTES: usize = 32;
/// The links of a following free chunk end within this many bytes of a block's end.
const NEXT_LINK_BYTES: usize = 56;
/// Allocators give larger blocks back to the system, which zeroes them.
const MAX_REUSED_BYTES: usize = 256 << 20;

const _: () = assert!(MAX_TINY_BYTES + NEXT_LINK_BYTES <= dirty_lines::SHORT_BYTES);

static IS_ON: AtomicBool = AtomicBool::new(false);
/// 0 while the check is off, so that one comparison finds the commonest case.
static TINY_BELOW: AtomicUsize = AtomicUsize::new(0);
static MALLOC_GIVES_CHUNKS: AtomicBool = AtomicBool::new(false);

pub fn configure(config: &Config) {
    if config.checks_leaks() {
        let _uncaptured = route::InnerCall::begin();
        MALLOC_GIVES_CHUNKS.store(sys::malloc_gives_chunks(), Relaxed);
        IS_ON.store(true, Relaxed);
        TINY_BELOW.store(MAX_TINY_BYTES + 1, Relaxed);
    }
}

/// A block that is less aligned than a pointer is a buffer of bytes, and is unlikely to hold one.
#[inline(always)]
fn may_hold_pointers(layout: Layout) -> bool {
    layout.align() >= align_of::<usize>()
}

#[inline(always)]
fn is_small(layout: Layout) -> bool {
    layout.size() <= MAX_SMALL_BUFFER_BYTES
        || layout.size() <= MAX_SMALL_BYTES && may_hold_pointers(layout)
}

/// Whether glibc gave the block a mapping of its own, which starts out zeroed and is not reused.
///
/// # Safety
/// The block is `inner`'s, and live.
unsafe fn is_mapped_alone(block: *mut u8, inner: Inner) -> bool {
    const IS_MMAPPED: usize = 2;
    let header = std::ptr::with_exposed_provenance::<usize>(block.addr() - size_of::<usize>());
    // SAFETY: a chunk's size word is just before its contents. A neighbour's `free` may change
    // another of its bits, so it is read as glibc reads it: without a lock, and whole.
    inner == Inner::System
        && MALLOC_GIVES_CHUNKS.load(Relaxed)
        && unsafe { header.read_volatile() } & IS_MMAPPED != 0
}

/// Wipes stale pointers from a new block, except in the first `kept` bytes, which `realloc` kept.
///
/// # Safety
/// The block is null, or is `inner`'s, has this layout and is the caller's alone.
#[cfg_attr(not(debug_assertions), inline(always))]
#[cfg_attr(debug_assertions, inline(never))]
pub unsafe fn after_alloc(block: *mut u8, layout: Layout, kept: usize, inner: Inner) {
    // SAFETY: the caller's promise.
    unsafe {
        if kept == 0 && layout.size() < TINY_BELOW.load(Relaxed) && !block.is_null() {
            zero_tiny(block, layout.size());
        } else {
            after_larger_alloc(block, layout, kept, inner);
        }
    }
}

/// # Safety
/// As for [`after_alloc`].
#[inline(never)]
unsafe fn after_larger_alloc(block: *mut u8, layout: Layout, kept: usize, inner: Inner) {
    if !IS_ON.load(Relaxed) || block.is_null() || layout.size() <= kept {
        return;
    }
    // SAFETY: the caller's promise.
    unsafe {
        if is_small(layout) {
            zero(block.add(kept), layout.size() - kept);
        } else if layout.size() <= MAX_SMALL_BYTES && kept == 0 {
            clean_small_buffer(block, layout.size());
        } else {
            clean_dirty(block, kept..layout.size(), inner);
        }
    }
}

/// Writes without reading first: the pages are nearly always committed, and a read would stall.
///
/// # Safety
/// `size` bytes at `block` are writable, and `size` is at least `LINE_BYTES`.
#[inline(never)]
unsafe fn clean_small_buffer(block: *mut u8, size: usize) {
    // SAFETY: the caller's promise.
    unsafe { zero(block, LINK_BYTES) };
    dirty_lines::take_lines(block.addr() + LINK_BYTES..block.addr() + size, |line| {
        let offset = line.saturating_sub(block.addr()).min(size - LINE_BYTES);
        // SAFETY: the store ends within the block.
        unsafe { block.add(offset).write_bytes(0, LINE_BYTES) };
    });
}

/// # Safety
/// As for [`after_alloc`], and `offsets` end where the block does.
#[inline(never)]
unsafe fn clean_dirty(block: *mut u8, offsets: std::ops::Range<usize>, inner: Inner) {
    // SAFETY: the caller's promise.
    if offsets.end > MAX_SMALL_BYTES && unsafe { is_mapped_alone(block, inner) } {
        return;
    }
    let links = offsets.start..(offsets.start + LINK_BYTES).min(offsets.end);
    let end = offsets.end.min(offsets.start + MAX_REUSED_BYTES);
    // SAFETY: those bytes are in the block.
    unsafe { zero_if_needed(block.add(links.start), links.len()) };
    if links.end < end {
        dirty_lines::take(block.addr() + links.end..block.addr() + end, |part| {
            // SAFETY: as above.
            unsafe { zero_if_needed(block.with_addr(part.start), part.len()) }
        });
    }
}

/// A small block's pointers are zeroed at once, since C's `malloc` may be the next to hand it out.
///
/// # Safety
/// The block is `inner`'s and has this layout, and its owner is done with it.
#[cfg_attr(not(debug_assertions), inline(always))]
#[cfg_attr(debug_assertions, inline(never))]
pub unsafe fn before_free(block: *mut u8, layout: Layout, inner: Inner) {
    // SAFETY: the caller's promise.
    unsafe {
        if layout.size() >= TINY_BELOW.load(Relaxed) {
            return before_larger_free(block, layout, inner);
        } else if may_hold_pointers(layout) {
            zero_tiny(block, layout.size());
        }
    }
    dirty_lines::mark_short(block.addr());
}

/// # Safety
/// As for [`before_free`].
#[inline(never)]
unsafe fn before_larger_free(block: *mut u8, layout: Layout, inner: Inner) {
    if !IS_ON.load(Relaxed) {
        return;
    }
    let is_wiped = layout.size() <= MAX_SMALL_BYTES && may_hold_pointers(layout);
    // SAFETY: the caller's promise.
    unsafe {
        if is_wiped {
            zero(block, layout.size());
        }
        mark_dirty(block, layout.size(), !is_wiped && may_hold_pointers(layout), inner);
    }
}

/// Marks as dirty the bytes where free-list links will go, or the whole block if `has_pointers`.
///
/// # Safety
/// The block is `inner`'s, and live.
#[inline(always)]
unsafe fn mark_dirty(block: *mut u8, size: usize, has_pointers: bool, inner: Inner) {
    // SAFETY: the caller's promise.
    if size > MAX_SMALL_BYTES && unsafe { is_mapped_alone(block, inner) } {
        return;
    }
    let (start, end) = (block.addr(), block.addr() + size.min(MAX_REUSED_BYTES));
    let from = if has_pointers || size <= 4 * LINK_BYTES {
        start
    } else {
        dirty_lines::mark(start..start + LINK_BYTES);
        end
    };
    dirty_lines::mark(from..end + NEXT_LINK_BYTES);
}

/// Zeroes that much of the stack that the allocator and the tracker have just used.
#[inline(always)]
pub fn dead_frames<const BYTES: usize>() {
    if IS_ON.load(Relaxed) {
        crate::internal::wipe_dead_frames::<BYTES>();
    }
}

/// The same after the general path, unless that served the tracker itself.
#[inline(never)]
pub fn dead_frames_of_slow_path() {
    if !route::get().is_inside() {
        dead_frames::<1024>();
    }
}

/// The same after any call of the shim. Unoptimised code copies addresses all over its large frames.
#[cfg_attr(not(debug_assertions), inline(always))]
#[cfg_attr(debug_assertions, inline(never))]
pub fn dead_frames_of_debug_build() {
    /// The frames of a call that moves records to the map.
    const DEEPEST_BYTES: usize = 6 << 10;
    /// Less than the tracker's own frames just used, so this cannot overflow the stack.
    const LEAST_BYTES: usize = 1536;
    if !cfg!(debug_assertions) || !IS_ON.load(Relaxed) || route::get().is_inside() {
        return;
    }
    if guard::has_stack_room(2 * DEEPEST_BYTES) {
        dead_frames::<DEEPEST_BYTES>();
    } else {
        dead_frames::<LEAST_BYTES>();
    }
}

/// Reads first, because reading commits no page.
///
/// # Safety
/// `bytes` bytes at `start` are writable, and `bytes` is at most `PAGE_BYTES`.
unsafe fn zero_if_needed(start: *mut u8, bytes: usize) {
    unsafe extern "C" {
        fn memcmp(left: *const u8, right: *const u8, bytes: usize) -> std::ffi::c_int;
    }
    static ZEROS: [u8; PAGE_BYTES] = [0; PAGE_BYTES];
    // SAFETY: the caller's promise. `black_box` keeps the compiler from reasoning about bytes that
    // it thinks are uninitialised.
    unsafe {
        if memcmp(std::hint::black_box(start), ZEROS.as_ptr(), bytes) != 0 {
            zero(start, bytes);
        }
    }
}

/// Zeroes at least the whole words of a tiny block, with overlapping stores.
///
/// # Safety
/// That many bytes at `start` can be written, and they are at most `MAX_TINY_BYTES`.
#[inline(always)]
unsafe fn zero_tiny(start: *mut u8, bytes: usize) {
    // SAFETY: each store lies within `bytes`.
    unsafe {
        if bytes >= 16 {
            // 16 if there are over 32 bytes, or else 0.
            let (step, last) = ((bytes - 1) >> 1 & 16, start.add(bytes - 16));
            for place in [start, start.add(step), last.sub(step), last] {
                place.write_bytes(0, 16);
            }
        } else if bytes >= 8 {
            start.write_bytes(0, 8);
            start.add(bytes - 8).write_bytes(0, 8);
        }
    }
    sys::cpu::keep_stores(start);
}

/// # Safety
/// That many bytes at `start` can be written.
#[inline(always)]
unsafe fn zero(start: *mut u8, bytes: usize) {
    /// Past this glibc's `memset` uses `rep stosb`, which is slow to start.
    const PIECE_BYTES: usize = 2048;
    // SAFETY: the caller's promise.
    unsafe {
        if bytes > PIECE_BYTES {
            start.add(PIECE_BYTES).write_bytes(0, bytes - PIECE_BYTES);
        }
        start.write_bytes(0, bytes.min(PIECE_BYTES));
    }
    sys::cpu::keep_stores(start);
}

/// Runs `forward`, a realloc of `block`, and wipes the bytes that it adds.
///
/// # Safety
/// As for `GlobalAlloc::realloc`, which is what `forward` does.
#[inline]
pub unsafe fn around_realloc(
    block: *mut u8,
    layout: Layout,
    new_size: usize,
    inner: Inner,
    forward: impl FnOnce() -> *mut u8,
) -> *mut u8 {
    // If the block moves, its contents stay behind in memory that is no longer ours to write.
    if IS_ON.load(Relaxed) {
        // SAFETY: the caller's promise.
        unsafe { mark_dirty(block, layout.size(), may_hold_pointers(layout), inner) };
    }
    let moved = forward();
    // SAFETY: the caller's promise, which also makes the new layout valid.
    unsafe {
        let new_layout = Layout::from_size_align_unchecked(new_size, layout.align());
        after_alloc(moved, new_layout, layout.size(), inner);
    }
    moved
}
