//! Allocating and exiting on unusual stacks, and at unusual times in a thread's life.

use crate::load::{assert_planted, plant};
use crate::support::{program, sites_in};
use std::hint::black_box;
use std::sync::Mutex;
use std::thread::{self, Builder};

pub fn exits_on_a_small_stack() {
    plant::<1193>();
    // 16 KiB is the least that glibc allows.
    let small = || Builder::new().stack_size(16 << 10);
    // The largest block so far takes the slow path, and here from a place that has no rule yet.
    let strings = || (0..2000).map(|number| number.to_string()).collect::<Vec<_>>().len();
    assert_eq!(small().spawn(strings).unwrap().join().unwrap(), 2000);
    let work = || {
        crate::load::churn();
        crate::load::churn_on_a_device();
        memledger::snapshot().sites.len().min(memledger::check_leaks().sites.len())
    };
    assert!(small().spawn(work).unwrap().join().unwrap() > 0);
    small().spawn(|| std::process::exit(0)).unwrap().join().unwrap();
}

pub fn small_stacks_are_enough() {
    assert_planted(&program("exits_on_a_small_stack").run().succeeded().report(), 1193);
}

/// The fiber's stack is itself a heap block, full of rubbish.
pub fn exits_on_a_switched_stack() {
    // SAFETY: all zeros is a valid context to fill in.
    static mut CONTEXTS: [libc::ucontext_t; 2] = unsafe { std::mem::zeroed() };
    fn context(index: usize) -> *mut libc::ucontext_t {
        (&raw mut CONTEXTS).cast::<libc::ucontext_t>().wrapping_add(index)
    }
    extern "C" fn on_the_fiber() {
        let kept = [(); 100].map(|()| {
            // SAFETY: the other context was saved by the switch that came here.
            unsafe { libc::swapcontext(context(1), context(0)) };
            vec![1u8; 2100]
        });
        if black_box(true) {
            std::process::exit(0);
        }
        black_box(kept);
    }
    plant::<1193>();
    let mut stack = vec![0xaau8; 256 << 10];
    // SAFETY: the context is initialised before it is changed, and its stack is never freed.
    unsafe {
        libc::getcontext(context(1));
        (*context(1)).uc_stack.ss_sp = stack.as_mut_ptr().cast();
        (*context(1)).uc_stack.ss_size = stack.len();
        libc::makecontext(context(1), on_the_fiber, 0);
    }
    loop {
        let held_by_main = vec![1u8; 50];
        // SAFETY: the fiber's context is ready, or was saved by its last switch.
        unsafe { libc::swapcontext(context(0), context(1)) };
        black_box((held_by_main, &stack));
    }
}

pub fn switched_stacks_are_walked_and_scanned() {
    let report = program("exits_on_a_switched_stack").run().succeeded().report();
    assert_planted(&report, 1193);
    let bytes = sites_in(&report, "on_the_fiber").into_iter().map(|site| site.current_bytes);
    assert_eq!(bytes.sum::<u64>(), 210_000);
}

#[inline(never)]
fn allocate_while_ending() {
    black_box(vec![1u8; 5000]);
}

/// Rust's destructors start further ones. C's run after the tracker has seen the thread end.
pub fn allocates_in_destructors() {
    struct Noisy(fn());
    impl Drop for Noisy {
        fn drop(&mut self) {
            allocate_while_ending();
            self.0();
        }
    }
    thread_local! {
        static FIRST: Noisy = const { Noisy(|| SECOND.with(|_| {})) };
        static SECOND: Noisy = const { Noisy(|| {}) };
    }
    unsafe extern "C" fn destructor(_: *mut libc::c_void) {
        allocate_while_ending();
    }
    let mut key = 0;
    // SAFETY: the pointer is valid for the call.
    assert_eq!(unsafe { libc::pthread_key_create(&mut key, Some(destructor)) }, 0);
    for _ in 0..8 {
        let work = move || {
            FIRST.with(|_| {});
            // SAFETY: the key exists, and its value is never read.
            unsafe { libc::pthread_setspecific(key, std::ptr::dangling()) };
        };
        thread::spawn(work).join().unwrap();
    }
    FIRST.with(|_| {});
}

pub fn thread_local_destructors_are_counted() {
    let report = program("allocates_in_destructors").run().succeeded().report();
    let sites = sites_in(&report, "allocate_while_ending");
    assert_eq!(sites.iter().map(|site| site.total_blocks).sum::<u64>(), 8 * 3 + 2);
    assert!(sites.iter().all(|site| site.current_bytes == 0));
}

static EARLY: Mutex<[Vec<u8>; 2]> = Mutex::new([Vec::new(), Vec::new()]);

/// This runs before the tracker's own constructor.
#[used]
#[unsafe(link_section = ".init_array.00001")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn allocate_before_main() {
        if std::env::var("TEST_PROGRAM").is_ok_and(|name| name.contains("before_main")) {
            *EARLY.lock().unwrap() = [vec![1; 600], thread::spawn(|| vec![1; 70]).join().unwrap()];
        }
    }
    allocate_before_main
};

pub fn blocks_from_before_main_are_known() {
    let live_bytes = || {
        let report = memledger::snapshot();
        let sites = sites_in(&report, "allocate_before_main");
        sites.iter().map(|site| site.current_bytes).sum::<u64>()
    };
    let before = live_bytes();
    drop(std::mem::take(&mut *EARLY.lock().unwrap()));
    assert_eq!(before - live_bytes(), 670);
}
