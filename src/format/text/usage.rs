//! Who uses the memory: the lines that have the most now and at each peak, the scopes, and the crates and types.

use super::listing::{self, Layout};
use super::page::{self, Page};
use crate::findings::Findings;
use crate::findings::peaks::Peak;
use crate::findings::usage::Grouping;
use crate::format::names::shorten;
use crate::format::words::{self, bytes, duration, marked, number};
use crate::order::OrderBy;
use crate::report::Report;
use std::cmp::Reverse;

const PEAK_DOMAINS: usize = 4;
const LIVE_LINES: usize = 5;
const SCOPES: usize = 5;
const GROUPS: usize = 15;

pub(super) fn live(page: &mut Page, found: &Findings, domain: Option<&str>) {
    listing::write(page, found, &found.live(domain), Layout::of(LIVE_LINES));
}

pub(super) fn peaks(page: &mut Page, found: &Findings) {
    let (report, domains) = (found.report, found.peak_domains());
    let limit = if domains.len() == 1 && report.leaks.found_bytes().is_none() { 8 } else { 3 };
    page.gap();
    for domain in domains.iter().take(PEAK_DOMAINS) {
        let when =
            domain.peak_at_ns.map(|at| format!(", after {}", duration(at))).unwrap_or_default();
        let peak = words::peak(Peak::of_domain(report, domain));
        page.heading(page::STRONG, &format!("At the peak of {}:", domain.name), &(peak + &when));
        let lines = found.at_peak(|site| site.domain == domain.name && site.at_peak_bytes > 0);
        listing::write(page, found, &lines, Layout { domain: &domain.name, ..Layout::of(limit) });
    }
    page.left_out(domains.len(), PEAK_DOMAINS, "domain");
}

pub(super) fn scopes(page: &mut Page, report: &Report) {
    let mut scopes: Vec<_> = report.scopes.iter().collect();
    scopes.retain(|scope| scope.total_blocks > 0 || scope.peak_bytes > Some(0));
    if scopes.is_empty() {
        return;
    }
    scopes.order_by(|scope| Reverse((scope.peak_bytes, scope.total_bytes)));
    let header = ["Scope", "domain", "live", "peak", "allocated", "calls", "mean time"];
    let mut rows = vec![header.map(String::from).to_vec()];
    rows.extend(scopes.iter().take(SCOPES).map(|scope| {
        let cells = [
            Some(shorten(&scope.path, 32).into_owned()),
            Some(scope.domain.clone()),
            scope.current_bytes.map(|live| marked(bytes(live), scope.estimated)),
            Peak::of_scope(report, scope).map(words::peak),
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

pub(super) fn groups(page: &mut Page, found: &Findings, by: Grouping) {
    let (groups, title) = (found.groups(by), if by == Grouping::Crate { "Crate" } else { "Type" });
    let header = [title, "domain", "live", "at the peak", "allocated", "allocations"];
    let mut rows = vec![header.map(String::from).to_vec()];
    for group in groups.iter().take(GROUPS) {
        let figures = [
            bytes(group.sum(|it| it.current_bytes)),
            bytes(group.sum(|it| it.at_peak_bytes)),
            bytes(group.sum(|it| it.total_bytes)),
            number(group.sum(|it| it.total_blocks)),
        ];
        let estimated = group.sites.iter().any(|site| site.estimated);
        let names = [shorten(&group.name, 40).into_owned(), group.domain.into()];
        rows.push(names.into_iter().chain(figures.map(|it| marked(it, estimated))).collect());
    }
    page.gap();
    if groups.is_empty() {
        page.heading(page::STRONG, &format!("{title}:"), "the report has no sites to group.");
    }
    page.table(2, &rows);
    page.left_out(groups.len(), GROUPS, "row");
}
