//! Expected bytes are by arithmetic: an `Arc<[u8; N]>` takes N + 16.

use crate::MIB;
use crate::support::started::eventually;
use crate::support::{assert_says, program};
use memledger::report::{LeakStatus, Root, RootKind};
use memledger::{Domain, Kind, Report, Token};
use std::cell::RefCell;
use std::collections::HashMap;
use std::hint::black_box;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Barrier, Mutex};
use std::time::Duration;

static CACHE: Mutex<Vec<u8>> = Mutex::new(Vec::new());
static AUDIT: Mutex<Vec<Arc<[u8; 984]>>> = Mutex::new(Vec::new());
static RECENT: Mutex<Vec<Arc<[u8; 984]>>> = Mutex::new(Vec::new());
thread_local!(static SCRATCH: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });

#[track_caller]
fn root<'a>(report: &'a Report, name: &str) -> &'a Root {
    let found = report.roots.iter().find(|root| root.name.contains(name));
    found.unwrap_or_else(|| panic!("no root is called {name}: {:#?}\n{report}", report.roots))
}

/// On a thread of its own, so that no copy of a pointer stays on this one's stack.
fn elsewhere(work: impl FnOnce() + Send) {
    std::thread::scope(|scope| scope.spawn(work).join().unwrap());
    crate::support::scrub();
}

#[inline(never)]
fn waits_with_a_batch(turns: &Barrier) {
    let mut batch = (vec![1u8; 300_000], Domain::new("gpu", Kind::Device).track(4_000_000));
    SCRATCH.set(vec![2; 50_000]);
    black_box(&mut batch);
    turns.wait();
    turns.wait();
    black_box(&mut batch);
}

pub fn each_kind_of_root_keeps_its_own_bytes() {
    // SAFETY: the block has room for a pointer.
    elsewhere(|| unsafe {
        *CACHE.lock().unwrap() = vec![3; 700_000];
        let block = black_box(libc::malloc(64)).cast::<*mut u8>();
        block.add(4).write_volatile(vec![4u8; 9_000_000].leak().as_mut_ptr());
    });
    SCRATCH.set(vec![2; 10_000]);
    let turns = Barrier::new(2);
    let report = std::thread::scope(|scope| {
        let worker = std::thread::Builder::new().name("loader".into());
        worker.spawn_scoped(scope, || waits_with_a_batch(&turns)).unwrap();
        turns.wait();
        (memledger::holders(), turns.wait()).0
    });
    let facts = |name| (root(&report, name).kind, root(&report, name).retained_bytes);
    assert_eq!(facts("holders::roots::CACHE"), (RootKind::Static, 700_000));
    assert_eq!(facts("SCRATCH"), (RootKind::ThreadLocal, 60_000));
    assert_eq!(root(&report, "SCRATCH").name, "holders::roots::SCRATCH");
    assert_eq!(facts("waits_with_a_batch"), (RootKind::Stack, 4_300_000));
    assert_eq!(root(&report, "waits_with_a_batch").thread.as_deref(), Some("loader"));
    assert_eq!(
        (report.roots[0].kind, report.roots[0].retained_bytes / 1000),
        (RootKind::Foreign, 9000)
    );
    let all = report
        .roots
        .iter()
        .map(|it| it.retained_bytes)
        .chain(report.shared.iter().map(|it| it.retained_bytes));
    assert_eq!(Some(all.sum()), report.leaks.reachable_bytes);
    assert!(memledger::check_leaks().roots.is_empty());
}

pub fn shared_memory_is_no_single_roots() {
    elsewhere(|| {
        let all: Vec<_> = (0..1000).map(|_| Arc::new([0; 984])).collect();
        *RECENT.lock().unwrap() = all[900..].to_vec();
        *AUDIT.lock().unwrap() = all;
    });
    let before = memledger::holders();
    assert_eq!(root(&before, "AUDIT").retained_bytes, 900 * 1000 + 1000 * 8);
    assert_eq!(root(&before, "RECENT").retained_bytes, 100 * 8);
    let shared = &before.shared[0];
    let mut names: Vec<_> =
        shared.roots.iter().map(|&it| &before.roots[it as usize].name).collect();
    names.sort();
    assert_eq!(names, ["holders::roots::AUDIT", "holders::roots::RECENT"]);
    assert_eq!((shared.retained_bytes, shared.has_more_roots), (100 * 1000, false));
    let chain = [
        "static holders::roots::AUDIT through Vec<Arc<[u8; 984]>> made by",
        "through 900 Arc<[u8; 984]>",
    ];
    assert_says(&before.to_string(), &chain);

    #[cfg(feature = "formats")]
    {
        let mut folded = Vec::new();
        before.write(memledger::Format::HoldersFolded, &mut folded).unwrap();
        let lines = str::from_utf8(&folded)
            .unwrap()
            .lines()
            .filter(|it| it.starts_with("static holders::roots::AUDIT;"));
        assert_eq!(
            lines.map(|it| it.rsplit(' ').next().unwrap()).collect::<Vec<_>>(),
            ["8000", "900000"]
        );
    }

    elsewhere(|| *RECENT.lock().unwrap() = Vec::new());
    let diff = memledger::holders().diff(&before);
    assert_eq!(
        (&*diff.roots[0].name, diff.roots[0].retained_bytes),
        ("holders::roots::AUDIT", 100_000)
    );
    assert_says(&diff.to_string(), &["+97.7 KiB static holders::roots::AUDIT", "shared with"]);
}

pub fn a_frame_borrows_unless_the_count_has_room_for_it() {
    elsewhere(|| *AUDIT.lock().unwrap() = vec![Arc::new([0; 984]), Arc::new([0; 984])]);
    let audit = AUDIT.lock().unwrap();
    // SAFETY: the copy is never dropped.
    let mut stale = std::mem::ManuallyDrop::new(unsafe { std::ptr::read(&audit[0]) });
    let mut locals = (audit.as_ptr(), audit[1].clone());
    black_box((&mut stale, &mut locals));
    let report = memledger::holders();
    black_box((&mut stale, &mut locals));
    assert_eq!(root(&report, "AUDIT").retained_bytes, 16 + 1000);
    assert_eq!(report.shared[0].retained_bytes, 1000);
}

pub fn a_removed_entry_holds_nothing() {
    static LIVE: Mutex<Option<HashMap<u64, Arc<[u8; 984]>>>> = Mutex::new(None);
    elsewhere(|| {
        let all: Vec<_> = (0..100).map(|_| Arc::new([0; 984])).collect();
        let mut live: HashMap<_, _> = (0..).zip(all.iter().cloned()).collect();
        live.retain(|&id, _| id < 10);
        (*LIVE.lock().unwrap(), *AUDIT.lock().unwrap()) = (Some(live), all);
    });
    assert_eq!(root(&memledger::holders(), "AUDIT").retained_bytes, 90 * 1000 + 100 * 8);
}

pub fn a_long_list_folds_into_one_row() {
    struct Link(#[expect(dead_code)] Option<Box<Link>>);
    static LIST: Mutex<Option<Box<Link>>> = Mutex::new(None);
    elsewhere(|| {
        *LIST.lock().unwrap() = (0..200_000).fold(None, |next, _| Some(Box::new(Link(next))))
    });
    let report = memledger::holders();
    let rows: Vec<_> =
        root(&report, "LIST").holds.iter().map(|it| (it.blocks, it.retained_bytes)).collect();
    assert_eq!(rows, [(200_000, 1_600_000)]);
}

pub struct Tensor {
    _storage: Token,
    _input: Option<Rc<Tensor>>,
}

#[inline(never)]
pub fn forward(gpu: Domain) -> Rc<Tensor> {
    let activations =
        Rc::new(Tensor { _storage: gpu.block(8 * MIB).label("activations").track(), _input: None });
    Rc::new(Tensor { _storage: gpu.track(4), _input: Some(activations) })
}

#[inline(never)]
pub fn log_loss(losses: &mut Vec<Rc<Tensor>>, loss: Rc<Tensor>) {
    losses.push(loss);
}

#[inline(never)]
pub fn trains() {
    let (mut losses, gpu) = (Vec::new(), Domain::new("gpu", Kind::Device));
    for _ in 0..40 {
        log_loss(black_box(&mut losses), forward(gpu));
        memledger::step();
    }
}

pub fn a_local_is_named_as_it_stood_near_the_peak() {
    let run = program("trains").env("MEMLEDGER_HOLDERS", "on").run().succeeded();
    let report = run.report();
    assert!((240 * MIB..321 * MIB).contains(&root(&report, "trains").retained_bytes), "{report}");
    assert_eq!(report.leaks.leaked_bytes(), Some(0));
    assert!(run.stderr.lines().nth(2).unwrap().starts_with("Growing:"), "{}", run.stderr);
    let holder = "held by locals of holders::roots::trains, through Vec<Rc<Tensor>> made by holders::roots::log_loss";
    assert_says(
        &run.stderr,
        &[holder, "[gpu, \"activations\", up to 320.0 MiB]", "but memory grows"],
    );
    let without = program("trains").run().succeeded();
    assert!(without.report().roots.is_empty());
    assert_says(&without.stderr, &["with MEMLEDGER_HOLDERS=on"]);
}

pub fn counters_give_no_holders_and_say_so() {
    let run = program("trains")
        .envs(&[("MEMLEDGER_HOLDERS", "on"), ("MEMLEDGER_MODE", "counters")])
        .run();
    assert_says(
        &run.succeeded().stderr,
        &["there are no holders: the leak check needs full or sampled mode"],
    );
}

#[inline(never)]
pub fn peaks_without_steps() {
    let mut rows: Vec<_> = (0..100).map(|_| vec![1u8; 100_000]).collect();
    black_box(&mut rows);
    eventually(|| memledger::snapshot().roots_moment.filter(|it| it.live_bytes > 7_500_000));
    black_box(&mut rows);
}

pub fn a_program_without_steps_is_watched_for_its_peak() {
    let report =
        program("peaks_without_steps").env("MEMLEDGER_HOLDERS", "on").run().succeeded().report();
    assert!(root(&report, "peaks_without_steps").retained_bytes > 7_000_000, "{report}");
}

#[inline(never)]
fn takes_snapshots(has_begun: &Barrier, is_done: &AtomicBool) {
    let mut rows = vec![1u8; 1_000_000];
    black_box(&mut rows);
    drop(memledger::snapshot());
    has_begun.wait();
    while !is_done.load(Relaxed) {
        drop(memledger::snapshot());
    }
    black_box(&mut rows);
}

pub fn asks_beside_snapshots() {
    let (has_begun, is_done) = (Barrier::new(2), AtomicBool::new(false));
    let reports = std::thread::scope(|scope| {
        scope.spawn(|| takes_snapshots(&has_begun, &is_done));
        has_begun.wait();
        let reports = Vec::from_iter((0..20).map(|_| memledger::holders()));
        is_done.store(true, Relaxed);
        reports
    });
    for report in reports {
        assert!(root(&report, "takes_snapshots").retained_bytes >= 1_000_000, "{report}");
    }
}

/// The thread is mostly stopped on a stack of the tracker's, or on a second one above that.
pub fn a_local_keeps_its_name_while_its_thread_takes_a_snapshot() {
    program("asks_beside_snapshots").run().succeeded();
}

pub fn waits_with_a_cache() {
    elsewhere(|| *CACHE.lock().unwrap() = vec![3; 700_000]);
    println!("ready");
    std::thread::sleep(Duration::from_secs(170));
}

pub fn a_dump_has_holders_and_a_verdict_unless_the_check_is_off() {
    for (setting, status) in [("on", LeakStatus::Complete), ("off", LeakStatus::NotRun)] {
        let program = program("waits_with_a_cache").env("MEMLEDGER_DUMP_SIGNAL", "USR1");
        let mut started = program.env("MEMLEDGER_LEAK_CHECK", setting).start();
        started.signal(libc::SIGUSR1);
        let report = eventually(|| started.report());
        assert_eq!((report.leaks.status, report.roots.is_empty()), (status, setting == "off"));
        assert!(setting == "off" || root(&report, "CACHE").retained_bytes == 700_000);
        assert_eq!(report.process.allocator_reserved_bytes.is_some(), cfg!(glibc));
        assert!(!report.process.resident.is_empty());
    }
}

#[inline(never)]
pub fn serves_until_killed() {
    let mut sessions = vec![1u8; 5_000_000];
    black_box(&mut sessions);
    println!("ready");
    std::thread::sleep(Duration::from_secs(170));
    black_box(&mut sessions);
}

#[cfg_attr(not(glibc), expect(dead_code, reason = "musl's signal frames have no unwind rules"))]
pub fn a_local_keeps_its_name_under_a_signal_handler() {
    let settings = &[("MEMLEDGER_HOLDERS", "on"), ("MEMLEDGER_REPORT_ON_KILL", "on")];
    let mut started = program("serves_until_killed").envs(settings).start();
    started.signal(libc::SIGTERM);
    assert_eq!(root(&started.wait().report(), "serves_until_killed").retained_bytes, 5_000_000);
}
