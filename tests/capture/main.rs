//! Capturing `malloc` and `mmap`. The GPU APIs are in `tests/crates/gpu`.
#![cfg_attr(not(can_capture), allow(unused))]

#[cfg(can_capture)]
mod habits;
#[cfg(can_capture)]
mod malloc;
#[cfg(can_capture)]
mod mmap;
#[path = "../support/mod.rs"]
mod support;

use memledger::report::{DomainFigures, LeakClass, LeakStatus};
use memledger::{Report, Settings};
use support::{assert_says, program};
#[cfg(can_capture)]
use {habits::*, malloc::*, mmap::*};

memledger::install!(settings = Settings::new(), capture = all,);

const MIB: u64 = 1 << 20;

fn row(domain: &str) -> DomainFigures {
    memledger::counters().domain(domain).cloned().unwrap_or_default()
}

/// The lost and the indirectly lost bytes of a domain, after a complete check.
#[track_caller]
fn leaked_in(report: &Report, domain: &str) -> [u64; 2] {
    assert_eq!(report.leaks.status, LeakStatus::Complete, "{report}");
    assert_eq!(report.leaks.possibly_lost_bytes, Some(0), "{report}");
    [LeakClass::Lost, LeakClass::Indirect].map(|class| {
        let groups = report.leaks.groups.iter().filter(|group| group.class == class);
        groups
            .filter(|group| report.sites[group.site as usize].domain == domain)
            .map(|it| it.bytes)
            .sum()
    })
}

/// Leaves no copy of an address on this thread's stack.
fn on_a_thread(work: fn()) {
    std::thread::spawn(work).join().unwrap();
}

fn does_nothing() {}

#[cfg(can_capture)]
fn the_variable_narrows_what_is_captured() {
    let domains = |value| {
        let run = program("loses_mappings").env("MEMLEDGER_CAPTURE", value).run().succeeded();
        let mut names: Vec<_> = run.report().domains.into_iter().map(|row| row.name).collect();
        names.sort();
        (names.join(","), run.stderr.contains("MEMLEDGER_CAPTURE"))
    };
    assert_eq!(domains("off"), ("heap".into(), false));
    assert_eq!(domains(" Malloc, cuda "), ("heap,malloc".into(), false));
    assert_eq!(domains("mmap"), ("heap,mmap,mmap files".into(), false));
    assert_eq!(domains("maloc"), ("heap,malloc,mmap,mmap files".into(), true));
}

#[cfg(can_capture)]
fn an_empty_program_has_no_leak_and_no_note() {
    let run = program("does_nothing").run().succeeded();
    assert_says(&run.stderr, &["no leaks"]);
    let mut notes = run.report().notes;
    // An emulator's own memory lies in the process, in mappings that no captured call made.
    if std::env::var_os("TEST_RUNNER").is_some() {
        notes.retain(|note| !note.contains("of mappings are not in `mmap`"));
    }
    assert_eq!(notes, [""; 0]);
}

#[cfg(not(can_capture))]
fn the_report_says_that_nothing_is_captured() {
    let run = program("does_nothing").run().succeeded();
    assert_says(&run.stderr, &["memory from malloc, mmap, cuda, vulkan is not captured"]);
    assert!(run.report().domain("malloc").is_none());
}

#[cfg(not(can_capture))]
support::main! {
    programs: [does_nothing],
    tests: [the_report_says_that_nothing_is_captured],
}

#[cfg(can_capture)]
support::main! {
    programs: [
        does_nothing, counts_each_call, loses_across_languages, uses_libc_cleanly, forks_and_loses, loses_mappings,
        loses_in_cpp, exits_while_cancelled, gives_descriptor_2_to_a_file, polls_for_a_second, uses_a_deeply_bound_plugin,
    ],
    tests: [
        an_empty_program_has_no_leak_and_no_note,
        the_variable_narrows_what_is_captured,
        every_function_is_counted_exactly_in_every_mode,
        lost_blocks_hold_those_of_the_other_language,
        libcs_own_blocks_are_no_leaks,
        a_child_is_blamed_only_for_its_own_blocks,
        a_lost_mapping_is_named_and_a_held_one_is_not,
        a_pending_cancellation_does_not_stop_the_report,
        the_summary_follows_a_redirection_but_enters_no_data_file,
        native_looking_for_holders_lets_a_wait_end,
    ],
    isolated: [
        a_mapping_passes_what_it_points_to_on_to_its_holder,
        a_failure_is_recorded_and_changes_nothing,
        usable_bytes_are_kept_and_scanned,
        a_free_that_is_not_seen_harms_no_later_block,
        blocks_cross_threads_of_cs_own,
        lookups_and_their_errors_are_unchanged,
        scopes_and_growth_see_cs_blocks,
        sampled_sites_estimate_cs_bytes,
        unmapping_and_fixed_maps_split_mappings,
        a_reservation_counts_only_where_it_is_accessible,
        a_remapped_file_keeps_its_label,
        allocators_and_the_tracker_map_nothing,
        a_mapping_that_a_system_call_removed_is_no_leak,
        a_refused_munmap_frees_nothing,
        a_lost_mapping_holds_neither_itself_nor_what_it_points_to,
        a_block_leaves_its_own_domain_whichever_language_frees_it,
        intervals_that_mprotect_split_are_joined_again,
        a_thread_of_the_least_size_can_allocate,
        native_a_fault_handler_can_commit_pages,
        native_a_child_made_without_fork_handlers_can_map,
        #[cfg(target_arch = "x86_64")] native_captured_calls_leave_no_address_behind,
    ],
    ignored: [
        a_deeply_bound_plugin_may_free_the_programs_blocks = "needs cc",
        cpp_blocks_are_judged_as_valgrind_judges_them = "needs c++ and valgrind",
        preloaded_allocators_get_an_exact_verdict = "needs jemalloc, mimalloc and tcmalloc",
        native_other_releases_of_glibc_are_captured = "needs other releases of glibc",
    ],
}
