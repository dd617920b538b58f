//! Each kind of root, both ways: a block is lost without it, and reachable with it.

use crate::support::{Variables, program, scrub};
use memledger::report::LeakStatus;
use memledger::{Domain, Kind};
use std::cell::Cell;
use std::ffi::c_void;
use std::hint::black_box;
use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc;
use std::thread;

/// A multiple of 16, so that with mimalloc and jemalloc its end is its neighbour's start.
const BYTES: usize = 2048;

static ANCHOR: AtomicUsize = AtomicUsize::new(0);
thread_local!(static LOCAL: Cell<usize> = const { Cell::new(0) });

/// The address of a new block, plus `offset`, if the root is to hold it. Else 0.
///
/// The block is made on a thread of its own, so that no other stack has a copy.
fn plant_at(offset: usize) -> usize {
    let plant = move || !(Box::into_raw(black_box(Box::new([1u8; BYTES]))).addr() + offset);
    let disguised = black_box(thread::spawn(plant).join().unwrap());
    if std::env::var_os("HOLD").is_some() { !black_box(disguised) } else { 0 }
}

fn plant() -> usize {
    plant_at(0)
}

/// Starts a thread that runs `setup`, and then stays in `stay` with its result.
fn on_a_thread(setup: fn() -> usize, stay: fn(usize)) {
    let (ready, wait) = mpsc::channel();
    thread::spawn(move || {
        let word = setup();
        scrub();
        ready.send(()).unwrap();
        stay(word);
    });
    wait.recv().unwrap();
    thread::sleep(std::time::Duration::from_millis(50));
}

fn park_with(word: usize) {
    loop {
        thread::park();
        black_box(&word);
    }
}

/// Keeps the word in one register, and nowhere else: it is handed over inverted.
fn spin_with_inverted(inverted: usize) {
    // SAFETY: it touches no memory, and never returns.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("not r13", "2: pause", "jmp 2b", in("r13") inverted, options(noreturn));
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("mvn x23, x23", "2: yield", "b 2b", in("x23") inverted, options(noreturn));
    }
}

/// Keeps the word only in a vector register, and waits by a system call of its own.
#[cfg(all(unix, target_arch = "x86_64"))]
fn pause_inline_with_inverted(inverted: usize) {
    // SAFETY: it touches no memory, and never returns.
    unsafe {
        std::arch::asm!(
            "not rax", "movq xmm9, rax", "2: mov eax, {}", "syscall", "jmp 2b",
            const libc::SYS_pause, in("rax") inverted, options(noreturn),
        );
    }
}

/// Leaves the word in a vector register, as `memcpy` does with what it copies, and waits in the C library.
#[cfg(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64"))]
fn pause_in_libc_with_inverted(inverted: usize) {
    // SAFETY: it never returns, and the stack is aligned for a call.
    unsafe {
        std::arch::asm!(
            "not rax", "movq xmm9, rax", "xor eax, eax", "2: call r12", "jmp 2b",
            in("r12") libc::pause, in("rax") inverted, options(noreturn),
        );
    }
}

#[cfg(unix)]
fn block_all_signals() {
    // SAFETY: the set is filled before it is used.
    unsafe {
        let mut all = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, null_mut());
    }
}

/// Blocks even glibc's own signals, which its functions refuse to do.
#[cfg(unix)]
fn block_every_last_signal() {
    // SAFETY: the pointer is to a signal set of the kernel's size.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_BLOCK, &u64::MAX, 0usize, 8usize) };
}

#[cfg(unix)]
fn map(flags: i32) -> *mut usize {
    // SAFETY: it is a new anonymous mapping.
    unsafe { libc::mmap(null_mut(), 1 << 20, 3, flags | libc::MAP_ANONYMOUS, -1, 0).cast() }
}

fn store_in(memory: *mut usize, index: usize) {
    // SAFETY: each caller's memory has that many words.
    unsafe { black_box(memory).add(index).write_volatile(plant()) };
}

fn from_c(words: usize) -> *mut usize {
    // SAFETY: this has no preconditions.
    unsafe { libc::calloc(words, 8).cast() }
}

const ROOTS: &[(&str, fn())] = &[
    ("a static", || ANCHOR.store(plant(), SeqCst)),
    // The scan looks at the word before, for glibc's sake. With a low heap, -16 wraps to just under it.
    ("a static after a number", || {
        static PAIR: [AtomicUsize; 2] = [AtomicUsize::new(-16isize as usize), AtomicUsize::new(0)];
        black_box(&PAIR)[1].store(plant(), SeqCst);
    }),
    ("a thread-local", || LOCAL.set(plant())),
    ("another thread's thread-local", || on_a_thread(|| (LOCAL.set(plant()), 0).1, park_with)),
    ("another thread's stack", || on_a_thread(plant, park_with)),
    ("another thread's register", || on_a_thread(|| !plant(), spin_with_inverted)),
    #[cfg(all(unix, target_arch = "x86_64"))]
    ("a vector register of a thread in an inline system call", || {
        on_a_thread(|| !plant(), pause_inline_with_inverted)
    }),
    #[cfg(unix)]
    ("a register of a thread that blocks signals", || {
        on_a_thread(|| (block_all_signals(), !plant()).1, spin_with_inverted)
    }),
    #[cfg(unix)]
    ("the stack of a thread that cannot be stopped", || {
        on_a_thread(|| (block_every_last_signal(), plant()).1, park_with)
    }),
    ("a local of the frame that exits", || {
        let local = black_box([plant()]);
        scrub();
        if black_box(&local).len() == black_box(1) {
            std::process::exit(0);
        }
        black_box(&local);
    }),
    ("an interior pointer", || ANCHOR.store(plant_at(777), SeqCst)),
    ("a pointer with a low tag", || ANCHOR.store(plant_at(5), SeqCst)),
    ("a pointer with a high tag", || ANCHOR.store(plant_at(0xbeef << 48), SeqCst)),
    ("an interior pointer in a NaN box", || ANCHOR.store(plant_at(0xfffc << 48 | 1000), SeqCst)),
    ("a pointer past the end", || ANCHOR.store(plant_at(BYTES), SeqCst)),
    ("a reachable block", || *memledger::keep_forever(0) = plant()),
    ("a large, mostly untouched block", || {
        store_in(memledger::keep_forever(vec![0; 1 << 24]).as_mut_ptr(), 1 << 23)
    }),
    ("a report", || {
        memledger::keep_forever(memledger::counters()).domains[0].frees = plant() as u64
    }),
    ("C's malloc", || store_in(from_c(8), 7)),
    ("C's malloc on a thread", || thread::spawn(|| store_in(from_c(300), 299)).join().unwrap()),
    ("a block of C's that looks like an entry of glibc's cache", || {
        let (cache, entry) = (from_c(72), from_c(3));
        // SAFETY: the blocks have that many words.
        unsafe { (cache.write(1), cache.add(8).write(entry.addr())) };
        store_in(entry, 1);
        black_box(cache);
    }),
    ("a large block of C's", || store_in(from_c(1 << 20), 99_999)),
    #[cfg(unix)]
    ("a private mapping", || store_in(map(libc::MAP_PRIVATE), 5000)),
    #[cfg(unix)]
    ("a shared mapping", || store_in(map(libc::MAP_SHARED), 5000)),
    #[cfg(unix)]
    ("a mapping made read-only", || {
        let memory = map(libc::MAP_PRIVATE);
        store_in(memory, 3);
        // SAFETY: the mapping is not written again.
        unsafe { libc::mprotect(memory.cast(), 1 << 20, libc::PROT_READ) };
    }),
    // Wine's heap lies so low that small numbers spell its addresses, so there this is only weak evidence.
    #[cfg(unix)]
    ("an unaligned field", || {
        let packed = memledger::keep_forever([0u8; 16]).as_mut_ptr();
        // SAFETY: the word lies within the array.
        unsafe { black_box(packed).add(3).cast::<usize>().write_unaligned(plant()) };
    }),
    #[cfg(unix)]
    ("a mapping without access", || {
        let memory = map(libc::MAP_PRIVATE);
        store_in(memory, 3);
        // SAFETY: the mapping is not used again.
        unsafe { libc::mprotect(memory.cast(), 1 << 20, libc::PROT_NONE) };
    }),
    #[cfg(unix)]
    ("a shared mapping of a file", || {
        let file = tempfile::tempfile_in(".").unwrap();
        file.set_len(4096).unwrap();
        let file = std::os::fd::AsRawFd::as_raw_fd(&file);
        // SAFETY: it is a new mapping.
        store_in(unsafe { libc::mmap(null_mut(), 4096, 3, libc::MAP_SHARED, file, 0).cast() }, 7);
    }),
    #[cfg(unix)]
    ("the data of an epoll entry", || {
        let mut event = libc::epoll_event { events: libc::EPOLLIN as u32, u64: plant() as u64 };
        // SAFETY: the pointer is valid for the call.
        unsafe {
            libc::epoll_ctl(
                libc::epoll_create1(0),
                libc::EPOLL_CTL_ADD,
                libc::eventfd(0, 0),
                &mut event,
            )
        };
    }),
    #[cfg(unix)]
    ("the value of a timer", || {
        // SAFETY: all zeros is an event, and the pointers are valid for the call.
        unsafe {
            let mut event: libc::sigevent = std::mem::zeroed();
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, libc::SIGUSR1);
            event.sigev_value.sival_ptr = plant() as _;
            assert_eq!(libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut null_mut()), 0);
        }
    }),
    #[cfg(unix)]
    ("a static made read-only", || {
        #[repr(align(4096))]
        struct Page([AtomicUsize; 512]);
        static PAGE: Page = Page([const { AtomicUsize::new(1) }; 512]);
        store_in(PAGE.0[0].as_ptr(), 0);
        // SAFETY: the page is not written again.
        unsafe { libc::mprotect(PAGE.0[0].as_ptr().cast(), 4096, libc::PROT_READ) };
    }),
    #[cfg(unix)]
    ("a stack that was lent to a thread and taken back", || {
        extern "C" fn allocate(_: *mut c_void) -> *mut c_void {
            drop(black_box(vec![1u8; 8]));
            null_mut()
        }
        let (stack, mut id) = (map(libc::MAP_PRIVATE), Default::default());
        // SAFETY: the attributes are initialised first, and the stack outlives the thread.
        unsafe {
            let mut attributes = std::mem::zeroed();
            libc::pthread_attr_init(&mut attributes);
            libc::pthread_attr_setstack(&mut attributes, stack.cast(), 1 << 20);
            libc::pthread_create(&mut id, &attributes, allocate, null_mut());
            libc::pthread_join(id, null_mut());
        }
        store_in(stack, 100);
    }),
    #[cfg(unix)]
    ("the result of a thread that can still be joined", || {
        extern "C" fn result(_: *mut c_void) -> *mut c_void {
            plant() as _
        }
        // SAFETY: the pointers are valid.
        unsafe {
            libc::pthread_create(&mut Default::default(), std::ptr::null(), result, null_mut())
        };
        thread::sleep(std::time::Duration::from_millis(200));
    }),
];

/// Places that once held the only pointer, and hold it no more.
const FORMER_HOLDERS: &[(&str, fn())] = &[
    ("a freed small block", || drop(black_box(vec![plant(); 20]))),
    ("a freed large block", || {
        let (freed, after) = (black_box(vec![plant(); 5000]), black_box(vec![0u8; 50_000]));
        drop(freed);
        memledger::keep_forever(after);
    }),
    ("the old place of a block that moved", || {
        let (mut moved, after) = (black_box(vec![plant(); 20]), black_box(vec![0usize; 20]));
        moved.reserve_exact(3000);
        black_box(&mut moved).fill(0);
        memledger::keep_forever((moved, after));
    }),
    #[cfg(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64"))]
    ("a vector register of a thread that waits in the C library", || {
        on_a_thread(|| !plant(), pause_in_libc_with_inverted)
    }),
    ("the stack of an ended thread", || {
        thread::spawn(|| _ = black_box([plant(); 100])).join().unwrap()
    }),
    ("the stack of an ended thread, which another now has", || {
        #[inline(never)]
        fn park_on_unwritten_slots() {
            let unwritten = MaybeUninit::<[usize; 1000]>::uninit();
            park_with(black_box(&unwritten).as_ptr().addr());
        }
        thread::spawn(|| _ = black_box([plant(); 500])).join().unwrap();
        thread::spawn(park_on_unwritten_slots);
        thread::sleep(std::time::Duration::from_millis(200));
    }),
    ("the padding of later blocks", || {
        let (freed, after) = (black_box(vec![plant(); 5000]), black_box(vec![0u8; 50_000]));
        drop(freed);
        drop(black_box((0..1000).map(|_| Box::new(1u8)).collect::<Vec<_>>()));
        memledger::keep_forever(after);
    }),
    ("below a live thread's stack pointer", || {
        #[inline(never)]
        fn deep_down() {
            let mut room = [0; 6000];
            room[0] = plant();
            black_box(&room);
        }
        thread::spawn(|| (deep_down(), park_with(0)));
        thread::sleep(std::time::Duration::from_millis(200));
    }),
    ("a hook's key", || Domain::in_place("pins", Kind::Pinned).alloc(plant() as u64, 1)),
];

pub fn holds_by_a_root() {
    let wanted = std::env::var("ROOT").unwrap();
    let root = ROOTS.iter().chain(FORMER_HOLDERS).find(|root| root.0 == wanted).unwrap().1;
    drop(wanted);
    root();
    black_box((&ANCHOR, LOCAL.get()));
    scrub();
}

#[track_caller]
fn expect_lost(variables: Variables, root: &str, hold: bool, bytes: usize) {
    let program = program("holds_by_a_root").envs(variables).env("ROOT", root);
    let run = if hold { program.env("HOLD", "") } else { program }.run().succeeded();
    let leaks = run.report().leaks;
    let possibly_lost = leaks.possibly_lost_bytes.unwrap();
    let found = (leaks.status, leaks.leaked_bytes().unwrap(), possibly_lost, leaks.unjudged_bytes);
    // A thread that runs on may move a pointer past the scan.
    let is_running = root.contains("cannot be stopped");
    let expected = match is_running {
        true => (LeakStatus::Partial, 0, bytes as u64, 0),
        false => (LeakStatus::Complete, bytes as u64, 0, 0),
    };
    assert_eq!(found, expected, "{root}, held: {hold}\n{}", run.stderr);
    assert_eq!(leaks.unstopped_threads, u32::from(is_running));
}

pub fn check_roots(variables: Variables) {
    for (root, _) in ROOTS {
        expect_lost(variables, root, true, 0);
        expect_lost(variables, root, false, BYTES);
    }
}

pub fn check_former_holders(variables: Variables) {
    FORMER_HOLDERS.iter().for_each(|(holder, _)| expect_lost(variables, holder, true, BYTES));
}
