//! Interleavings that are rare by chance, forced here by an inner allocator that can pause.
#![cfg_attr(not(leak_scan), allow(unused))]

#[path = "../support/mod.rs"]
mod support;

use memledger::report::LeakStatus;
use memledger::testing::assert_no_leaks;
use memledger::{Domain, Kind};
use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

/// `System`, but a realloc to this size does not return until [`GO_ON`] is set.
struct Pausing;
const PAUSED_BYTES: usize = 8 * 12_345;
static IS_PAUSED: AtomicBool = AtomicBool::new(false);
static GO_ON: AtomicBool = AtomicBool::new(false);

fn wait_for(flag: &AtomicBool) {
    while !flag.load(SeqCst) {
        thread::sleep(Duration::from_millis(1));
    }
}

// SAFETY: every block is `System`'s.
unsafe impl GlobalAlloc for Pausing {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        let moved = unsafe { System.realloc(block, layout, size) };
        if size == PAUSED_BYTES {
            // While it grows a block in place, glibc marks the chunk after it as following free space.
            // SAFETY: that word is the next chunk's header, and no other thread uses this arena.
            let header =
                unsafe { moved.add(libc::malloc_usable_size(moved.cast())).cast::<usize>() };
            // SAFETY: as above.
            let toggle = || unsafe { header.write_volatile(header.read_volatile() ^ 1) };
            toggle();
            IS_PAUSED.store(true, SeqCst);
            wait_for(&GO_ON);
            toggle();
        }
        moved
    }
}

memledger::install!(inner = Pausing);

fn grow_a_list_of_boxes() {
    #[inline(never)]
    #[expect(clippy::vec_box)]
    fn fill() -> Vec<Box<[u8; 100]>> {
        (0..1000).map(|_| Box::new([1; 100])).collect()
    }
    let mut list = black_box(fill());
    support::scrub();
    list.reserve_exact(PAUSED_BYTES / 8 - list.len());
    black_box(list);
}

fn check_during(start: fn()) {
    let grower = thread::spawn(start);
    wait_for(&IS_PAUSED);
    let report = memledger::check_leaks();
    GO_ON.store(true, SeqCst);
    grower.join().unwrap();
    // What only the block in hand points to has no verdict, and the report says so.
    // A register may still reach one of the boxes.
    assert_eq!((report.leaks.status, report.leaks.suspect_bytes()), (LeakStatus::Partial, 0));
    assert!((99_000..=100_000).contains(&report.leaks.unjudged_bytes), "{report}");
}

fn a_block_in_realloc_keeps_what_it_points_to() {
    check_during(grow_a_list_of_boxes);
}

/// The thread gives its state back before the second round of its keys' destructors.
fn a_block_in_realloc_on_an_ending_thread_keeps_what_it_points_to() {
    static KEY: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn destroy(round: *mut libc::c_void) {
        if round.addr() == 1 {
            // SAFETY: the key exists.
            unsafe { libc::pthread_setspecific(KEY.load(SeqCst) as _, round.wrapping_add(1)) };
        } else {
            grow_a_list_of_boxes();
        }
    }
    check_during(|| {
        let mut key = 0;
        // SAFETY: the pointer is valid for the call, and the value is never read through.
        unsafe {
            libc::pthread_key_create(&mut key, Some(destroy));
            libc::pthread_setspecific(key, std::ptr::without_provenance(1));
        }
        KEY.store(key as usize, SeqCst);
    });
}

/// The middle thread has ended by the time its child first allocates, so the child takes its state.
fn a_thread_that_takes_over_its_parents_state_is_still_its_child() {
    extern "C" fn child(_: *mut libc::c_void) -> *mut libc::c_void {
        wait_for(&GO_ON);
        (0..8).for_each(|_| std::mem::forget(black_box(vec![1u8; 333])));
        std::ptr::null_mut()
    }
    let start_child = || {
        let mut id = 0;
        // SAFETY: the pointers are valid.
        unsafe { libc::pthread_create(&mut id, std::ptr::null(), child, std::ptr::null_mut()) };
        id
    };
    let work = || {
        let id = thread::spawn(start_child).join().unwrap();
        GO_ON.store(true, SeqCst);
        // SAFETY: the thread is joined once.
        unsafe { libc::pthread_join(id, std::ptr::null_mut()) };
    };
    let panic = std::panic::catch_unwind(|| assert_no_leaks(work)).unwrap_err();
    support::assert_says(&panic.downcast::<String>().unwrap(), &["leaked 2664 bytes"]);
}

static LIBRARY_LOCK: Mutex<()> = Mutex::new(());

/// A handler that was registered before the tracker's runs while that holds all of its locks.
#[used]
#[unsafe(link_section = ".init_array.00001")]
static REGISTER_EARLY: extern "C" fn() = {
    extern "C" fn wait_for_the_library() {
        GO_ON.store(true, SeqCst);
        drop(LIBRARY_LOCK.lock());
    }
    extern "C" fn register() {
        // SAFETY: the handler is a function.
        unsafe { libc::pthread_atfork(Some(wait_for_the_library), None, None) };
    }
    register
};

fn a_fork_handler_may_wait_for_a_thread_that_calls_a_hook() {
    let gpu = Domain::new("gpu", Kind::Device);
    let library = thread::spawn(move || {
        let _held = LIBRARY_LOCK.lock();
        IS_PAUSED.store(true, SeqCst);
        wait_for(&GO_ON);
        gpu.alloc(1, 4096);
    });
    wait_for(&IS_PAUSED);
    // SAFETY: the child ends at once. The alarm ends a deadlock.
    unsafe {
        libc::alarm(20);
        match libc::fork() {
            0 => libc::_exit(0),
            child => assert_eq!(libc::waitpid(child, &mut 0, 0), child),
        }
        libc::alarm(0);
    }
    library.join().unwrap();
    assert_eq!(memledger::counters().domain("gpu").unwrap().current_bytes, 4096);
}

#[cfg(not(leak_scan))]
support::main! {}

#[cfg(leak_scan)]
support::main! {
    isolated: [
        a_block_in_realloc_keeps_what_it_points_to,
        a_block_in_realloc_on_an_ending_thread_keeps_what_it_points_to,
        a_thread_that_takes_over_its_parents_state_is_still_its_child,
        a_fork_handler_may_wait_for_a_thread_that_calls_a_hook,
    ],
}
