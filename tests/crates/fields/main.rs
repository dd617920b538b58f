//! Holders by field. Expected bytes are by arithmetic.

#![allow(dead_code, reason = "fields are there to hold memory, and are never read")]

mod moments;
mod nests;
mod paths;
#[path = "../../support/mod.rs"]
mod support;
mod waste;

use memledger::Report;
use memledger::report::Field;
use {moments::*, nests::*, paths::*, waste::*};

memledger::install!();

const KIB: usize = 1 << 10;

/// On a thread of its own, so that no copy of a pointer stays on this one's stack.
fn elsewhere(work: impl FnOnce() + Send) {
    std::thread::scope(|scope| scope.spawn(work).join().unwrap());
    support::scrub();
}

fn block(kib: usize) -> Vec<u8> {
    std::hint::black_box(vec![1; kib * KIB])
}

/// The largest row whose path ends so.
#[track_caller]
fn field<'a>(report: &'a Report, end: &str) -> &'a Field {
    let rows = report.fields.iter().filter(|it| it.path.ends_with(end));
    rows.max_by_key(|it| it.retained_bytes).unwrap_or_else(|| {
        let all = Vec::from_iter(report.fields.iter().map(|it| (&it.path, it.retained_bytes)));
        panic!("no path ends with {end}: {all:#?}\n{report}")
    })
}

/// Each path must keep that many whole KiB alive.
#[track_caller]
fn assert_kib(report: &Report, expected: &[(&str, usize)]) {
    let found = expected.iter().map(|it| (it.0, field(report, it.0).retained_bytes as usize / KIB));
    assert_eq!(Vec::from_iter(found), expected, "{report}");
}

support::main! {
    programs: [changes_hands, grows_in_a_field, forgets_what_it_pops],
    tests: [
        the_peak_and_the_end_each_have_their_fields,
        growth_names_the_field,
        what_only_stale_words_reach_is_possibly_lost,
    ],
    isolated: [
        paths_go_through_the_types_of_std,
        paths_go_through_the_collections_of_crates,
        channels_hold_their_messages,
        thread_locals_locals_and_tasks_are_named,
        a_recursive_type_folds,
        shared_memory_goes_by_the_users_type,
        a_shared_collection_of_the_users_type_is_not_recursive,
        a_block_with_two_fields_counts_once,
        types_are_picked_up_behind_a_block_of_cs,
        device_memory_hangs_from_its_field,
        no_key_is_in_the_report,
        generated_nests_have_their_sizes,
        values_that_threads_change_do_no_harm,
        unused_capacity_is_counted,
        a_weak_or_a_slice_can_keep_a_large_block,
        a_forgotten_clone_is_found_and_a_kept_one_is_not,
        spare_capacity_shares_nothing,
        what_types_cannot_tell_is_not_accused,
        a_dropped_arc_is_no_forgotten_clone,
        a_diff_names_the_fields_that_changed,
    ],
}
