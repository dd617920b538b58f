//! A check of a running program is made on a copy, and the program does not notice it.

use crate::forget_bytes;
use crate::support::{self, assert_says, program, program_under};
use memledger::Report;
use memledger::report::LeakStatus;
use std::hint::black_box;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

const IN_PLACE: &str = "the threads stopped for the whole scan";

fn lose(bytes: usize) {
    thread::spawn(move || forget_bytes(bytes)).join().unwrap();
}

#[track_caller]
fn assert_from_a_copy(report: &Report, leaked_bytes: u64) {
    let found = (report.leaks.status, report.leaks.suspect_bytes(), report.leaks.leaked_bytes());
    assert_eq!(found, (LeakStatus::Complete, leaked_bytes, Some(leaked_bytes)), "{report}");
    assert!(!report.notes.iter().any(|it| it.contains(IN_PLACE)), "{report}");
}

/// Starts a thread, and returns once that sleeps in the kernel.
fn asleep_in<T: Send + 'static>(
    wait: impl FnOnce() -> T + Send + 'static,
) -> thread::JoinHandle<T> {
    let id = std::sync::Arc::new(AtomicI32::new(0));
    let own = id.clone();
    // SAFETY: `gettid` has no preconditions.
    let thread = thread::spawn(move || {
        // SAFETY: the call has no preconditions.
        (own.store(unsafe { libc::syscall(libc::SYS_gettid) } as i32, SeqCst), wait()).1
    });
    support::started::eventually(|| {
        let status = std::fs::read_to_string(format!("/proc/self/task/{}/stat", id.load(SeqCst)));
        status.ok()?.contains(") S ").then_some(())
    });
    thread
}

pub fn native_the_program_sees_no_child() {
    static EVENTS: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn count() {
        EVENTS.fetch_add(1, SeqCst);
    }
    // SAFETY: the handler is async-signal-safe, and ignores its argument.
    unsafe {
        libc::signal(libc::SIGCHLD, count as *const () as usize);
        libc::pthread_atfork(Some(count), Some(count), Some(count));
    }
    lose(777);
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(SeqCst) {
                // SAFETY: no status is asked for.
                assert_eq!(unsafe { libc::waitpid(-1, null_mut(), libc::WNOHANG) }, -1);
                // A copy that kept this end open would make the read fail with `WouldBlock`.
                let (near, mut far) = UnixStream::pair().unwrap();
                far.set_nonblocking(true).unwrap();
                thread::sleep(Duration::from_micros(200));
                drop(near);
                assert_eq!(far.read(&mut [0]).unwrap(), 0);
            }
        });
        let reports = [(); 5].map(|()| memledger::check_leaks());
        is_done.store(true, SeqCst);
        reports.iter().for_each(|report| assert_from_a_copy(report, 777));
    });
    assert_eq!(EVENTS.load(SeqCst), 0);
    // SAFETY: no status is asked for.
    assert_eq!(unsafe { libc::waitpid(-1, null_mut(), libc::WNOHANG | libc::__WALL) }, -1);
}

/// Each thread has its block only in a register or on its stack. Checks go on until all have returned, so a wait
/// that began anew at each would never end.
pub fn waits_through_checks() {
    const MS: i32 = 1500;
    // SAFETY: the pointers are null where that is allowed, or valid for the call.
    let waits: [fn() -> i32; 4] = unsafe {
        [
            || libc::poll(null_mut(), 0, MS),
            || libc::epoll_wait(libc::epoll_create1(0), &mut std::mem::zeroed(), 1, MS),
            || libc::usleep(MS as u32 * 1000),
            || {
                libc::select(
                    0,
                    null_mut(),
                    null_mut(),
                    null_mut(),
                    &mut libc::timeval { tv_sec: 1, tv_usec: 500_000 },
                )
            },
        ]
    };
    lose(777);
    let timed = |wait: fn() -> i32| {
        let (block, start) = (black_box(Box::new(1u64)), Instant::now());
        let result = wait();
        (result, start.elapsed(), *black_box(block))
    };
    let threads = waits.map(|wait| asleep_in(move || timed(wait)));
    let (mut far, mut near) = std::io::pipe().unwrap();
    let reader = asleep_in(move || far.read(&mut [0]).unwrap());
    while !threads.iter().all(|thread| thread.is_finished()) {
        assert_from_a_copy(&memledger::check_leaks(), 777);
    }
    for (result, time, _) in threads.map(|thread| thread.join().unwrap()) {
        assert!(
            result == 0 && time >= Duration::from_millis(MS as u64 - 1),
            "{result} after {time:?}"
        );
    }
    near.write_all(&[1]).unwrap();
    assert_eq!(reader.join().unwrap(), 1);
}

/// The threads are often between two waits when they are looked at, and in the next when the signal comes.
pub fn polls_through_checks() {
    let is_done = AtomicBool::new(false);
    let poll = || {
        while !is_done.load(SeqCst) {
            let start = Instant::now();
            while start.elapsed() < Duration::from_micros(100) {}
            // SAFETY: there are no descriptors.
            assert_eq!(unsafe { libc::poll(null_mut(), 0, 1) | libc::usleep(50) }, 0);
        }
    };
    thread::scope(|scope| {
        (0..8).for_each(|_| drop(scope.spawn(poll)));
        let reports = [(); 30].map(|()| memledger::check_leaks());
        is_done.store(true, SeqCst);
        reports.iter().for_each(|report| assert_from_a_copy(report, 0));
    });
}

pub fn native_no_wait_fails_or_begins_anew() {
    program("waits_through_checks").run().succeeded();
    if cfg!(target_arch = "x86_64") {
        program("polls_through_checks").run().succeeded();
    }
}

/// Each signal is sent once the thread is seen in the stop's handler, where it waits on a futex.
pub fn native_a_signal_during_the_stop_ends_the_wait_that_it_would_have() {
    extern "C" fn ignore(_: i32) {}
    static ID: AtomicI32 = AtomicI32::new(0);
    // SAFETY: the handler does nothing, and the other calls have no preconditions.
    let waiter = asleep_in(|| unsafe {
        libc::signal(libc::SIGUSR1, ignore as *const () as usize);
        ID.store(libc::syscall(libc::SYS_gettid) as i32, SeqCst);
        libc::poll(null_mut(), 0, -1)
    });
    let (id, path) =
        (ID.load(SeqCst), format!("/proc/{}/task/{}/status", std::process::id(), ID.load(SeqCst)));
    let (process, path) = (std::process::id(), std::ffi::CString::new(path).unwrap());
    // SAFETY: the child makes only system calls.
    unsafe {
        if libc::fork() == 0 {
            libc::alarm(60);
            let mut text = [0u8; 4096];
            while !text.windows(12).any(|it| it == b"SigBlk:\tffff") {
                let file = libc::open(path.as_ptr(), libc::O_RDONLY);
                libc::read(file, text.as_mut_ptr().cast(), text.len());
                libc::close(file);
            }
            libc::syscall(libc::SYS_tgkill, process, id, libc::SIGUSR1);
            libc::_exit(0);
        }
        // SAFETY: no status is asked for.
        while libc::waitpid(-1, null_mut(), libc::WNOHANG) == 0 {
            drop(memledger::check_leaks());
        }
    }
    assert_eq!(waiter.join().unwrap(), -1);
}

/// It may not read its own threads' calls then.
pub fn waits_without_rights() {
    // SAFETY: this has no preconditions.
    assert_eq!(unsafe { libc::setuid(65534) }, 0);
    waits_through_checks();
}

pub fn native_no_wait_begins_anew_in_a_process_without_rights() {
    if cfg!(target_arch = "x86_64") {
        program("waits_without_rights").env("MEMLEDGER_OUT", "").run().succeeded();
    }
}

pub fn native_a_blocked_write_is_left_alone_and_the_verdict_says_so() {
    static DATA: [u8; 4 << 20] = [0; _];
    let (mut near, mut far) = UnixStream::pair().unwrap();
    let writer = asleep_in(move || near.write(&DATA).unwrap());
    lose(777);
    let leaks = memledger::check_leaks().leaks;
    assert_eq!((leaks.status, leaks.leaked_bytes()), (LeakStatus::Partial, Some(0)));
    assert!(leaks.possibly_lost_bytes >= Some(777));
    assert_says(&leaks.reason.unwrap(), &["a call that a stop would disturb"]);
    assert_eq!(std::io::copy(&mut far, &mut std::io::sink()).unwrap(), DATA.len() as u64);
    assert_eq!(writer.join().unwrap(), DATA.len());
    assert_from_a_copy(&memledger::check_leaks(), 777);
}

/// Puts the only pointer to a new block in a mapping.
fn hold_in_mapping(bytes: usize, sharing: i32, advice: i32) {
    // SAFETY: the mapping is new, and has room for a box.
    let hold = move || unsafe {
        let start = libc::mmap(null_mut(), bytes, 3, sharing | libc::MAP_ANONYMOUS, -1, 0);
        start.cast::<u8>().write_bytes(1, bytes);
        start.cast::<Box<[u8; 100]>>().write(Box::new([1; 100]));
        assert_eq!(libc::madvise(start, bytes, advice), 0);
    };
    thread::spawn(hold).join().unwrap();
}

pub fn native_memory_that_a_copy_lacks_still_holds_its_blocks() {
    lose(777);
    hold_in_mapping(4096, libc::MAP_SHARED, libc::MADV_NORMAL);
    hold_in_mapping(4096, libc::MAP_PRIVATE, libc::MADV_DONTFORK);
    hold_in_mapping(4096, libc::MAP_PRIVATE, libc::MADV_WIPEONFORK);
    // SAFETY: the event is valid for the call.
    let register = || unsafe {
        let mut event =
            libc::epoll_event { events: 1, u64: Box::into_raw(Box::new([1u8; 99])) as u64 };
        libc::epoll_ctl(
            libc::epoll_create1(0),
            libc::EPOLL_CTL_ADD,
            libc::eventfd(0, 0),
            &mut event,
        )
    };
    assert_eq!(thread::spawn(register).join().unwrap(), 0);
    assert_from_a_copy(&memledger::check_leaks(), 777);

    let in_place = |why| {
        let report = memledger::check_leaks();
        assert_eq!(
            (report.leaks.status, report.leaks.suspect_bytes()),
            (LeakStatus::Complete, 777)
        );
        assert_says(&report.to_string(), &[IN_PLACE, why]);
    };
    let block = memledger::keep_forever(vec![1u8; 1 << 20]);
    let page = block.as_ptr().addr().next_multiple_of(4096);
    // SAFETY: the page lies in the block, and the advice changes none of it.
    assert_eq!(unsafe { libc::madvise(page as _, 4096, libc::MADV_DONTFORK) }, 0);
    in_place("a part of the heap is withheld");
    hold_in_mapping(32 << 20, libc::MAP_SHARED, libc::MADV_NORMAL);
    in_place("much of the memory is shared");
}

/// The control group is a mock, in a mount namespace of the test's own.
pub fn is_near_its_limit() {
    // SAFETY: the names are C strings.
    let mounted = unsafe {
        libc::mount(c"none".as_ptr(), c"/sys/fs/cgroup".as_ptr(), c"tmpfs".as_ptr(), 0, null_mut())
    };
    assert_eq!(mounted, 0);
    std::fs::create_dir("/sys/fs/cgroup/memory").unwrap();
    let write = |names: [&str; 2], mib: u64| {
        for name in names {
            std::fs::write("/sys/fs/cgroup/new", (mib << 20).to_string()).unwrap();
            std::fs::rename("/sys/fs/cgroup/new", format!("/sys/fs/cgroup/{name}")).unwrap();
        }
    };
    let set_usage = |mib| write(["memory.current", "memory/memory.usage_in_bytes"], mib);
    write(["memory.max", "memory/memory.limit_in_bytes"], 1000);
    let assert_declined = |why| {
        let report = memledger::holders();
        assert_eq!((report.leaks.status, report.roots.len()), (LeakStatus::NotRun, 0));
        assert_says(&report.to_string(), &["declined", why]);
    };
    memledger::keep_forever(Vec::from_iter((0..300_000).map(Box::new)));
    set_usage(990);
    assert_declined("10.0 MiB is left");
    set_usage(500);
    assert_from_a_copy(&memledger::check_leaks(), 0);
    thread::scope(|scope| {
        scope.spawn(|| {
            let path = format!("/proc/self/task/{}/children", std::process::id());
            while std::fs::read(&path).unwrap().is_empty() {
                thread::yield_now();
            }
            set_usage(990);
        });
        assert_declined("the room ran out");
    });
}

pub fn native_a_scan_that_could_pass_the_memory_limit_is_declined() {
    program_under("unshare --mount", "is_near_its_limit").run().succeeded();
}
