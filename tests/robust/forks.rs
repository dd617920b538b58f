//! Children: forked, and spawned.

use crate::contention::under_the_loaders_lock;
use crate::load::{self, Load, assert_planted, churn, churn_on_a_device, plant, summaries};
use crate::support::{program, sites_in};
use memledger::Report;
use std::hint::black_box;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Barrier, Mutex};
use std::thread;
use std::time::Duration;

const CHILD_STATUS: i32 = 7;
/// A child that takes longer has hung. It is less than a second exit waits for a report.
const CHILD_SECONDS: u32 = 45;

/// Runs `work` in a child, which then calls `exit` if it `reports`. Returns its pid once it has ended.
fn in_a_child(reports: bool, work: impl FnOnce()) -> i32 {
    // SAFETY: the child only allocates, which glibc allows, and ends.
    let (pid, mut status) = (unsafe { libc::fork() }, 0);
    if pid == 0 {
        // SAFETY: this has no preconditions.
        unsafe { libc::alarm(CHILD_SECONDS) };
        work();
        // SAFETY: the child has one thread.
        unsafe { if reports { libc::exit(CHILD_STATUS) } else { libc::_exit(CHILD_STATUS) } }
    }
    // SAFETY: the pointer is valid for the call.
    assert_eq!(unsafe { libc::waitpid(pid, &mut status, 0) }, pid);
    assert_eq!(status, CHILD_STATUS << 8);
    pid
}

pub fn forks_under_load() {
    plant::<1193>();
    let counters = || _ = memledger::counters();
    let load = Load::start(&[churn, churn_on_a_device, counters, load::start_a_thread]);
    for round in 0..40 {
        let reports = round % 4 == 3;
        let pid = in_a_child(reports, || {
            churn();
            churn_on_a_device();
            load::plant_here::<777>();
        });
        if reports {
            println!("{pid}");
        }
    }
    assert!(!Path::new("report.json").exists(), "a child wrote its parent's file");
    load.stop();
}

pub fn native_a_forked_child_reports_only_its_own_leaks_to_its_own_file() {
    let run = program("forks_under_load").env("MEMLEDGER_OUT", "report.json,%p.json").run();
    let run = run.succeeded();
    assert_planted(&run.report(), 1193);
    assert_eq!((summaries(&run.stderr), run.stdout.lines().count()), (1, 10), "{}", run.stderr);
    for pid in run.stdout.lines() {
        let report = Report::load(run.folder.path().join(format!("{pid}.json"))).unwrap();
        assert_eq!(report.process.pid, pid.parse().ok());
        assert_planted(&report, 777);
        assert_eq!(report.notes.iter().any(|it| it.contains("other threads ran")), load::SCANS);
    }
}

/// Handlers that were registered before the tracker's run while it holds all of its locks.
#[used]
#[unsafe(link_section = ".init_array.00001")]
static REGISTER_EARLY: extern "C" fn() = {
    extern "C" fn replace_what_is_held() {
        if let Some(held) = HELD.try_lock().ok().as_deref_mut().and_then(Option::as_mut) {
            held.pop();
            held[0].push(1);
            black_box(vec![1u8; 99]);
        }
    }
    extern "C" fn register() {
        let handler = Some(replace_what_is_held as unsafe extern "C" fn());
        // SAFETY: the handler is a function.
        unsafe { libc::pthread_atfork(handler, handler, handler) };
    }
    register
};
static HELD: Mutex<Option<Vec<Vec<u8>>>> = Mutex::new(None);

#[inline(never)]
fn make_for_the_handlers() -> Vec<Vec<u8>> {
    vec![vec![0; 64]; 100]
}

pub fn forks_with_allocating_handlers() {
    *HELD.lock().unwrap() = Some(make_for_the_handlers());
    let load = Load::start(&[churn]);
    (0..20).for_each(|_| _ = in_a_child(false, churn));
    load.stop();
    assert_eq!(HELD.lock().unwrap().take().unwrap().len(), 60);
}

pub fn other_fork_handlers_may_allocate() {
    let report = program("forks_with_allocating_handlers").run().succeeded().report();
    let sites = sites_in(&report, "make_for_the_handlers");
    assert_eq!(sites.iter().map(|site| site.total_blocks).sum::<u64>(), 101);
    assert!(sites.iter().all(|site| site.current_blocks == 0), "{sites:?}");
    assert_eq!(report.leaks.leaked_bytes(), load::SCANS.then_some(0));
}

/// The forking thread's blocks stay in glibc's cache, so the handler never interrupts a lock of glibc's.
pub fn forks_in_a_signal_handler() {
    static IS_CHILD: AtomicBool = AtomicBool::new(false);
    static ENDED: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn fork_and_go_on(_: i32) {
        let mut status = 0;
        // SAFETY: these are async-signal-safe, and the pointer is valid for the call.
        unsafe {
            match libc::fork() {
                0 => return IS_CHILD.store(libc::alarm(CHILD_SECONDS) == 0, SeqCst),
                child => libc::waitpid(child, &mut status, 0),
            }
        };
        assert_eq!(status, CHILD_STATUS << 8);
        ENDED.fetch_add(1, SeqCst);
    }
    fn allocate() {
        black_box(Vec::<u8>::with_capacity(40));
        if IS_CHILD.load(SeqCst) {
            churn();
            // SAFETY: this has no preconditions.
            unsafe { libc::_exit(CHILD_STATUS) };
        }
    }
    static THREAD: AtomicU64 = AtomicU64::new(0);
    // SAFETY: the handler is a function, and `pthread_self` has no preconditions.
    let load = unsafe {
        libc::signal(libc::SIGUSR1, fork_and_go_on as *const () as usize);
        Load::start(&[churn, || (THREAD.store(libc::pthread_self(), SeqCst), allocate()).1])
    };
    for round in 0..100 {
        thread::sleep(Duration::from_micros(500));
        // SAFETY: the thread runs until the load is stopped.
        unsafe { libc::pthread_kill(THREAD.load(SeqCst), libc::SIGUSR1) };
        while ENDED.load(SeqCst) == round {
            thread::sleep(Duration::from_micros(100));
        }
    }
    load.stop();
}

pub fn native_a_child_of_a_signal_handler_goes_on() {
    let report = program("forks_in_a_signal_handler").run().succeeded().report();
    assert_eq!(report.leaks.leaked_bytes(), load::SCANS.then_some(0));
}

pub fn forks_under_the_loaders_lock() {
    let barrier = Barrier::new(2);
    thread::scope(|scope| {
        scope.spawn(|| under_the_loaders_lock(&|| (0..2).for_each(|_| _ = barrier.wait())));
        barrier.wait();
        println!("{}", in_a_child(true, plant::<777>));
        barrier.wait();
    });
}

pub fn native_a_child_ends_though_the_loaders_lock_is_lost() {
    let run = program("forks_under_the_loaders_lock").env("MEMLEDGER_OUT", "%p.json").run();
    let run = run.succeeded();
    let report = Report::load(run.folder.path().join(format!("{}.json", run.stdout.trim())));
    assert!(report.unwrap().domain("heap").unwrap().current_bytes >= 7770);
}

/// The report goes to a pipe, which holds the exiting thread up until the child has ended.
pub fn forks_during_the_exit_report() {
    // SAFETY: the path is a C string.
    assert_eq!(unsafe { libc::mkfifo(c"first.json".as_ptr(), 0o600) }, 0);
    // SAFETY: as above.
    assert_eq!(unsafe { libc::mkfifo(c"second.json".as_ptr(), 0o600) }, 0);
    thread::spawn(|| {
        std::fs::read("first.json").unwrap();
        let ended = std::panic::catch_unwind(|| in_a_child(true, churn)).is_ok();
        println!("{ended}");
        std::fs::read("second.json").unwrap();
    });
}

pub fn a_child_ends_though_its_parent_was_reporting() {
    let run =
        program("forks_during_the_exit_report").env("MEMLEDGER_OUT", "first.json,second.json");
    assert_eq!(run.run().succeeded().stdout, "true\n");
}

pub fn spawns_commands() {
    use std::os::unix::process::CommandExt;
    plant::<1193>();
    let load = Load::start(&[churn, churn_on_a_device]);
    for round in 0..40 {
        let (name, exists) = [("true", true), ("/nonexistent", false)][round % 2];
        let mut command = Command::new(name);
        if round % 4 < 2 {
            // SAFETY: the closure does nothing. It makes std fork, in place of `posix_spawn`.
            unsafe { command.pre_exec(|| Ok(())) };
        }
        assert_eq!(command.status().is_ok_and(|status| status.success()), exists);
    }
    assert!(!Path::new("report.json").exists(), "a child wrote its parent's file");
    load.stop();
}

pub fn a_spawned_command_leaves_the_parents_file_whole() {
    let run = program("spawns_commands").run().succeeded();
    assert_planted(&run.report(), 1193);
    assert_eq!(summaries(&run.stderr), 1, "{}", run.stderr);
}
