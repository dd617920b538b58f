//! Correct things that C libraries do, which must be neither harmed nor accused.
#![expect(clippy::undocumented_unsafe_blocks, reason = "each call is made as C would make it")]

use crate::mmap::map;
use crate::support::{assert_says, program};
use crate::{MIB, leaked_in, on_a_thread, row};
use libc::{PROT_NONE, PROT_READ, PROT_WRITE, c_int, c_void, free, malloc, mprotect, munmap};
use std::hint::black_box;
use std::process::Command;
use std::ptr::null_mut;
use std::time::Duration;

const M: usize = 1 << 20;
const WRITABLE: c_int = PROT_READ | PROT_WRITE;

#[track_caller]
fn assert_clean() {
    let report = memledger::check_leaks();
    assert!(report.leaks.is_clean(), "{report}");
}

pub fn a_mapping_that_a_system_call_removed_is_no_leak() {
    let before = row("mmap").current_bytes;
    on_a_thread(|| {
        _ = unsafe { libc::syscall(libc::SYS_munmap, map(null_mut(), 64 * M, WRITABLE), 64 * M) }
    });
    assert_clean();
    assert_eq!(row("mmap").current_bytes, before);
}

pub fn a_refused_munmap_frees_nothing() {
    on_a_thread(|| {
        assert_eq!(unsafe { munmap(map(null_mut(), 8 * M, WRITABLE), usize::MAX / 2) }, -1)
    });
    assert_eq!(leaked_in(&memledger::check_leaks(), "mmap"), [8 * MIB, 0]);
}

/// The small ones land where the loader had its cache file, whose address it keeps.
pub fn a_lost_mapping_holds_neither_itself_nor_what_it_points_to() {
    on_a_thread(|| unsafe {
        let arena = map(null_mut(), 16 * M, WRITABLE);
        arena.cast::<*mut c_void>().write_volatile(arena.byte_add(64));
        for _ in 0..20 {
            map(null_mut(), 4096, WRITABLE).cast::<Vec<u8>>().write_volatile(vec![1; 5000]);
        }
        let held = *memledger::keep_forever(map(null_mut(), 4096, WRITABLE));
        held.cast::<Vec<u8>>().write_volatile(vec![1; 777]);
    });
    let report = memledger::check_leaks();
    let leaked = ["mmap", "heap"].map(|domain| leaked_in(&report, domain));
    assert_eq!(leaked, [[16 * MIB + 20 * 4096, 0], [0, 20 * 5000]], "{report}");
}

pub fn a_block_leaves_its_own_domain_whichever_language_frees_it() {
    let live = || ["heap", "malloc"].map(|domain| row(domain).current_bytes);
    let before = live();
    for size in [40, 5000, M] {
        unsafe {
            drop(Vec::<u8>::from_raw_parts(black_box(malloc(size)).cast(), 0, size));
            free(black_box(vec![1u8; size].leak()).as_mut_ptr().cast());
            Vec::<u8>::from_raw_parts(black_box(malloc(size)).cast(), 0, size).reserve(2 * size);
        }
        assert_eq!(live(), before, "{size}");
    }
    assert_clean();
}

/// A runtime commits and protects the pages of one reservation again and again.
pub fn intervals_that_mprotect_split_are_joined_again() {
    let (before, start) = (row("mmap"), map(null_mut(), 40 * M, WRITABLE));
    let tracker_bytes = || memledger::counters().process.tracker_bytes.unwrap();
    let early = tracker_bytes();
    for page in (0..40 * M).step_by(4096) {
        for access in [PROT_NONE, WRITABLE] {
            unsafe { mprotect(start.byte_add(page), 4096, access) };
        }
    }
    assert_eq!(row("mmap").current_bytes - before.current_bytes, 40 * MIB);
    assert!(
        row("mmap").current_blocks - before.current_blocks < 10 && tracker_bytes() < early + MIB
    );
}

pub fn a_thread_of_the_least_size_can_allocate() {
    extern "C" fn allocate(_: *mut c_void) -> *mut c_void {
        unsafe { munmap(map(null_mut(), M, WRITABLE), M) };
        unsafe { libc::realloc(black_box(malloc(100)), 1234) }
    }
    let (before, mut id, mut block) = (row("malloc").reallocs, 0, null_mut());
    unsafe {
        let mut attributes = std::mem::zeroed();
        libc::pthread_attr_init(&mut attributes);
        assert_eq!(libc::pthread_attr_setstacksize(&mut attributes, libc::PTHREAD_STACK_MIN), 0);
        assert_eq!(libc::pthread_create(&mut id, &attributes, allocate, null_mut()), 0);
        libc::pthread_join(id, &mut block);
        free(block);
    }
    assert_eq!(row("malloc").reallocs, before + 1);
}

/// The handler runs on std's small signal stack.
pub fn native_a_fault_handler_can_commit_pages() {
    extern "C" fn commit(_: c_int, fault: *mut libc::siginfo_t, _: *mut c_void) {
        unsafe { mprotect((*fault).si_addr(), 4096, WRITABLE) };
    }
    let (before, reserved) = (row("mmap").current_bytes, map(null_mut(), M, PROT_NONE));
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) =
            (commit as *const () as usize, libc::SA_SIGINFO | libc::SA_ONSTACK);
        libc::sigaction(libc::SIGSEGV, &action, null_mut());
        reserved.cast::<u8>().write_volatile(1);
    }
    assert_eq!(row("mmap").current_bytes - before, 4096);
}

pub fn native_a_child_made_without_fork_handlers_can_map() {
    let map_once = || _ = unsafe { munmap(map(null_mut(), 4096, PROT_READ), 4096) };
    std::thread::spawn(move || std::iter::repeat_with(map_once).count());
    for _ in 0..200 {
        let (child, mut status) =
            (unsafe { libc::syscall(libc::SYS_clone, libc::SIGCHLD, 0, 0, 0, 0) }, 0);
        if child == 0 {
            unsafe { libc::alarm(20) };
            map_once();
            unsafe { libc::_exit(0) };
        }
        unsafe { libc::waitpid(child as i32, &mut status, 0) };
        assert_eq!(status, 0);
    }
}

pub fn exits_while_cancelled() {
    on_a_thread(|| unsafe {
        libc::pthread_cancel(libc::pthread_self());
        libc::exit(0)
    });
}

pub fn a_pending_cancellation_does_not_stop_the_report() {
    assert!(program("exits_while_cancelled").run().succeeded().report().leaks.is_clean());
}

/// With `REDIRECT`, the file is meant to be standard error.
pub fn gives_descriptor_2_to_a_file() {
    unsafe {
        let open = || libc::open(c"data".as_ptr(), libc::O_WRONLY | libc::O_CREAT, 0o600);
        if std::env::var_os("REDIRECT").is_some() {
            assert_eq!(libc::dup2(open(), 2), 2);
        } else {
            assert_eq!((libc::close(2), open()), (0, 2));
        }
    }
}

pub fn the_summary_follows_a_redirection_but_enters_no_data_file() {
    for (variable, is_redirected) in [("REDIRECT", true), ("UNUSED", false)] {
        let run = program("gives_descriptor_2_to_a_file").env(variable, "").run().succeeded();
        let data = std::fs::read_to_string(run.folder.path().join("data")).unwrap();
        let (summary, nothing) =
            if is_redirected { (data, run.stderr) } else { (run.stderr, data) };
        assert_says(&summary, &["no leaks"]);
        assert_eq!(nothing, "");
    }
}

pub fn polls_for_a_second() {
    assert_eq!(unsafe { libc::poll(null_mut(), 0, 1000) }, 0);
}

/// A stop that restarted the wait's whole timeout would never let it end.
pub fn native_looking_for_holders_lets_a_wait_end() {
    let variables = &[("MEMLEDGER_HOLDERS", "on"), ("MEMLEDGER_INTERVAL", "100ms")];
    let report = program("polls_for_a_second").envs(variables).run().succeeded().report();
    assert!(Duration::from_nanos(report.process.elapsed_ns) >= Duration::from_secs(1));
}

/// The plug-in's calls bind to the C library's own functions, and not to the program's.
pub fn uses_a_deeply_bound_plugin() {
    on_a_thread(|| unsafe {
        let binding =
            if std::env::var_os("LAZY").is_some() { libc::RTLD_LAZY } else { libc::RTLD_NOW };
        let plugin = libc::dlopen(c"./plugin.so".as_ptr(), binding | libc::RTLD_DEEPBIND);
        let consume = libc::dlsym(plugin, c"consume".as_ptr());
        let consume = std::mem::transmute::<*mut c_void, extern "C" fn(*mut c_void)>(consume);
        let blocks = [24, 1000, 5000, M].repeat(50).into_iter().map(|size| libc::calloc(1, size));
        Vec::from_iter(blocks).into_iter().for_each(|block| consume(block));
        black_box(malloc(777));
    });
}

pub fn a_deeply_bound_plugin_may_free_the_programs_blocks() {
    let source = "#include <stdlib.h>\nvoid consume(void *block) { free(realloc(block, 3000)); }";
    for variable in ["LAZY", "UNUSED"] {
        let program =
            program("uses_a_deeply_bound_plugin").env(variable, "").file("plugin.c", source);
        let mut compiler = Command::new("cc");
        compiler.args(["-shared", "-fPIC", "-fno-builtin", "plugin.c", "-o", "plugin.so"]);
        assert!(compiler.current_dir(&program.folder).status().unwrap().success());
        let report = program.run().succeeded().report();
        assert_eq!(leaked_in(&report, "malloc"), [777, 0], "{report}");
    }
}

#[cfg(target_arch = "x86_64")]
pub fn native_captured_calls_leave_no_address_behind() {
    let calls: &[crate::support::leftovers::Call] = &[
        ("malloc", |_| !unsafe { malloc(5000) }.addr()),
        ("realloc", |old| !unsafe { libc::realloc(!old as _, 50_000) }.addr()),
        ("free", |old| (unsafe { free(!old as _) }, old).1),
        ("calloc", |_| !unsafe { libc::calloc(1, 40) }.addr()),
        ("mmap", |_| !unsafe { libc::mmap(null_mut(), M, PROT_NONE, 0x22, -1, 0) }.addr()),
        ("mprotect", |old| (unsafe { mprotect(!old as _, M, WRITABLE) }, old).1),
        ("mremap", |old| {
            !unsafe { libc::mremap(!old as _, M, 2 * M, libc::MREMAP_MAYMOVE) }.addr()
        }),
        ("munmap", |old| (unsafe { munmap(!old as _, 2 * M) }, old).1),
    ];
    crate::support::leftovers::assert_none(calls, 192);
}
