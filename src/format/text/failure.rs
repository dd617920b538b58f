//! Running out of memory: what failed, who held the memory, and why it did not fit.

use super::domains::driver;
use super::growth;
use super::listing::{self, Layout};
use super::page::{self, Page};
use crate::findings::Findings;
use crate::findings::usage::FAILURE_HOLDERS;
use crate::format::names::{frame_text, rate, site_text};
use crate::format::rows::cause_words;
use crate::format::words::{bytes, counted, duration, marked};
use crate::order::{OrderBy, sum};
use crate::report::{
    DomainFigures, Failure, Frame, HEAP, LeakStatus, MALLOC, Origin, Report, Site, SiteRole,
};

const FAILED_DOMAINS: usize = 3;
const PINNED_SEGMENTS: usize = 2;
/// Steps needed to detect growth: the default warm-up (3) plus the minimum readings (5).
const STEPS_TO_TELL: u64 = 8;
const SITE_ROOM: usize = 80;

pub(super) fn write(page: &mut Page, found: &Findings) {
    let report = found.report;
    let mut failed: Vec<_> = (report.domains.iter())
        .filter_map(|domain| Some((domain, domain.first_failure.as_ref()?)))
        .collect();
    failed.order_by(|(_, failure)| failure.at_ns);
    for &(domain, failure) in failed.iter().take(FAILED_DOMAINS) {
        page.gap();
        let title = format!("Out of memory in {}", domain.name);
        if [HEAP, MALLOC].contains(&&*domain.name) && failure.holders.is_empty() {
            let held =
                format!("{}, with {} live", request(report, failure), bytes(failure.current_bytes));
            page.heading(page::BAD, &format!("{title}:"), &held);
        } else {
            let when =
                report.process.has_clock().then(|| format!("after {}", duration(failure.at_ns)));
            page.heading(page::BAD, &title, &when.unwrap_or_default());
            answers(page, found, domain, failure);
        }
    }
    page.left_out(failed.len(), FAILED_DOMAINS, "failed domain");
}

/// The five (question, answer) pairs, for formats that do their own layout.
pub(in crate::format) fn questions(
    found: &Findings,
    domain: &DomainFigures,
    failure: &Failure,
) -> [(&'static str, String); 5] {
    let report = found.report;
    [
        ("What failed?", format!("A request for {}.", request(report, failure))),
        ("Who held the memory?", held(found, domain, failure)),
        ("Full, cached or fragmented?", fullness(failure)),
        ("A leak or a spike?", trend(found, domain, failure)),
        ("What can't the tracker see?", unseen(failure)),
    ]
}

fn answers<'a>(
    page: &mut Page,
    found: &Findings<'a>,
    domain: &DomainFigures,
    failure: &'a Failure,
) {
    for (index, (question, answer)) in questions(found, domain, failure).iter().enumerate() {
        page.pad_to(2);
        page.put(page::STRONG, question);
        page.wrap(4, answer);
        let layout = Layout { domain: &domain.name, ..Layout::of(FAILURE_HOLDERS) };
        match index {
            1 => listing::write(page, found, &found.at_failure(failure), layout),
            2 => pinned_segments(page, found.report, failure),
            _ => {}
        }
    }
}

/// `app::load at src/main.rs:3 in scope step`, if the site has a stack.
fn origin(report: &Report, index: Option<u32>) -> Option<String> {
    let site = report.sites.get(index? as usize)?;
    named(report, site, site.scope.as_deref())
}

fn named(report: &Report, site: &Site, scope: Option<&str>) -> Option<String> {
    site.stack.first()?;
    let scope = scope.map(|scope| format!(" in scope {scope}"));
    let name = match past_the_backend(report, site) {
        Some(caller) => frame_text(report, caller, SITE_ROOM),
        None => site_text(report, site, SITE_ROOM),
    };
    Some(name + &scope.unwrap_or_default())
}

/// The site's first user frame that is not common to all sites of its domain. The common frames
/// are the backend's `alloc` wrapper, which does not identify the caller.
fn past_the_backend<'a>(report: &'a Report, site: &'a Site) -> Option<&'a Frame> {
    let own = |site| report.stack(site).filter(|frame| frame.origin == Origin::User);
    let shared_with = |other| own(site).zip(own(other)).position(|(a, b)| a.function != b.function);
    let peers = (report.sites.iter())
        .filter(|other| other.domain == site.domain && other.role == SiteRole::Stack);
    own(site).nth(peers.filter_map(shared_with).min()?)
}

fn held(found: &Findings, domain: &DomainFigures, failure: &Failure) -> String {
    let report = found.report;
    let (held, peak) = (bytes(failure.current_bytes), bytes(failure.peak_bytes));
    // Sites describe the peak of the whole run, which may have come later.
    let is_past =
        failure.current_bytes < failure.peak_bytes && domain.peak_bytes == failure.peak_bytes;
    let is_then = |it: &Site| {
        is_past && it.domain == domain.name && it.role == SiteRole::Stack && it.at_peak_bytes > 0
    };
    let top = found.at_peak(is_then).rows.first().and_then(|row| {
        Some(format!(
            ", when {} held {}",
            named(report, row.site, row.sum.scope())?,
            bytes(row.sum.bytes)
        ))
    });
    let top = top.unwrap_or_default();
    let largest = found.at_failure(failure).rows.into_iter().next();
    let holder =
        largest.and_then(|row| found.keeper_of(row.site)).map(|it| cause_words(report, &it, 0));
    let holder =
        holder.map(|text| format!(" The largest site's blocks were {text}.")).unwrap_or_default();
    format!("{held} was in use; the peak until then was {peak}{top}.{holder}")
}

fn unseen(failure: &Failure) -> String {
    let Some(figures) = &failure.driver else {
        return "Anything allocated without a hook: no driver figures were given.".into();
    };
    let whose = match figures.unattributed_bytes {
        Some(1..) => ": the driver's own, another process's, or allocated without a hook",
        _ => "",
    };
    format!("By its last figures, {}{whose}.", driver(figures))
}

fn request(report: &Report, failure: &Failure) -> String {
    let label = failure.label.as_ref().map(|label| format!(" (\"{label}\")")).unwrap_or_default();
    let by = origin(report, failure.site).map(|by| format!(" by {by}")).unwrap_or_default();
    format!("{}{label}{by}", bytes(failure.size_bytes))
}

fn fullness(failure: &Failure) -> String {
    let wanted = failure.size_bytes;
    // The driver's figure may be stale, so add the change in tracked bytes since it was read.
    let since = failure.tracked_since_driver_bytes.unwrap_or(0);
    let outside = failure.driver.as_ref().and_then(|driver| {
        let in_use = driver.in_use_bytes.map(|in_use| in_use.saturating_add_signed(since));
        Some(driver.capacity_bytes?.saturating_sub(driver.reserved_bytes.max(in_use)?))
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
        answer += &format!(" The device had {} left.", marked(bytes(free), since != 0));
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

fn trend(found: &Findings, domain: &DomainFigures, failure: &Failure) -> String {
    let report = found.report;
    let is_here = |site: &Site| {
        site.domain == domain.name
            || report
                .domain(&site.domain)
                .is_some_and(|pool| pool.parent.as_ref() == Some(&domain.name))
    };
    let groups = report.leaks.groups.iter();
    let leaks =
        groups.filter(|group| group.class.is_leak() && found.site(group.site).is_some_and(is_here));
    let leaked = sum(leaks.map(|group| group.bytes));
    let growing = found.growth().rows.into_iter().find(|row| is_here(row.site));
    let mut findings = Vec::new();
    let whole = report.domain_growth.iter().filter(|growth| growth.domain == domain.name);
    findings.extend(whole.map(|whole| format!("A leak: {}", growth::of_domain(report, whole))));
    if let Some(row) = &growing {
        findings.push(format!(
            "A leak: {} grows by {} {}, to {}.",
            named(report, row.site, row.sum.scope()).unwrap_or_else(|| "one site".into()),
            marked(bytes(row.sum.bytes), row.estimated),
            rate(report),
            marked(bytes(row.sum.grown_bytes.unwrap_or(0)), row.estimated),
        ));
    }
    if leaked > 0 {
        findings.push(format!("The leak check found {} leaked here.", bytes(leaked)));
    } else if growing.is_some() && report.leaks.status == LeakStatus::Complete {
        findings.push("The program had not lost it, so the leak check does not list it.".into());
    }
    let Some(last) = failure.last_step_bytes else {
        if findings.is_empty() {
            return "Not known: no steps were marked. Call `memledger::step()` once in each iteration."
                .into();
        }
        return findings.join(" ");
    };
    if findings.is_empty() && failure.steps < STEPS_TO_TELL {
        findings.push(format!("Not known: {} cannot show growth.", counted(failure.steps, "step")));
    } else if findings.is_empty() {
        let steps = counted(failure.steps, "step");
        findings.push(format!("A spike: no site was seen to grow over {steps}."));
    }
    let needed = bytes(sum([failure.current_bytes, failure.size_bytes]));
    findings.push(format!("The last step ended at {}; this one needed {needed}.", bytes(last)));
    findings.join(" ")
}
