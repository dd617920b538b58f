//! The programs under test. Each prints a line once it is ready for signals.

use memledger::{Domain, Kind};
use std::ffi::c_int;
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

pub const HELD_BYTES: u64 = 3 << 20;

fn nap() {
    std::thread::sleep(Duration::from_millis(2));
}

/// The test tells a program to go on by making this file.
fn await_go() {
    while !std::path::Path::new("go").exists() {
        nap();
    }
}

#[inline(never)]
fn lose_blocks() {
    (0..100).for_each(|_| std::mem::forget(black_box(vec![0u8; 1000])));
}

pub fn serves() {
    let gpu = Domain::new("gpu", Kind::Device);
    gpu.alloc(1, 500);
    let held = black_box(vec![1u8; HELD_BYTES as usize]);
    lose_blocks();
    println!("ready");
    while !std::path::Path::new("go").exists() {
        memledger::step();
        nap();
    }
    gpu.free(1);
    drop(held);
}

/// Is nearly always inside the allocator, on every thread.
pub fn churns() {
    let churn = || {
        for size in (1..5000).cycle() {
            drop(black_box(vec![0u8; size]));
        }
    };
    std::thread::spawn(churn);
    println!("ready");
    churn();
}

/// Makes the same blocks however long it runs.
pub fn works_alone() {
    let _scope = memledger::scope("work");
    let held = black_box(vec![1u8; HELD_BYTES as usize]);
    let passing = black_box(vec![1u8; 1000]);
    println!("ready");
    await_go();
    drop((held, passing));
}

/// Takes an interrupted `poll` as a reason to end with a status of its own.
pub fn quits_when_interrupted() {
    println!("ready");
    // SAFETY: there are no descriptors to read.
    unsafe { libc::poll(std::ptr::null_mut(), 0, -1) };
    std::process::exit(3);
}

pub fn handles_term() {
    static TOLD: AtomicBool = AtomicBool::new(false);
    extern "C" fn handler(_: c_int) {
        TOLD.store(true, SeqCst);
    }
    // SAFETY: the handler only stores to an atomic.
    unsafe { libc::signal(libc::SIGTERM, handler as *const () as libc::sighandler_t) };
    println!("ready");
    while !TOLD.load(SeqCst) {
        nap();
    }
    shut_down_slowly();
}

/// Long enough for a kill that was only put off to strike.
fn shut_down_slowly() {
    std::thread::sleep(Duration::from_millis(500));
    println!("shut down");
}

pub fn handles_term_with_tokio() {
    use tokio::signal::unix::{SignalKind, signal};
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
    runtime.block_on(async {
        let mut term = signal(SignalKind::terminate()).unwrap();
        println!("ready");
        term.recv().await;
    });
    shut_down_slowly();
}

pub fn waits_for_term() {
    // SAFETY: all zeros is the empty set, and the pointers are valid.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigaddset(&mut set, libc::SIGTERM);
        libc::pthread_sigmask(libc::SIG_BLOCK, &set, std::ptr::null_mut());
        println!("ready");
        await_go();
        libc::sigwait(&set, &mut 0);
    }
    shut_down_slowly();
}

pub fn ignores_term() {
    // SAFETY: ignoring a signal has no preconditions.
    unsafe { libc::signal(libc::SIGTERM, libc::SIG_IGN) };
    println!("ready");
    await_go();
    shut_down_slowly();
}

/// Forks while reports are being written. Each child gets a signal, or none, and then exits.
pub fn forks() {
    for signal in [0, libc::SIGUSR1, libc::SIGTERM].into_iter().cycle().take(9) {
        // SAFETY: the child only allocates, raises a signal and exits.
        let child = unsafe { libc::fork() };
        if child == 0 {
            drop(black_box(vec![0u8; 100]));
            // SAFETY: this has no preconditions.
            unsafe { libc::raise(signal) };
            std::process::exit(0);
        }
        let mut status = 0;
        // SAFETY: the pointer is valid.
        assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child);
        assert_eq!(status, if signal == libc::SIGTERM { signal } else { 0 });
        if let Ok(report) = memledger::Report::load("report.json") {
            assert_eq!((report.process.pid, report.label), (Some(std::process::id()), None));
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// Prints how many threads there are once the report at exit has been made.
#[cfg(glibc)]
pub fn counts_threads_last() {
    static IS_WANTED: AtomicBool = AtomicBool::new(false);
    unsafe extern "C" {
        safe fn on_exit(handler: extern "C" fn(c_int, usize), argument: usize) -> c_int;
    }
    extern "C" fn count(_: c_int, _: usize) {
        assert!(std::path::Path::new("report.json").exists());
        println!("{}", std::fs::read_dir("/proc/self/task").unwrap().count());
    }
    // The report is a destructor too, and glibc runs a handler that one adds after them all.
    extern "C" fn add_handler() {
        if IS_WANTED.load(SeqCst) {
            on_exit(count, 0);
        }
    }
    #[used]
    #[unsafe(link_section = ".fini_array")]
    static DESTRUCTOR: extern "C" fn() = add_handler;
    IS_WANTED.store(true, SeqCst);
    lose_blocks();
}
