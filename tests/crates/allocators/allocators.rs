//! The counters and the leak verdict over mimalloc and jemalloc, which a variable chooses between.

#[path = "../../leaks/roots.rs"]
mod roots;
#[path = "../../support/mod.rs"]
mod support;

use roots::holds_by_a_root;
use std::alloc::{GlobalAlloc, Layout};
use std::hint::black_box;
use std::sync::Mutex;

struct Chosen;

impl Chosen {
    fn get(&self) -> &dyn GlobalAlloc {
        // SAFETY: the name is a C string, and no test changes its own environment.
        let is_jemalloc = unsafe { !libc::getenv(c"OVER_JEMALLOC".as_ptr()).is_null() };
        if is_jemalloc { &tikv_jemallocator::Jemalloc } else { &mimalloc::MiMalloc }
    }
}

// SAFETY: every call of one process goes to the same allocator.
unsafe impl GlobalAlloc for Chosen {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { self.get().alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { self.get().alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { self.get().realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { self.get().dealloc(block, layout) }
    }
}

memledger::install!(inner = Chosen);

const SIZES: [usize; 9] = [8, 48, 64, 1001, 4096, 20_008, 65_536, 1 << 20, 40 << 20];

/// Of each size, keeps one block, frees one and loses ten.
fn loses_every_size() {
    let work = || {
        for size in SIZES {
            memledger::keep_forever(vec![0u8; size]);
            (0..10).for_each(|_| std::mem::forget(black_box(Vec::<u8>::with_capacity(size))));
            drop(black_box(vec![0u8; size]));
        }
    };
    std::thread::spawn(work).join().unwrap();
}

/// As consumed `BytesMut`s do. Here each end is the start of the next block.
fn keeps_only_ends() {
    let end = |_| black_box(vec![1u8; 64]).leak().as_ptr_range().end.addr();
    let ends = std::thread::spawn(move || (0..500).map(end).collect::<Vec<_>>());
    memledger::keep_forever(ends.join().unwrap());
}

/// jemalloc caches round addresses in each thread that it serves, so a block may start at one.
fn loses_and_keeps_at_round_addresses() {
    static SLICES: Mutex<[&[u8]; 3]> = Mutex::new([&[]; 3]);
    static RANGES: Mutex<[(usize, usize); 2]> = Mutex::new([(1, 0); 2]);
    let allocate = |bytes| {
        let layout = Layout::from_size_align(bytes, 1 << 30).unwrap();
        // SAFETY: the size is not zero, and the block is zeroed and never freed.
        unsafe { std::slice::from_raw_parts(black_box(std::alloc::alloc_zeroed(layout)), bytes) }
    };
    allocate(1000);
    // Both look much like that cache: a round address and another word, beside a pair of 1 and 0.
    SLICES.lock().unwrap()[1] = allocate(4096);
    let range = allocate(8192).as_ptr_range();
    RANGES.lock().unwrap()[0] = (range.start.addr(), range.end.addr());
    support::scrub();
}

fn check(variables: support::Variables) {
    let report = support::program("loses_every_size").envs(variables).run().succeeded().report();
    let lost = 10 * SIZES.iter().sum::<usize>() as u64;
    assert!((lost / 10 * 11..lost / 10 * 11 + 4096).contains(&report.domains[0].current_bytes));
    assert_eq!(report.leaks.leaked_bytes().unwrap(), lost, "{report}");
    let leaks = support::program("keeps_only_ends").envs(variables).run().report().leaks;
    assert_eq!((leaks.leaked_bytes(), leaks.unjudged_bytes), (Some(0), 0));
    roots::check_roots(variables);
    roots::check_former_holders(variables);
}

fn over_mimalloc() {
    check(&[]);
}

fn over_jemalloc() {
    check(&[("OVER_JEMALLOC", "")]);
}

/// The first option parts the metadata from the arenas' mappings, as chance does in a few runs.
/// With the second, large blocks start at the addresses that the metadata has.
fn jemallocs_metadata_hides_no_leak() {
    let options = "metadata_thp:always,cache_oblivious:false";
    let program = support::program("loses_every_size").env("OVER_JEMALLOC", "");
    let report = program.env("_RJEM_MALLOC_CONF", options).run().succeeded().report();
    assert_eq!(
        report.leaks.leaked_bytes(),
        Some(10 * SIZES.iter().sum::<usize>() as u64),
        "{report}"
    );
}

fn jemallocs_cache_of_addresses_hides_no_leak() {
    let run = support::program("loses_and_keeps_at_round_addresses").env("OVER_JEMALLOC", "").run();
    assert_eq!(run.report().leaks.leaked_bytes(), Some(1000), "{}", run.stderr);
}

support::main! {
    programs: [loses_every_size, keeps_only_ends, loses_and_keeps_at_round_addresses, holds_by_a_root],
    tests: [
        over_mimalloc,
        over_jemalloc,
        jemallocs_metadata_hides_no_leak,
        jemallocs_cache_of_addresses_hides_no_leak,
    ],
}
