//! Scopes, queries, the timeline and budgets. Each check has a process of its own.

mod budgets;
mod queries;
mod scopes;
#[path = "../support/mod.rs"]
mod support;
mod tasks;
mod timeline;
mod traits;

use memledger::report::ScopeFigures;
use memledger::{Domain, Kind, Mode, Report};
use std::hint::black_box;
use {budgets::*, queries::*, scopes::*, tasks::*, timeline::*};

memledger::install!();

const MIB: u64 = 1 << 20;

/// One heap block of exactly that size.
fn block(bytes: u64) -> Vec<u8> {
    black_box(Vec::with_capacity(bytes as usize))
}

fn gpu() -> Domain {
    Domain::new("gpu", Kind::Device)
}

fn mode() -> Mode {
    memledger::counters().process.mode
}

#[track_caller]
fn row(path: &str, domain: &str) -> ScopeFigures {
    let report = memledger::counters();
    // The copy must not count in the scope that is being looked at.
    let _outside = memledger::ScopeHandle::default().enter();
    let found = report.scope(path, domain).cloned();
    found.unwrap_or_else(|| panic!("no {path} in {domain}: {:#?}", report.scopes))
}

/// A scope's total, live and peak bytes.
#[track_caller]
fn bytes(path: &str, domain: &str) -> [u64; 3] {
    let row = row(path, domain);
    [row.total_bytes, row.current_bytes.unwrap(), row.peak_bytes.unwrap()]
}

fn heap(report: &Report) -> &memledger::report::DomainFigures {
    report.domain("heap").unwrap()
}

fn in_every_mode(program: &str) {
    for mode in ["full", "sampled", "counters"] {
        let program = support::program(program).env("MEMLEDGER_MODE", mode);
        program.env("MEMLEDGER_SAMPLE_SEED", "1").run().succeeded();
    }
}

support::main! {
    programs: [
        nests_scopes,
        uses_everything,
        resets,
        pauses,
        measures,
        spikes_the_heap,
        logs_events,
        presses_the_heap,
        meets_the_limit,
        races_to_the_limit,
        outgrows_the_limit,
        asks_for_too_much,
    ],
    tests: [
        scopes_count_in_every_domain_and_mode,
        every_call_is_harmless_when_tracking_is_off,
        resets_leave_no_phantom_in_any_mode,
        a_pause_stops_attribution_only_in_any_mode,
        measuring_is_exact_in_every_mode_and_fails_when_off,
        the_timeline_keeps_a_heap_spike_in_every_mode,
        the_event_log_keeps_the_latest_and_counts_the_rest,
        the_heap_has_pressure_in_every_mode,
        the_hard_limit_is_exact_in_every_mode,
        an_abort_at_the_limit_leaves_a_note,
        without_a_limit_the_note_must_be_asked_for,
    ],
    isolated: [
        a_scopes_peak_is_its_own,
        calls_are_counted_and_timed,
        a_free_is_credited_to_the_scope_that_allocated,
        a_realloc_moves_the_block_to_the_new_scope,
        guards_may_be_dropped_in_any_order,
        a_panic_leaves_its_scopes,
        names_can_be_made_at_run_time_and_stay_text,
        sites_and_leaks_show_their_scope,
        paths_past_the_limit_go_to_one_row,
        depth_past_the_limit_goes_to_one_row,
        tasks_keep_their_scopes_across_threads,
        a_cancelled_task_ends_its_call_and_frees_its_bytes,
        rayon_workers_count_in_a_scope_handed_to_them,
        a_shared_scopes_peak_is_within_its_stated_error,
        threads_have_figures_by_name,
        a_diff_shows_domains_scopes_and_sites,
        the_largest_blocks_and_top_lists_are_in_order,
        sizes_have_a_range_and_a_histogram,
        lifetimes_tell_short_lived_blocks_apart,
        pausing_a_closure_leaves_other_threads_alone,
        taking_reports_changes_no_figure,
        resident_and_reserved_sizes_stand_beside_the_heap,
        the_timeline_is_weighted_by_time,
        the_timeline_is_bounded_and_loses_no_spike,
        spans_and_marks_are_listed_and_bounded,
        pressure_changes_exactly_at_the_thresholds,
        a_callback_fires_once_for_each_crossing,
        a_callback_may_allocate_snapshot_and_panic,
    ],
}
