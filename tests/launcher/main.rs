//! `memledger run` and `cargo memledger`. This program has no line, though it links the crate to read reports.

#![cfg_attr(not(has_launcher), allow(dead_code, unused_imports))]

#[cfg(has_launcher)]
mod cargo;
#[cfg(has_launcher)]
mod native;
#[cfg(has_launcher)]
mod programs;
#[path = "../support/mod.rs"]
mod support;

use support::{Program, program_under};
#[cfg(has_launcher)]
use {cargo::*, native::*, programs::*};

const MEMLEDGER: &str = env!("CARGO_BIN_EXE_memledger");

/// One of this binary's programs, under the launcher.
fn launched(name: &str) -> Program {
    program_under(&format!("{MEMLEDGER} run"), name)
}

/// A shell script that has the command as `memledger`, and this binary's program `name` as `$1`.
fn script(name: &str, text: &str) -> Program {
    let folder = std::path::Path::new(MEMLEDGER).parent().unwrap().display();
    let path = format!("{folder}:{}", std::env::var("PATH").unwrap());
    program_under("sh -e script", name).file("script", text).env("PATH", path)
}

#[cfg(has_launcher)]
support::main! {
    programs: [loses_and_keeps, uses_hooks, closes_stderr, becomes_a_shell, frees_into_fastbins],
    tests: [
        a_rust_program_reads_as_it_would_with_the_line,
        a_copy_without_the_shim_hands_its_hooks_over,
        the_status_the_output_and_the_variables_stay_the_programs,
        signals_are_as_they_would_be,
        exec_is_followed_and_children_are_left_alone,
        each_form_of_exec_keeps_its_arguments,
        children_get_one_merged_report,
        a_child_without_a_report_leaves_the_verdict_open,
        the_summary_outlasts_a_closed_stderr,
        freed_chunks_hide_no_leak,
        what_cannot_be_tracked_is_refused_with_its_cause,
        each_test_has_its_own_figures,
        a_baseline_names_the_test_that_got_worse,
        cargo_run_has_lines_and_leaves_the_usual_build_alone,
    ],
    ignored: [
        c_programs_are_tracked_however_they_are_linked = "needs cc",
        thread_locals_of_later_libraries_cause_no_recursion = "needs cc",
    ],
}

#[cfg(not(has_launcher))]
fn other_systems_are_told_what_to_do() {
    let run = launched("").run();
    assert_eq!(run.status.code(), Some(2));
    support::assert_says(&run.stderr, &["needs Linux with glibc", "memledger::install!()"]);
}

#[cfg(not(has_launcher))]
support::main! { tests: [other_systems_are_told_what_to_do], }
