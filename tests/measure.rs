//! `testing::measure` as users have it: in an ordinary test binary, whose tests run in parallel.

use memledger::testing::{Measurement, measure};
use std::hint::black_box;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Barrier;

memledger::install!(settings = memledger::Settings::new().summary(false));

#[inline(never)]
fn block(bytes: usize) -> Vec<u8> {
    black_box(Vec::with_capacity(bytes))
}

fn figures(used: &Measurement) -> (u64, u64, u64, i64) {
    (used.allocations(), used.bytes(), used.peak_bytes(), used.net_bytes())
}

fn complaint<R>(check: impl FnOnce() -> R) -> String {
    *catch_unwind(AssertUnwindSafe(check)).err().expect("it passed").downcast().unwrap()
}

#[test]
fn threads_that_measure_at_once_see_only_their_own() {
    let together = Barrier::new(8);
    let work = |size: usize| {
        let (_kept, used) = measure(|| {
            together.wait();
            (0..1000).for_each(|_| drop(block(size)));
            together.wait();
            block(1)
        });
        assert_eq!(figures(&used), (1001, 1000 * size as u64 + 1, size as u64, 1));
    };
    std::thread::scope(|threads| (1..=8).for_each(|n| drop(threads.spawn(move || work(n * 100)))));
}

#[test]
fn a_realloc_is_one_allocation_of_its_new_size() {
    let mut buffer = block(100);
    let ((), used) = measure(|| buffer.reserve_exact(250));
    assert_eq!(figures(&used), (1, 250, 150, 150));
}

#[test]
fn measurements_nest_and_survive_a_panic() {
    let (inner, outer) = measure(|| {
        let _held = block(1000);
        measure(|| drop(block(30))).1
    });
    assert_eq!((figures(&inner), figures(&outer)), ((1, 30, 30, 0), (2, 1030, 1030, 0)));

    let (_, outer) = measure(|| {
        let _held = block(1 << 20);
        catch_unwind(|| measure(|| std::panic::resume_unwind(Box::new(()))))
    });
    assert!(outer.bytes() >= 1 << 20, "the inner measurement was taken for the outer");
}

#[test]
fn scopes_pauses_and_resets_change_nothing() {
    let ((), used) = measure(|| {
        let _scope = memledger::scope("inside");
        let _held = memledger::paused(|| block(40));
        memledger::reset();
        drop(block(2));
    });
    assert_eq!(figures(&used), (2, 42, 42, 0));
}

#[test]
fn each_assertion_passes_at_its_bound_and_fails_below_it() {
    measure(|| black_box(2) + 2).1.assert_no_allocations();
    let ((), used) = measure(|| (0..3).for_each(|_| drop(block(100))));
    used.assert_allocations_at_most(3).assert_bytes_at_most(300).assert_peak_at_most(100);
    for (complaint, expected) in [
        (complaint(|| used.assert_no_allocations()), "allocations was 3, but at most 0"),
        (complaint(|| used.assert_allocations_at_most(2)), "allocations was 3, but at most 2"),
        (complaint(|| used.assert_bytes_at_most(299)), "allocated was 300, but at most 299"),
        (complaint(|| used.assert_peak_at_most(99)), "bytes was 100, but at most 99"),
    ] {
        for part in [expected, "300 bytes in 3 allocations", "block", "tests/measure.rs:12"] {
            assert!(complaint.contains(part), "{complaint}");
        }
    }
}
