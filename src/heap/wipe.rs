//! Zeroing what small blocks leave behind, while the leak check is on. A pointer that lingered in
//! freed memory would make its target look reachable.

use crate::ledger::config::{Config, Inner};
use crate::sys;
use std::alloc::Layout;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

const MOST_FREED_BYTES: usize = 4096;
/// glibc keeps freed blocks up to about this size in caches, where a scan cannot tell them from
/// live blocks of C's.
const MOST_CACHED_BYTES: usize = 1088;

/// 0 while the check is off.
static WIPE_UP_TO: AtomicUsize = AtomicUsize::new(0);
static MALLOC_GIVES_CHUNKS: AtomicBool = AtomicBool::new(false);

pub fn configure(config: &Config) {
    if config.checks_leaks() {
        MALLOC_GIVES_CHUNKS.store(sys::malloc_gives_chunks(), Relaxed);
        WIPE_UP_TO.store(MOST_FREED_BYTES, Relaxed);
    }
}

/// The bytes to wipe of a block: for one that glibc caches, its padding too. That holds whatever an
/// earlier block left there, and the scan reads all of a cached chunk.
#[inline(always)]
fn with_padding(size: usize, inner: Inner) -> usize {
    let is_padded =
        inner == Inner::System && size <= MOST_CACHED_BYTES && MALLOC_GIVES_CHUNKS.load(Relaxed);
    if is_padded { sys::chunk_bytes(size) } else { size }
}

/// A block that is less aligned than a pointer is a buffer of bytes, and is unlikely to hold one.
#[inline(always)]
fn may_hold_pointers(layout: Layout) -> bool {
    layout.align() >= align_of::<usize>()
}

/// # Safety
/// The block is `inner`'s and has this layout, and its owner is done with it.
#[cfg_attr(not(debug_assertions), inline(always))]
#[cfg_attr(debug_assertions, inline(never))]
pub unsafe fn before_free(block: *mut u8, layout: Layout, inner: Inner) {
    let size = layout.size();
    if size <= WIPE_UP_TO.load(Relaxed) && (size <= MOST_CACHED_BYTES || may_hold_pointers(layout))
    {
        // SAFETY: the caller's promise. The padding is the block's to use.
        unsafe { zero(block, with_padding(size, inner)) };
    }
}

/// The commonest sizes take four stores that may overlap, in place of a call and its branches.
///
/// # Safety
/// That many bytes at `start` can be written.
#[inline(always)]
unsafe fn zero(start: *mut u8, bytes: usize) {
    if (16..=64).contains(&bytes) {
        for offset in [0, 16, 32, 48] {
            // SAFETY: the store ends within `bytes`.
            unsafe { start.add(offset.min(bytes - 16)).write_bytes(0, 16) };
        }
    } else {
        // SAFETY: the caller's promise.
        unsafe { start.write_bytes(0, bytes) };
    }
    // Or the compiler would drop stores to memory that is about to be freed.
    std::hint::black_box(start);
}

/// Runs `forward`, a realloc of `block`, so that a move leaves no pointers at the old place.
///
/// The old place is not ours afterwards. So its contents are set aside and wiped beforehand, and
/// then put into whichever block results.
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
    let size = layout.size();
    if !may_hold_pointers(layout) || size > MOST_CACHED_BYTES.min(WIPE_UP_TO.load(Relaxed)) {
        return forward();
    }
    let mut aside = MaybeUninit::<[usize; MOST_CACHED_BYTES / size_of::<usize>()]>::uninit();
    let aside = aside.as_mut_ptr().cast::<u8>();
    // SAFETY: the block is the caller's alone, and fits in `aside`.
    unsafe {
        block.copy_to_nonoverlapping(aside, size);
        zero(block, with_padding(size, inner));
    }
    let moved = forward();
    let (home, kept) = if moved.is_null() { (block, size) } else { (moved, size.min(new_size)) };
    // SAFETY: `home` is live and at least that large.
    unsafe {
        aside.copy_to_nonoverlapping(home, kept);
        zero(aside, size);
    }
    moved
}
