//! The summary of what changed between two reports.

use super::page::{self, Page};
use super::resident;
use crate::format::holders;
use crate::format::names::frame_text;
use crate::format::names::{self, shorten};
use crate::format::words::{bytes, marked, number};
use crate::order::grouped;
use crate::report::{Diff, HEAP, Report, SiteChange};
use std::cmp::Reverse;
use std::fmt;

const SCOPES: usize = 8;
const SITES: usize = 10;
const INDENT: usize = 15;

impl fmt::Display for Diff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut page = Page::new(super::Show::new());
        domains(&mut page, self);
        resident(&mut page, self);
        roots(&mut page, self);
        scopes(&mut page, self);
        sites(&mut page, self, "Live bytes that grew:", SITES, |it| it.current_bytes, 1);
        sites(&mut page, self, "Live bytes that shrank:", SITES / 2, |it| it.current_bytes, -1);
        sites(&mut page, self, "More at the peak:", SITES / 2, |it| it.at_peak_bytes, 1);
        sites(&mut page, self, "More allocated:", SITES / 2, |it| it.total_bytes, 1);
        if self.sites.is_empty() {
            page.gap();
            page.paragraph("No site that both reports could record has changed.");
        }
        f.write_str(&page.finish())
    }
}

/// Only the sites that grew since the moment `then`.
pub(super) fn rises(page: &mut Page, diff: &Diff, then: &str) {
    sites(page, diff, &format!("Grew since {then}:"), SITES / 2, |it| it.current_bytes, 1);
}

fn signed(change: i64, figure: fn(u64) -> String) -> String {
    let sign = ["-", "", "+"][(change.signum() + 1) as usize];
    format!("{sign}{}", figure(change.unsigned_abs()))
}

fn domains(page: &mut Page, diff: &Diff) {
    let header = ["Domain", "live", "live blocks", "peak", "allocated", "allocations"];
    let mut rows = vec![header.map(String::from).to_vec()];
    rows.extend(diff.domains.iter().map(|it| {
        let error = Some(it.peak_error_bytes).filter(|&error| error > 0);
        let error = error.map(|error| format!(" ±{}", bytes(error))).unwrap_or_default();
        vec![
            it.name.clone(),
            signed(it.current_bytes, bytes),
            signed(it.current_blocks, number),
            signed(it.peak_bytes, bytes) + &error,
            signed(it.total_bytes, bytes),
            signed(it.total_blocks, number),
        ]
    }));
    page.table(1, &rows);
}

fn resident(page: &mut Page, diff: &Diff) {
    let Some(change) = diff.resident_bytes.filter(|&change| change != 0) else { return };
    let mut parts: Vec<_> = diff.resident.iter().collect();
    parts.sort_by_cached_key(|it| Reverse(it.bytes.unsigned_abs()));
    let least = parts.first().map_or(0, |it| it.bytes.unsigned_abs() / 20);
    let parts = parts.iter().filter(|it| it.bytes.unsigned_abs() > least).map(|it| {
        format!("{} {}", marked(signed(it.bytes, bytes), it.estimated), resident::name(it.part))
    });
    let parts = parts.collect::<Vec<_>>().join(", ");
    let parts = if parts.is_empty() { parts } else { format!(": {parts}") };
    page.gap();
    page.heading(page::STRONG, "Resident", &(signed(change, bytes) + &parts));
}

fn roots(page: &mut Page, diff: &Diff) {
    let mut roots: Vec<_> = diff.roots.iter().collect();
    roots.sort_by_cached_key(|it| Reverse(it.retained_bytes.unsigned_abs()));
    if !roots.is_empty() {
        page.gap();
        page.heading(page::STRONG, "Kept alive by:", "");
    }
    for root in roots.iter().take(SITES / 2) {
        page.put_right(INDENT - 2, page::STRONG, &signed(root.retained_bytes, bytes));
        page.pad_to(INDENT);
        let others = root.shared_with.join(" and ");
        let others = if others.is_empty() { others } else { format!(", shared with {others}") };
        page.wrap(INDENT + 2, &(holders::title_of(root.kind, &root.name) + &others));
    }
    page.left_out(roots.len(), SITES / 2, "holder");
}

fn scopes(page: &mut Page, diff: &Diff) {
    let header = ["Scope", "domain", "live", "peak", "allocated", "allocations"];
    let mut rows = vec![header.map(String::from).to_vec()];
    rows.extend(diff.scopes.iter().take(SCOPES).map(|it| {
        let known = |change: Option<i64>| {
            change.map(|change| marked(signed(change, bytes), it.estimated)).unwrap_or_default()
        };
        vec![
            shorten(&it.path, 32).into_owned(),
            it.domain.clone(),
            known(it.current_bytes),
            known(it.peak_bytes),
            signed(it.total_bytes, bytes),
            signed(it.total_blocks, number),
        ]
    }));
    page.gap();
    page.table(2, &rows);
    page.left_out(diff.scopes.len(), SCOPES, "row");
}

/// Lists the sites whose `figure` moved in the direction of `sign`, each with one caller.
fn sites(
    page: &mut Page,
    diff: &Diff,
    title: &str,
    limit: usize,
    figure: fn(&SiteChange) -> i64,
    sign: i64,
) {
    let no_modules = Report::default();
    let mut changed = Vec::new();
    for site in diff.sites.iter().filter(|site| figure(site) != 0) {
        let frame = |depth: usize| {
            let room = page::WIDTH - INDENT - 12 * depth;
            site.frames.get(depth).map(|frame| frame_text(&no_modules, frame, room))
        };
        let lead = frame(0).unwrap_or_else(|| names::stand_in(site.role).into());
        changed.push(((lead, frame(1), &site.domain, &site.scope), site));
    }
    let mut rows = Vec::new();
    for (key, sites) in grouped(changed) {
        let change = sites.iter().fold(0, |sum, site| figure(site).saturating_add(sum));
        if change.signum() == sign {
            rows.push((key, (change, sites.iter().any(|site| site.estimated))));
        }
    }
    rows.sort_by_cached_key(|(_, row)| Reverse(row.0.unsigned_abs()));
    if !rows.is_empty() {
        page.gap();
        page.heading(page::STRONG, title, "");
    }
    for ((lead, caller, domain, scope), (change, estimated)) in rows.iter().take(limit) {
        page.put_right(INDENT - 2, page::STRONG, &marked(signed(*change, bytes), *estimated));
        page.pad_to(INDENT);
        page.put(page::PLAIN, lead);
        let domain = (*domain != HEAP).then(|| (*domain).clone());
        page.tags(INDENT + 2, [domain, scope.as_ref().map(|scope| format!("scope {scope}"))]);
        if let Some(caller) = caller {
            page.flow(INDENT + 2, "  ", page::FAINT, &format!("called by {caller}"));
        }
        page.end_line();
    }
    page.left_out(rows.len(), limit, "site");
}
