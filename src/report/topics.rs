//! What a report has found, worst first.

use super::{LeakStatus, MALLOC, MMAP, Part, Report, Resident};

/// A smaller part is not worth advice.
pub const MIN_NOTABLE_BYTES: u64 = 32 << 20;

/// A kind of finding. The summary has them in this order, unless growth dwarfs the leaks.
#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    OutOfMemory,
    Leaks,
    Growth,
    Untracked,
    Incomplete,
}

/// What the report has found, worst first.
pub fn of(report: &Report) -> Vec<Topic> {
    let leaks = &report.leaks;
    let found = [
        (Topic::OutOfMemory, report.domains.iter().any(|domain| domain.first_failure.is_some())),
        (
            Topic::Leaks,
            leaks.suspect_bytes() > 0 || leaks.groups.iter().any(|it| it.class.may_be_leak()),
        ),
        (Topic::Growth, growth_totals(report).is_some()),
        (Topic::Untracked, is_untracked(report)),
        (Topic::Incomplete, leaks.status == LeakStatus::Partial),
    ];
    let mut topics: Vec<_> = found.into_iter().filter(|it| it.1).map(|it| it.0).collect();
    let grown = growth_totals(report).map_or(0, |(_, grown)| grown);
    if let Some(at) = topics.windows(2).position(|pair| pair == [Topic::Leaks, Topic::Growth])
        && grown / 10 > leaks.suspect_bytes()
    {
        topics.swap(at, at + 1);
    }
    topics
}

/// The rise in a step and the bytes at the last, of everything that grows.
pub fn growth_totals(report: &Report) -> Option<(u64, u64)> {
    let in_listed_domain = |site: u32| {
        let site = report.sites.get(site as usize);
        report.domain_growth.iter().any(|it| site.is_some_and(|site| site.domain == it.domain))
    };
    let sites = report.growth.iter().filter(|it| !in_listed_domain(it.site));
    let sites = sites.map(|it| (it.bytes_per_step, it.current_bytes));
    let all =
        sites.chain(report.domain_growth.iter().map(|it| (it.bytes_per_step, it.current_bytes)));
    all.reduce(|a, b| (a.0.saturating_add(b.0), a.1.saturating_add(b.1)))
}

/// The largest part, if most of the resident size is not Rust's heap.
pub fn largest_other(report: &Report) -> Option<&Resident> {
    let (heap, others): (Vec<&Resident>, Vec<_>) =
        report.process.resident.iter().partition(|it| it.part == Part::Heap);
    let is_most = heap.first()?.bytes < report.process.resident_bytes? / 2;
    others
        .into_iter()
        .max_by_key(|it| it.bytes)
        .filter(|it| is_most && it.bytes >= MIN_NOTABLE_BYTES)
}

/// Whether that part is memory in use that no domain counts.
pub fn is_untracked(report: &Report) -> bool {
    largest_other(report).is_some_and(|largest| match largest.part {
        Part::Malloc => report.domain(MALLOC).is_none(),
        Part::Mappings | Part::Other => report.domain(MMAP).is_none(),
        _ => false,
    })
}
