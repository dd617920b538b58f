//! The summary of what changed between two reports.

use super::page::{self, Page};
use super::resident;
use crate::findings::changes::{self, LineChange};
use crate::findings::fields::{Step, leading};
use crate::format::holders;
use crate::format::names::{self, frame_text, shorten};
use crate::format::words::{bytes, joined, marked, number};
use crate::order::OrderBy;
use crate::report::{Diff, HEAP, Report, SiteChange, TestChange, When};
use std::cmp::Reverse;
use std::fmt;

const SCOPES: usize = 8;
const SITES: usize = 10;
const INDENT: usize = 15;

impl fmt::Display for Diff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut page = Page::new(super::Show::new());
        tests(&mut page, self);
        domains(&mut page, self);
        resident(&mut page, self);
        if self.fields.is_empty() {
            roots(&mut page, self);
        }
        fields(&mut page, self);
        scopes(&mut page, self);
        let live = |it: &SiteChange| it.current_bytes;
        lines(&mut page, "Live bytes that grew:", &changes::lines(self, live, 1), SITES, bytes);
        lines(
            &mut page,
            "Live bytes that shrank:",
            &changes::lines(self, live, -1),
            SITES / 2,
            bytes,
        );
        lines(
            &mut page,
            "More at the peak:",
            &changes::lines(self, |it| it.at_peak_bytes, 1),
            SITES / 2,
            bytes,
        );
        churn(&mut page, self, SITES / 2);
        if self.sites.is_empty() {
            page.gap();
            page.paragraph("No site that both reports could record has changed.");
        }
        f.write_str(&page.finish())
    }
}

/// Only the sites that grew since the moment `then`.
pub(super) fn rises(page: &mut Page, diff: &Diff, then: &str) {
    let rises = changes::lines(diff, |it| it.current_bytes, 1);
    lines(page, &format!("Grew since {then}:"), &rises, SITES / 2, bytes);
}

impl Diff {
    /// The lines that allocate more often than before, and those that allocate more bytes.
    ///
    /// ```
    /// # let (before, after) = (memledger::Report::default(), memledger::Report::default());
    /// print!("{}", after.diff(&before).churn_summary());
    /// ```
    pub fn churn_summary(&self) -> String {
        let mut page = Page::new(super::Show::new());
        churn(&mut page, self, SITES);
        page.finish()
    }
}

fn churn(page: &mut Page, diff: &Diff, limit: usize) {
    lines(page, "More allocations:", &changes::lines(diff, |it| it.total_blocks, 1), limit, number);
    lines(page, "More allocated:", &changes::lines(diff, |it| it.total_bytes, 1), limit, bytes);
}

fn signed(change: i64, figure: fn(u64) -> String) -> String {
    let sign = ["-", "", "+"][(change.signum() + 1) as usize];
    format!("{sign}{}", figure(change.unsigned_abs()))
}

fn tests(page: &mut Page, diff: &Diff) {
    let header = ["Tests that got worse", "target", "leaked", "allocations", "allocated", "peak"];
    let figures =
        |it: &TestChange| [it.leaked_bytes, it.total_blocks, it.total_bytes, it.peak_bytes];
    let worse: Vec<_> =
        diff.tests.iter().filter(|it| figures(it).iter().any(|change| *change > Some(0))).collect();
    let mut rows = vec![header.map(String::from).to_vec()];
    rows.extend(worse.iter().take(SITES).map(|test| {
        let changes = figures(test).into_iter().zip([bytes, number, bytes, bytes]);
        let changes =
            changes.map(|(change, unit)| change.map(|it| signed(it, unit)).unwrap_or_default());
        [test.name.clone(), test.target.clone()].into_iter().chain(changes).collect()
    }));
    page.table(2, &rows);
    page.left_out(worse.len(), SITES, "test");
    page.gap();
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
    parts.order_by(|it| Reverse(it.bytes.unsigned_abs()));
    let least = parts.first().map_or(0, |it| it.bytes.unsigned_abs() / 20);
    let parts = parts.iter().filter(|it| it.bytes.unsigned_abs() > least).map(|it| {
        format!("{} {}", marked(signed(it.bytes, bytes), it.estimated), resident::name(it.part))
    });
    let parts = joined(parts, ", ").map(|parts| format!(": {parts}")).unwrap_or_default();
    page.gap();
    page.heading(page::STRONG, "Resident", &(signed(change, bytes) + &parts));
}

fn roots(page: &mut Page, diff: &Diff) {
    let mut roots: Vec<_> = diff.roots.iter().collect();
    roots.order_by(|it| Reverse(it.retained_bytes.unsigned_abs()));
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

fn fields(page: &mut Page, diff: &Diff) {
    for (when, title) in
        [(When::Peak, "Kept alive near the peak by:"), (When::Now, "Kept alive by:")]
    {
        // One field may rise as much as another falls, so a row weighs what the rows under it do.
        let mut steps = Vec::from_iter(diff.fields.iter().map(|it| {
            let weight = if it.moment == when { it.retained_bytes.unsigned_abs() } else { 0 };
            Step { path: &it.path, parent: it.parent, origin: it.origin, weight }
        }));
        let mut below = vec![0u64; steps.len()];
        for (index, step) in steps.iter_mut().enumerate().rev() {
            step.weight = step.weight.max(below[index]);
            if let Some(parent) = step.parent.and_then(|it| below[..index].get_mut(it as usize)) {
                *parent = parent.saturating_add(step.weight);
            }
        }
        let changes = Vec::from_iter(
            leading(&steps)
                .into_iter()
                .map(|it| &diff.fields[it])
                .filter(|it| it.retained_bytes != 0),
        );
        if !changes.is_empty() {
            page.gap();
            page.heading(page::STRONG, title, "");
        }
        for change in changes.iter().take(SITES / 2) {
            page.put_right(INDENT - 2, page::STRONG, &signed(change.retained_bytes, bytes));
            page.flow(INDENT, "", page::PLAIN, &change.path);
            let is_spare =
                change.spare_bytes.unsigned_abs() > change.retained_bytes.unsigned_abs() / 4;
            page.tags(
                INDENT + 2,
                is_spare.then(|| format!("{} unused capacity", signed(change.spare_bytes, bytes))),
            );
            page.end_line();
        }
        page.left_out(changes.len(), SITES / 2, "field");
    }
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

fn lines(
    page: &mut Page,
    title: &str,
    rows: &[LineChange],
    limit: usize,
    figure: fn(u64) -> String,
) {
    let no_modules = Report::default();
    if !rows.is_empty() {
        page.gap();
        page.heading(page::STRONG, title, "");
    }
    for LineChange { site, frames, change, estimated } in rows.iter().take(limit) {
        page.put_right(INDENT - 2, page::STRONG, &marked(signed(*change, figure), *estimated));
        page.pad_to(INDENT);
        let lead = frames.first().map(|frame| frame_text(&no_modules, frame, page::WIDTH - INDENT));
        page.put(page::PLAIN, lead.as_deref().unwrap_or(names::stand_in(site.role)));
        let domain = (site.domain != HEAP).then(|| site.domain.clone());
        page.tags(
            INDENT + 2,
            domain.into_iter().chain(site.scope.as_ref().map(|it| format!("scope {it}"))),
        );
        for caller in frames.iter().skip(1) {
            let caller = frame_text(&no_modules, caller, page::WIDTH - INDENT - 12);
            page.flow(INDENT + 2, "  ", page::FAINT, &format!("called by {caller}"));
        }
        page.end_line();
    }
    page.left_out(rows.len(), limit, "site");
}
