//! Who uses the memory: growing sites, sites at each peak, and scopes.

use super::listing::{Entry, Listing};
use super::page::{self, Page};
use crate::format::names::shorten;
use crate::format::words::{bytes, bytes_within, duration, marked, number};
use crate::report::{HEAP, MALLOC, MIN_NOTABLE_CAPTURED_BYTES, MMAP, Report, Site, SiteRole};
use std::cmp::Reverse;

const PEAK_DOMAINS: usize = 4;
const LIVE_SITES: usize = 5;
const SCOPES: usize = 5;

/// The sites that have the most live bytes.
pub(super) fn live(page: &mut Page, report: &Report, is_wanted: fn(&Site) -> bool) {
    let sites = report.sites.iter().filter(|site| is_wanted(site) && site.current_bytes > 0);
    let entries: Vec<_> =
        sites.map(|it| Entry::new(Some(it), it.current_bytes, it.current_blocks)).collect();
    Listing::new(report, &entries).write(page, LIVE_SITES, HEAP);
}

pub(super) fn peaks(page: &mut Page, report: &Report) {
    // Skip domains with only stackless sites, or only segments, which their pools list better.
    let telling: std::collections::HashSet<_> = (report.sites.iter())
        .filter(|site| site.at_peak_bytes > 0 && site.role != SiteRole::Segments)
        .filter(|site| site.role != SiteRole::Stack || !site.stack.is_empty())
        .map(|site| &site.domain)
        .collect();
    let mut domains: Vec<_> =
        report.domains.iter().filter(|domain| telling.contains(&domain.name)).collect();
    domains.retain(|it| {
        ![MALLOC, MMAP].contains(&&*it.name) || it.peak_bytes >= MIN_NOTABLE_CAPTURED_BYTES
    });
    domains
        .sort_by_cached_key(|domain| Reverse((domain.first_failure.is_some(), domain.peak_bytes)));
    let limit = if domains.len() == 1 && report.leaks.found_bytes().is_none() { 8 } else { 3 };
    page.gap();
    for domain in domains.iter().take(PEAK_DOMAINS) {
        let entries: Vec<_> = (report.sites.iter())
            .filter(|site| site.domain == domain.name && site.at_peak_bytes > 0)
            .map(|site| Entry::new(Some(site), site.at_peak_bytes, site.at_peak_blocks))
            .collect();
        let when =
            domain.peak_at_ns.map(|at| format!(", after {}", duration(at))).unwrap_or_default();
        let peak = bytes_within(domain.peak_bytes, domain.peak_error_bytes);
        page.heading(page::STRONG, &format!("At the peak of {}:", domain.name), &(peak + &when));
        Listing::new(report, &entries).write(page, limit, &domain.name);
    }
    page.left_out(domains.len(), PEAK_DOMAINS, "domain");
}

pub(super) fn scopes(page: &mut Page, report: &Report) {
    let mut scopes: Vec<_> = report.scopes.iter().collect();
    scopes.retain(|scope| scope.total_blocks > 0 || scope.peak_bytes > Some(0));
    if scopes.is_empty() {
        return;
    }
    scopes.sort_by_cached_key(|scope| Reverse((scope.peak_bytes, scope.total_bytes)));
    let header = ["Scope", "domain", "live", "peak", "allocated", "calls", "mean time"];
    let mut rows = vec![header.map(String::from).to_vec()];
    rows.extend(scopes.iter().take(SCOPES).map(|scope| {
        let peak =
            scope.peak_bytes.map(|peak| bytes_within(peak, scope.peak_error_bytes.unwrap_or(0)));
        let cells = [
            Some(shorten(&scope.path, 32).into_owned()),
            Some(scope.domain.clone()),
            scope.current_bytes.map(|live| marked(bytes(live), scope.estimated)),
            peak.map(|peak| marked(peak, scope.estimated)),
            Some(bytes(scope.total_bytes)),
            Some(number(scope.calls)),
            scope.mean_duration_ns.map(duration),
        ];
        cells.map(Option::unwrap_or_default).to_vec()
    }));
    page.gap();
    page.table(2, &rows);
    page.left_out(scopes.len(), SCOPES, "row");
}
