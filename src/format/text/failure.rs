//! Running out of memory: what failed, who held the memory, and why it did not fit.

use super::domains::driver;
use super::listing::{Entry, Listing, site_text};
use super::page::{self, Page};
use crate::format::words::{bytes, counted, duration, marked, sum};
use crate::report::{DomainFigures, Failure, HEAP, Report, Site};

const FAILED_DOMAINS: usize = 3;
const HOLDERS: usize = 5;
const PINNED_SEGMENTS: usize = 2;
const SITE_ROOM: usize = 80;

pub(super) fn write(page: &mut Page, report: &Report) {
    let mut failed: Vec<_> = (report.domains.iter())
        .filter_map(|domain| Some((domain, domain.first_failure.as_ref()?)))
        .collect();
    failed.sort_by_key(|(_, failure)| failure.at_ns);
    for &(domain, failure) in failed.iter().take(FAILED_DOMAINS) {
        page.gap();
        let title = format!("Out of memory in {}", domain.name);
        if domain.name == HEAP && failure.holders.is_empty() {
            let held =
                format!("{}, with {} live", request(report, failure), bytes(failure.current_bytes));
            page.heading(page::BAD, &format!("{title}:"), &held);
        } else {
            page.heading(page::BAD, &title, &format!("after {}", duration(failure.at_ns)));
            answers(page, report, domain, failure);
        }
    }
    page.left_out(failed.len(), FAILED_DOMAINS, "failed domain");
}

/// The five questions as one answer each, for formats that lay them out themselves.
pub(in crate::format) fn questions(
    report: &Report,
    domain: &DomainFigures,
    failure: &Failure,
) -> [(&'static str, String); 5] {
    let (held, peak) = (bytes(failure.current_bytes), bytes(failure.peak_bytes));
    let unseen = match &failure.driver {
        Some(figures) => format!("By its last figures, {}.", driver(figures)),
        None => "Anything allocated without a hook: no driver figures were given.".into(),
    };
    [
        ("What failed?", format!("A request for {}.", request(report, failure))),
        ("Who held the memory?", format!("{held} was in use; the peak until then was {peak}.")),
        ("Full, cached or fragmented?", fullness(failure)),
        ("A leak or a spike?", trend(report, domain, failure)),
        ("What can't the tracker see?", unseen),
    ]
}

fn answers(page: &mut Page, report: &Report, domain: &DomainFigures, failure: &Failure) {
    for (index, (question, answer)) in questions(report, domain, failure).iter().enumerate() {
        page.pad_to(2);
        page.put(page::STRONG, question);
        page.wrap(4, answer);
        match index {
            1 => {
                let holders: Vec<_> = (failure.holders.iter())
                    .map(|holder| {
                        Entry::new(site(report, holder.site), holder.bytes, holder.blocks)
                    })
                    .collect();
                Listing::new(report, &holders).write(page, HOLDERS, &domain.name);
            }
            2 => pinned_segments(page, report, failure),
            _ => {}
        }
    }
}

fn site(report: &Report, index: u32) -> Option<&Site> {
    report.sites.get(index as usize)
}

/// `app::load at src/main.rs:3 in scope step`, if the site has a stack.
fn origin(report: &Report, index: Option<u32>) -> Option<String> {
    let site = site(report, index?).filter(|site| !site.stack.is_empty())?;
    let scope = site.scope.as_ref().map(|scope| format!(" in scope {scope}"));
    Some(site_text(report, site, SITE_ROOM) + &scope.unwrap_or_default())
}

fn request(report: &Report, failure: &Failure) -> String {
    let label = failure.label.as_ref().map(|label| format!(" (\"{label}\")")).unwrap_or_default();
    let by = origin(report, failure.site).map(|by| format!(" by {by}")).unwrap_or_default();
    format!("{}{label}{by}", bytes(failure.size_bytes))
}

fn fullness(failure: &Failure) -> String {
    let wanted = failure.size_bytes;
    let outside = failure.driver.and_then(|driver| {
        Some(driver.capacity_bytes?.saturating_sub(driver.reserved_bytes.max(driver.in_use_bytes)?))
    });
    let fits_with_device = |spare: u64| spare > 0 && sum([spare, outside.unwrap_or(0)]) >= wanted;
    let mut answer = match (&failure.fragmentation, failure.cached_bytes) {
        (Some(spare), _) => {
            let (free, gap) = (bytes(spare.free_bytes), bytes(spare.largest_gap_bytes));
            if spare.largest_gap_bytes >= wanted {
                format!("Cached: the pool had a free gap of {gap}, large enough, and did not use it.")
            } else if fits_with_device(spare.empty_segment_bytes) {
                let empty = bytes(spare.empty_segment_bytes);
                format!("Cached: {empty} lay in empty segments; giving those back would make room.")
            } else if fits_with_device(spare.free_bytes) {
                let segments = counted(spare.segment_count, "segment");
                format!("Fragmented: {free} was free in {segments}, but the largest gap was {gap}.")
            } else {
                format!("Full: only {free} was free inside segments.")
            }
        }
        (None, Some(cached)) if fits_with_device(cached) => format!(
            "Cached or fragmented: {} was reserved but not in use. Only blocks with addresses can tell which.",
            bytes(cached)
        ),
        (None, Some(cached)) => format!("Full: only {} was reserved and not in use.", bytes(cached)),
        (None, None) => match outside {
            Some(free) if free >= wanted => {
                "Not full by the driver's last figures, which may be stale, and no pool held a cache.".into()
            }
            Some(_) => "Full, and no pool held a cache.".into(),
            None => "Not cached, as no pool is tracked here. Whether it was full takes the driver's figures.".into(),
        },
    };
    if let Some(free) = outside {
        answer += &format!(" The device had {} left.", bytes(free));
    }
    if failure.pending_bytes > 0 {
        answer += &format!(" {} was released but not yet reusable.", bytes(failure.pending_bytes));
    }
    answer
}

/// Segments that are mostly free, and the blocks that keep them from being given back.
fn pinned_segments(page: &mut Page, report: &Report, failure: &Failure) {
    let segments = failure.fragmentation.iter().flat_map(|spare| &spare.segments);
    let pinned: Vec<_> = segments
        .filter(|segment| segment.block_count > 0 && segment.used_bytes <= segment.size_bytes / 2)
        .collect();
    for segment in pinned.iter().take(PINNED_SEGMENTS) {
        let largest = segment.blocks.iter().max_by_key(|block| block.size_bytes);
        let from = largest.and_then(|block| origin(report, block.site));
        let which = if segment.block_count > 1 { ", the largest" } else { "" };
        let text = format!(
            "Segment {} ({}) is pinned by {} in {}{}.",
            segment.address,
            bytes(segment.size_bytes),
            bytes(segment.used_bytes),
            counted(segment.block_count, "block"),
            from.map(|from| format!("{which} from {from}")).unwrap_or_default(),
        );
        page.wrap(4, &text);
    }
    if pinned.len() > PINNED_SEGMENTS {
        page.pad_to(2);
        page.left_out(pinned.len(), PINNED_SEGMENTS, "pinned segment");
    }
}

fn trend(report: &Report, domain: &DomainFigures, failure: &Failure) -> String {
    let here = |index: u32| {
        site(report, index).filter(|site| {
            site.domain == domain.name
                || report
                    .domain(&site.domain)
                    .is_some_and(|pool| pool.parent.as_ref() == Some(&domain.name))
        })
    };
    let leaks = report
        .leaks
        .groups
        .iter()
        .filter(|group| group.class.is_leak() && here(group.site).is_some());
    let leaked = sum(leaks.map(|group| group.bytes));
    let growing = report.growth.iter().find_map(|growth| Some((growth, here(growth.site)?)));
    let mut findings = Vec::new();
    if let Some((growth, site)) = growing {
        findings.push(format!(
            "A leak: {} grows by {} a step, to {}.",
            origin(report, Some(growth.site)).unwrap_or_else(|| "one site".into()),
            marked(bytes(growth.bytes_per_step), site.estimated),
            marked(bytes(growth.current_bytes), site.estimated),
        ));
    }
    if leaked > 0 {
        findings.push(format!("The leak check found {} leaked here.", bytes(leaked)));
    }
    let Some(last) = failure.last_step_bytes else {
        if findings.is_empty() {
            return "Not known: no steps were marked. Call `memledger::step()` once in each iteration."
                .into();
        }
        return findings.join(" ");
    };
    if findings.is_empty() {
        findings.push(format!(
            "A spike: no site was seen to grow over {}.",
            counted(failure.steps, "step")
        ));
    }
    let needed = bytes(sum([failure.current_bytes, failure.size_bytes]));
    findings.push(format!("The last step ended at {}; this one needed {needed}.", bytes(last)));
    findings.join(" ")
}
