//! The verdict on other systems' allocators and with fewer rights.

use crate::forget_bytes;
use crate::support::{Program, assert_says, program, program_under};
use memledger::report::LeakStatus;
use std::hint::black_box;
use std::path::Path;
use std::thread;

/// Each lost block lies between freed ones, whose links point next to it. With `CLEAN`, none is lost.
pub fn interleaves_on_threads() {
    #[inline(never)]
    fn interleave() -> Vec<Vec<u8>> {
        let (mut kept, mut freed) = (Vec::with_capacity(1000), Vec::with_capacity(1000));
        for bytes in [24, 56, 200, 1500].repeat(250) {
            if std::env::var_os("CLEAN").is_some() {
                kept.push(black_box(vec![1u8; bytes]));
            } else {
                forget_bytes(bytes);
            }
            freed.push(black_box(vec![1u8; bytes]));
        }
        kept
    }
    for worker in [(); 2].map(|()| thread::spawn(interleave)) {
        memledger::keep_forever(worker.join().unwrap());
    }
    crate::support::scrub();
}

const INTERLEAVED_BYTES: u64 = 2 * 250 * (24 + 56 + 200 + 1500);

#[track_caller]
fn assert_exact(start: impl Fn() -> Program) {
    for (program, bytes) in [(start(), INTERLEAVED_BYTES), (start().env("CLEAN", ""), 0)] {
        let report = program.run().succeeded().report();
        let found = (report.leaks.status, report.leaks.leaked_bytes());
        assert_eq!(found, (LeakStatus::Complete, Some(bytes)), "{report}");
    }
}

pub fn glibc_is_understood_however_it_is_tuned() {
    for tunable in ["", "hugetlb=1", "hugetlb=2", "tcache_count=0", "arena_max=1", "mxfast=0"] {
        let tunables = format!("glibc.malloc.{tunable}");
        assert_exact(|| program("interleaves_on_threads").env("GLIBC_TUNABLES", &tunables));
    }
}

/// C's blocks and the allocator's own records look alike there, so a leak may go unjudged.
pub fn a_preloaded_allocator_hides_no_leak_and_accuses_no_block() {
    let folder = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    for library in ["libjemalloc.so.2", "libmimalloc.so.2", "libtcmalloc_minimal.so.4"] {
        let library = Path::new(&folder).join(library);
        assert!(library.exists(), "{library:?} is not installed");
        let start = || program("interleaves_on_threads").env("LD_PRELOAD", &library);
        let report = start().run().succeeded().report();
        let (leaked, unjudged) =
            (report.leaks.leaked_bytes().unwrap(), report.leaks.unjudged_bytes);
        assert!(leaked <= INTERLEAVED_BYTES && leaked + unjudged >= INTERLEAVED_BYTES, "{report}");
        // The allocators' free lists lead to few blocks, so most are judged.
        assert!(leaked >= INTERLEAVED_BYTES / 2, "{report}");
        let status = if unjudged == 0 { LeakStatus::Complete } else { LeakStatus::Partial };
        assert_eq!(report.leaks.status, status, "{report}");
        let clean = start().env("CLEAN", "").run().succeeded().report();
        assert_eq!(clean.leaks.suspect_bytes(), 0, "{clean}");
        assert_ne!(clean.leaks.status, LeakStatus::NotRun, "{clean}");
    }
}

/// Without its rights, a process cannot open its own `pagemap`.
pub fn drops_privileges() {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: the mapping is new, and the other calls have no preconditions.
    unsafe {
        let reserved = libc::mmap(std::ptr::null_mut(), 64 << 30, 3, flags, -1, 0);
        reserved.cast::<Vec<u8>>().byte_add(33 << 30).write(vec![1; 100]);
        assert_eq!(libc::chmod(c".".as_ptr(), 0o777), 0);
        assert_eq!(libc::setuid(65534), 0);
    }
    assert!(std::fs::File::open("/proc/self/pagemap").is_err());
    interleaves_on_threads();
}

pub fn native_a_process_without_rights_gets_a_verdict() {
    assert_exact(|| program("drops_privileges"));
}

/// `GLIBC_LOADERS` has one command on each line, which runs a program over some glibc.
pub fn native_other_releases_of_glibc_are_understood() {
    let loaders = std::env::var("GLIBC_LOADERS").expect("GLIBC_LOADERS is set");
    assert!(loaders.lines().count() > 0);
    for loader in loaders.lines() {
        assert_exact(|| program_under(loader, "interleaves_on_threads"));
        crate::assert_judged(|| program_under(loader, "keeps_and_loses"));
        crate::sampled(program_under(loader, "checks_beside_churn")).run().succeeded();
        for name in ["waits_through_checks", "polls_through_checks"] {
            program_under(loader, name).run().succeeded();
        }
    }
}

pub fn a_suppression_of_start_up_code_hides_nothing_of_mains() {
    let file = "leak:__libc_start_main\nleak:^_start$";
    let program = program("forgets_in_main").file("known.supp", file);
    let run = program.env("MEMLEDGER_SUPPRESSIONS", "known.supp").run().succeeded();
    assert_eq!(run.report().leaks.leaked_bytes(), Some(12_345), "{}", run.stderr);
    assert_says(&run.stderr, &["forget_bytes"]);
}

pub fn forgets_in_main() {
    forget_bytes(12_345);
    crate::support::scrub();
}
