//! Programs that hold the locks which a tracker might want.

use crate::load::{Load, SCANS, assert_planted, churn, plant, start_a_thread};
use crate::support::{program, sites_in};
use dashmap::DashMap;
use std::backtrace::Backtrace;
use std::ffi::{c_int, c_void};
use std::hint::black_box;
use std::sync::Barrier;
use std::thread;
use std::time::Duration;

fn look() {
    assert!(memledger::snapshot().domain("heap").is_some());
    let report = memledger::check_leaks();
    assert_eq!(report.leaks.is_clean(), SCANS, "{report}");
    thread::sleep(Duration::from_millis(20));
}

fn assert_ends_with_its_planted_leaks(name: &str) {
    for _ in 0..3 {
        assert_planted(&program(name).run().succeeded().report(), 1193);
    }
}

/// parking_lot grows its table, under all of its locks, as ever more threads park at once.
pub fn contends_on_parking_locks() {
    const ENTRIES_EACH: usize = 100;
    let looking = Load::start(&[look]);
    for threads in [2, 4, 8, 16, 32, 64] {
        let (list, map) = (parking_lot::Mutex::new(Vec::new()), DashMap::with_shard_amount(2));
        let barrier = Barrier::new(threads);
        let contend = |thread: usize| {
            barrier.wait();
            for entry in 0..ENTRIES_EACH {
                let mut list = list.lock();
                list.push(entry.to_string());
                if entry == 0 {
                    thread::sleep(Duration::from_millis(1));
                }
                drop(list);
                map.entry((thread, entry)).or_insert_with(|| vec![0u8; entry]);
            }
        };
        thread::scope(|scope| {
            (0..threads).for_each(|thread| _ = scope.spawn(move || contend(thread)))
        });
        assert_eq!([list.lock().len(), map.len()], [threads * ENTRIES_EACH; 2]);
    }
    looking.stop();
    plant::<1193>();
}

pub fn parking_locks_and_dashmaps_never_deadlock() {
    assert_ends_with_its_planted_leaks("contends_on_parking_locks");
}

/// Runs `work` while this thread holds the loader's lock.
pub fn under_the_loaders_lock(mut work: &dyn Fn()) {
    unsafe extern "C" fn visit(_: *mut libc::dl_phdr_info, _: usize, work: *mut c_void) -> c_int {
        // SAFETY: it is the pointer given below.
        unsafe { (*work.cast::<&dyn Fn()>())() };
        1
    }
    // SAFETY: `work` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut work).cast()) };
}

pub fn unwinds_and_loads_libraries() {
    std::panic::set_hook(Box::new(|_| {}));
    let load = Load::start(&[
        churn,
        look,
        || assert!(Backtrace::force_capture().to_string().contains("unwinds_and_loads")),
        || assert!(format!("{:?}", backtrace::Backtrace::new()).contains("unwinds_and_loads")),
        || assert!(std::panic::catch_unwind(|| panic!("{}", black_box(7))).is_err()),
        || {
            under_the_loaders_lock(&|| _ = black_box(vec![1u8; 40]));
            thread::sleep(Duration::from_micros(50));
        },
    ]);
    for round in 0..300 {
        // SAFETY: it is part of glibc, and nothing of it is used.
        let library = unsafe { libc::dlopen(c"libresolv.so.2".as_ptr(), libc::RTLD_NOW) };
        assert!(!library.is_null());
        black_box(format!("opened {round}"));
        // SAFETY: it is open.
        assert_eq!(unsafe { libc::dlclose(library) }, 0);
    }
    load.stop();
    plant::<1193>();
}

pub fn backtraces_panics_and_libraries_never_deadlock() {
    assert_ends_with_its_planted_leaks("unwinds_and_loads_libraries");
}

pub fn ten_thousand_threads_leave_nothing_behind() {
    let figures_after = |threads: usize| {
        for _ in 0..threads / 4 {
            let batch = [(); 4].map(|()| thread::spawn(|| black_box(vec![1u8; 100])));
            batch.into_iter().for_each(|thread| assert_eq!(thread.join().unwrap().len(), 100));
        }
        let report = memledger::counters();
        (report.domain("heap").unwrap().current_bytes, report.process.tracker_bytes.unwrap())
    };
    start_a_thread();
    let (early, late) = (figures_after(100), figures_after(10_000));
    assert_eq!(early.0, late.0);
    // At most the states of four threads at once, where the first batches may have needed one.
    assert!(late.1 < early.1 + (2 << 20), "the tracker grew from {} to {}", early.1, late.1);
    let report = memledger::snapshot();
    let sites = sites_in(&report, "ten_thousand_threads");
    let of_100_bytes = sites.iter().filter(|site| site.total_bytes == 100 * site.total_blocks);
    assert_eq!(of_100_bytes.map(|site| site.total_blocks).sum::<u64>(), 10_100);
}
