//! Scopes on one thread.

use crate::support::{program, sites_in};
use crate::{MIB, block, bytes, gpu, in_every_mode, mode, row};
use memledger::{Budget, Domain, Kind, Mode, scope};
use std::time::{Duration, Instant};

pub fn nests_scopes() {
    let (pinned, pool) = (Domain::new("pinned", Kind::Pinned), gpu().pool("cache"));
    let _outside = (block(7), gpu().track(7));
    let step = scope("step");
    // Blocks of 20 sample periods and more are always sampled, and stand for themselves alone.
    let _kept = (block(20 * MIB), gpu().track(100));
    for _ in 0..3 {
        let _forward = scope("forward");
        drop((block(30 * MIB), gpu().track(1000), pinned.track(50)));
    }
    pool.reserve(1, 4096);
    pool.alloc(1, 512);
    drop(step);

    assert_eq!(bytes("step/forward", "gpu"), [3000, 0, 1000]);
    assert_eq!(bytes("step", "gpu"), [3100 + 4096, 100 + 4096, 100 + 4096]);
    assert_eq!(bytes("step", "pinned"), [150, 0, 50]);
    assert_eq!(bytes("step", "gpu/cache"), [512, 512, 512]);
    let device = row("step/forward", "gpu");
    assert_eq!((device.calls, device.total_blocks, device.estimated), (3, 3, false));
    assert_eq!((device.freed_bytes, device.freed_blocks), (Some(3000), Some(3)));

    let (heap, mode) = (row("step", "heap"), mode());
    assert_eq!((heap.calls, heap.total_bytes, heap.total_blocks), (1, 110 * MIB, 4));
    assert_eq!(
        [heap.freed_bytes, heap.freed_blocks, heap.current_bytes, heap.peak_bytes],
        [90 * MIB, 3, 20 * MIB, 50 * MIB].map(|figure| (mode != Mode::Counters).then_some(figure))
    );
    assert_eq!(heap.estimated, mode == Mode::Sampled);
    assert_eq!(heap.peak_error_bytes, (mode == Mode::Full).then_some(0));
    pool.release_all();
}

pub fn scopes_count_in_every_domain_and_mode() {
    in_every_mode("nests_scopes");
}

pub fn uses_everything() {
    let _scope = scope("step");
    let call = memledger::current_scope().open("call");
    let _entered = call.handle().enter();
    gpu().set_budget(Budget::new(1));
    let _held = memledger::paused(|| (block(100), gpu().track(100)));
    memledger::mark("here");
    memledger::step();
    memledger::reset_peaks();
    memledger::reset();
    let report = memledger::labeled_snapshot("label");
    assert_eq!((report.total, report.scopes.len(), gpu().pressure()), (None, 0, None));
    assert_eq!(report.label.as_deref(), Some("label"));
}

pub fn every_call_is_harmless_when_tracking_is_off() {
    program("uses_everything").env("MEMLEDGER_MODE", "off").run().succeeded();
}

pub fn a_scopes_peak_is_its_own() {
    drop((block(300 * MIB), gpu().track(300 * MIB)));
    for (name, size) in [("large", 100 * MIB), ("small", 100)] {
        let _scope = scope(name);
        drop((block(size), gpu().track(size)));
        drop((block(size / 2), gpu().track(size / 2)));
    }
    for domain in ["heap", "gpu"] {
        assert_eq!(bytes("large", domain), [150 * MIB, 0, 100 * MIB]);
        assert_eq!(bytes("small", domain), [150, 0, 100]);
    }
}

pub fn calls_are_counted_and_timed() {
    let call = |ms| {
        let start = Instant::now();
        let nap = scope("nap");
        std::thread::sleep(Duration::from_millis(ms));
        drop(nap);
        ms * 1_000_000..=start.elapsed().as_nanos() as u64
    };
    let (short, long) = (call(5), call(60));
    let _unfinished = scope("nap");
    let nap = row("nap", "heap");
    let (least, longest) = (nap.least_duration_ns.unwrap(), nap.longest_duration_ns.unwrap());
    assert!((*short.start()..=*short.end().min(long.end())).contains(&least), "{nap:?}");
    assert!((*long.start()..=*long.end().max(short.end())).contains(&longest), "{nap:?}");
    assert_eq!((nap.calls, nap.total_duration_ns), (2, least + longest));
    assert_eq!(nap.mean_duration_ns, Some((least + longest) / 2));
}

pub fn a_free_is_credited_to_the_scope_that_allocated() {
    let [first, second, _third] = {
        let _make = scope("make");
        [1000, 200, 30].map(|size| (block(size), gpu().track(size)))
    };
    let free = |held| {
        let _free = scope("free");
        drop(held);
    };
    free(first);
    std::thread::spawn(move || free(second)).join().unwrap();
    for domain in ["heap", "gpu"] {
        let make = row("make", domain);
        assert_eq!((make.freed_bytes, make.freed_blocks), (Some(1200), Some(2)));
        assert_eq!(bytes("make", domain), [1230, 30, 1230]);
    }
    assert_eq!((bytes("free", "heap"), row("free", "heap").freed_bytes), ([0; 3], Some(0)));
}

pub fn a_realloc_moves_the_block_to_the_new_scope() {
    let _outer = scope("outer");
    let mut buffer = {
        let _make = scope("make");
        block(1000)
    };
    let _grow = scope("grow");
    buffer.reserve_exact(3000);
    assert_eq!(bytes("outer/make", "heap"), [1000, 0, 1000]);
    assert_eq!(bytes("outer/grow", "heap"), [3000, 3000, 3000]);
    assert_eq!(bytes("outer", "heap"), [4000, 3000, 3000]);
}

pub fn guards_may_be_dropped_in_any_order() {
    let (a, b, c) = (scope("a"), scope("b"), scope("c"));
    drop(b);
    drop(block(1));
    drop(c);
    drop(block(10));
    let d = scope("d");
    drop(a);
    drop(block(100));
    drop(d);
    drop(block(1000));
    let rows = ["a", "a/b", "a/b/c", "a/d"].map(|path| row(path, "heap"));
    assert_eq!(rows.map(|row| (row.calls, row.total_bytes)), [(1, 111), (1, 1), (1, 1), (1, 100)]);
    assert_eq!(memledger::current_scope(), Default::default());
}

pub fn a_panic_leaves_its_scopes() {
    let _outer = scope("outer");
    let caught = std::panic::catch_unwind(|| {
        let (_a, _b) = (scope("a"), scope("b"));
        let _held = gpu().track(500);
        memledger::paused(|| panic!("as planned"))
    });
    assert!(caught.is_err());
    let _after = gpu().track(70);
    assert_eq!((bytes("outer/a/b", "gpu"), row("outer/a", "gpu").calls), ([500, 0, 500], 1));
    assert_eq!(bytes("outer", "gpu"), [570, 70, 500]);
}

pub fn names_can_be_made_at_run_time_and_stay_text() {
    // One buffer, so that every name has the same address.
    let mut name = String::with_capacity(64);
    for (text, size) in [("layer 1", 1), ("layer 2", 20), ("layer 1", 300), ("a/b", 4), ("", 5)] {
        name.replace_range(.., text);
        let _scope = scope(&name);
        drop(block(size));
    }
    drop((scope("a"), scope("b"), block(600)));
    let totals = ["layer 1", "layer 2", "a%2Fb", "", "a/b"].map(|path| bytes(path, "heap")[0]);
    assert_eq!(totals, [301, 20, 4, 5, 600]);
}

#[inline(never)]
fn lose_blocks() {
    (0..10).for_each(|_| std::mem::forget(block(100)));
}

pub fn sites_and_leaks_show_their_scope() {
    for name in ["first", "second"] {
        let (_outer, _inner) = (scope("outer"), scope(name));
        lose_blocks();
    }
    let report = memledger::check_leaks();
    let sites = sites_in(&report, "lose_blocks");
    let mut sites: Vec<_> = sites.iter().map(|it| (it.scope.as_deref(), it.total_bytes)).collect();
    sites.sort();
    assert_eq!(sites, [(Some("outer/first"), 1000), (Some("outer/second"), 1000)]);
    if report.leaks.lost_bytes.is_some() {
        let leak = &report.sites[report.leaks.groups[0].site as usize];
        assert!(report.to_string().contains(leak.scope.as_deref().unwrap()), "{report}");
    }
}

pub fn paths_past_the_limit_go_to_one_row() {
    let names: Vec<_> = (0..10_500).map(|id| format!("request {id}")).collect();
    let server = scope("server");
    for name in &names {
        let _request = scope(name);
        drop((block(10), gpu().track(10)));
    }
    drop(server);
    // `server` is the first of the 10,000 paths.
    for domain in ["heap", "gpu"] {
        assert_eq!(bytes("server/request 9998", domain), [10, 0, 10]);
        assert_eq!(bytes("(other scopes)", domain), [5010, 0, 10]);
        assert_eq!(bytes("server", domain), [105_000, 0, 10]);
    }
    assert_eq!(row("(other scopes)", "heap").calls, 501);
    assert_eq!(memledger::counters().scopes.len(), 2 * 10_001);
}

pub fn depth_past_the_limit_goes_to_one_row() {
    fn descend(levels: u32) {
        let _level = scope("x");
        let _held = block(10);
        if levels > 1 {
            descend(levels - 1);
        }
    }
    descend(100);
    assert_eq!(bytes("x", "heap"), [1000, 0, 1000]);
    assert_eq!(bytes(&["x"; 64].join("/"), "heap"), [370, 0, 370]);
    assert_eq!(bytes("(other scopes)", "heap"), [360, 0, 360]);
}
