//! Reports of a process that goes on: at an interval, on a signal, and when it is killed.

mod programs;
#[path = "../support/mod.rs"]
mod support;

use libc::{SIGINT, SIGKILL, SIGTERM, SIGUSR1, SIGUSR2};
use memledger::Report;
use memledger::report::LeakStatus;
use programs::*;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::time::Duration;
use support::started::{Started, eventually};
use support::{Program, Run, sites_in};

memledger::install!();

/// A shell starts background jobs with `SIGINT` ignored, which a program would inherit.
fn program(name: &str) -> Program {
    with_action(support::program(name), SIGINT, libc::SIG_DFL)
}

fn with_action(mut program: Program, signal: i32, action: libc::sighandler_t) -> Program {
    let set = move || {
        // SAFETY: the action is the default, or to ignore.
        unsafe { libc::signal(signal, action) };
        Ok(())
    };
    // SAFETY: `signal` is async-signal-safe.
    unsafe { program.command.pre_exec(set) };
    program
}

fn reporting_on_kill(name: &str) -> Program {
    program(name).env("MEMLEDGER_REPORT_ON_KILL", "on")
}

fn go(started: Started) -> Run {
    std::fs::write(started.folder().join("go"), "").unwrap();
    started.wait()
}

fn summaries(stderr: &str) -> usize {
    stderr.lines().filter(|line| line.starts_with("memledger: ") && line.contains("pid")).count()
}

fn heap_bytes(report: &Report) -> u64 {
    report.domain("heap").unwrap().current_bytes
}

/// Its threads, and those of our signals that it catches.
fn footprint(program: Program) -> (u64, Vec<i32>) {
    let started = program.start();
    let status = std::fs::read_to_string(format!("/proc/{}/status", started.pid())).unwrap();
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim();
    let caught = u64::from_str_radix(field("SigCgt:"), 16).unwrap();
    let signals = [libc::SIGHUP, SIGINT, libc::SIGQUIT, SIGUSR1, SIGUSR2, SIGTERM].into_iter();
    (field("Threads:").parse().unwrap(), signals.filter(|n| caught >> (n - 1) & 1 == 1).collect())
}

fn native_no_thread_or_handler_comes_unasked() {
    assert_eq!(footprint(program("serves")), (1, vec![]));
    assert_eq!(footprint(program("serves").env("MEMLEDGER_INTERVAL", "1h")), (2, vec![]));
    let dumping = program("serves").env("MEMLEDGER_DUMP_SIGNAL", "usr2");
    assert_eq!(footprint(dumping), (2, vec![SIGUSR2]));
    assert_eq!(footprint(reporting_on_kill("serves")), (3, vec![SIGINT, SIGTERM]));
    assert_eq!(footprint(reporting_on_kill("serves").env("MEMLEDGER_MODE", "off")), (1, vec![]));
}

fn sigkill_leaves_a_whole_and_recent_report() {
    let mut started = program("serves").env("MEMLEDGER_INTERVAL", "20ms").start();
    let mut steps = 0;
    for _ in 0..5 {
        steps = eventually(|| started.report().map(|it| it.steps).filter(|&now| now > steps));
    }
    started.signal(SIGKILL);
    let run = started.wait();
    let report = run.report();
    assert_eq!((run.status.signal(), run.stderr.as_str()), (Some(SIGKILL), ""));
    assert!(report.steps >= steps && !report.process.at_exit && heap_bytes(&report) > HELD_BYTES);
    assert_eq!(report.leaks.status, LeakStatus::NotRun);
    assert_eq!(sites_in(&report, "lose_blocks")[0].current_bytes, 100_000);
}

fn the_final_report_is_the_one_that_stays() {
    // With so short an interval, a write is nearly always under way when the program ends.
    for _ in 0..5 {
        let started = program("serves").env("MEMLEDGER_INTERVAL", "1ms").start();
        eventually(|| started.report());
        let run = go(started).succeeded();
        assert!(run.report().process.at_exit && heap_bytes(&run.report()) < HELD_BYTES);
        assert_eq!(run.folder.path().read_dir().unwrap().count(), 4, "a temporary file is left");
    }
}

/// An ended thread's stack keeps what `free` has left there, and the check at exit would take that for a root.
#[cfg(glibc)]
fn native_the_service_thread_outlives_the_check_at_exit() {
    let run = program("counts_threads_last").env("MEMLEDGER_HOLDERS", "on").run().succeeded();
    assert_eq!(run.stdout, "2\n");
}

fn the_service_thread_changes_no_figure() {
    let started = program("works_alone").env("MEMLEDGER_INTERVAL", "5ms").start();
    eventually(|| started.report().filter(|report| heap_bytes(report) > HELD_BYTES + 1000));
    let (watched, alone) = (go(started).report(), go(program("works_alone").start()).report());
    assert_eq!((watched.total, &watched.kinds), (alone.total, &alone.kinds));
    assert_eq!(watched.threads, alone.threads);
    let heap = watched.domain("heap").unwrap();
    assert_eq!((heap.peak_error_bytes, watched.scopes[0].peak_error_bytes), (0, Some(0)));
    assert_eq!(heap.total_blocks, alone.domain("heap").unwrap().total_blocks);
}

fn a_failing_write_is_told_once_and_tried_again() {
    let program = program("serves").env("MEMLEDGER_OUT", "later/report.json,report.json");
    let started = program.env("MEMLEDGER_INTERVAL", "5ms").start();
    let first = eventually(|| started.report());
    eventually(|| started.report().filter(|report| report.steps > first.steps + 20));
    std::fs::create_dir(started.folder().join("later")).unwrap();
    eventually(|| Report::load(started.folder().join("later/report.json")).ok());
    assert_eq!(started.read("stderr").matches("MEMLEDGER_OUT").count(), 1);
}

fn a_signal_dumps_and_the_program_goes_on() {
    let mut started = program("serves").env("MEMLEDGER_DUMP_SIGNAL", "SIGUSR1").start();
    assert_eq!(started.report(), None);
    for dumps in 1..=2 {
        started.signal(SIGUSR1);
        eventually(|| (summaries(&started.read("stderr")) == dumps).then_some(()));
        let report = started.report().unwrap();
        assert_eq!((report.label.as_deref(), report.process.at_exit), (Some("SIGUSR1"), false));
        assert!(heap_bytes(&report) > HELD_BYTES);
    }
    assert!(go(started).succeeded().report().process.at_exit);
}

fn a_kill_reports_and_then_kills() {
    for (signal, name) in [(SIGINT, "SIGINT"), (SIGTERM, "SIGTERM")] {
        let mut started = reporting_on_kill("serves").start();
        // Twice, as `timeout` sends it.
        (0..2).for_each(|_| started.signal(signal));
        let run = started.wait();
        let report = run.report();
        assert_eq!((run.status.signal(), summaries(&run.stderr)), (Some(signal), 1));
        assert_eq!((report.label.as_deref(), report.process.at_exit), (Some(name), true));
        assert_eq!(report.leaks.unfreed_bytes, 0, "it had no chance to free its keyed block");
        if cfg!(leak_scan) {
            // A stale copy of a pointer may keep the last few.
            assert_eq!(report.leaks.leaked_bytes(), Some(100_000), "{report}");
        }
    }
    let mut unasked = program("serves").start();
    unasked.signal(SIGTERM);
    let run = unasked.wait();
    assert_eq!((run.status.signal(), run.stderr.as_str()), (Some(SIGTERM), ""));
}

fn signals_may_land_inside_the_allocator() {
    for mode in ["full", "full", "sampled", "counters"] {
        let program = reporting_on_kill("churns").env("MEMLEDGER_DUMP_SIGNAL", "USR1");
        let mut started = program.env("MEMLEDGER_MODE", mode).start();
        (0..200).for_each(|_| started.signal(SIGUSR1));
        started.signal(SIGTERM);
        let run = started.wait();
        assert_eq!(run.status.signal(), Some(SIGTERM));
        assert_eq!(run.report().label.as_deref(), Some("SIGTERM"));
    }
}

fn a_killed_program_cannot_end_in_another_way() {
    let mut started = reporting_on_kill("quits_when_interrupted").start();
    started.signal(SIGTERM);
    let run = started.wait();
    assert_eq!((run.status.signal(), summaries(&run.stderr)), (Some(SIGTERM), 1));
}

fn a_report_that_hangs_does_not_save_the_process() {
    let stuck = |leak_timeout| {
        let program = reporting_on_kill("serves").env("MEMLEDGER_LEAK_TIMEOUT", leak_timeout);
        // Nobody reads this pipe, so opening it never returns.
        let mut make = std::process::Command::new("mkfifo");
        assert!(make.arg(program.folder.path().join("report.json")).status().unwrap().success());
        let mut started = program.start();
        started.signal(SIGTERM);
        started
    };
    let (killed_once, mut killed_twice) = (stuck("100ms"), stuck("1h"));
    std::thread::sleep(Duration::from_secs(3));
    killed_twice.signal(SIGINT);
    assert_eq!(killed_twice.wait().status.signal(), Some(SIGINT));
    assert_eq!(killed_once.wait().status.signal(), Some(SIGTERM));
}

fn a_program_that_deals_with_the_signal_keeps_it() {
    let names = ["handles_term", "handles_term_with_tokio", "waits_for_term", "ignores_term"];
    for name in names {
        let mut started = reporting_on_kill(name).start();
        started.signal(SIGTERM);
        let run = go(started).succeeded();
        assert_eq!(
            (run.stdout.as_str(), run.report().label),
            ("ready\nshut down\n", None),
            "{name}"
        );
    }
    let mut started = with_action(reporting_on_kill("serves"), SIGINT, libc::SIG_IGN).start();
    started.signal(SIGINT);
    assert_eq!(go(started).succeeded().report().label, None);
}

fn forked_children_are_unharmed_and_leave_the_files_alone() {
    let program = reporting_on_kill("forks").env("MEMLEDGER_INTERVAL", "1ms");
    let run = program.env("MEMLEDGER_DUMP_SIGNAL", "USR1").run().succeeded();
    assert_eq!((summaries(&run.stderr), run.report().process.at_exit), (1, true));
}

fn a_setting_that_cannot_work_says_why() {
    let ignoring = with_action(program("serves"), libc::SIGHUP, libc::SIG_IGN);
    for (program, variable, value, why) in [
        (program("serves"), "MEMLEDGER_INTERVAL", "often", "500ms, 5s"),
        (program("serves"), "MEMLEDGER_DUMP_SIGNAL", "KILL", "USR1, USR2, HUP or QUIT"),
        (ignoring, "MEMLEDGER_DUMP_SIGNAL", "HUP", "already handled or ignored"),
    ] {
        let stderr = program.env(variable, value).start().read("stderr");
        assert!(stderr.lines().count() == 1 && stderr.contains(variable) && stderr.contains(why));
    }
}

fn numbered_dumps_keep_the_latest_few() {
    let program = program("serves").env("MEMLEDGER_DUMP_SIGNAL", "USR1");
    let mut started =
        program.envs(&[("MEMLEDGER_OUT", "dump-%n.json"), ("MEMLEDGER_KEEP_DUMPS", "2")]).start();
    for number in 1..=3 {
        started.signal(SIGUSR1);
        eventually(|| {
            started.folder().join(format!("dump-000{number}.json")).exists().then_some(())
        });
    }
    let run = go(started).succeeded();
    let load = |number| Report::load(run.folder.path().join(format!("dump-000{number}.json"))).ok();
    assert_eq!(
        [1, 2, 3, 4].map(|it| load(it).map(|it| it.process.at_exit)),
        [None, None, Some(false), Some(true)]
    );
}

support::main! {
    programs: [
        serves,
        churns,
        works_alone,
        quits_when_interrupted,
        handles_term,
        handles_term_with_tokio,
        waits_for_term,
        ignores_term,
        forks,
        #[cfg(glibc)] counts_threads_last,
    ],
    tests: [
        numbered_dumps_keep_the_latest_few,
        a_report_that_hangs_does_not_save_the_process,
        native_no_thread_or_handler_comes_unasked,
        sigkill_leaves_a_whole_and_recent_report,
        the_final_report_is_the_one_that_stays,
        #[cfg(glibc)] native_the_service_thread_outlives_the_check_at_exit,
        the_service_thread_changes_no_figure,
        a_failing_write_is_told_once_and_tried_again,
        a_signal_dumps_and_the_program_goes_on,
        a_kill_reports_and_then_kills,
        signals_may_land_inside_the_allocator,
        a_killed_program_cannot_end_in_another_way,
        a_program_that_deals_with_the_signal_keeps_it,
        forked_children_are_unharmed_and_leave_the_files_alone,
        a_setting_that_cannot_work_says_why,
    ],
}
