//! Turning findings into the report's verdict: suppressing, grouping and adding up.

use super::site_list::{SiteList, place_of};
use crate::config;
use crate::hash::Map;
use crate::leak::{Finding, Verdict, suppressions};
use crate::ledger::ids::{NO_SITE, SiteId};
use crate::ledger::tests::TestId;
use crate::ledger::{aggregate, domains};
use crate::order::{self, OrderBy};
use crate::report::{Leak, LeakClass, LeakStatus, Leaks, Report, Suppression, lines, paths};
use std::cmp::Reverse;

/// The verdict's findings. If it does not cover the heap, live heap sites are added as unjudged.
pub fn findings(verdict: &Verdict, sites: &SiteList) -> Vec<Finding> {
    let mut findings: Vec<_> = verdict.findings.values().cloned().collect();
    if !verdict.covers_heap {
        let unjudged =
            |(site, bytes, blocks)| Finding { site, bytes, blocks, ..Finding::default() };
        findings.extend(sites.live_on_heap().map(unjudged));
    }
    findings
}

/// `index_of` has the index in `report.sites` of each site that is listed.
pub fn summarise(
    report: &Report,
    verdict: &Verdict,
    mut findings: Vec<Finding>,
    index_of: &Map<SiteId, u32>,
    patterns: &[String],
) -> Leaks {
    let suppressions = suppress(report, &mut findings, index_of, patterns);
    let is_heap = |it: &Finding| place_of(it.site).is_some_and(|it| it.domain.is_heap());
    // Without a scan, the heap's counter is exact where its sites may be estimates, or absent.
    let counted = findings.iter().filter(|finding| verdict.covers_heap || !is_heap(finding));
    let sum = |class| {
        order::sum(counted.clone().filter(|it| it.classification.class == class).map(|it| it.bytes))
    };
    let heaps = domains::heaps().filter_map(|heap| report.domain(&heap.name));
    let heap_bytes = heaps.map(|heap| heap.current_bytes).sum();
    let unrecorded = if verdict.covers_heap { aggregate::unrecorded_bytes() } else { heap_bytes };
    let scanned = verdict.status() != LeakStatus::NotRun;
    Leaks {
        status: verdict.status(),
        reason: verdict.doubts.reason(),
        turned_off: if scanned { Some(false) } else { report.leaks.turned_off },
        lost_bytes: scanned.then(|| sum(LeakClass::Lost)),
        indirect_bytes: scanned.then(|| sum(LeakClass::Indirect)),
        possibly_lost_bytes: scanned.then(|| sum(LeakClass::PossiblyLost)),
        reachable_bytes: scanned
            .then(|| sum(LeakClass::Reachable).saturating_add(verdict.spare_bytes)),
        unfreed_bytes: sum(LeakClass::Unfreed),
        suppressed_bytes: sum(LeakClass::Suppressed),
        unjudged_bytes: sum(LeakClass::Unjudged)
            .saturating_add(unrecorded)
            .saturating_add(if scanned { 0 } else { verdict.spare_bytes }),
        unstopped_threads: verdict.unstopped_threads,
        groups: group(report, &findings, index_of),
        suppressions,
    }
}

/// The site that a leak is blamed on: that of the block which keeps it alive, if there is one.
fn head_of(finding: &Finding) -> SiteId {
    let root = finding.classification.root_site;
    if root == NO_SITE { finding.site } else { root }
}

/// Suppressing a lost block also suppresses the blocks that it keeps alive.
fn suppress(
    report: &Report,
    findings: &mut [Finding],
    index_of: &Map<SiteId, u32>,
    patterns: &[String],
) -> Vec<Suppression> {
    let mut counts: Vec<_> = patterns
        .iter()
        .map(|pattern| Suppression { pattern: pattern.clone(), bytes: 0, blocks: 0 })
        .collect();
    let mut known: Map<u32, Option<usize>> = Map::default();
    let mut pattern_for = |id| {
        let site = *index_of.get(&id)?;
        *known
            .entry(site)
            .or_insert_with(|| patterns.iter().position(|pattern| matches(report, site, pattern)))
    };
    // Several ids may be one site of the report's.
    let mut blamed: Map<Option<&u32>, u64> = Map::default();
    for finding in findings.iter_mut().filter(|finding| finding.classification.class.may_be_leak())
    {
        if let Some(index) = pattern_for(head_of(finding)).or_else(|| pattern_for(finding.site)) {
            (counts[index].bytes, counts[index].blocks) = (
                counts[index].bytes.saturating_add(finding.bytes),
                counts[index].blocks + finding.blocks,
            );
            finding.classification.class = LeakClass::Suppressed;
        } else {
            let bytes = blamed.entry(index_of.get(&head_of(finding))).or_default();
            *bytes = bytes.saturating_add(finding.bytes);
        }
    }
    for finding in findings.iter_mut().filter(|finding| finding.classification.class.may_be_leak())
    {
        if blamed[&index_of.get(&head_of(finding))] < config::get().settings.leak_threshold {
            finding.classification.class = LeakClass::Suppressed;
        }
    }
    counts
}

fn matches(report: &Report, site: u32, pattern: &str) -> bool {
    let Some(site) = report.sites.get(site as usize) else { return false };
    // Like LeakSanitizer, ignore glibc's start-up frames in a stack that passes through `main`.
    // Suppression files name those frames to match only the start-up code's own blocks.
    let mut is_past_main = false;
    let mut seen_by_lsan = report.stack(site).take_while(|frame| {
        let name = frame.function.as_deref().unwrap_or_default();
        let is_startup = name.starts_with("__libc_start_main") || name == "_start";
        is_past_main |= name == "main" || name.starts_with("std::rt::lang_start");
        !(is_past_main && is_startup)
    });
    // A pattern may be in the other mangling's spelling, which cannot be compared with generics in it.
    let plain = paths::plain(pattern);
    seen_by_lsan.any(|frame| {
        let module = frame
            .module
            .and_then(|index| report.modules.get(index as usize))
            .map(|module| &module.path);
        [frame.function.as_ref(), frame.symbol.as_ref(), frame.file.as_ref(), module]
            .into_iter()
            .flatten()
            .any(|text| suppressions::matches(pattern, text))
            || frame
                .function
                .as_ref()
                .is_some_and(|it| suppressions::matches(&plain, &paths::plain(it)))
    })
}

/// Whether a cycle that the scan saw passes through a block that counts its references. No other cycle
/// is why its blocks were lost, and most others are a stale word in some padding.
fn is_counted_cycle(
    report: &Report,
    leader: &Finding,
    holders: &Map<(SiteId, SiteId), SiteId>,
    index_of: &Map<SiteId, u32>,
) -> bool {
    const MAX_LINKS: usize = 8;
    let site = |id| index_of.get(&id).map(|&index| &report.sites[index as usize]);
    let holder = |&id: &SiteId| {
        if id == leader.site { None } else { holders.get(&(leader.site, id)).copied() }
    };
    let back =
        std::iter::successors(Some(leader.classification.holder_site), holder).take(MAX_LINKS);
    back.chain([leader.site]).filter_map(site).any(|site| {
        // Without lines, the inlined function that would tell is missing from the stack.
        let has_lines = lines::lead(report, site).is_some_and(|lead| lead.line.is_some());
        !has_lines || lines::counts_references(report, site)
    })
}

fn group(report: &Report, findings: &[Finding], index_of: &Map<SiteId, u32>) -> Vec<Leak> {
    let mut findings: Vec<_> = findings.iter().collect();
    // The largest comes first, and gives the group its label and holder.
    findings
        .order_by(|finding| (Reverse(finding.largest_bytes), finding.classification.holder_site));
    // By the site that keeps a block alive and the block's own, that of what holds the largest.
    let kept = findings.iter().rev().filter(|it| it.classification.root_site != NO_SITE);
    let kept = kept.filter(|it| it.classification.holder_site != it.site);
    let holders = kept
        .map(|it| ((it.classification.root_site, it.site), it.classification.holder_site))
        .collect();
    let mut groups: Map<(LeakClass, u32, TestId), Leak> = Map::default();
    for &finding @ &Finding { site, classification, bytes, blocks, ref label, .. } in &findings {
        let Some(&index) = index_of.get(&site) else { continue };
        let holder = index_of.get(&classification.holder_site).copied();
        let held_by = if classification.class == LeakClass::Indirect { holder } else { None };
        let weakness =
            (classification.class == LeakClass::PossiblyLost).then_some(classification.weakness);
        let test = if classification.class.may_be_leak() {
            classification.test
        } else {
            TestId::default()
        };
        let new = || Leak {
            class: classification.class,
            site: index,
            held_by,
            label: label.clone(),
            reason: weakness.map(|it| it.reason().into()),
            // `tests::add` turns it into an index.
            test: (test.0 != 0).then_some(test.0),
            ..Leak::default()
        };
        let group = groups.entry((classification.class, index, test)).or_insert_with(new);
        group.bytes = group.bytes.saturating_add(bytes);
        group.blocks += blocks;
        group.cycle |=
            classification.in_cycle && is_counted_cycle(report, finding, &holders, index_of);
    }
    for finding in
        findings.iter().filter(|finding| finding.classification.class == LeakClass::Indirect)
    {
        let root = index_of.get(&finding.classification.root_site);
        if let Some(root) = root
            .and_then(|&root| groups.get_mut(&(LeakClass::Lost, root, finding.classification.test)))
        {
            root.retained_bytes = root.retained_bytes.saturating_add(finding.bytes);
        }
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.order_by(|group| {
        let weight = group.bytes.saturating_add(group.retained_bytes);
        (
            !group.class.is_leak(),
            !group.class.may_be_leak(),
            Reverse(weight),
            group.class,
            group.site,
            group.test,
        )
    });
    groups
}
