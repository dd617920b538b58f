//! The heap's counts, checked against an inner allocator that keeps its own.

mod many_sites;
mod model;
mod recording;
#[cfg(unix)]
mod signals;
mod soak;
#[path = "../support/mod.rs"]
mod support;

use many_sites::*;
use model::random_calls_agree_with_a_model;
use recording::{ALLOCATOR, assert_counts_agree, assert_records_agree, heap};
#[cfg(unix)]
use signals::*;
use soak::*;
use std::alloc::{self, Layout};
use std::hint::black_box;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Barrier, Mutex, mpsc};
use std::thread;
use support::{program, sites_in};

fn all_four_methods_are_forwarded_as_they_are() {
    let inner = ALLOCATOR.inner();
    let seen = |method: usize| {
        (inner.calls[method].load(SeqCst), inner.last.each_ref().map(|fact| fact.load(SeqCst)))
    };
    let (counts, layout) =
        ([0, 1, 2, 3].map(|method| seen(method).0), Layout::from_size_align(100, 64).unwrap());
    // SAFETY: each block is used with its own layout.
    unsafe {
        let plain = black_box(alloc::alloc(layout));
        assert_eq!(seen(0), (counts[0] + 1, [plain.addr(), 100, 64]));
        let zeroed = black_box(alloc::alloc_zeroed(layout));
        assert_eq!(seen(1), (counts[1] + 1, [zeroed.addr(), 100, 64]));
        plain.write_bytes(7, 100);
        let grown = black_box(alloc::realloc(plain, layout, 9000));
        assert_eq!(seen(2), (counts[2] + 1, [grown.addr(), 100, 64]));
        assert_eq!(grown.cast::<[u8; 100]>().read(), [7; 100]);
        alloc::dealloc(zeroed, layout);
        assert_eq!(seen(3), (counts[3] + 1, [zeroed.addr(), 100, 64]));
    }
    assert_records_agree();
}

fn a_failed_call_changes_no_count() {
    let mut kept = black_box(vec![9u64; 10]);
    let before = heap();
    assert!(black_box(&mut Vec::<u8>::new()).try_reserve_exact(black_box(1 << 60)).is_err());
    assert!(black_box(&mut kept).try_reserve_exact(black_box(1 << 57)).is_err());
    let after = heap();
    assert_eq!(
        (after.failures, after.current_bytes, after.total_bytes),
        (2, before.current_bytes, before.total_bytes)
    );
    assert_eq!(kept, [9; 10]);
    assert_eq!(
        memledger::snapshot().domains[0].first_failure.as_ref().unwrap().size_bytes,
        1 << 60
    );
    drop(kept);
    assert_records_agree();
}

fn reports_are_the_trackers_memory_whoever_grows_or_frees_them() {
    let before = heap();
    let mut report = memledger::labeled_snapshot("first");
    assert_eq!(report.label.as_deref(), Some("first"));
    report.label.as_mut().unwrap().reserve(1 << 20);
    assert!(memledger::counters().process.tracker_bytes.unwrap() > 1 << 20);
    drop(report);
    assert_eq!(heap(), before);
    assert_counts_agree();
}

static EARLY: Mutex<Vec<u8>> = Mutex::new(Vec::new());

#[used]
#[cfg_attr(unix, unsafe(link_section = ".init_array.00001"))]
#[cfg_attr(windows, unsafe(link_section = ".CRT$XCT"))]
static ALLOCATE_EARLY: extern "C" fn() = {
    #[inline(never)]
    extern "C" fn allocate_before_main() {
        *EARLY.lock().unwrap() = vec![1; 12_345];
    }
    allocate_before_main
};

fn blocks_made_before_main_and_in_destructors_count() {
    struct Late;
    impl Drop for Late {
        #[inline(never)]
        fn drop(&mut self) {
            EARLY.lock().unwrap().reserve_exact(1000);
        }
    }
    thread_local!(static LATE: Late = const { Late });
    assert_eq!(sites_in(&memledger::snapshot(), "allocate_before_main")[0].current_bytes, 12_345);
    thread::spawn(|| LATE.with(|_| ())).join().unwrap();
    let report = memledger::snapshot();
    assert_eq!(sites_in(&report, "allocate_before_main")[0].current_bytes, 0);
    assert_eq!(report.blocks[0].size_bytes, 13_345);
    assert_records_agree();
}

#[inline(never)]
#[expect(clippy::vec_box, reason = "the point is to have many blocks")]
fn hold_small(count: usize) -> Vec<Box<[u8; 40]>> {
    (0..count).map(|_| black_box(Box::new([0; 40]))).collect()
}

#[inline(never)]
fn hold_large(bytes: usize) -> Vec<u8> {
    black_box(vec![0; bytes])
}

fn one_threads_peak_is_exact_and_its_sites_add_up() {
    for (count, bytes) in [(300, 100), (2000, 30_000), (100_000, 1 << 20)] {
        drop((hold_large(bytes), hold_small(count)));
        let later = hold_large(bytes + 1);
        let report = memledger::snapshot();
        let heap = &report.domains[0];
        assert_eq!(
            (heap.peak_bytes, heap.peak_error_bytes),
            (ALLOCATOR.inner().peak.load(SeqCst) as u64, 0)
        );
        let at_peak = |sites: Vec<&memledger::report::Site>| {
            sites.iter().map(|site| site.at_peak_bytes).sum::<u64>()
        };
        assert!(
            at_peak(report.sites.iter().collect()).abs_diff(heap.peak_bytes)
                <= heap.peak_bytes / 1000
        );
        assert_eq!(at_peak(sites_in(&report, "hold_large")), bytes as u64);
        drop(later);
    }
}

fn threads_hold_together() {
    let together = Barrier::new(12);
    thread::scope(|scope| {
        let hold = || {
            let held = hold_small(1200);
            together.wait();
            drop(held);
        };
        [(); 12].map(|()| scope.spawn(hold)).into_iter().for_each(|worker| worker.join().unwrap());
    });
    let report = memledger::snapshot();
    let (heap, at_peak) =
        (&report.domains[0], report.sites.iter().map(|site| site.at_peak_bytes).sum::<u64>());
    assert!(at_peak.abs_diff(heap.peak_bytes) <= heap.peak_bytes / 100 + heap.peak_error_bytes);
    println!(
        "{} {} {}",
        ALLOCATOR.inner().peak.load(SeqCst),
        heap.peak_bytes,
        heap.peak_error_bytes
    );
}

fn a_peak_across_threads_is_within_its_error_or_exact_on_request() {
    for exact in ["off", "on"] {
        let output = program("threads_hold_together")
            .env("MEMLEDGER_EXACT_PEAK", exact)
            .run()
            .succeeded()
            .stdout;
        let figures: Vec<u64> =
            output.split_whitespace().map(|word| word.parse().unwrap()).collect();
        let [truth, peak, error] = figures[..] else { panic!("{output}") };
        assert!(truth >= 12 * 1200 * 48 && peak.abs_diff(truth) <= error, "{output}");
        assert_eq!(error == 0, exact == "on");
    }
}

fn the_peak_is_exact_again_once_threads_have_ended() {
    thread::spawn(|| drop(hold_small(100))).join().unwrap();
    drop(hold_large(10 << 20));
    assert_eq!(
        (heap().peak_bytes, heap().peak_error_bytes),
        (ALLOCATOR.inner().peak.load(SeqCst) as u64, 0)
    );
}

fn a_snapshot_sees_idle_and_ended_threads() {
    let spawn = |name: &str| thread::Builder::new().name(name.into());
    let ended = spawn("ended").spawn(|| hold_large(50_001)).unwrap().join().unwrap();
    let (ready, wait) = mpsc::channel();
    let idle = move || {
        let _held = hold_large(50_002);
        ready.send(()).unwrap();
        loop {
            thread::park();
        }
    };
    spawn("idle").spawn(idle).unwrap();
    wait.recv().unwrap();
    thread::sleep(std::time::Duration::from_millis(60));
    let report = memledger::snapshot();
    let [first, second] = [&report.blocks[0], &report.blocks[1]];
    assert_eq!(
        (first.size_bytes, second.size_bytes, second.key.unwrap().get()),
        (50_002, 50_001, ended.as_ptr() as u64)
    );
    assert!(first.age_ns >= 40_000_000 && first.age_ns <= report.process.elapsed_ns + 20_000_000);
    assert!(first.thread_number > second.thread_number);
    if cfg!(any(linux_sys, windows)) {
        assert_eq!(
            (first.thread.as_deref(), second.thread.as_deref()),
            (Some("idle"), Some("ended"))
        );
    }
    assert_records_agree();
}

fn short_threads_cost_no_more_than_the_most_at_once() {
    let run = |count| (0..count).for_each(|_| drop(thread::spawn(|| hold_small(3)).join()));
    let own_bytes = || memledger::counters().process.tracker_bytes.unwrap();
    run(20);
    let early = own_bytes();
    run(2000);
    // One more thread's state would be over 100 KiB.
    assert!(own_bytes() < early + (64 << 10), "{early} became {}", own_bytes());
    assert_records_agree();
}

/// Addresses go round among more threads than a free searches unasked.
fn blocks_passed_between_many_threads_leave_the_counts_right() {
    let shelves: [Mutex<Vec<u8>>; 8] = Default::default();
    thread::scope(|scope| {
        let shelves = &shelves;
        let work = |seed: usize| {
            for turn in 0..4000 {
                let mut taken = std::mem::replace(
                    &mut *shelves[(seed + turn) % 8].lock().unwrap(),
                    hold_large(1 + turn % 90),
                );
                taken.reserve_exact(turn % 3 * 70);
            }
        };
        let workers: Vec<_> = (0..24).map(|seed| scope.spawn(move || work(seed))).collect();
        workers.into_iter().for_each(|worker| worker.join().unwrap());
    });
    assert_records_agree();
}

fn the_tracker_shrinks_after_a_spike() {
    let own_bytes = || memledger::counters().process.tracker_bytes.unwrap();
    let (before, spike) = (own_bytes(), hold_small(300_000));
    assert!((16 * 300_000..40 * 300_000).contains(&(own_bytes() - before)));
    drop(spike);
    assert!(own_bytes() < before + 600_000, "{before} became {}", own_bytes());
}

fn works_across_threads() {
    thread::spawn(|| hold_small(5000)).join().unwrap().truncate(10);
    let mut growing = Vec::new();
    (0..100_000u32).for_each(|number| black_box(&mut growing).push(number));
    assert_counts_agree();
}

fn counts_are_exact_in_every_mode() {
    for mode in ["full", "sampled", "counters"] {
        program("works_across_threads")
            .env("MEMLEDGER_MODE", mode)
            .env("MEMLEDGER_SAMPLE_PERIOD", "4k")
            .run()
            .succeeded();
    }
}

support::main! {
    programs: [has_a_thousand_sites, parses, allocates_in_a_loop, threads_hold_together, works_across_threads, soaks, #[cfg(unix)] is_interrupted, #[cfg(unix)] exits_from_a_handler],
    tests: [
        a_peak_across_threads_is_within_its_error_or_exact_on_request,
        counts_are_exact_in_every_mode,
        the_counts_agree_after_a_soak,
        past_the_limit_the_smallest_sites_are_added_up,
        a_recursions_sites_follow_the_code_and_not_the_input,
        #[cfg(leak_scan)] a_suppression_matches_a_call_inside_a_recursion,
        a_run_that_the_build_has_slowed_gets_the_line_for_cargo_toml,
        #[cfg(unix)] a_signal_handler_may_allocate_and_free,
        #[cfg(unix)] a_signal_handler_may_exit,
    ],
    isolated: [
        all_four_methods_are_forwarded_as_they_are,
        a_failed_call_changes_no_count,
        reports_are_the_trackers_memory_whoever_grows_or_frees_them,
        blocks_made_before_main_and_in_destructors_count,
        one_threads_peak_is_exact_and_its_sites_add_up,
        the_peak_is_exact_again_once_threads_have_ended,
        a_snapshot_sees_idle_and_ended_threads,
        short_threads_cost_no_more_than_the_most_at_once,
        blocks_passed_between_many_threads_leave_the_counts_right,
        the_tracker_shrinks_after_a_spike,
        random_calls_agree_with_a_model,
        stacks_share_their_outer_frames_in_any_order,
        a_reports_figures_include_making_it,
        #[cfg(linux_sys)] a_report_adds_little_to_the_resident_size,
    ],
}
