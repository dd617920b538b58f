//! The tracker never hangs, crashes or changes the program that it is in.
//!
//! Tests named `native_*` cannot run under qemu-user. It would get the limits or the rights in the
//! program's place, and it crashes when a forked child starts a thread.

mod contention;
mod endings;
mod forks;
mod limits;
mod load;
mod places;
mod sandboxes;
mod stops;
#[path = "../support/mod.rs"]
mod support;

use {contention::*, endings::*, forks::*, limits::*, places::*, sandboxes::*, stops::*};

#[cfg(not(captured))]
memledger::install!();
#[cfg(captured)]
memledger::install!(capture = all);

support::main! {
    programs: [
        contends_on_parking_locks,
        unwinds_and_loads_libraries,
        forks_under_load,
        forks_with_allocating_handlers,
        forks_in_a_signal_handler,
        forks_under_the_loaders_lock,
        forks_during_the_exit_report,
        spawns_commands,
        exits_under_load,
        exits_from_many_threads,
        exits_with_stderr_held,
        exits_with_stderr_closed,
        exits_with_stderr_broken,
        exits_with_stderr_unread,
        exits_with_files_limited,
        exits_elsewhere,
        exits_with_no_descriptors,
        exits_on_a_small_stack,
        exits_on_a_switched_stack,
        allocates_in_destructors,
        outgrows_the_tracker,
        exits_with_no_memory,
        holds_untouched_gigabytes,
        makes_the_tracker_overrun,
        tells_its_mode,
        sandboxes_itself,
        leaks_under_load,
        exits_while_threads_wait,
        has_small_signal_stacks,
        has_a_guard_in_a_block,
    ],
    tests: [
        parking_locks_and_dashmaps_never_deadlock,
        backtraces_panics_and_libraries_never_deadlock,
        native_a_forked_child_reports_only_its_own_leaks_to_its_own_file,
        other_fork_handlers_may_allocate,
        native_a_child_of_a_signal_handler_goes_on,
        native_a_child_ends_though_the_loaders_lock_is_lost,
        a_child_ends_though_its_parent_was_reporting,
        a_spawned_command_leaves_the_parents_file_whole,
        exit_under_load_gives_a_whole_report,
        simultaneous_exits_give_one_report,
        the_state_of_stderr_never_matters,
        native_a_full_disk_is_named_and_keeps_the_old_file,
        the_file_stays_put_after_a_change_of_directory,
        running_out_of_descriptors_keeps_the_status,
        small_stacks_are_enough,
        switched_stacks_are_walked_and_scanned,
        thread_local_destructors_are_counted,
        untouched_memory_stays_untouched,
        native_the_tracker_degrades_to_counters,
        native_no_memory_for_a_report_keeps_the_status,
        native_a_sandboxed_program_ends_with_its_own_status,
        native_a_sandbox_that_is_said_to_allow_the_check_gets_a_verdict,
        native_a_containers_filter_gets_a_verdict,
        native_no_wait_fails_or_ends_early_at_exit,
        native_small_signal_stacks_are_stopped_unharmed,
        native_a_guard_region_is_passed_over,
    ],
    isolated: [
        ten_thousand_threads_leave_nothing_behind,
        blocks_from_before_main_are_known,
        impossible_sizes_fail_softly,
        endless_events_take_constant_memory,
        a_thread_takes_under_256_kib,
    ],
    ignored: [native_a_setuid_program_ignores_the_variables = "needs root"],
}
