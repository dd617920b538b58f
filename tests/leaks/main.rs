//! The leak verdict, over the system allocator.
//!
//! Tests named `native_*` need the kernel to see the threads and memory as they are, which it does
//! not under qemu-user or Valgrind.
#![cfg_attr(not(all(leak_scan, glibc)), allow(unused))]

#[cfg(all(leak_scan, glibc))]
mod doubts;
#[cfg(leak_scan)]
mod hiding;
#[cfg(all(leak_scan, glibc))]
mod pauses;
#[cfg(leak_scan)]
mod roots;
#[cfg(all(leak_scan, glibc))]
mod sampled;
#[path = "../support/mod.rs"]
mod support;
#[cfg(all(leak_scan, glibc))]
mod systems;

use memledger::report::{Leak, LeakClass, LeakStatus};
use memledger::testing::assert_no_leaks;
use memledger::{Domain, Flag, Kind, Report, Token};
use std::cell::RefCell;
use std::hint::black_box;
use std::rc::Rc;
use std::sync::{Barrier, OnceLock};
use std::thread;
use support::{Run, program};
#[cfg(all(leak_scan, glibc))]
use {doubts::*, pauses::*, sampled::*, systems::*};
#[cfg(leak_scan)]
use {hiding::*, roots::holds_by_a_root};

memledger::install!();

const MIB: u64 = 1 << 20;

fn gpu() -> Domain {
    Domain::new("gpu", Kind::Device)
}

/// The largest group of a class that `function` made.
#[track_caller]
fn group<'a>(report: &'a Report, class: LeakClass, function: &str) -> &'a Leak {
    let is_it = |leak: &&Leak| leak.class == class && made_in(report, leak.site, function);
    report
        .leaks
        .groups
        .iter()
        .find(is_it)
        .unwrap_or_else(|| panic!("no {class:?} in {function}:\n{report}"))
}

fn made_in(report: &Report, site: u32, function: &str) -> bool {
    let frame = report.lead_frame(&report.sites[site as usize]);
    frame.and_then(|frame| frame.function.as_ref()).is_some_and(|name| name.contains(function))
}

#[inline(never)]
fn forget_bytes(count: usize) {
    std::mem::forget(black_box(vec![1u8; count]));
}

struct Node {
    next: RefCell<Option<Rc<Node>>>,
    _buffer: Option<Token>,
}

/// Two counts, a borrow flag, a link and a token that may be absent.
const NODE_BYTES: u64 = 16 + size_of::<Node>() as u64;

#[inline(never)]
fn new_node(buffer: Option<Token>) -> Rc<Node> {
    Rc::new(Node { next: RefCell::new(None), _buffer: buffer })
}

#[inline(never)]
fn make_cycle() {
    let (first, second) =
        (new_node(None), new_node(Some(gpu().block(512 * MIB).label("activations").track())));
    *first.next.borrow_mut() = Some(second.clone());
    *second.next.borrow_mut() = Some(black_box(first));
}

#[inline(never)]
fn forget_token() {
    std::mem::forget(gpu().track(7 * MIB));
}

#[inline(never)]
fn leave_keys() {
    gpu().alloc(1, 3 * MIB);
    gpu().block(11 * MIB).flag(Flag::Permanent).alloc(2);
}

#[cfg(leak_scan)]
fn each_root_keeps_a_block_that_is_lost_without_it() {
    roots::check_roots(&[]);
}

#[cfg(leak_scan)]
fn a_stale_pointer_keeps_nothing() {
    roots::check_former_holders(&[]);
}

fn leaks_of_each_class() {
    static WEIGHTS: OnceLock<Token> = OnceLock::new();
    black_box(WEIGHTS.get_or_init(|| gpu().track(100 * MIB)));
    thread::spawn(|| (forget_bytes(5000), make_cycle(), forget_token(), leave_keys()))
        .join()
        .unwrap();
}

fn each_class_is_counted_once_on_the_heap_and_the_device() {
    let run = program("leaks_of_each_class").run().succeeded();
    let report = run.report();
    let leaks = &report.leaks;
    assert_eq!(
        (leaks.lost_bytes, leaks.indirect_bytes),
        (Some(5000 + NODE_BYTES + 7 * MIB), Some(NODE_BYTES + 512 * MIB))
    );
    assert_eq!((leaks.unfreed_bytes, leaks.unjudged_bytes), (3 * MIB, 0));
    assert_eq!(
        leaks.leaked_bytes().unwrap() + leaks.reachable_bytes.unwrap(),
        report.total.unwrap().current_bytes
    );

    let cycle = group(&report, LeakClass::Lost, "new_node");
    assert_eq!((cycle.cycle, cycle.retained_bytes), (true, NODE_BYTES + 512 * MIB));
    assert!(!group(&report, LeakClass::Lost, "forget_bytes").cycle);
    let buffer = group(&report, LeakClass::Indirect, "make_cycle");
    assert!(
        buffer.label.as_deref() == Some("activations")
            && made_in(&report, buffer.held_by.unwrap(), "new_node")
    );
    let places = ["new_node", "forget_token", "forget_bytes", "leave_keys"]
        .map(|name| run.stderr.find(name).expect(name));
    assert!(places.is_sorted(), "largest first, and unfreed apart:\n{}", run.stderr);
}

fn is_clean() {
    println!("{}", black_box(vec![1u8; 5000]).len());
}

fn a_clean_program_is_told_so() {
    let run = program("is_clean").env("MEMLEDGER_EXIT_CODE", "23").run().succeeded();
    assert!(run.stderr.to_lowercase().contains("no leaks"), "{}", run.stderr);
}

fn reachable_memory_is_listed_only_on_request() {
    let mentions = |show| {
        program("leaks_of_each_class")
            .env("MEMLEDGER_SHOW_REACHABLE", show)
            .run()
            .stderr
            .matches("100.0 MiB")
            .count()
    };
    assert_eq!(mentions("on"), mentions("off") + 1);
}

fn lost_structures() {
    struct Link(#[expect(dead_code)] Option<Box<Link>>);
    #[inline(never)]
    fn long_list() {
        std::mem::forget(black_box((0..300_000).fold(None, |next, _| Some(Box::new(Link(next))))));
    }
    #[inline(never)]
    fn one_cycle_holds_another() {
        let ring = || {
            let nodes = [(); 3].map(|()| Box::into_raw(Box::new([0usize; 3])));
            // SAFETY: the blocks are live.
            (0..3).for_each(|index| unsafe { (*nodes[index])[0] = nodes[(index + 1) % 3].addr() });
            black_box(nodes)
        };
        let (held, holder) = (ring(), ring());
        // SAFETY: as above.
        unsafe { black_box(holder[2]).cast::<usize>().add(1).write_volatile(held[1].addr()) };
    }
    thread::spawn(|| (long_list(), one_cycle_holds_another())).join().unwrap();
}

fn each_structure_has_one_lost_block() {
    let leaks = program("lost_structures").run().succeeded().report().leaks;
    assert_eq!(
        (leaks.lost_bytes, leaks.indirect_bytes),
        (Some(8 + 24), Some(299_999 * 8 + 5 * 24))
    );
}

fn without_a_verdict_blocks_are_unjudged_and_the_reason_is_given() {
    for (variable, value, status, reason) in [
        ("MEMLEDGER_LEAK_CHECK", "off", LeakStatus::NotRun, "turned off"),
        ("MEMLEDGER_MODE", "sampled", LeakStatus::NotRun, "sampled"),
        ("MEMLEDGER_LEAK_TIMEOUT", "0", LeakStatus::Partial, "time limit"),
    ] {
        let run = program("leaks_of_each_class").env(variable, value).run().succeeded();
        let report = run.report();
        assert_eq!((report.leaks.status, report.leaks.leaked_bytes().unwrap()), (status, 3 * MIB));
        assert!(
            report.leaks.unjudged_bytes > 619 * MIB + 5000 && run.stderr.contains(reason),
            "{}",
            run.stderr
        );
        assert!(!run.stderr.to_lowercase().contains("no leaks"));
    }
}

fn leaks_and_fails() {
    leaks_of_each_class();
    std::process::exit(3);
}

fn the_exit_code_replaces_only_zero() {
    let status = |name, variable, value| {
        let run = program(name).env("MEMLEDGER_EXIT_CODE", "23").env(variable, value).run();
        (run.status.code().unwrap(), run.stderr.contains("MEMLEDGER_EXIT_CODE"))
    };
    assert_eq!(status("leaks_of_each_class", "MEMLEDGER_SUMMARY", "off"), (23, false));
    assert_eq!(status("leaks_and_fails", "MEMLEDGER_SUMMARY", "off"), (3, false));
    assert_eq!(status("is_clean", "MEMLEDGER_LEAK_TIMEOUT", "0"), (23, false));
    assert_eq!(status("is_clean", "MEMLEDGER_LEAK_CHECK", "off"), (0, true));
}

fn suppressed(file: &str) -> Run {
    let program = program("leaks_of_each_class").file("known.supp", file);
    program.env("MEMLEDGER_SUPPRESSIONS", "known.supp").env("MEMLEDGER_EXIT_CODE", "23").run()
}

fn suppressions_hide_a_leak_with_what_it_holds_and_are_counted() {
    let run = suppressed(
        "\u{feff}# known\r\n\r\n  leak:::new_*de$\r\nnonsense\r\nleak:leave_keys\r\nleak:unused\r\n",
    );
    let leaks = run.report().leaks;
    let hidden: Vec<_> =
        leaks.suppressions.iter().map(|pattern| (pattern.bytes, pattern.blocks)).collect();
    assert_eq!(hidden, [(2 * NODE_BYTES + 512 * MIB, 3), (3 * MIB, 1), (0, 0)]);
    assert_eq!(
        (leaks.leaked_bytes().unwrap(), leaks.suppressed_bytes),
        (5000 + 7 * MIB, 2 * NODE_BYTES + 515 * MIB)
    );
    assert!(
        run.stderr.contains("known.supp line 4") && run.status.code() == Some(23),
        "{}",
        run.stderr
    );
    assert_eq!(
        suppressed("leak:leaks/main.rs").succeeded().report().leaks.leaked_bytes().unwrap(),
        0
    );
}

fn the_threshold_hides_small_leaks_but_not_a_small_block_that_holds_much() {
    let leaks = program("leaks_of_each_class")
        .env("MEMLEDGER_LEAK_THRESHOLD", "4 MiB")
        .run()
        .report()
        .leaks;
    assert_eq!(
        (leaks.suppressed_bytes, leaks.lost_bytes),
        (5000 + 3 * MIB, Some(NODE_BYTES + 7 * MIB))
    );
}

/// Windows has one heap for all threads. These blocks fill its holes, to which live frames have stale pointers.
fn fill_holes(bytes: usize) {
    memledger::keep_forever(black_box(vec![vec![1u8; bytes]; 64]));
}

fn a_check_while_running_judges_no_key_and_the_program_goes_on() {
    let kept = black_box((vec![1u8; 7777], gpu().track(MIB)));
    assert_eq!(memledger::check_leaks().leaks.leaked_bytes().unwrap(), 0);
    thread::spawn(|| (fill_holes(5000), forget_bytes(5000), leave_keys())).join().unwrap();
    for _ in 0..3 {
        let leaks = memledger::check_leaks().leaks;
        assert_eq!(
            (leaks.status, leaks.leaked_bytes().unwrap(), leaks.unjudged_bytes),
            (LeakStatus::Complete, 5000, 3 * MIB)
        );
    }
    drop(black_box(kept));
}

fn checks_five_closures_at_once() {
    fn forget_blocks(bytes: usize) {
        fill_holes(bytes);
        (0..8).for_each(|_| forget_bytes(bytes));
    }
    // No thread reuses an ended one's heap. Starting a thread leaves an address of its heap in a
    // stack slot, which would keep a leaked block that was put there.
    static STARTED: Barrier = Barrier::new(5);
    let verdict = |work: fn() -> Vec<u8>| {
        thread::spawn(move || {
            STARTED.wait();
            assert_no_leaks(work)
        })
    };
    let clean = [(); 3].map(|()| verdict(|| black_box(vec![1; 100])));
    let leaky = [
        (1231, verdict(|| (forget_blocks(1231), Vec::new()).1)),
        (1237, verdict(|| (thread::spawn(|| forget_blocks(1237)).join().unwrap(), Vec::new()).1)),
    ];
    // musl unmaps a stack when its thread is joined, and may put its heap there. Another check's report can
    // still have an address in that stack, so the clean threads are joined last.
    let results = leaky.map(|(bytes, test)| (bytes, test.join()));
    assert!(clean.into_iter().all(|test| test.join().is_ok_and(|kept| kept.len() == 100)));
    for (bytes, result) in results {
        let message = result.unwrap_err().downcast::<String>().unwrap();
        support::assert_says(&message, &[&format!("leaked {} bytes", 8 * bytes), "forget_bytes"]);
    }
}

fn the_test_helper_blames_only_the_closure_that_leaked() {
    (0..5).for_each(|_| _ = program("checks_five_closures_at_once").run().succeeded());
}

fn asserts_no_leaks() {
    assert_no_leaks(|| ());
}

fn the_test_helper_fails_when_it_cannot_judge() {
    let run = program("asserts_no_leaks").env("MEMLEDGER_MODE", "counters").run();
    assert!(!run.status.success() && run.stderr.contains("no leak verdict"), "{}", run.stderr);
}

fn shows_freed_bytes() {
    let block = black_box(vec![usize::MAX; 25]);
    let address = block.as_ptr().cast::<u8>();
    drop(block);
    // SAFETY: glibc keeps so small a block mapped. `write` reads it out of the compiler's sight.
    unsafe { libc::write(1, address.add(100).cast(), 1) };
}

fn freed_blocks_are_wiped_only_while_the_check_is_on() {
    let is_wiped =
        |variable, value| program("shows_freed_bytes").env(variable, value).run().stdout == "\0";
    assert!(is_wiped("MEMLEDGER_LEAK_CHECK", "on"));
    assert!(!is_wiped("MEMLEDGER_LEAK_CHECK", "off") && !is_wiped("MEMLEDGER_MODE", "counters"));
}

#[cfg(unix)]
fn the_scan_commits_no_page_and_survives_protected_ones() {
    let untouched = memledger::keep_forever(vec![0u8; 1 << 30]);
    let guarded = memledger::keep_forever(vec![1u8; 40_000])
        .as_mut_ptr()
        .map_addr(|at| at.next_multiple_of(16 << 10));
    // SAFETY: the page lies inside a block that is never used again, and the mapping is new.
    unsafe {
        libc::mprotect(guarded.cast(), 4096, libc::PROT_NONE);
        libc::mmap(std::ptr::null_mut(), 1 << 30, 3, libc::MAP_SHARED | libc::MAP_ANONYMOUS, -1, 0);
    }
    thread::spawn(|| forget_bytes(5000)).join().unwrap();
    let report = memledger::check_leaks();
    assert_eq!(
        (report.leaks.status, report.leaks.leaked_bytes().unwrap()),
        (LeakStatus::Complete, 5000)
    );
    assert!(report.process.peak_resident_bytes.unwrap() < untouched.len() as u64 / 4);
}

/// The handler that would supply the pages is stopped, or here does not exist.
#[cfg(all(leak_scan, unix))]
fn awaits_pages() {
    const BYTES: usize = 16 << 10;
    const USER_MODE_ONLY: i32 = 1;
    const API: libc::Ioctl = 0xc018_aa3f_u32 as _;
    const REGISTER: libc::Ioctl = 0xc020_aa00_u32 as _;
    // SAFETY: the requests have the kernel's layouts, and the memory is never read or freed.
    unsafe {
        let open = |flags: i32| libc::syscall(libc::SYS_userfaultfd, flags) as i32;
        let faults = [0, USER_MODE_ONLY].into_iter().map(open).find(|&faults| faults >= 0).unwrap();
        assert_eq!(libc::ioctl(faults, API, &mut [0xaa_u64, 0, 0]), 0);
        let block = std::alloc::alloc(std::alloc::Layout::from_size_align(BYTES, BYTES).unwrap());
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let mapping = libc::mmap(std::ptr::null_mut(), BYTES, 3, flags, -1, 0).cast::<u8>();
        for memory in [block, mapping] {
            libc::madvise(memory.cast(), BYTES, libc::MADV_DONTNEED);
            memory.cast::<Vec<u8>>().write(vec![1; 100]);
            assert_eq!(libc::ioctl(faults, REGISTER, &mut [memory as u64, BYTES as u64, 1, 0]), 0);
        }
        memledger::keep_forever(block);
    }
    thread::spawn(|| forget_bytes(5000)).join().unwrap();
}

fn native_the_scan_waits_for_no_userfaultfd() {
    let leaks = program("awaits_pages").run().succeeded().report().leaks;
    // The handler may keep pages that have pointers, and supply them later.
    let found = (leaks.status, leaks.leaked_bytes(), leaks.possibly_lost_bytes);
    assert_eq!(found, (LeakStatus::Partial, Some(0), Some(5000)));
}

#[cfg(unix)]
fn handles_every_signal_and_polls() {
    extern "C" fn complain(_: i32) {
        // SAFETY: this has no preconditions.
        unsafe { libc::_exit(9) };
    }
    // SAFETY: the handler is async-signal-safe.
    (1..65).for_each(|signal| _ = unsafe { libc::signal(signal, complain as *const () as usize) });
    // SAFETY: there are no descriptors to read.
    thread::spawn(|| complain(unsafe { libc::poll(std::ptr::null_mut(), 0, -1) }));
    thread::sleep(std::time::Duration::from_millis(100));
}

fn native_the_check_at_exit_runs_no_handler_and_interrupts_no_wait() {
    assert_eq!(
        program("handles_every_signal_and_polls").run().succeeded().report().leaks.status,
        LeakStatus::Complete
    );
}

fn trains() {
    #[inline(never)]
    fn cache_entry() -> Vec<u8> {
        black_box(vec![0; 300_000])
    }
    let (mut cache, mut history, mut bounded) =
        (Vec::with_capacity(100), Vec::with_capacity(100), Vec::with_capacity(100));
    let mut previous = None;
    for step in 0..100 {
        cache.push(cache_entry());
        history.push(gpu().track(4096));
        bounded.extend((step < 10).then(|| black_box(vec![0u8; 200_000])));
        previous = Some((black_box(vec![0u8; 100_000 + step % 7 * 50_000]), gpu().track(MIB)));
        memledger::step();
    }
    drop(previous);
}

fn only_sites_that_keep_growing_are_reported() {
    let run = program("trains").run().succeeded();
    let report = run.report();
    let found: Vec<_> = report
        .growth
        .iter()
        .map(|growth| (report.sites[growth.site as usize].domain.as_str(), growth.bytes_per_step))
        .collect();
    assert_eq!(found, [("heap", 300_000), ("gpu", 4096)]);
    assert!(
        run.stderr.contains("cache_entry")
            && made_in(&report, report.growth[0].site, "cache_entry")
    );

    let sampled = program("trains")
        .env("MEMLEDGER_MODE", "sampled")
        .env("MEMLEDGER_SAMPLE_SEED", "1")
        .run()
        .report();
    assert!(
        sampled.growth.len() == 2 && sampled.growth[0].bytes_per_step.abs_diff(300_000) < 120_000,
        "{sampled}"
    );
}

#[cfg(not(leak_scan))]
fn without_a_scan_the_heap_is_unjudged() {
    let report = program("leaks_of_each_class").run().succeeded().report();
    assert_eq!(
        (report.leaks.status, report.leaks.lost_bytes, report.leaks.unfreed_bytes),
        (LeakStatus::NotRun, None, 3 * MIB)
    );
    assert_eq!(report.leaks.unjudged_bytes + 3 * MIB, report.total.unwrap().current_bytes);
}

#[cfg(not(leak_scan))]
support::main! {
    programs: [leaks_of_each_class, trains],
    tests: [without_a_scan_the_heap_is_unjudged, only_sites_that_keep_growing_are_reported],
}

#[cfg(leak_scan)]
support::main! {
    programs: [
        holds_by_a_root, leaks_of_each_class, leaks_and_fails, is_clean, lost_structures,
        asserts_no_leaks, shows_freed_bytes, #[cfg(unix)] handles_every_signal_and_polls, trains, #[cfg(unix)] awaits_pages,
        checks_five_closures_at_once, holds_a_large_map, #[cfg(glibc)] interleaves_on_threads, #[cfg(glibc)] drops_privileges,
        #[cfg(glibc)] forgets_in_main, forgets_what_it_takes_from_maps,
        #[cfg(glibc)] has_a_word_deep_in_a_block,
        #[cfg(glibc)] cannot_open_files,
        #[cfg(glibc)] takes_even_steps,
        #[cfg(glibc)] leaks_beside_busy_threads,
        #[cfg(glibc)] has_c_free_its_blocks,
        #[cfg(glibc)] hands_a_block_to_a_ring,
        #[cfg(glibc)] keeps_and_loses,
        #[cfg(glibc)] loses_blocks_of_c,
        #[cfg(glibc)] checks_beside_churn,
        #[cfg(glibc)] waits_through_checks,
        #[cfg(glibc)] polls_through_checks,
        #[cfg(glibc)] is_near_its_limit,
        #[cfg(glibc)] waits_without_rights,
        #[cfg(glibc)] loses_in_many_heaps,
    ],
    tests: [
        each_root_keeps_a_block_that_is_lost_without_it,
        a_stale_pointer_keeps_nothing,
        each_class_is_counted_once_on_the_heap_and_the_device,
        a_clean_program_is_told_so,
        reachable_memory_is_listed_only_on_request,
        each_structure_has_one_lost_block,
        without_a_verdict_blocks_are_unjudged_and_the_reason_is_given,
        the_exit_code_replaces_only_zero,
        suppressions_hide_a_leak_with_what_it_holds_and_are_counted,
        the_threshold_hides_small_leaks_but_not_a_small_block_that_holds_much,
        the_test_helper_blames_only_the_closure_that_leaked,
        the_test_helper_fails_when_it_cannot_judge,
        #[cfg(glibc)] freed_blocks_are_wiped_only_while_the_check_is_on,
        #[cfg(unix)] native_the_check_at_exit_runs_no_handler_and_interrupts_no_wait,
        only_sites_that_keep_growing_are_reported,
        #[cfg(unix)] native_the_scan_waits_for_no_userfaultfd,
        a_removed_entry_of_a_map_hides_no_leak,
        #[cfg(glibc)] native_a_small_number_over_a_stale_pointer_hides_no_leak_in_a_threads_heap,
        #[cfg(glibc)] glibc_is_understood_however_it_is_tuned,
        #[cfg(glibc)] a_suppression_of_start_up_code_hides_nothing_of_mains,
        #[cfg(glibc)] native_a_word_among_numbers_is_a_doubt_and_among_pointers_is_none,
        #[cfg(glibc)] only_a_check_that_the_user_turned_off_passes_the_gate,
        #[cfg(glibc)] no_leaks_says_whether_growth_was_looked_at,
        #[cfg(glibc)] a_block_that_c_freed_unseen_is_no_leak,
        #[cfg(glibc)] sampled_mode_counts_lost_chunks_and_estimates_their_lines,
        #[cfg(glibc)] sampled_mode_scans_at_exit_only_when_asked,
        #[cfg(glibc)] a_leak_without_a_sample_is_put_down_to_no_line,
        #[cfg(glibc)] native_no_chunk_in_transit_is_accused,
        #[cfg(glibc)] native_no_wait_fails_or_begins_anew,
    ],
    isolated: [
        a_check_while_running_judges_no_key_and_the_program_goes_on,
        #[cfg(unix)] the_scan_commits_no_page_and_survives_protected_ones,
        #[cfg(unix)] random_data_hides_no_large_leak,
        #[cfg(unix)] a_half_overwritten_pointer_hides_no_leak,
        #[cfg(unix)] a_block_that_only_a_constant_hits_is_possibly_lost,
        #[cfg(unix)] ended_threads_hide_no_leak_at_their_stacks_addresses,
        a_reused_vector_of_a_report_keeps_its_tables,
        a_buffer_inherits_no_pointers_from_a_freed_table,
        #[cfg(all(glibc, target_arch = "x86_64"))] native_the_trackers_calls_leave_no_address_behind,
        #[cfg(glibc)] the_test_helper_counts_a_thread_that_c_started,
        #[cfg(glibc)] the_test_helper_counts_a_pool_that_the_test_started_earlier,
        #[cfg(glibc)] native_the_program_sees_no_child,
        #[cfg(glibc)] native_a_signal_during_the_stop_ends_the_wait_that_it_would_have,
        #[cfg(glibc)] native_a_blocked_write_is_left_alone_and_the_verdict_says_so,
        #[cfg(glibc)] native_memory_that_a_copy_lacks_still_holds_its_blocks,
    ],
    ignored: [
        #[cfg(glibc)] native_no_wait_begins_anew_in_a_process_without_rights = "needs root",
        #[cfg(glibc)] native_a_scan_that_could_pass_the_memory_limit_is_declined = "needs root",
        #[cfg(glibc)] native_threads_are_stopped_in_a_pid_namespace = "needs root",
        #[cfg(glibc)] native_a_ring_holds_its_requests_data = "needs io_uring",
        #[cfg(glibc)] a_preloaded_allocator_hides_no_leak_and_accuses_no_block = "needs jemalloc, mimalloc and tcmalloc",
        #[cfg(glibc)] native_a_process_without_rights_gets_a_verdict = "needs root",
        #[cfg(glibc)] native_other_releases_of_glibc_are_understood = "needs other releases of glibc",
        ten_million_blocks_are_judged_within_the_default_limit = "needs an optimised build and 2 GiB",
    ],
}
