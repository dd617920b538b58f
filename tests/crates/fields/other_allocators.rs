//! Fields under an allocator of the program's own, which has a lock, and over one that cannot list its blocks.

#![allow(dead_code, reason = "fields are there to hold memory, and are never read")]

#[path = "../../support/mod.rs"]
mod support;

use memledger::report::LeakStatus;
use memledger::{Report, Tracker};
use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hint::black_box;
use std::sync::{Arc, Mutex};
use support::{assert_says, program};

/// It can be entered again by its holder, as the tracker's own allocations need.
struct Locked(Mutex<()>, Tracker<mimalloc::MiMalloc>);

impl Locked {
    fn with<R>(&self, work: impl FnOnce() -> R) -> R {
        thread_local!(static IS_INSIDE: Cell<bool> = const { Cell::new(false) });
        if IS_INSIDE.replace(true) {
            return work();
        }
        let result = (self.0.lock(), work()).1;
        IS_INSIDE.set(false);
        result
    }
}

// SAFETY: each call is passed on as it is.
unsafe impl GlobalAlloc for Locked {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        self.with(|| unsafe { self.1.alloc(layout) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        self.with(|| unsafe { self.1.dealloc(block, layout) })
    }
}

#[global_allocator]
static ALLOCATOR: Locked = Locked(Mutex::new(()), Tracker::wrap(mimalloc::MiMalloc));

struct App {
    by_user: HashMap<u32, Vec<u8>>,
    ordered: BTreeMap<u64, Box<[u8; 100]>>,
    queue: VecDeque<String>,
    shared: Vec<Arc<dyn Send + Sync>>,
}

static APP: Mutex<Option<Box<App>>> = Mutex::new(None);

fn fill() {
    let app = App {
        by_user: (0..1000).map(|user| (user, vec![1; 2000])).collect(),
        ordered: (0..5000).map(|key| (key, Box::new([1; 100]))).collect(),
        queue: (0..64).map(|_| "x".repeat(1000)).collect(),
        shared: (0..100).map(|_| Arc::new([1u64; 50]) as _).collect(),
    };
    *black_box(&APP).lock().unwrap() = Some(Box::new(app));
}

fn asks() {
    std::thread::spawn(fill).join().unwrap();
    memledger::holders().save("asked.json").unwrap();
}

fn retained(report: &Report) -> [u64; 4] {
    ["by_user", "ordered", "queue", "shared"].map(|name| {
        let field = report.fields.iter().find(|it| it.path.ends_with(&format!("APP.{name}")));
        field.unwrap_or_else(|| panic!("no {name}: {report}")).retained_bytes
    })
}

/// `full` mode has a record of each block, and so is the independent count.
fn sampled_mode_finds_the_same_fields_by_their_types_and_gives_no_verdict() {
    let [full, sampled] = ["full", "sampled"].map(|mode| {
        let run = program("asks").env("MEMLEDGER_MODE", mode).run().succeeded();
        Report::load(run.folder.path().join("asked.json")).unwrap()
    });
    assert_eq!(retained(&sampled), retained(&full));
    assert_eq!(retained(&sampled)[2..], [64 * (24 + 1000), 100 * (16 + 16 + 400)]);
    assert_eq!((sampled.leaks.status, sampled.leaks.leaked_bytes()), (LeakStatus::NotRun, None));
    assert_says(&sampled.to_string(), &["there is no verdict", "APP.by_user"]);
}

/// The other thread nearly always has the lock when it is stopped.
fn asks_beside_a_busy_thread() {
    fill();
    std::thread::spawn(|| {
        loop {
            drop(black_box(vec![1u8; 100]));
        }
    });
    (0..3).for_each(|_| assert_eq!(retained(&memledger::holders())[2], 64 * 1024));
}

fn a_lock_around_the_tracker_stalls_no_scan() {
    let run = program("asks_beside_a_busy_thread").env("MEMLEDGER_HOLDERS", "on").run().succeeded();
    assert_eq!(retained(&run.report())[2], 64 * 1024);
}

support::main! {
    programs: [asks, asks_beside_a_busy_thread],
    tests: [
        sampled_mode_finds_the_same_fields_by_their_types_and_gives_no_verdict,
        a_lock_around_the_tracker_stalls_no_scan,
    ],
}
