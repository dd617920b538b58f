//! The verdict in `sampled` mode. Expected bytes are by arithmetic on glibc's chunk sizes.

use crate::support::{self, Program, assert_says, program};
use crate::{MIB, forget_bytes, group};
use memledger::report::{LeakClass, LeakStatus, SiteRole};
use std::alloc::{Layout, alloc};
use std::collections::{BTreeMap, HashMap};
use std::hint::black_box;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

pub fn sampled(program: Program) -> Program {
    program.env("MEMLEDGER_MODE", "sampled")
}

/// A chunk has a header of 8 bytes, and is a multiple of 16.
fn usable(bytes: u64) -> u64 {
    (bytes + 8).next_multiple_of(16).max(32) - 8
}

static KEPT: Mutex<Vec<Box<dyn Send>>> = Mutex::new(Vec::new());

fn keep(value: impl Send + 'static) {
    black_box(&KEPT).lock().unwrap().push(Box::new(value));
}

/// Keeps blocks of each kind that glibc has, some by inner pointers among numbers, and frees others.
fn keep_every_kind() {
    let pairs = || {
        Vec::from_iter((0..20_000_u64).map(|it| (it % 50_000) << 32 | (it * 2_654_435_761) >> 8))
    };
    for entries in [3, 100, 3000, 100_000] {
        let map: HashMap<u64, u64> = (0..entries).zip(0..).collect();
        let numbers: [u64; 20_000] = pairs().try_into().unwrap();
        keep((map, numbers));
    }
    keep(BTreeMap::from_iter((0..1000).map(|it| (it, it.to_string()))));
    for (size, align) in [(100, 64), (1 << 20, 4096), (3 << 20, 1 << 16), (1 << 20, 32)] {
        // SAFETY: the size is not zero.
        keep(unsafe { alloc(Layout::from_size_align(size, align).unwrap()) }.expose_provenance());
    }
    drop(black_box(Vec::from_iter((0..5000).map(|it| vec![1u8; 1 + it % 2000]))));
}

/// The block's chunk ends where a mapping starts that the program points to.
#[inline(never)]
fn lose_large() {
    const CHUNK_BYTES: usize = (40 << 20) + 4096;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the mapping is new, and nothing uses it.
    let next = unsafe {
        let both = libc::mmap(std::ptr::null_mut(), CHUNK_BYTES + 4096, 0, flags, -1, 0);
        libc::munmap(both, CHUNK_BYTES);
        both.addr() + CHUNK_BYTES
    };
    keep(next);
    std::mem::forget(black_box(vec![1u8; 40 << 20]));
}

pub fn keeps_and_loses() {
    // This comes first, so that no stale pointer to a block that was freed lies where these are.
    if std::env::var_os("CLEAN").is_none() {
        let lose = || {
            (0..20_000).for_each(|_| forget_bytes(1001));
            lose_large();
        };
        thread::spawn(lose).join().unwrap();
    }
    thread::spawn(keep_every_kind).join().unwrap();
    support::scrub();
}

#[track_caller]
pub fn assert_judged(start: impl Fn() -> Program) {
    let start = || sampled(start()).env("MEMLEDGER_EXIT_CODE", "7");
    let clean = start().env("CLEAN", "").run().succeeded();
    assert!(clean.report().leaks.is_clean(), "{}", clean.stderr);

    let run = start().run();
    let (report, large) = (run.report(), 40 * MIB + 4096 - 16);
    assert_eq!(
        (run.status.code(), report.leaks.status),
        (Some(7), LeakStatus::Complete),
        "{report}"
    );
    let lost = report.leaks.groups.iter().filter(|it| it.class.is_leak());
    let small = lost.map(|it| it.blocks).sum::<u64>() - 1;
    // Nothing is wiped in this mode, so a stale pointer may hide a block.
    assert!((19_990..=20_000).contains(&small), "{report}");
    // A chunk also gets a rest that is too small to be one.
    let spare = report.leaks.leaked_bytes().unwrap() - (small * usable(1001) + large);
    assert!(spare <= 64, "{spare}: {report}");
    assert_eq!(group(&report, LeakClass::Lost, "lose_large").bytes, large);
    let line = group(&report, LeakClass::Lost, "forget_bytes");
    assert!(report.sites[line.site as usize].estimated && line.bytes > 5 * MIB, "{report}");
    assert_says(&run.stderr, &["Leaked 59.", "~", "glibc's own blocks"]);
}

pub fn sampled_mode_counts_lost_chunks_and_estimates_their_lines() {
    assert_judged(|| program("keeps_and_loses"));
}

pub fn sampled_mode_scans_at_exit_only_when_asked() {
    let run = sampled(program("keeps_and_loses")).run().succeeded();
    let leaks = run.report().leaks;
    assert_eq!((leaks.status, leaks.turned_off), (LeakStatus::NotRun, Some(true)));
    assert_says(&run.stderr, &["only when asked", "memledger inspect"]);

    let report = sampled(program("keeps_and_loses")).env("MEMLEDGER_HOLDERS", "on").run().report();
    assert_eq!((report.leaks.status, report.leaks.turned_off), (LeakStatus::Complete, Some(false)));
    assert!(
        report.roots[0].name.ends_with("KEPT") && report.roots[0].retained_bytes > 7 * MIB,
        "{report}"
    );
}

pub fn loses_blocks_of_c() {
    // SAFETY: `calloc` has no preconditions.
    thread::spawn(|| (0..1000).for_each(|_| _ = black_box(unsafe { libc::calloc(1, 5000) })))
        .join()
        .unwrap();
}

pub fn a_leak_without_a_sample_is_put_down_to_no_line() {
    let run = sampled(program("loses_blocks_of_c")).env("MEMLEDGER_EXIT_CODE", "7").run();
    let (report, leak) = (run.report(), run.report().leaks.groups[0].clone());
    assert_eq!(report.sites[leak.site as usize].role, SiteRole::Unsampled);
    assert!(leak.blocks >= 995 && leak.bytes == leak.blocks * usable(5000), "{report}");
    assert_says(&run.stderr, &["(blocks that were not sampled)"]);
}

/// The threads are mostly inside the allocator: in its caches, its arenas, and its calls of `mmap`.
pub fn checks_beside_churn() {
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    let churn = |seed: usize| {
        let mut slots = vec![Vec::<u8>::new(); 8];
        for turn in (seed..).take_while(|_| !IS_DONE.load(SeqCst)) {
            let random = turn.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
            let size = 1 + random % [100, 1000, 20_000, 300_000][seed];
            match random / 7 % 3 {
                0 => slots[random % 8].reserve_exact(size),
                _ => slots[random % 8] = Vec::with_capacity(size),
            }
        }
    };
    thread::scope(|scope| {
        (0..4).for_each(|seed| drop(scope.spawn(move || churn(seed))));
        let checks = Vec::from_iter((0..20).map(|_| memledger::check_leaks()));
        IS_DONE.store(true, SeqCst);
        checks.iter().for_each(|it| assert_eq!(it.leaks.suspect_bytes(), 0, "{it}"));
        let complete = checks.iter().filter(|it| it.leaks.status == LeakStatus::Complete);
        assert!(complete.count() >= 10, "{}", checks[0]);
    });
}

pub fn native_no_chunk_in_transit_is_accused() {
    let churn = sampled(program("checks_beside_churn"));
    churn.env("MALLOC_MMAP_THRESHOLD_", "131072").run().succeeded();
}
