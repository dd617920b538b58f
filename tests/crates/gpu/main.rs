//! CUDA and Vulkan capture, against each driver's own figures. A missing driver fails its tests.

mod cuda;
mod cuda_habits;
mod cuda_lookups;
#[path = "../../support/mod.rs"]
mod support;
mod vulkan;

use memledger::report::{DomainFigures, LeakStatus};
use {cuda::*, cuda_habits::*, cuda_lookups::*, vulkan::*};

memledger::install!(capture = all);

const MIB: u64 = 1 << 20;

fn row(domain: &str) -> DomainFigures {
    memledger::counters().domain(domain).cloned().unwrap_or_default()
}

/// The leaked bytes in the domains whose names start with `prefix`.
#[track_caller]
fn leaked_in(report: &memledger::Report, prefix: &str) -> u64 {
    assert_eq!(report.leaks.status, LeakStatus::Complete, "{report}");
    let leaks = report.leaks.groups.iter().filter(|group| group.class.may_be_leak());
    leaks
        .filter(|it| report.sites[it.site as usize].domain.starts_with(prefix))
        .map(|it| it.bytes)
        .sum()
}

support::main! {
    programs: [asks_nvidias_driver, forgets_a_slice, recovers_from_one_failure, forgets_a_buffer_and_some_memory],
    tests: [
        cuda_a_forgotten_slice_is_the_only_leak,
        cuda_the_report_is_of_the_last_failure,
        vulkan_a_forgotten_buffer_and_forgotten_memory_are_the_only_leaks,
    ],
    isolated: [
        cuda_each_kind_of_memory_agrees_with_the_driver,
        cuda_virtual_memory_lives_until_released_and_unmapped,
        cuda_functions_from_the_drivers_own_lookup_are_captured,
        cuda_a_context_takes_its_memory_with_it,
        cuda_a_failure_has_the_drivers_figures,
        cuda_a_tracked_stream_lends_labels_and_counts_nothing_twice,
        cuda_numbers_do_not_hide_a_block_at_a_low_address,
        cuda_a_view_into_a_block_holds_it,
        cuda_a_refused_free_is_no_free,
        cuda_a_managed_block_under_a_stack_is_not_held_by_it,
        cuda_a_managed_table_holds_its_blocks,
        cuda_stacks_in_a_trimmed_reservation_hold_their_blocks,
        cuda_a_captured_stream_allocates_nothing_yet,
        cuda_on_two_devices_a_block_lies_where_its_pool_does,
        vulkan_memory_and_resources_agree_with_the_driver,
        vulkan_aliased_resources_count_once_in_the_verdict,
        vulkan_each_device_has_its_own_domains,
    ],
    ignored: [nvidias_lookups_are_captured_and_give_the_drivers_answers = "needs NVIDIA's driver and runtime"],
}
