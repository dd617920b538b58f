//! Ordinary things that could hide a leak from a conservative scan, and do not.

use crate::support::program;
use crate::{MIB, forget_bytes};
use memledger::keep_forever;
use memledger::report::LeakStatus;
use std::collections::HashMap;
use std::hint::black_box;
use std::thread;

#[inline(never)]
fn forget_untouched(blocks: usize, bytes: usize) {
    (0..blocks).for_each(|_| std::mem::forget(black_box(Vec::<u8>::with_capacity(bytes))));
}

/// Leaves no copy of an address on the stack, and does not use another thread's heap.
fn plant(leak: fn()) {
    black_box(leak)();
    crate::support::scrub();
}

#[track_caller]
fn assert_leaked(bytes: u64) {
    assert_verdict(bytes, 0);
}

#[track_caller]
fn assert_verdict(bytes: u64, possibly_lost_bytes: u64) {
    let report = memledger::check_leaks();
    let leaks = &report.leaks;
    let found = (leaks.status, leaks.leaked_bytes(), leaks.possibly_lost_bytes);
    assert_eq!(found, (LeakStatus::Complete, Some(bytes), Some(possibly_lost_bytes)), "{report}");
}

/// The low 48 bits of these words hit each of the blocks about 8 times.
pub fn random_data_hides_no_large_leak() {
    let mut state = 1u64;
    let next = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        state ^ state >> 32
    };
    keep_forever(Vec::from_iter(std::iter::repeat_with(next).take(1 << 20)));
    plant(|| forget_untouched(4, 2 << 30));
    // One word in 65,536 has the top bits of a plain pointer. If such a word hits a block, as depends on
    // where that is mapped, it is a doubt.
    let report = memledger::check_leaks();
    let found = (report.leaks.status, report.leaks.suspect_bytes());
    assert_eq!(found, (LeakStatus::Complete, 8 << 30), "{report}");
    assert!(report.leaks.leaked_bytes() >= Some(6 << 30), "{report}");
}

/// Each thread has a heap of its own, and together these span 8 GiB. A small `u32` beside the high half of any
/// block's address is kept, as it may be on a stack.
#[cfg(glibc)]
pub fn loses_in_many_heaps() {
    const THREADS: usize = 130;
    let all_have_lost = std::sync::Barrier::new(THREADS);
    let lose = || {
        let high_half = black_box(vec![1u8; 10_000]).leak().as_ptr().addr() >> 32;
        all_have_lost.wait();
        high_half
    };
    let high_halves: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS).map(|_| scope.spawn(lose)).collect();
        threads.into_iter().map(|it| it.join().unwrap()).collect()
    });
    keep_forever(Vec::from_iter(high_halves.iter().map(|high| high << 32 | 9000)));
}

#[cfg(glibc)]
pub fn native_a_small_number_over_a_stale_pointer_hides_no_leak_in_a_threads_heap() {
    let program = program("loses_in_many_heaps").env("MALLOC_ARENA_MAX", "200");
    let report = program.run().succeeded().report();
    assert_eq!(report.leaks.leaked_bytes(), Some(130 * 10_000), "{report}");
}

/// As a `u32` of 0 does, if its padding keeps the top half of an old pointer.
pub fn a_half_overwritten_pointer_hides_no_leak() {
    plant(|| {
        let start = black_box(Vec::<u8>::with_capacity(5 << 30)).leak().as_ptr().addr();
        keep_forever((start + 4096).next_multiple_of(1 << 32));
    });
    assert_leaked(5 << 30);
}

/// As numbers in libgcc's unwind tables do. A variable still counts when it is made read-only.
#[cfg(unix)]
pub fn a_block_that_only_a_constant_hits_is_possibly_lost() {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    const PAGE_BYTES: usize = 64 << 10;
    type Pages = [AtomicUsize; PAGE_BYTES / 4];
    static VARIABLES: Pages = [const { AtomicUsize::new(1) }; _];
    #[unsafe(link_section = ".data.rel.ro")]
    static CONSTANTS: Pages = [const { AtomicUsize::new(1) }; _];
    fn point_into_a_block(pages: &Pages, bytes: usize) {
        let word = &pages[pages.as_ptr().align_offset(PAGE_BYTES)];
        // SAFETY: the page lies within `pages`, and is written only here.
        let protect = |how| unsafe { libc::mprotect(word.as_ptr().cast(), PAGE_BYTES, how) };
        assert_eq!(protect(libc::PROT_READ | libc::PROT_WRITE), 0);
        word.store(Vec::<u8>::with_capacity(bytes).leak().as_ptr().addr() + 70_001, Relaxed);
        assert_eq!(protect(libc::PROT_READ), 0);
    }
    plant(|| point_into_a_block(black_box(&VARIABLES), 1 << 20));
    assert_leaked(0);
    plant(|| point_into_a_block(black_box(&CONSTANTS), 2 << 20));
    assert_verdict(0, 2 * MIB);
}

#[cfg_attr(windows, expect(dead_code, reason = "Wine keeps the bounds of ended threads' stacks"))]
pub fn ended_threads_hide_no_leak_at_their_stacks_addresses() {
    let start = |_| thread::spawn(|| drop(black_box(vec![1u8; 8])));
    (0..64).map(start).collect::<Vec<_>>().into_iter().for_each(|thread| thread.join().unwrap());
    plant(|| forget_untouched(20, 2 << 20));
    assert_leaked(40 * MIB);
    // These are not the size of a stack, so the old stacks' bounds fall inside them.
    plant(|| forget_untouched(20, 3 << 20));
    assert_leaked(100 * MIB);
}

/// `collect` reuses the report's vector, which is in the tracker's own memory.
pub fn a_reused_vector_of_a_report_keeps_its_tables() {
    plant(|| {
        let mut sites = memledger::snapshot().sites;
        sites.truncate(1);
        // With room for a whole number of maps, the buffer stays where it is.
        sites.shrink_to_fit();
        sites.reserve_exact(size_of::<HashMap<u64, u64>>() - 1);
        let buffer = sites.as_ptr().addr();
        let table = |_| HashMap::<u64, u64>::with_capacity(10_000);
        let tables: Vec<_> = sites.into_iter().map(table).collect();
        assert_eq!((tables.len(), tables.as_ptr().addr()), (1, buffer));
        keep_forever(tables);
    });
    assert_leaked(0);
}

pub fn a_buffer_inherits_no_pointers_from_a_freed_table() {
    plant(|| drop(black_box((0..340).map(|_| vec![1u8; 1193]).collect::<Vec<_>>())));
    keep_forever(Vec::<u8>::with_capacity(8192));
    plant(|| (0..10).for_each(|_| forget_bytes(1193)));
    assert_leaked(11_930);
}

/// Half of the values are taken out and forgotten. The others stay in the map.
pub fn forgets_what_it_takes_from_maps() {
    plant(|| {
        for entries in [14, 100, 20_000] {
            let mut map: HashMap<_, _> =
                (0..entries).map(|key: u64| (key, vec![1u8; 100])).collect();
            (0..entries).step_by(2).for_each(|key| std::mem::forget(black_box(map.remove(&key))));
            keep_forever(map);
        }
    });
}

pub fn a_removed_entry_of_a_map_hides_no_leak() {
    let leaks = program("forgets_what_it_takes_from_maps").run().succeeded().report().leaks;
    assert_eq!((leaks.status, leaks.leaked_bytes()), (LeakStatus::Complete, Some(10_057 * 100)));
}

pub fn holds_a_large_map() {
    keep_forever((0..10_000_000u64).map(|key| (key, key.to_string())).collect::<HashMap<_, _>>());
    plant(|| (0..10).for_each(|_| forget_bytes(1193)));
}

pub fn ten_million_blocks_are_judged_within_the_default_limit() {
    let leaks = program("holds_a_large_map").run().succeeded().report().leaks;
    assert_eq!((leaks.status, leaks.leaked_bytes()), (LeakStatus::Complete, Some(11_930)));
}

#[cfg(all(glibc, target_arch = "x86_64"))]
#[expect(clippy::undocumented_unsafe_blocks, reason = "each call gets the block of the one before")]
pub fn native_the_trackers_calls_leave_no_address_behind() {
    use std::alloc::{Layout, alloc, dealloc, realloc};
    const SMALL: Layout = Layout::new::<[u64; 5]>();
    const GROWN: Layout = Layout::new::<[u64; 25]>();
    let calls: &[crate::support::leftovers::Call] = &[
        ("alloc", |_| !unsafe { alloc(GROWN) }.addr()),
        ("dealloc", |old| (unsafe { dealloc(!old as _, GROWN) }, old).1),
        ("tiny alloc", |_| !unsafe { alloc(SMALL) }.addr()),
        ("realloc", |old| !unsafe { realloc(!old as _, SMALL, 32) }.addr()),
        ("tiny dealloc", |old| (unsafe { dealloc(!old as _, Layout::new::<[u64; 4]>()) }, old).1),
        ("track", |_| !unsafe {
            std::mem::transmute::<memledger::Token, usize>(crate::gpu().track(1))
        }),
    ];
    // std's unoptimised functions and the shim's entry have frames of their own.
    crate::support::leftovers::assert_none(calls, 1024);
}
