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
#[path = "../support/mod.rs"]
mod support;

use {contention::*, endings::*, forks::*, limits::*, places::*};

memledger::install!();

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
