//! What the check cannot be sure of, and what follows from that for the summary and the gates.

use crate::support::{Program, Run, assert_says, program, program_under};
use crate::{MIB, forget_bytes};
use memledger::keep_forever;
use memledger::report::{LeakClass, LeakStatus};
use memledger::testing::assert_no_leaks;
use std::ffi::c_void;
use std::hint::black_box;
use std::ptr::{null, null_mut};
use std::sync::mpsc;
use std::thread;

fn gated(program: Program) -> Run {
    program.env("MEMLEDGER_EXIT_CODE", "23").run()
}

/// The status, and the bytes that are leaked and possibly lost.
fn verdict(run: &Run) -> (LeakStatus, u64, u64) {
    let leaks = run.report().leaks;
    (leaks.status, leaks.leaked_bytes().unwrap(), leaks.possibly_lost_bytes.unwrap_or(0))
}

/// Pairs of a score and an id are spread over all addresses of the heap's size, and one lands in the
/// block. With `POINTERS`, the same word lies among pointers.
pub fn has_a_word_deep_in_a_block() {
    #[inline(never)]
    fn make_index() -> usize {
        Vec::<u8>::with_capacity(64 << 20).leak().as_ptr().addr() + (32 << 20) + 0x12_3456
    }
    let work = || {
        let deep = black_box(make_index());
        let pair = |index: usize| {
            (index * 7919 % 0x6000) << 32 | index.wrapping_mul(0x9e37_79b9) & 0xffff_ffff
        };
        let pair = |index| pair(index) | 0x4000 << 32;
        let mut words = Vec::from_iter((0..200_000).map(pair));
        if std::env::var_os("POINTERS").is_some() {
            words.fill(keep_forever([0u8; 64]).as_ptr().addr());
        }
        words[1000] = deep;
        keep_forever(words);
    };
    thread::spawn(work).join().unwrap();
}

pub fn native_a_word_among_numbers_is_a_doubt_and_among_pointers_is_none() {
    let start = || program("has_a_word_deep_in_a_block");
    let run = gated(start());
    assert_eq!((verdict(&run), run.status.code()), ((LeakStatus::Complete, 0, 64 * MIB), Some(23)));
    assert_says(&run.stderr, &["Possibly leaked 64.0 MiB", "make_index", "may be numbers"]);
    assert!(!run.stderr.contains("no leaks"), "{}", run.stderr);
    let report = run.report();
    let group = report.leaks.groups.iter().find(|it| it.class == LeakClass::PossiblyLost).unwrap();
    assert!(group.reason.as_ref().unwrap().contains("numbers"));

    let held = gated(start().env("POINTERS", "")).succeeded();
    assert_eq!(verdict(&held), (LeakStatus::Complete, 0, 0));

    let known =
        start().file("known.supp", "leak:make_index").env("MEMLEDGER_SUPPRESSIONS", "known.supp");
    assert_eq!(gated(known).succeeded().report().leaks.suppressed_bytes, 64 * MIB);
}

pub fn only_a_check_that_the_user_turned_off_passes_the_gate() {
    let status = |name, variable, value| gated(program(name).env(variable, value)).status.code();
    assert_eq!(status("is_clean", "MEMLEDGER_LEAK_CHECK", "off"), Some(0));
    assert_eq!(status("is_clean", "MEMLEDGER_MODE", "counters"), Some(0));
    let run = gated(program("cannot_open_files").env("MEMLEDGER_OUT", ""));
    assert_eq!(run.status.code(), Some(23), "{}", run.stderr);
    assert_says(&run.stderr, &["cannot read /proc/self"]);
    assert!(!run.stderr.contains("no leaks"), "{}", run.stderr);
}

pub fn cannot_open_files() {
    let limit = libc::rlimit { rlim_cur: 3, rlim_max: 3 };
    // SAFETY: the pointer is valid for the call.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) }, 0);
}

pub fn no_leaks_says_whether_growth_was_looked_at() {
    let unseen = "growth was not looked at";
    assert_says(&program("is_clean").run().succeeded().stderr, &["no leaks", unseen]);
    let run = program("takes_even_steps").run().succeeded();
    assert!(run.stderr.contains("no leaks") && !run.stderr.contains(unseen), "{}", run.stderr);
}

pub fn takes_even_steps() {
    (0..100).for_each(|_| (black_box(vec![1u8; 5000]), memledger::step()).1);
}

pub fn leaks_beside_busy_threads() {
    thread::spawn(|| forget_bytes(5000)).join().unwrap();
    let (ready, wait) = mpsc::channel();
    for ready in vec![ready; 2] {
        thread::spawn(move || {
            let held = vec![1u8; 100_000];
            ready.send(()).unwrap();
            loop {
                black_box((&held, vec![0u8; 500]));
            }
        });
    }
    wait.iter().take(2).count();
}

/// There `/proc` lists the threads by their ids in the outer namespace.
pub fn native_threads_are_stopped_in_a_pid_namespace() {
    let run = program_under("unshare --pid --fork", "leaks_beside_busy_threads").run().succeeded();
    assert_eq!(verdict(&run), (LeakStatus::Complete, 5000, 0), "{}", run.stderr);
}

fn on_a_thread_of_c(work: extern "C" fn(*mut c_void) -> *mut c_void) {
    let mut id = Default::default();
    // SAFETY: the pointers are valid, and the thread is joined once.
    unsafe {
        assert_eq!(libc::pthread_create(&mut id, null(), work, null_mut()), 0);
        libc::pthread_join(id, null_mut());
    }
}

pub fn the_test_helper_counts_a_thread_that_c_started() {
    extern "C" fn leak(_: *mut c_void) -> *mut c_void {
        forget_bytes(333);
        null_mut()
    }
    extern "C" fn free(_: *mut c_void) -> *mut c_void {
        drop(black_box(vec![1u8; 333]));
        null_mut()
    }
    assert_no_leaks(|| on_a_thread_of_c(free));
    let panic = std::panic::catch_unwind(|| assert_no_leaks(|| on_a_thread_of_c(leak)));
    assert_says(&panic.unwrap_err().downcast::<String>().unwrap(), &["leaked 333 bytes"]);
}

pub fn the_test_helper_counts_a_pool_that_the_test_started_earlier() {
    let ((jobs, queue), (done, results)) = (mpsc::channel::<fn()>(), mpsc::channel());
    thread::spawn(move || {
        for job in queue {
            job();
            crate::support::scrub();
            done.send(()).unwrap();
        }
    });
    let run = |job: fn()| (jobs.send(job).unwrap(), results.recv().unwrap());
    run(|| forget_bytes(1000));
    assert_no_leaks(|| run(|| ()));
    let check = std::panic::AssertUnwindSafe(|| assert_no_leaks(|| run(|| forget_bytes(333))));
    let panic = std::panic::catch_unwind(check).unwrap_err();
    assert_says(&panic.downcast::<String>().unwrap(), &["leaked 333 bytes"]);
}

/// That breaks Rust's rules, but it works over `System`, and bindings do it.
pub fn has_c_free_its_blocks() {
    let work = || {
        let blocks =
            [24, 200, 5000, 1 << 20].repeat(20).into_iter().map(|size| vec![1u8; size].leak());
        for block in Vec::from_iter(blocks) {
            // SAFETY: the block is `malloc`'s.
            unsafe { libc::free(black_box(block).as_mut_ptr().cast()) };
        }
        forget_bytes(777);
    };
    thread::spawn(work).join().unwrap();
}

pub fn a_block_that_c_freed_unseen_is_no_leak() {
    let run = program("has_c_free_its_blocks").run().succeeded();
    assert_eq!(verdict(&run), (LeakStatus::Complete, 777, 0), "{}", run.stderr);
    assert!(run.report().domain("heap").unwrap().current_bytes < 5000, "{}", run.stderr);
}

/// Submits a long timeout whose user data is a block's only pointer. With `CLEAN`, none is submitted.
pub fn hands_a_block_to_a_ring() {
    const TIMEOUT: u8 = 11;
    const ENTRIES_OFFSET: i64 = 0x1000_0000;
    static HOUR: [i64; 2] = [3600, 0];
    // SAFETY: the offsets are the kernel's, and the layouts those of `linux/io_uring.h`.
    let work = || unsafe {
        let mut parameters = [0u32; 30];
        let ring = libc::syscall(libc::SYS_io_uring_setup, 4, &mut parameters) as i32;
        assert!(ring >= 0, "{}", std::io::Error::last_os_error());
        let map = |offset| libc::mmap(null_mut(), 4096, 3, libc::MAP_SHARED, ring, offset);
        let (queue, entry) = (map(0), map(ENTRIES_OFFSET).cast::<u64>());
        let block = Box::into_raw(black_box(Box::new([1u8; 2048])));
        if std::env::var_os("CLEAN").is_none() {
            let words = [TIMEOUT.into(), 0, HOUR.as_ptr() as u64, 1, block as u64];
            entry.cast::<[u64; 5]>().write_volatile(words);
            queue.byte_add(parameters[11] as usize).cast::<u32>().write_volatile(1);
            assert_eq!(libc::syscall(libc::SYS_io_uring_enter, ring, 1, 0, 0, 0usize, 0usize), 1);
        }
    };
    // The kernel cancels the requests of a thread that ends.
    black_box(work)();
    crate::support::scrub();
}

pub fn native_a_ring_holds_its_requests_data() {
    let start = || program("hands_a_block_to_a_ring");
    assert_eq!(verdict(&start().run().succeeded()), (LeakStatus::Complete, 0, 0));
    assert_eq!(
        verdict(&start().env("CLEAN", "").run().succeeded()),
        (LeakStatus::Complete, 2048, 0)
    );
}
