//! Findings of real runs: churn, lines with thousands of stacks, and the rules that all figures keep.

#![cfg_attr(not(leak_scan), allow(dead_code, unused_imports))]

mod churn;
mod lines;
mod rules;
#[path = "../support/mod.rs"]
mod support;

use {churn::*, lines::*, rules::*};

memledger::install!();

#[cfg(leak_scan)]
support::main! {
    programs: [has_habits, parses, serves_and_idles, is_slow_to_report, forgets_a_tree, works_at_random],
    tests: [
        churn_names_each_habit_with_its_cure,
        sampled_churn_is_an_estimate_of_the_same,
        a_recursive_line_is_one_row_in_every_list,
        lines_keep_their_figures_past_the_limit_on_sites,
        growth_is_reported_after_the_load_stops,
        a_rate_goes_by_the_clock,
        only_counted_references_make_a_cycle,
        real_runs_keep_the_rules,
        generated_reports_keep_the_rules,
    ],
    isolated: [
        a_hooks_resize_is_a_realloc,
        reading_text_is_not_called_formatting,
        a_structure_is_not_told_to_reuse_a_buffer,
    ],
    ignored: [
        #[cfg(feature = "cli")]
        the_page_leads_with_the_summarys_rows = "needs chromium, node and `npm ci` in tests/formats/browser",
    ],
}

#[cfg(not(leak_scan))]
support::main! {}
