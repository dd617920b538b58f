//! The kinds of finding that a report has, largest first.

use super::growth;
use crate::order::{OrderBy, sum};
use crate::report::{HEAP, LeakStatus, MALLOC, MMAP, Part, Report};
use std::cmp::Reverse;

#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    OutOfMemory,
    Leaks,
    Growth,
    /// Most of the resident size is memory in use that no domain counts.
    Untracked,
    /// Most of it is freed memory that the allocator keeps, or threads' stacks.
    Resident,
    Incomplete,
}

/// Running out of memory comes first, and the rest are ranked by their bytes. An incomplete check has none,
/// and comes before only what is harmless.
pub fn of(report: &Report) -> Vec<Topic> {
    let leaks = &report.leaks;
    let has_failed = report.domains.iter().any(|domain| domain.first_failure.is_some());
    let has_leaks =
        leaks.suspect_bytes() > 0 || leaks.groups.iter().any(|it| it.class.may_be_leak());
    let is_partial = leaks.status == LeakStatus::Partial;
    let resident = report.process.largest_other_part().and_then(|largest| match largest.part {
        _ if is_untracked(report) => Some((Topic::Untracked, largest.bytes)),
        Part::AllocatorFree | Part::Stacks if is_partial => Some((Topic::Resident, 0)),
        Part::AllocatorFree if live_near_the_exit(report) >= largest.bytes / 2 => {
            Some((Topic::Resident, 0))
        }
        Part::AllocatorFree | Part::Stacks => Some((Topic::Resident, largest.bytes)),
        _ => None,
    });
    let found = [
        has_failed.then_some((Topic::OutOfMemory, u64::MAX)),
        has_leaks.then(|| (Topic::Leaks, leaks.suspect_bytes())),
        growth::total(report).map(|total| (Topic::Growth, total.current_bytes)),
        is_partial.then_some((Topic::Incomplete, 0)),
        resident,
    ];
    let mut found: Vec<_> = found.into_iter().flatten().collect();
    found.order_by(|&(_, bytes)| Reverse(bytes));
    found.into_iter().map(|(topic, _)| topic).collect()
}

/// What the heaps held at the last step, or else with a tenth of the run to go. Memory that was freed
/// after that was freed on the way out, and it does not matter that the allocator keeps it.
fn live_near_the_exit(report: &Report) -> u64 {
    let (timeline, is_heap) = (&report.timeline, |name: &str| [HEAP, MALLOC].contains(&name));
    if !report.process.at_exit {
        return 0;
    }
    if let Some(last) = timeline.readings.last() {
        return sum(last.sites.iter().filter(|it| is_heap(&it.domain)).map(|it| it.bytes));
    }
    let moment = report.process.elapsed_ns / 10 * 9;
    let heaps = timeline.series.iter().filter(|it| is_heap(&it.domain));
    let points = heaps.filter_map(|it| it.points.iter().rfind(|point| point.start_ns <= moment));
    sum(points.map(|it| if it.end_ns < moment { it.last_bytes } else { it.greatest_bytes }))
}

/// Whether there is no finding but, at most, memory that no line of the program holds.
pub fn are_harmless(topics: &[Topic]) -> bool {
    topics.iter().all(|&topic| topic == Topic::Resident)
}

/// Whether the largest part of the resident size is memory in use that no domain counts.
pub fn is_untracked(report: &Report) -> bool {
    report.process.largest_other_part().is_some_and(|largest| match largest.part {
        Part::Malloc => report.domain(MALLOC).is_none(),
        Part::Mappings | Part::Other => report.domain(MMAP).is_none(),
        _ => false,
    })
}

/// The report's domains, the most troubled first: by failure, by the bytes that leak or grow if those
/// are at least a hundredth of the highest peak, and then by peak.
#[cfg(feature = "formats")]
pub fn domains_by_trouble(report: &Report) -> Vec<&str> {
    let mut troubled = std::collections::HashMap::<&str, u64>::new();
    let domain_of = |site: u32| Some(&*report.sites.get(site as usize)?.domain);
    let leaks = report.leaks.groups.iter().filter(|it| it.class.may_be_leak());
    let leaks = leaks.map(|it| (domain_of(it.site), it.bytes));
    let sites = report.growth.iter().map(|it| (domain_of(it.site), it.current_bytes));
    let whole = report.domain_growth.iter().map(|it| (Some(&*it.domain), it.current_bytes));
    for (domain, bytes) in leaks.chain(sites).chain(whole) {
        let sum = troubled.entry(domain.unwrap_or_default()).or_default();
        *sum = sum.saturating_add(bytes);
    }
    let least = report.domains.iter().map(|it| it.peak_bytes / 100).max().unwrap_or(0);
    let mut domains: Vec<_> = report.domains.iter().collect();
    domains.order_by(|it| {
        let failed_at = it.first_failure.as_ref().map(|failure| Reverse(failure.at_ns));
        Reverse((
            failed_at,
            troubled.get(&*it.name).filter(|&&bytes| bytes >= least),
            it.peak_bytes,
        ))
    });
    domains.into_iter().map(|it| &*it.name).collect()
}
