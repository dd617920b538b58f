//! Single blocks: tokens, keys, names and misuse.

use super::{MIB, figures, gpu, hooked_total, levels, misuse};
use crate::support::{assert_says, sites_in};
use memledger::{CallerFrame, Domain, Flag, Kind, SharedToken, Token, Tracked, snapshot};
use std::sync::Barrier;

pub fn tokens_and_keys_feed_one_set_of_books() {
    let (gpu, other) = (gpu().with_device_index(3), Domain::new("other", Kind::Device));
    let token = gpu.track(100);
    gpu.alloc(0, 20);
    gpu.alloc(u64::MAX, 3);
    other.alloc(0, 7);
    drop(token);
    gpu.free(0);
    let row = figures(gpu);
    assert_eq!((row.current_bytes, row.peak_bytes, row.peak_error_bytes), (3, 123, 0));
    assert_eq!((row.total_bytes, row.total_blocks, row.frees, row.current_blocks), (123, 3, 2, 1));
    assert_eq!(
        (row.at_peak_blocks, row.device_index, row.reserved_bytes),
        (Some(3), Some(3), None)
    );
    assert_eq!((levels(other), figures(other).device_index, misuse(gpu)), ((7, 7), None, (0, 0)));
}

pub fn kinds_and_the_total_peak_at_one_moment() {
    const GIB: u64 = 1 << 30;
    let (first, second) = (gpu(), Domain::new("second", Kind::Device));
    drop(first.track(5 * GIB));
    drop((first.track(3 * GIB), second.track(4 * GIB)));
    let kinds = [Kind::Host, Kind::Pinned, Kind::Unified, Kind::Mapped, Kind::Shared];
    let _held = kinds.map(|kind| Domain::new(kind.to_string(), kind).track(2 * GIB));
    let report = snapshot();
    // The heap, where it is tracked, adds far less than a GiB.
    let of = |kind| {
        let usage = report.kinds.iter().find(|usage| usage.kind == kind).unwrap();
        (usage.current_bytes / GIB, usage.peak_bytes / GIB)
    };
    assert_eq!((of(Kind::Device), kinds.map(of)), ((0, 7), [(2, 2); 5]));
    assert_eq!((hooked_total(&report), report.total.unwrap().peak_bytes / GIB), (10 * GIB, 10));
}

#[inline(never)]
fn upload_weights() -> (Token, u32) {
    std::hint::black_box((gpu().block(MIB).label("wei\"ghts\n").track(), line!()))
}

pub fn blocks_have_their_callers_stack_label_and_scope() {
    let thread = std::thread::Builder::new().name("loader".into()).spawn(|| {
        let _scope = memledger::scope("load");
        upload_weights()
    });
    let (_token, line) = thread.unwrap().join().unwrap();
    let report = snapshot();
    let block = report.blocks.iter().find(|block| block.domain == "gpu").unwrap();
    assert_eq!((block.size_bytes, block.label.as_deref()), (MIB, Some("wei\"ghts\n")));
    assert_eq!(block.thread.as_deref(), Some(crate::support::thread_called("loader")));
    let site = &report.sites[block.site.unwrap() as usize];
    assert!(sites_in(&report, "upload_weights").contains(&site));
    assert_eq!((report.lead_frame(site).unwrap().line, site.at_peak_bytes), (Some(line), MIB));
    assert_eq!(report.scope("load", "gpu").unwrap().current_bytes, Some(MIB));
}

pub fn a_caller_can_give_its_own_stack() {
    for (key, line) in [(1, 7), (2, 7), (3, 8)] {
        let frames =
            [CallerFrame::new("forward", "model.py", line), CallerFrame::new("run", "", 0)];
        gpu().block(10).stack(&frames).alloc(key);
    }
    let deep: Vec<_> =
        (1..=500).map(|line| CallerFrame::new("goes_deep", "deep.py", line)).collect();
    gpu().block(5).stack(&deep).alloc(4);
    gpu().block(5).stack(&[CallerFrame::new("recurse", "deep.py", 1); 50]).alloc(5);
    let report = snapshot();
    let describe = |site| {
        let frames =
            report.stack(site).map(|it| (it.function.as_deref(), it.file.as_deref(), it.line));
        (site.current_bytes, frames.collect::<Vec<_>>())
    };
    let mut sites: Vec<_> = sites_in(&report, "forward").into_iter().map(describe).collect();
    sites.sort();
    let stack =
        |line| vec![(Some("forward"), Some("model.py"), Some(line)), (Some("run"), None, None)];
    assert_eq!(sites, [(10, stack(8)), (20, stack(7))]);
    let shape =
        |name| sites_in(&report, name).first().map(|it| (it.stack.len(), it.cut, it.folded));
    assert_eq!(
        (shape("goes_deep"), shape("recurse")),
        (Some((128, true, false)), Some((1, false, true)))
    );
    assert_says(&report.to_string(), &["forward at model.py:7"]);
}

pub fn many_threads_leave_exact_books() {
    const THREADS: u64 = 8;
    const EACH: u64 = 500;
    let barrier = Barrier::new(THREADS as usize + 1);
    let work = |thread: u64| {
        let pool = gpu().pool("cache");
        pool.reserve(thread << 20, 64 * EACH);
        let tokens: Vec<_> = (0..EACH).map(|_| gpu().track(10)).collect();
        (0..EACH).for_each(|n| pool.alloc((thread << 20) + 64 * n, 32));
        barrier.wait();
        let neighbour = (thread + 1) % THREADS;
        (0..EACH).for_each(|n| pool.free((neighbour << 20) + 64 * n));
        pool.unreserve(neighbour << 20);
        tokens
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS).map(|n| scope.spawn(move || work(n))).collect();
        drop(snapshot());
        barrier.wait();
        threads.into_iter().for_each(|thread| drop(thread.join().unwrap()));
    });
    let (blocks, pool) = (THREADS * EACH, gpu().pool("cache"));
    assert_eq!((levels(gpu()), levels(pool)), ((0, 74 * blocks), (0, 32 * blocks)));
    assert_eq!((figures(gpu()).frees, figures(pool).frees), (blocks + THREADS, blocks));
    assert_eq!((misuse(gpu()), misuse(pool)), ((0, 0), (0, 0)));
}

pub fn misuse_is_counted_and_changes_no_total() {
    let gpu = gpu();
    gpu.alloc(1, 100);
    gpu.alloc(2, 50);
    gpu.free(2);
    assert!(!snapshot().to_string().contains("hook misuse"));
    gpu.free(2);
    gpu.free(99);
    gpu.resize(99, 1000);
    gpu.flag(99, Flag::Permanent);
    assert_eq!((levels(gpu), misuse(gpu), figures(gpu).frees), ((100, 150), (4, 0), 1));
    gpu.alloc(1, 120);
    assert_eq!((levels(gpu), misuse(gpu)), ((120, 150), (4, 1)));
    gpu.reserve(5, 1000);
    Domain::heap().alloc(6, 1000);
    let report = snapshot();
    assert_eq!(hooked_total(&report), 120);
    assert_says(
        &report.to_string(),
        &[
            "4 unknown or double frees, 1 missed free",
            "it is not a pool",
            "the shim alone feeds it",
        ],
    );
}

pub fn empty_blocks_can_share_a_key() {
    let gpu = gpu();
    (0..3).for_each(|_| gpu.alloc(0, 0));
    gpu.alloc(0, 64);
    let _token = gpu.track(0);
    assert_eq!((figures(gpu).current_blocks, levels(gpu)), (5, (64, 64)));
    (0..4).for_each(|_| gpu.free(0));
    assert_eq!((figures(gpu).current_blocks, levels(gpu), misuse(gpu)), (1, (0, 64), (0, 0)));
    gpu.free(0);
    assert_eq!(misuse(gpu), (1, 0));
}

pub fn huge_sizes_are_cut_and_never_panic() {
    const PIB: u64 = 1 << 50;
    let (gpu, pool) = (gpu(), gpu().pool("cache"));
    gpu.alloc(0, 3 * PIB);
    assert_eq!((levels(gpu).0, snapshot().notes.len()), (3 * PIB, 0));
    gpu.resize(0, u64::MAX);
    assert_eq!(levels(gpu).0, 4 * PIB);
    assert_says(&snapshot().to_string(), &["counts as 4 PiB"]);
    // Together these are more than 64 bits can hold.
    for key in 1..5000 {
        pool.reserve(u64::MAX - key, u64::MAX);
        pool.block(u64::MAX).requested(u64::MAX).flag(Flag::Pending).alloc(u64::MAX - key);
        gpu.block(u64::MAX).flag(Flag::Pending).alloc(key);
        (key % 500 == 0).then(memledger::step);
    }
    gpu.set_gauges(memledger::Gauges::new().in_use(u64::MAX).capacity(1));
    [gpu, pool].into_iter().for_each(|domain| domain.block(u64::MAX).failed());
    assert_says(&memledger::check_leaks().to_string(), &["Out of memory in gpu"]);
    gpu.release_all();
    assert_eq!((levels(gpu).0, levels(pool).0, hooked_total(&snapshot())), (0, 0, 0));
}

pub fn names_cannot_pose_as_the_heap_or_a_pool() {
    let names = ["heap", "gpu/cache", "gpu%2Fcache", ""];
    let domains = names.map(|name| Domain::new(name, Kind::Device));
    assert_eq!(domains.map(Domain::name), ["heap (hooks)", "gpu%2Fcache", "gpu%252Fcache", ""]);
    assert_eq!(
        [gpu().pool("cache"), gpu().pool("a/b")].map(Domain::name),
        ["gpu/cache", "gpu/a%2Fb"]
    );
    let _tokens = domains.map(|domain| domain.track(MIB));
    assert_eq!((hooked_total(&snapshot()), levels(gpu().pool("cache"))), (4 * MIB, (0, 0)));
    assert_eq!((Domain::new("gpu", Kind::Pinned), figures(gpu()).kind), (gpu(), Kind::Device));
    assert_says(&snapshot().to_string(), &["keeps its first kind, device"]);
    assert!(!snapshot().to_string().contains("in_place"));
    assert!(figures(Domain::in_place("gpu", Kind::Device)).counts_in_total);
    assert_says(&snapshot().to_string(), &["named by both `new` and `in_place`"]);
}

pub fn domains_past_the_limit_are_harmless() {
    let domains: Vec<_> = (0..4002).map(|n| Domain::new(n.to_string(), Kind::Device)).collect();
    let _tokens: Vec<_> = domains.iter().map(|domain| domain.track(1)).collect();
    domains[4001].pool("cache").reserve(1, 1);
    domains[4001].release_all();
    let report = memledger::counters();
    assert_eq!((hooked_total(&report), domains[4000].usage()), (4000, None));
    assert!(report.notes.iter().any(|note| note.contains("past the first 4000")));
}

pub fn a_resize_is_one_event() {
    #[inline(never)]
    fn grow(token: &Token) {
        token.resize(300);
        std::hint::black_box(());
    }
    let token = gpu().block(100).label("cache").track();
    grow(&token);
    gpu().alloc(1, 50);
    gpu().resize(1, 20);
    let (row, report) = (figures(gpu()), snapshot());
    assert_eq!((row.current_bytes, row.peak_bytes, row.total_bytes), (320, 350, 470));
    assert_eq!((row.reallocs, row.frees, row.current_blocks), (2, 0, 2));
    assert_eq!(sites_in(&report, "::grow").iter().filter(|it| it.current_bytes == 300).count(), 1);
    assert!(
        report.blocks.iter().any(|it| (it.size_bytes, it.label.as_deref()) == (300, Some("cache")))
    );
}

pub fn flags_follow_their_blocks() {
    let flagged = || {
        let row = figures(gpu());
        [row.estimated_bytes, row.permanent_bytes, row.pending_bytes]
    };
    gpu().alloc(1, 20);
    assert!(!figures(gpu()).ever_estimated);
    let token = gpu().block(100).flag(Flag::Estimated).track();
    (0..2).for_each(|_| gpu().flag(1, Flag::Permanent));
    token.flag(Flag::Pending);
    assert_eq!(flagged(), [100, 20, 100]);
    token.resize(300);
    assert_eq!(flagged(), [300, 20, 300]);
    assert_says(
        &snapshot().to_string(),
        &["300 B of estimated size; 20 B permanent; 300 B released but not yet reusable"],
    );
    drop(token);
    assert_eq!(flagged(), [0, 20, 0]);
    assert_says(&snapshot().to_string(), &["gpu device 20 B ~320 B"]);
}

pub fn memory_pinned_in_place_counts_once() {
    let _host = Domain::new("mmap", Kind::Mapped).track(8 * MIB);
    Domain::in_place("registered", Kind::Pinned).alloc(1, 8 * MIB);
    let report = memledger::check_leaks();
    let pinned = report.kinds.iter().find(|usage| usage.kind == Kind::Pinned).unwrap();
    assert_eq!((pinned.current_bytes, hooked_total(&report)), (8 * MIB, 8 * MIB));
    assert!(!report.domain("registered").unwrap().counts_in_total);
    super::assert_classes_add_up(&report);
}

pub fn a_tracked_resource_is_freed_in_the_books_first() {
    struct Resource<'a>(&'a std::cell::Cell<Option<u64>>);
    impl Drop for Resource<'_> {
        fn drop(&mut self) {
            self.0.set(Some(levels(gpu()).0));
        }
    }
    let live_at_drop = Default::default();
    drop(Tracked::new(Resource(&live_at_drop), gpu().track(100)));
    assert_eq!(live_at_drop.get(), Some(0));
    let tracked = Tracked::new(Resource(&live_at_drop), gpu().track(100));
    Tracked::token(&tracked).resize(40);
    let (resource, _token) = Tracked::into_parts(tracked);
    drop(resource);
    assert_eq!(live_at_drop.get(), Some(40));
}

pub fn a_shared_token_counts_once() {
    let token = SharedToken::from(gpu().track(100));
    std::thread::scope(|scope| {
        for clone in vec![token.clone(); 8] {
            scope.spawn(move || drop(clone));
        }
    });
    assert_eq!(levels(gpu()), (100, 100));
    drop(token);
    let clones = vec![SharedToken::from(gpu().track(70)); 2];
    clones[0].release();
    assert_eq!(levels(gpu()), (0, 100));
    drop(clones);
    assert_eq!((figures(gpu()).frees, misuse(gpu())), (2, (0, 0)));
}
