//! Memory by crate and by type.

use super::page::{self, Page};
use crate::format::names;
use crate::format::words::{bytes, marked, number, sum};
use crate::order::grouped;
use crate::report::{Origin, Report, Site, SiteRole, paths};
use std::cmp::Reverse;

const ROWS: usize = 15;

/// The crate or library whose code asked for the memory: the innermost that is not the runtime.
pub(in crate::format) fn crate_of(report: &Report, site: &Site) -> String {
    let frame = report.stack(site).find(|frame| frame.origin != Origin::Runtime);
    let Some(frame) = frame else { return "(the runtime)".into() };
    let module = frame.module.and_then(|index| report.modules.get(index as usize));
    let name = frame.function.as_deref().and_then(paths::crate_of);
    name.or_else(|| module?.path.rsplit(['/', '\\']).next()).unwrap_or("(unknown)").into()
}

pub(in crate::format) fn type_of(_: &Report, site: &Site) -> String {
    site.type_name.as_ref().map_or("(unknown)".into(), |_| names::contents(site))
}

pub(super) fn write(
    page: &mut Page,
    report: &Report,
    title: &str,
    group_of: fn(&Report, &Site) -> String,
) {
    let sites = report.sites.iter().filter(|site| site.role != SiteRole::Segments);
    let sites = sites.map(|site| ((group_of(report, site), &site.domain), site));
    let mut groups = Vec::new();
    for (key, sites) in grouped(sites.collect()) {
        let total = |figure: fn(&Site) -> u64| sum(sites.iter().map(|site| figure(site)));
        let sums = [
            total(|site| site.at_peak_bytes),
            total(|site| site.current_bytes),
            total(|site| site.total_bytes),
            total(|site| site.total_blocks),
        ];
        groups.push((key, (sums, sites.iter().any(|site| site.estimated))));
    }
    groups.sort_by_cached_key(|(_, (sums, _))| Reverse(*sums));
    let header = [title, "domain", "live", "at the peak", "allocated", "allocations"];
    let mut rows = vec![header.map(String::from).to_vec()];
    for ((name, domain), ([at_peak, live, total, blocks], estimated)) in groups.iter().take(ROWS) {
        let figures = [bytes(*live), bytes(*at_peak), bytes(*total), number(*blocks)];
        let names = [names::shorten(name, 40).into_owned(), (*domain).clone()];
        rows.push(names.into_iter().chain(figures.map(|it| marked(it, *estimated))).collect());
    }
    page.gap();
    if groups.is_empty() {
        page.heading(page::STRONG, &format!("{title}:"), "the report has no sites to group.");
    }
    page.table(2, &rows);
    page.left_out(groups.len(), ROWS, "row");
}
