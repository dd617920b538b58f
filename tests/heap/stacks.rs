//! The stack walk, compared frame by frame with `backtrace`'s. CI runs it in debug and in release.

#[path = "../support/mod.rs"]
mod support;

use memledger::Report;
use memledger::report::Site;
use std::hint::black_box;
use std::sync::Mutex;
use support::program;

memledger::install!();

/// Each probe's block, and the return addresses that `backtrace` saw outside the probe.
static PROBES: Mutex<Vec<Vec<usize>>> = Mutex::new(Vec::new());
/// A probe's block has a size of this plus its number, which makes it one of the largest.
const PROBE_BYTES: usize = 1 << 20;
/// musl has no unwind tables, and the C library on Linux need not keep frame pointers.
const HAS_C_FRAMES: bool = !cfg!(any(target_env = "musl", frame_pointers));

#[inline(never)]
fn probe() {
    let number = PROBES.lock().unwrap().len();
    memledger::keep_forever(black_box(Vec::<u8>::with_capacity(PROBE_BYTES + number)));
    let local = 0u8;
    let in_probe = std::ptr::from_ref(black_box(&local)).addr();
    // Paused, so that the walker sees nothing but one probe after another.
    memledger::paused(|| {
        let (mut outer, mut past_probe) = (Vec::new(), false);
        backtrace::trace(|frame| {
            // On Windows a frame does not know where its function starts.
            past_probe |= cfg!(windows) && frame.sp().addr() > in_probe;
            if past_probe && !frame.ip().is_null() {
                outer.push(frame.ip().addr());
            }
            past_probe |= frame.symbol_address().addr() == probe as *const () as usize;
            true
        });
        PROBES.lock().unwrap().push(outer);
    });
    black_box(());
}

/// The page offset of each call, which is the same wherever its module was loaded.
fn calls_in(report: &Report, site: &Site) -> Vec<u64> {
    let mut calls: Vec<_> =
        report.stack(site).map(|frame| frame.offset.unwrap().get() % 4096).collect();
    calls.dedup();
    calls
}

/// Compares each probe since the last time. A cut stack must match as far as it goes.
fn compare(expect_cut: impl Fn(usize) -> bool) {
    let report = memledger::snapshot();
    let probes = PROBES.lock().unwrap();
    assert!(!probes.is_empty() && probes.len() <= 100);
    for (number, outer) in probes.iter().enumerate() {
        let block = report
            .blocks
            .iter()
            .find(|block| block.size_bytes == (PROBE_BYTES + number) as u64)
            .unwrap();
        let site = &report.sites[block.site.unwrap() as usize];
        // Inlined frames repeat an address, so runs of one address are compared as one.
        let mut expected: Vec<_> =
            outer.iter().map(|address| (address - 1) as u64 % 4096).collect();
        expected.dedup();
        let inner = report
            .stack(site)
            .position(|frame| frame.function.as_ref().is_some_and(|name| name.ends_with("probe")));
        let probe_call = report
            .stack(site)
            .nth(inner.expect("the probe is on its stack"))
            .unwrap()
            .offset
            .unwrap()
            .get()
            % 4096;
        let mut found: Vec<_> = calls_in(&report, site)
            .into_iter()
            .skip_while(|&call| call != probe_call)
            .skip(1)
            .collect();
        assert_eq!(site.cut, expect_cut(outer.len()), "probe {number}, {} deep", outer.len());
        if site.cut {
            assert!(found.len() > 50, "{found:x?}");
            expected.truncate(found.len());
        }
        // The walks may end a few frames apart, in the code that starts a thread.
        if !cfg!(all(glibc, not(frame_pointers))) && found.len().abs_diff(expected.len()) <= 3 {
            found.truncate(expected.len());
            expected.truncate(found.len());
        }
        assert_eq!(found, expected, "probe {number}");
    }
}

/// Lists a function's instances for each pair of digits, so that deep stacks have no recursion to fold.
macro_rules! instances {
    ($function:ident, $($digit:literal)*) => { instances!(@ $function, [$($digit)*] $($digit)*) };
    (@ $function:ident, $all:tt $($high:literal)*) => { [$(instances!(@row $function, $high $all)),*] };
    (@row $function:ident, $high:literal [$($low:literal)*]) => { [$($function::<$high, $low>),*] };
}

/// Goes down through one of three functions for each digit of `path`.
#[inline(always)]
fn descend(path: &[u8]) {
    descend_from(0, path);
}

#[inline(always)]
fn descend_from(level: usize, path: &[u8]) {
    type Level = fn(&[u8]);
    static LEVELS: [[Level; 15]; 15] = instances!(step, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14);
    LEVELS.as_flattened()[level](path);
}

#[inline(never)]
fn step<const HIGH: usize, const LOW: usize>(path: &[u8]) {
    #[inline(never)]
    fn plain<const HIGH: usize, const LOW: usize>(path: &[u8]) {
        descend_from(15 * HIGH + LOW + 1, path);
        black_box(1);
    }
    #[inline(never)]
    fn large<const HIGH: usize, const LOW: usize>(path: &[u8]) {
        let room = black_box([0u8; 8300]);
        descend_from(15 * HIGH + LOW + 1, path);
        black_box(&room);
    }
    /// Aligning the stack makes the frame's size vary, so it is unwound by its frame pointer.
    #[inline(never)]
    fn aligned<const HIGH: usize, const LOW: usize>(path: &[u8]) {
        #[repr(align(256))]
        struct Aligned(#[expect(dead_code)] u8);
        let value = black_box(Aligned(1));
        descend_from(15 * HIGH + LOW + 1, path);
        black_box(&value);
    }
    let ways = [plain::<HIGH, LOW>, large::<HIGH, LOW>, aligned::<HIGH, LOW>];
    match path.split_first() {
        Some((digit, rest)) => ways[usize::from(digit % 3)](rest),
        None => probe(),
    }
    black_box(2);
}

/// Changes the path a little each time, so that each walk meets the last in another place.
fn wander(mut path: Vec<u8>, least: usize, most: usize) {
    let mut random = 12_345u32;
    let mut next = |below: usize| {
        random = random.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (random >> 16) as usize % below
    };
    for _ in 0..90 {
        match next(3) {
            0 if !path.is_empty() => {
                let index = next(path.len());
                path[index] += 1;
            }
            _ => path.resize(least + next(most - least), next(3) as u8),
        }
        descend(&path);
    }
}

fn stacks_that_share_outer_frames() {
    wander(vec![0; 40], 0, 14);
    compare(|_| false);
}

fn stacks_past_the_limit_are_cut_and_marked() {
    wander(vec![0; 200], 70, 200);
    descend(&[0, 1, 2]);
    compare(|depth| depth > 128);
}

fn stacks_through_std_and_c_and_threads() {
    extern "C" fn order(a: *const libc::c_void, b: *const libc::c_void) -> i32 {
        probe();
        black_box(a.cmp(&b) as i32)
    }
    let mut numbers = [3, 1, 2, 5, 4];
    numbers.sort_by_key(|&number| (probe(), number));
    // SAFETY: the array has that many elements of that size.
    unsafe {
        libc::qsort(numbers.as_mut_ptr().cast(), if HAS_C_FRAMES { 5 } else { 0 }, 4, Some(order))
    };
    let boxed: Box<dyn FnOnce()> = Box::new(|| descend(&[2, 2, 1]));
    black_box(boxed)();
    let shown = std::fmt::from_fn(|f| (probe(), f.write_str("x")).1).to_string();
    std::thread::spawn(|| descend(&[2, 0])).join().unwrap();
    std::thread::spawn(|| descend(&[2, 1])).join().unwrap();
    struct OnUnwind;
    impl Drop for OnUnwind {
        fn drop(&mut self) {
            probe();
        }
    }
    let unwinding = std::panic::catch_unwind(|| {
        let _guard = OnUnwind;
        std::panic::resume_unwind(Box::new(shown))
    });
    assert!(unwinding.is_err());
    compare(|_| false);
}

/// Only x86-64 describes the kernel's signal frame in its unwind tables.
#[cfg(glibc)]
fn stacks_in_signal_handlers() {
    extern "C" fn handler(_: i32) {
        descend(&[2]);
    }
    let stack = vec![0u8; 256 << 10].leak();
    let stack =
        libc::stack_t { ss_sp: stack.as_mut_ptr().cast(), ss_flags: 0, ss_size: stack.len() };
    for sa_flags in [0, libc::SA_ONSTACK] {
        // SAFETY: the stack is never freed, and the signal is raised outside any allocation.
        unsafe {
            let action = libc::sigaction {
                sa_sigaction: handler as *const () as usize,
                sa_flags,
                ..std::mem::zeroed()
            };
            libc::sigaltstack(&stack, std::ptr::null_mut());
            libc::sigaction(libc::SIGUSR1, &action, std::ptr::null_mut());
            libc::raise(libc::SIGUSR1);
        }
    }
    if cfg!(target_arch = "x86_64") {
        let report = memledger::snapshot();
        let sites = support::sites_in(&report, "handler");
        assert!(
            !sites.is_empty()
                && sites.iter().all(|site| !site.cut || site.total_bytes < PROBE_BYTES as u64)
        );
        let whole = support::sites_in(&report, "raise");
        assert_eq!(
            whole.iter().map(|site| site.current_bytes / PROBE_BYTES as u64).sum::<u64>(),
            2
        );
    } else {
        assert!(!support::sites_in(&memledger::snapshot(), "handler").is_empty());
    }
}

#[cfg(glibc)]
fn reloads_a_library() {
    let mut places = Vec::new();
    for frame_bytes in [200, 1000] {
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/native/reloaded.c");
        let mut compiler = std::process::Command::new("cc");
        compiler.args(["-O1", "-shared", "-fPIC", "-o", "libreloaded.so", source]);
        assert!(compiler.arg(format!("-DFRAME_BYTES={frame_bytes}")).status().unwrap().success());
        extern "C" fn callback() {
            probe();
            black_box(());
        }
        // SAFETY: the library runs nothing as it is loaded, and its function has this type.
        unsafe {
            let library = libloading::Library::new("./libreloaded.so").unwrap();
            let call = library.get::<extern "C" fn(extern "C" fn())>(b"call").unwrap();
            places.push(*call as usize);
            call(callback);
        }
    }
    assert_eq!(places[0], places[1]);
    compare(|_| false);
}

#[cfg(glibc)]
fn a_library_in_anothers_place_gets_its_own_rules() {
    program("reloads_a_library").run().succeeded();
}

/// Calls `callback` through code that was written at run time, as a JIT's is.
#[cfg(all(glibc, target_arch = "x86_64"))]
#[inline(never)]
fn through_a_jit(is_registered: bool, callback: extern "C" fn()) {
    unsafe extern "C" {
        fn __register_frame(entries: *const u8);
    }
    // sub rsp, 8; call rdi; add rsp, 8; ret
    const CODE: [u8; 11] = [0x48, 0x83, 0xec, 8, 0xff, 0xd7, 0x48, 0x83, 0xc4, 8, 0xc3];
    // The CFA is at rsp + 8, above the return address. From offset 4 it is at rsp + 16.
    const COMMON: [u8; 24] =
        [20, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1, 0x78, 16, 0x0c, 7, 8, 0x90, 1, 0, 0, 0, 0, 0, 0];
    const STEPS: [u8; 8] = [0x44, 0x0e, 16, 0, 0, 0, 0, 0];
    let (access, flags) = (
        libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC,
        libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
    );
    // SAFETY: the page is new, and the entries describe its code. Neither is ever freed.
    unsafe {
        let code = libc::mmap(std::ptr::null_mut(), 4096, access, flags, -1, 0);
        code.cast::<[u8; 11]>().write(CODE);
        let (start, length) = (code.addr().to_le_bytes(), CODE.len().to_le_bytes());
        let entries =
            [&COMMON[..], &[28, 0, 0, 0, 28, 0, 0, 0], &start, &length, &STEPS, &[0; 4]].concat();
        if is_registered {
            __register_frame(entries.leak().as_ptr());
        }
        std::mem::transmute::<*mut libc::c_void, extern "C" fn(extern "C" fn())>(code)(callback);
    }
    black_box(());
}

#[cfg(all(glibc, target_arch = "x86_64"))]
fn a_stack_goes_on_through_a_jit_that_registers_its_frames() {
    extern "C" fn allocate<const BYTES: usize>() {
        black_box(vec![1u8; BYTES]);
    }
    for _ in 0..black_box(3) {
        through_a_jit(false, allocate::<4001>);
        through_a_jit(true, allocate::<4002>);
    }
    let report = memledger::snapshot();
    let sites_of = |bytes| report.sites.iter().filter(move |site| site.total_bytes == bytes);
    assert_eq!(sites_of(4001).map(|site| site.cut).collect::<Vec<_>>(), [true; 3]);
    assert_eq!(sites_of(4002).map(|site| site.cut).collect::<Vec<_>>(), [false; 3]);
    let callers = support::sites_in(&report, "stacks::through_a_jit");
    assert_eq!(callers.iter().filter(|site| site.total_bytes == 4002).count(), 3);
}

/// Goes down through one of four functions for each of the seven digits of `path`.
#[inline(never)]
fn branch<const LEVEL: usize, const DIGIT: usize>(path: usize) {
    type Branch = fn(usize);
    static WAYS: [[Branch; 8]; 8] = instances!(branch, 0 1 2 3 4 5 6 7);
    match WAYS.get(LEVEL + 1) {
        None => drop(black_box(Vec::<u8>::with_capacity(77))),
        Some(ways) => black_box(ways[path % 4])(path / 4),
    }
    black_box(DIGIT);
}

/// Three rounds are enough for the thread to change to its wide table of shares.
fn many_sites_keep_their_own_figures() {
    const SITES: usize = 5000;
    (0..3 * SITES).for_each(|turn| branch::<0, 0>(turn % SITES));
    let report = memledger::snapshot();
    let figures = |site: &&Site| (site.total_bytes, site.total_blocks, site.current_bytes);
    let found: Vec<_> = support::sites_in(&report, "branch").iter().map(figures).collect();
    assert_eq!(found, [(3 * 77, 3, 0); SITES]);
}

fn goes_deep() {
    descend_from(1, &[0; 30]);
    descend_from(0, &[0; 31]);
}

fn the_depth_limit_is_a_setting_and_equal_cut_stacks_are_one_site() {
    let sites = |depth| {
        let report = program("goes_deep").env("MEMLEDGER_MAX_DEPTH", depth).run().report();
        let probes = report.sites.iter().filter(|site| site.total_bytes >= PROBE_BYTES as u64);
        probes.map(|site| (site.cut, site.total_blocks)).collect::<Vec<_>>()
    };
    assert_eq!(sites("24"), [(true, 2)]);
    assert_eq!(sites("200"), [(false, 1), (false, 1)]);
}

support::main! {
    programs: [goes_deep, #[cfg(glibc)] reloads_a_library],
    tests: [the_depth_limit_is_a_setting_and_equal_cut_stacks_are_one_site],
    isolated: [
        stacks_that_share_outer_frames,
        #[cfg(all(glibc, target_arch = "x86_64"))] a_stack_goes_on_through_a_jit_that_registers_its_frames,
        stacks_past_the_limit_are_cut_and_marked,
        stacks_through_std_and_c_and_threads,
        #[cfg(glibc)] stacks_in_signal_handlers,
        many_sites_keep_their_own_figures,
    ],
    ignored: [#[cfg(glibc)] a_library_in_anothers_place_gets_its_own_rules = "needs cc"],
}
