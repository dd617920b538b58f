//! C's blocks.
#![expect(clippy::undocumented_unsafe_blocks, reason = "each block is used as C would use it")]

use crate::support::{Program, assert_says, program, program_under, sites_in};
use crate::{MIB, leaked_in, on_a_thread, row};
use libc::{c_void, calloc, free, malloc, realloc};
use memledger::{Report, keep_forever};
use std::hint::black_box;
use std::process::Command;
use std::ptr::null_mut;

unsafe extern "C" {
    fn valloc(size: usize) -> *mut c_void;
}

pub fn counts_each_call() {
    let heap_bytes = || memledger::Domain::heap().usage().unwrap().peak_bytes;
    let before = row("malloc");
    let change = || {
        let now = row("malloc");
        (now.current_bytes - before.current_bytes, now.current_blocks - before.current_blocks)
    };
    unsafe {
        let mut aligned = null_mut();
        assert_eq!(libc::posix_memalign(&mut aligned, 256, 4000), 0);
        let blocks = black_box([
            malloc(1),
            calloc(4, 5),
            realloc(black_box(realloc(null_mut(), 7)), 300),
            aligned,
            libc::aligned_alloc(16, 50_000),
            libc::memalign(64, 600_000),
            valloc(7_000_000),
            libc::reallocarray(null_mut(), 8, 10_000_000),
            malloc(0),
        ]);
        assert_eq!(change(), (87_654_321, 9));
        assert!(aligned.addr().is_multiple_of(256) && *blocks[1].cast::<[u8; 20]>() == [0; 20]);
        blocks.into_iter().for_each(|block| free(block));
    }
    assert!(change() == (0, 0) && heap_bytes() < 4000);
    drop(black_box(vec![1u8; 5000]));
    let now = row("malloc");
    assert_eq!(
        (now.total_bytes - before.total_bytes, now.reallocs - before.reallocs),
        (87_654_328, 1)
    );
}

pub fn every_function_is_counted_exactly_in_every_mode() {
    for mode in ["full", "sampled", "counters"] {
        let report =
            program("counts_each_call").env("MEMLEDGER_MODE", mode).run().succeeded().report();
        let leaks = &report.leaks;
        let judged = leaks.reachable_bytes.unwrap_or(0) + leaks.unjudged_bytes;
        assert_eq!(judged, report.total.unwrap().current_bytes, "{report}");
    }
}

pub fn a_failure_is_recorded_and_changes_nothing() {
    unsafe {
        let block = black_box(malloc(100));
        let before = row("malloc").current_bytes;
        assert!(black_box(realloc(block, black_box(1 << 60))).is_null());
        assert!(black_box(malloc(black_box(1 << 60))).is_null());
        assert_eq!(*libc::__errno_location(), libc::ENOMEM);
        assert_eq!((row("malloc").current_bytes, row("malloc").failures), (before, 2));
        assert!(black_box(realloc(block, 0)).is_null());
        assert_eq!((row("malloc").current_bytes, row("malloc").failures), (before - 100, 2));
        for (align, error, failures) in [(3, libc::EINVAL, 2), (64, libc::ENOMEM, 3)] {
            *libc::__errno_location() = libc::ENOMEM;
            let result = libc::posix_memalign(&mut std::ptr::null_mut(), align, black_box(1 << 60));
            assert_eq!((result, row("malloc").failures), (error, failures));
        }
    }
}

/// A block of 1 byte has 24 usable ones.
pub fn usable_bytes_are_kept_and_scanned() {
    on_a_thread(|| unsafe {
        let [held, grown] = [(); 2].map(|()| black_box(malloc(1)).cast::<usize>());
        assert_eq!(libc::malloc_usable_size(held.cast()), 24);
        held.add(2).write(Box::into_raw(Box::new([1u8; 100])).addr());
        grown.add(2).write(77);
        let grown = black_box(realloc(black_box(grown).cast(), 200)).cast::<usize>();
        assert_eq!(grown.add(2).read(), 77);
        keep_forever([held, grown]);
    });
    assert_eq!(memledger::check_leaks().leaks.leaked_bytes(), Some(0));
}

#[inline(never)]
fn lose_in_c() {
    unsafe {
        black_box(calloc(1, 3000)).cast::<Box<[u8; 500]>>().write_volatile(Box::new([1; 500]))
    };
}

pub fn loses_across_languages() {
    on_a_thread(|| unsafe {
        lose_in_c();
        std::mem::forget(black_box(Box::new([black_box(malloc(70)), null_mut()])));
        // These are held: Rust's by C's, and C's by Rust's.
        let held = black_box(calloc(1, 64));
        held.cast::<Box<*mut c_void>>().write(Box::new(malloc(9000)));
        keep_forever(held);
    });
}

#[track_caller]
fn assert_exact(start: impl Fn(&str) -> Program) {
    let run = start("loses_across_languages").run().succeeded();
    let report = run.report();
    assert_eq!(
        ["malloc", "heap"].map(|it| leaked_in(&report, it)),
        [[3000, 70], [16, 500]],
        "{report}"
    );
    assert_says(&run.stderr, &["lose_in_c at tests/capture/malloc.rs:"]);
    assert!(report.domain("mmap").unwrap().peak_bytes < MIB / 4, "{report}");
    let clean = start("uses_libc_cleanly").run().succeeded().report();
    assert_eq!(
        (leaked_in(&clean, "malloc"), clean.leaks.leaked_bytes()),
        ([0, 0], Some(0)),
        "{clean}"
    );
}

pub fn lost_blocks_hold_those_of_the_other_language() {
    assert_exact(program);
}

pub fn uses_libc_cleanly() {
    let work = || unsafe {
        assert!(!libc::getpwuid(0).is_null() && !libc::strerror(9999).is_null());
        assert!(libc::dlopen(c"no such library".as_ptr(), libc::RTLD_NOW).is_null());
        libc::dlclose(libc::dlopen(c"libm.so.6".as_ptr(), libc::RTLD_NOW));
        std::fs::read_dir(std::fs::canonicalize(".").unwrap()).unwrap().count();
    };
    // More stacks than glibc keeps for later threads.
    (0..40)
        .map(|_| std::thread::spawn(work))
        .collect::<Vec<_>>()
        .into_iter()
        .for_each(|it| it.join().unwrap());
    unsafe { libc::setenv(c"NAME".as_ptr(), c"value".as_ptr(), 1) };
    unsafe { libc::setlocale(libc::LC_ALL, c"C.UTF-8".as_ptr()) };
    assert!(Command::new("true").env_remove("LD_PRELOAD").status().unwrap().success());
}

pub fn libcs_own_blocks_are_no_leaks() {
    program("uses_libc_cleanly").env("MEMLEDGER_EXIT_CODE", "23").run().succeeded();
}

pub fn preloaded_allocators_get_an_exact_verdict() {
    for library in ["libjemalloc.so.2", "libmimalloc.so.2", "libtcmalloc_minimal.so.4"] {
        let library = format!("/usr/lib/{}-linux-gnu/{library}", std::env::consts::ARCH);
        assert!(std::fs::exists(&library).unwrap(), "{library} is not installed");
        assert_exact(|name| program(name).env("LD_PRELOAD", &library));
        program("counts_each_call").env("LD_PRELOAD", &library).run().succeeded();
    }
}

/// `GLIBC_LOADERS` has one command on each line, which runs a program over some glibc.
pub fn native_other_releases_of_glibc_are_captured() {
    for loader in std::env::var("GLIBC_LOADERS").expect("GLIBC_LOADERS is set").split('\n') {
        let report = program_under(loader, "loses_across_languages").run().succeeded().report();
        assert_eq!(
            ["malloc", "heap"].map(|it| leaked_in(&report, it)),
            [[3000, 70], [16, 500]],
            "{report}"
        );
        for name in ["blocks_cross_threads_of_cs_own", "lookups_and_their_errors_are_unchanged"] {
            assert_eq!(
                program_under(loader, name).run().succeeded().report().leaks.leaked_bytes(),
                Some(0)
            );
        }
    }
}

/// Each thread's first `malloc` is made by `pthread_getattr_np`, under a lock of glibc's.
pub fn blocks_cross_threads_of_cs_own() {
    extern "C" fn swap_block(block: *mut c_void) -> *mut c_void {
        unsafe {
            let mut attributes = std::mem::zeroed();
            libc::pthread_getattr_np(libc::pthread_self(), &mut attributes);
            libc::pthread_attr_destroy(&mut attributes);
            free(block);
            malloc(1234)
        }
    }
    extern "C" fn only_free(block: *mut c_void) -> *mut c_void {
        unsafe { free(block) };
        null_mut()
    }
    let run = |work: extern "C" fn(_) -> _, mut block| unsafe {
        let mut thread = 0;
        libc::pthread_create(&mut thread, std::ptr::null(), work, block);
        libc::pthread_join(thread, &mut block);
        block
    };
    let block = (0..300).fold(null_mut(), |block, _| run(swap_block, block));
    let figures = || {
        let report = memledger::snapshot();
        let of_size = report.sites.iter().filter(|site| site.total_bytes == 300 * 1234);
        let [site] = of_size.collect::<Vec<_>>()[..] else { panic!("{report}") };
        assert!(report.stack(site).count() >= 2, "the stack goes on to the thread's start");
        site.current_bytes
    };
    let before = row("malloc").current_bytes;
    assert_eq!(figures(), 1234);
    run(only_free, block);
    assert_eq!((figures(), row("malloc").current_bytes), (0, before - 1234));
}

pub fn lookups_and_their_errors_are_unchanged() {
    unsafe {
        let (libc, name) =
            (libc::dlopen(c"libc.so.6".as_ptr(), libc::RTLD_NOW), c"malloc".as_ptr());
        assert_eq!(libc::dlsym(libc::RTLD_NEXT, name), libc::dlsym(libc, name));
        assert_ne!(libc::dlsym(libc::RTLD_DEFAULT, name), libc::dlsym(libc, name));
        assert!(libc::dlerror().is_null());
        for (library, name) in [(libc, c"cuMemAlloc_v2"), (libc::RTLD_DEFAULT, c"vkAllocateMemory")]
        {
            assert!(libc::dlsym(library, name.as_ptr()).is_null());
            let error = std::ffi::CStr::from_ptr(libc::dlerror());
            assert_says(error.to_str().unwrap(), &[name.to_str().unwrap()]);
        }
    }
}

pub fn scopes_and_growth_see_cs_blocks() {
    let kept = keep_forever(Vec::with_capacity(20));
    for _ in 0..20 {
        let _scope = memledger::scope("batch");
        unsafe { (kept.push(black_box(malloc(1000))), free(black_box(malloc(50)))) };
        memledger::step();
    }
    let report = memledger::snapshot();
    let scope = report.scope("batch", "malloc").unwrap();
    assert_eq!(
        (scope.total_bytes, scope.current_bytes, scope.peak_bytes),
        (21_000, Some(20_000), Some(20_050))
    );
    let growth: Vec<_> = report
        .growth
        .iter()
        .map(|it| (&*report.sites[it.site as usize].domain, it.bytes_per_step))
        .collect();
    assert_eq!(growth, [("malloc", 1000)]);
}

pub fn sampled_sites_estimate_cs_bytes() {
    #[inline(never)]
    fn make_many() {
        keep_forever((0..200_000).map(|_| unsafe { black_box(malloc(1000)) }).collect::<Vec<_>>());
    }
    if std::env::var_os("MEMLEDGER_MODE").is_some() {
        return make_many();
    }
    let sampled = [("MEMLEDGER_MODE", "sampled"), ("MEMLEDGER_SAMPLE_SEED", "1")];
    let program = sampled
        .iter()
        .fold(program("sampled_sites_estimate_cs_bytes"), |it, pair| it.env(pair.0, pair.1));
    let report = program.run().succeeded().report();
    let sites = sites_in(&report, "make_many").into_iter().filter(|site| site.domain == "malloc");
    let [site] = sites.collect::<Vec<_>>()[..] else { panic!("{report}") };
    // About 380 samples, so three standard deviations are 15%.
    assert!(site.estimated && site.current_bytes.abs_diff(200_000_000) < 30_000_000, "{report}");
}

/// As a library that was opened with `RTLD_DEEPBIND` does, when it frees the result of `strdup`.
pub fn a_free_that_is_not_seen_harms_no_later_block() {
    unsafe {
        let libc = libc::dlopen(c"libc.so.6".as_ptr(), libc::RTLD_NOW);
        let unseen = |name: &std::ffi::CStr| {
            std::mem::transmute::<*mut c_void, extern "C" fn(usize) -> usize>(libc::dlsym(
                libc,
                name.as_ptr(),
            ))
        };
        let (unseen_malloc, unseen_free) = (unseen(c"malloc"), unseen(c"free"));
        let first = black_box(malloc(3000)).addr();
        unseen_free(first);
        let [again, next] = [1500; 2].map(|bytes| unseen_malloc(bytes) as *mut u8);
        assert_eq!(again.addr(), first);
        next.write_bytes(7, 1500);
        free(again.cast());
        assert_eq!(*next.cast::<[u8; 1500]>(), [7; 1500]);
    }
}

pub fn forks_and_loses() {
    on_a_thread(lose_in_c);
    unsafe {
        match libc::fork() {
            0 => on_a_thread(|| _ = black_box(malloc(777))),
            child => println!("{}", libc::waitpid(child, &mut 0, 0)),
        }
    }
}

pub fn a_child_is_blamed_only_for_its_own_blocks() {
    let run =
        program("forks_and_loses").env("MEMLEDGER_OUT", "report.json,%p.json").run().succeeded();
    let child =
        Report::load(run.folder.path().join(format!("{}.json", run.stdout.trim()))).unwrap();
    assert_eq!([&run.report(), &child].map(|it| leaked_in(it, "malloc")), [[3000, 0], [777, 0]]);
}

pub fn loses_in_cpp() {
    on_a_thread(|| unsafe {
        let library = libc::dlopen(c"./objects.so".as_ptr(), libc::RTLD_NOW);
        std::mem::transmute::<*mut c_void, extern "C" fn()>(libc::dlsym(
            library,
            c"use_objects".as_ptr(),
        ))();
    });
}

pub fn cpp_blocks_are_judged_as_valgrind_judges_them() {
    let with_library = |program: Program| {
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/native/objects.cpp");
        let mut compiler = Command::new("c++");
        compiler.args(["-std=c++17", "-g", "-shared", "-fPIC", source, "-o"]);
        assert!(compiler.arg(program.folder.path().join("objects.so")).status().unwrap().success());
        program
    };
    let run = with_library(program("loses_in_cpp")).run().succeeded();
    let [lost, indirect] = leaked_in(&run.report(), "malloc");
    assert_says(&run.stderr, &["lose_list", "objects.cpp:"]);

    let memcheck =
        program_under("valgrind --leak-check=summary", "loses_in_cpp").env("MEMLEDGER_MODE", "off");
    let summary = with_library(memcheck).run().succeeded().stderr.replace(',', "");
    assert!(lost > 0 && indirect > 0);
    assert_says(
        &summary,
        &[&format!("definitely lost: {lost} bytes"), &format!("indirectly lost: {indirect} bytes")],
    );
}
