//! Signal handlers that interrupt the tracker.

use crate::recording::{self, assert_records_agree};
use crate::support::{assert_says, program};
use memledger::{Domain, Kind, Token};
use std::ffi::c_int;
use std::hint::black_box;
use std::os::unix::thread::JoinHandleExt;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Barrier, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

const SIGNALS: usize = 600;

static STOP: AtomicBool = AtomicBool::new(false);
static HANDLED: AtomicUsize = AtomicUsize::new(0);
/// Blocks and tokens that were made outside any handler, for the handlers to free.
static STOCK: Mutex<Vec<(Vec<u8>, Token)>> = Mutex::new(Vec::new());

/// Starts threads that spend nearly all their time in the tracker.
fn start_victims(handler: extern "C" fn(c_int)) -> [JoinHandle<()>; 3] {
    static STARTED: Barrier = Barrier::new(4);
    // SAFETY: the handler stays out of the one part that it cannot re-enter, the system allocator.
    unsafe { libc::signal(libc::SIGUSR1, handler as libc::sighandler_t) };
    let works: [fn(); 3] = [
        || _ = black_box(vec![vec![1u8; 40]; 30]),
        || _ = black_box((vec![1u8; 40], Domain::new("device", Kind::Device).track(8))),
        || _ = black_box((vec![1u8; 40], memledger::counters())),
    ];
    let victims = works.map(|work| {
        thread::spawn(move || {
            work();
            STARTED.wait();
            while !STOP.load(Relaxed) {
                work();
            }
        })
    });
    STARTED.wait();
    victims
}

fn interrupt(victim: &JoinHandle<()>) {
    // SAFETY: the thread has not been joined.
    unsafe { libc::pthread_kill(victim.as_pthread_t() as libc::pthread_t, libc::SIGUSR1) };
    thread::sleep(Duration::from_micros(20));
}

extern "C" fn allocate_and_free(_: c_int) {
    if recording::is_at_work() || STOP.load(Relaxed) {
        return;
    }
    HANDLED.fetch_add(1, Relaxed);
    if let Some((mut block, _token)) = STOCK.try_lock().ok().and_then(|mut stock| stock.pop()) {
        block.reserve(HANDLED.load(Relaxed) % 2 * 100);
    }
    let _scope = memledger::scope("handler");
    black_box((vec![1u8; 40], memledger::counters()));
    // Other threads now get the freed addresses, while this one is still inside the tracker.
    thread::sleep(Duration::from_micros(20));
}

pub fn is_interrupted() {
    let device = Domain::new("device", Kind::Device);
    STOCK.lock().unwrap().extend((0..SIGNALS).map(|_| (vec![1u8; 40], device.track(5))));
    let victims = start_victims(allocate_and_free);
    victims.iter().cycle().take_while(|_| HANDLED.load(Relaxed) < SIGNALS).for_each(interrupt);
    STOP.store(true, Relaxed);
    victims.into_iter().for_each(|victim| victim.join().unwrap());
    STOCK.lock().unwrap().clear();
    assert_eq!(device.usage().unwrap().current_bytes, 0);
    assert_records_agree();
}

pub fn a_signal_handler_may_allocate_and_free() {
    for mode in ["full", "sampled", "counters"] {
        let program = program("is_interrupted").env("MEMLEDGER_SAMPLE_PERIOD", "100");
        let report = program.env("MEMLEDGER_MODE", mode).run().succeeded().report();
        assert_eq!(report.leaks.is_clean(), cfg!(leak_scan) && mode == "full", "{report}");
        assert_eq!(report.leaks.suspect_bytes(), 0, "{report}");
    }
}

pub fn exits_from_a_handler() {
    extern "C" fn exit(_: c_int) {
        if !recording::is_at_work() {
            std::process::exit(7);
        }
    }
    let victims = start_victims(exit);
    let victim: usize = std::env::var("VICTIM").unwrap().parse().unwrap();
    loop {
        interrupt(&victims[victim]);
        thread::sleep(Duration::from_millis(5));
    }
}

/// The interrupted work may hold a lock for ever. Then there is a line in place of the report. The
/// first victim only allocates, and seldom holds one.
pub fn a_signal_handler_may_exit() {
    let mut reports = [0; 3];
    for victim in (0..3).cycle().take(15) {
        let run = program("exits_from_a_handler").env("VICTIM", victim.to_string()).run();
        assert_eq!(run.status.code(), Some(7), "{}", run.stderr);
        if run.stderr.contains("no report") {
            assert_says(&run.stderr, &["interrupted the tracker"]);
        } else {
            let report = run.report();
            assert!(report.process.at_exit && report.leaks.suspect_bytes() == 0, "{report}");
            reports[victim] += 1;
        }
    }
    assert!(reports[0] >= 4, "{reports:?}");
}
