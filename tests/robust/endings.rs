//! Exits at awkward moments, and in awkward surroundings.

use crate::load::{self, Load, assert_planted, churn, plant, set_limit, summaries};
use crate::support::program;
use std::fs;
use std::os::fd::AsRawFd;
use std::sync::Barrier;
use std::thread;

pub fn exits_under_load() {
    plant::<1193>();
    let check = || _ = memledger::check_leaks();
    Load::start(&[churn, churn, load::churn_on_a_device, load::start_a_thread, check]);
    println!("done");
}

pub fn exit_under_load_gives_a_whole_report() {
    for mode in ["full", "full", "full", "sampled", "counters"] {
        let run = program("exits_under_load").env("MEMLEDGER_MODE", mode).run().succeeded();
        assert_eq!((summaries(&run.stderr), run.stdout.as_str()), (1, "done\n"), "{}", run.stderr);
        let report = run.report();
        assert!(report.domain("heap").unwrap().current_bytes >= 11_930);
        if mode == "full" {
            assert_planted(&report, 1193);
        }
    }
}

pub fn exits_from_many_threads() {
    static BARRIER: Barrier = Barrier::new(4);
    plant::<1193>();
    for _ in 0..3 {
        thread::spawn(|| {
            BARRIER.wait();
            std::process::exit(0)
        });
    }
    // std lets one thread into `exit`. C code can still call it while the report is being made.
    thread::spawn(|| {
        let _ = fs::File::open("pipe.json");
        // SAFETY: glibc hands each exit handler to one thread.
        unsafe { libc::exit(0) }
    });
    BARRIER.wait();
}

pub fn simultaneous_exits_give_one_report() {
    for _ in 0..4 {
        let program = program("exits_from_many_threads");
        let pipe = program.folder.path().join("pipe.json");
        assert!(std::process::Command::new("mkfifo").arg(pipe).status().unwrap().success());
        let run = program.env("MEMLEDGER_OUT", "pipe.json,report.json").run().succeeded();
        assert_eq!(summaries(&run.stderr), 1, "{}", run.stderr);
        assert_planted(&run.report(), 1193);
    }
}

pub fn exits_with_stderr_held() {
    static BARRIER: Barrier = Barrier::new(2);
    plant::<1193>();
    thread::spawn(|| {
        let _held = (std::io::stderr().lock(), std::io::stdout().lock());
        (0..2).for_each(|_| _ = BARRIER.wait());
    });
    BARRIER.wait();
}

pub fn exits_with_stderr_closed() {
    plant::<1193>();
    // SAFETY: std treats a closed standard stream as a sink.
    unsafe { libc::close(2) };
}

pub fn exits_with_stderr_broken() {
    plant::<1193>();
    let (_, writer) = std::io::pipe().unwrap();
    // SAFETY: both descriptors are open, and the default action is a valid one.
    unsafe {
        libc::dup2(writer.as_raw_fd(), 2);
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
    }
}

pub fn exits_with_stderr_unread() {
    plant::<1193>();
    let (reader, mut writer) = std::io::pipe().unwrap();
    // SAFETY: both descriptors are open.
    let capacity = unsafe {
        libc::dup2(writer.as_raw_fd(), 2);
        libc::fcntl(2, libc::F_GETPIPE_SZ)
    };
    std::io::Write::write_all(&mut writer, &vec![0; capacity as usize]).unwrap();
    std::mem::forget(reader);
}

pub fn the_state_of_stderr_never_matters() {
    for (name, count) in [
        ("exits_with_stderr_held", 1),
        // The file that was standard error is opened again.
        ("exits_with_stderr_closed", usize::from(cfg!(can_capture))),
        ("exits_with_stderr_broken", 0),
        ("exits_with_stderr_unread", 0),
    ] {
        let run = program(name).run().succeeded();
        assert_eq!(summaries(&run.stderr), count, "{name}: {}", run.stderr);
        assert_planted(&run.report(), 1193);
    }
}

/// A write past this limit raises a signal that is fatal by default.
pub fn exits_with_files_limited() {
    plant::<1193>();
    set_limit(libc::RLIMIT_FSIZE, 1000);
}

pub fn native_a_full_disk_is_named_and_keeps_the_old_file() {
    let program = program("exits_with_files_limited").file("report.json", "old");
    std::os::unix::fs::symlink("/dev/full", program.folder.path().join("full.json")).unwrap();
    let run = program.env("MEMLEDGER_OUT", "full.json,report.json").run().succeeded();
    let lines: Vec<_> = run.stderr.lines().collect();
    assert!(lines[0].contains("full.json") && lines[0].contains("No space left"), "{lines:?}");
    assert!(lines[1].contains("report.json") && lines[1].contains("too large"), "{lines:?}");
    assert_eq!(fs::read_to_string(run.folder.path().join("report.json")).unwrap(), "old");
    assert_eq!(run.folder.path().read_dir().unwrap().count(), 4, "a temporary file is left");
}

pub fn exits_elsewhere() {
    plant::<1193>();
    fs::create_dir("gone").and_then(|()| std::env::set_current_dir("gone")).unwrap();
    fs::remove_dir("../gone").unwrap();
}

pub fn the_file_stays_put_after_a_change_of_directory() {
    assert_planted(&program("exits_elsewhere").run().succeeded().report(), 1193);
}

pub fn exits_with_no_descriptors() {
    plant::<1193>();
    set_limit(libc::RLIMIT_NOFILE, 3);
}

pub fn running_out_of_descriptors_keeps_the_status() {
    let run = program("exits_with_no_descriptors").run().succeeded();
    assert!(run.stderr.contains("Too many open files"), "{}", run.stderr);
    assert_eq!(summaries(&run.stderr), 1, "{}", run.stderr);
}
