//! The inner allocator, and comparing the tracker's books with its own.

use memledger::Tracker;
use memledger::report::DomainFigures;
use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::SeqCst};

/// Counts what reaches the system, and remembers the latest call.
pub struct Recording {
    pub live: AtomicI64,
    pub peak: AtomicI64,
    pub calls: [AtomicI64; 4],
    pub last: [AtomicUsize; 3],
}

impl Recording {
    fn note(&self, method: usize, block: *mut u8, layout: Layout, delta: i64) -> *mut u8 {
        if !block.is_null() {
            self.peak.fetch_max(self.live.fetch_add(delta, SeqCst) + delta, SeqCst);
            self.calls[method].fetch_add(1, SeqCst);
            let facts = [block.addr(), layout.size(), layout.align()];
            self.last.iter().zip(facts).for_each(|(last, fact)| last.store(fact, SeqCst));
        }
        block
    }
}

// SAFETY: every call goes to `System` as it is.
unsafe impl GlobalAlloc for Recording {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        self.note(0, unsafe { System.alloc(layout) }, layout, layout.size() as i64)
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        self.note(1, unsafe { System.alloc_zeroed(layout) }, layout, layout.size() as i64)
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        self.note(
            2,
            unsafe { System.realloc(block, layout, size) },
            layout,
            size as i64 - layout.size() as i64,
        )
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(self.note(3, block, layout, -(layout.size() as i64)), layout) };
    }
}

#[global_allocator]
pub static ALLOCATOR: Tracker<Recording> = Tracker::wrap(Recording {
    live: AtomicI64::new(0),
    peak: AtomicI64::new(0),
    calls: [const { AtomicI64::new(0) }; 4],
    last: [const { AtomicUsize::new(0) }; 3],
});

pub fn heap() -> DomainFigures {
    memledger::counters().domains.swap_remove(0)
}

/// Compares all counts with the inner allocator's. Threads must be quiet.
#[track_caller]
pub fn assert_books_agree() {
    let (heap, inner) = (heap(), ALLOCATOR.inner());
    let [allocs, zeroed, reallocs, frees] =
        inner.calls.each_ref().map(|count| count.load(SeqCst) as u64);
    assert_eq!(
        [heap.current_bytes, heap.current_blocks, heap.total_blocks, heap.reallocs, heap.frees],
        [
            inner.live.load(SeqCst) as u64,
            allocs + zeroed - frees,
            allocs + zeroed + reallocs,
            reallocs,
            frees
        ]
    );
}

/// Also compares the sites' and the threads' live bytes, which come from the blocks' records.
#[track_caller]
pub fn assert_records_agree() {
    assert_books_agree();
    let (report, live) = (memledger::snapshot(), ALLOCATOR.inner().live.load(SeqCst) as u64);
    let by_site: u64 = report
        .sites
        .iter()
        .filter(|site| site.domain == "heap")
        .map(|site| site.current_bytes)
        .sum();
    let by_thread: u64 = report.threads.iter().map(|thread| thread.current_bytes.unwrap()).sum();
    assert_eq!((by_site, by_thread), (live, live));
}
