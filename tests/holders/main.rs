//! What holds the memory, what grows, and where the resident size went.

#![cfg_attr(not(leak_scan), allow(dead_code, unused_imports))]

mod growth;
mod resident;
mod roots;
#[path = "../support/mod.rs"]
mod support;

use {growth::*, resident::*, roots::*};

memledger::install!();

const MIB: u64 = 1 << 20;

#[cfg(leak_scan)]
support::main! {
    programs: [trains, peaks_without_steps, asks_beside_snapshots, waits_with_a_cache, fills_a_device, grows_without_steps, keeps_resident, fills_a_heap_beside_snapshots, frees_a_burst, collects_handles, passes_the_limit, serves_until_killed],
    tests: [
        a_local_is_named_as_it_stood_near_the_peak,
        a_program_without_steps_is_watched_for_its_peak,
        a_local_keeps_its_name_while_its_thread_takes_a_snapshot,
        a_dump_has_holders_and_a_verdict_unless_the_check_is_off,
        counters_give_no_holders_and_say_so,
        a_device_that_fills_under_numbered_scopes_is_a_leak_and_has_a_holder,
        intervals_stand_for_steps,
        #[cfg(glibc)] the_resident_size_is_split_by_cause,
        a_mapping_that_grows_meanwhile_is_resident_once,
        #[cfg(glibc)] kept_memory_outranks_a_small_leak_unless_it_was_freed_on_the_way_out,
        #[cfg(glibc)] stacks_that_were_never_joined_are_the_headline,
        #[cfg(glibc)] a_local_keeps_its_name_under_a_signal_handler,
        the_note_at_the_limit_has_names_and_the_files_are_written,
    ],
    isolated: [
        each_kind_of_root_keeps_its_own_bytes,
        shared_memory_is_no_single_roots,
        a_frame_borrows_unless_the_count_has_room_for_it,
        a_removed_entry_holds_nothing,
        a_long_list_folds_into_one_row,
        collections_grow_whoever_reallocates_them,
        buffers_that_come_and_go_are_not_growth,
        a_domain_can_grow_where_no_site_does,
        gauges_alone_give_a_timeline_a_peak_and_growth,
        readings_stay_few_and_add_up,
    ],
}

#[cfg(not(leak_scan))]
support::main! {
    isolated: [collections_grow_whoever_reallocates_them, gauges_alone_give_a_timeline_a_peak_and_growth],
}
