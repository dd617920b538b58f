//! An inner allocator that keeps books of its own, and reuses addresses across threads at once.

use memledger::Mode;
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU64, compiler_fence};

pub struct Recorder;

static LIVE_BYTES: AtomicU64 = AtomicU64::new(0);
static TOTAL_BYTES: AtomicU64 = AtomicU64::new(0);
static ALLOCS: AtomicU64 = AtomicU64::new(0);
static REALLOCS: AtomicU64 = AtomicU64::new(0);
static FREES: AtomicU64 = AtomicU64::new(0);
/// The last freed block of each small size, which goes to whichever thread asks next.
static SPARE: [AtomicPtr<u8>; 256] = [const { AtomicPtr::new(null_mut()) }; 256];

thread_local!(static AT_WORK: Cell<bool> = const { Cell::new(false) });

/// Whether this thread is in the recorder, which a signal handler must then stay out of.
pub fn is_at_work() -> bool {
    AT_WORK.get()
}

fn at_work<R>(work: impl FnOnce() -> R) -> R {
    AT_WORK.set(true);
    compiler_fence(SeqCst);
    let result = work();
    compiler_fence(SeqCst);
    AT_WORK.set(false);
    result
}

fn count(calls: &AtomicU64, old_size: usize, new_size: usize) {
    calls.fetch_add(1, Relaxed);
    TOTAL_BYTES.fetch_add(new_size as u64, Relaxed);
    LIVE_BYTES.fetch_add((new_size as u64).wrapping_sub(old_size as u64), Relaxed);
}

fn swap_spare(layout: Layout, block: *mut u8) -> *mut u8 {
    let spare = SPARE.get(layout.size()).filter(|_| layout.align() == 1);
    spare.map_or(block, |spare| spare.swap(block, AcqRel))
}

// SAFETY: every block is the system's, and a spare one goes to one caller, with the same layout.
unsafe impl GlobalAlloc for Recorder {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(&ALLOCS, 0, layout.size());
        let spare = swap_spare(layout, null_mut());
        // SAFETY: the caller's promise.
        if spare.is_null() { at_work(|| unsafe { System.alloc(layout) }) } else { spare }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(&FREES, layout.size(), 0);
        let older = swap_spare(layout, block);
        if !older.is_null() {
            // SAFETY: it is a freed block of this layout.
            at_work(|| unsafe { System.dealloc(older, layout) });
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        count(&REALLOCS, layout.size(), new_size);
        // SAFETY: the caller's promise.
        at_work(|| unsafe { System.realloc(block, layout, new_size) })
    }
}

/// Compares the two sets of books, and returns how many calls they hold. No other thread may be
/// at work, and no block that a signal handler made may be live.
#[track_caller]
pub fn assert_books_agree() -> u64 {
    let report = memledger::snapshot();
    let [live, total, allocs, reallocs, frees] =
        [&LIVE_BYTES, &TOTAL_BYTES, &ALLOCS, &REALLOCS, &FREES].map(|count| count.load(Relaxed));
    let heap = report.domain("heap").unwrap();
    assert_eq!(
        [heap.current_bytes, heap.total_bytes, heap.total_blocks, heap.reallocs, heap.frees],
        [live, total, allocs + reallocs, reallocs, frees]
    );
    assert_eq!(heap.current_blocks, allocs - frees);
    if report.process.mode == Mode::Full {
        let sites = || report.sites.iter().filter(|site| site.domain == "heap");
        assert_eq!(sites().map(|site| site.current_bytes).sum::<u64>(), live, "by site");
        assert_eq!(sites().map(|site| site.current_blocks).sum::<u64>(), allocs - frees);
        let by_thread = report.threads.iter().map(|thread| thread.current_bytes.unwrap());
        assert_eq!(by_thread.sum::<u64>(), live, "by record");
    }
    allocs + reallocs + frees
}
