//! The lines that changed between two reports.

use super::Findings;
use super::rows::Entry;
use crate::order::OrderBy;
use crate::report::{Diff, Frame, Report, Site, SiteChange};
use std::cmp::Reverse;

/// The lead frame, and as many callers as can tell lines apart.
const FRAMES: usize = 8;

pub struct LineChange<'a> {
    /// One of the line's sites, which has its domain, scope and role.
    pub site: &'a SiteChange,
    /// The lead frame, and then callers, as far as most of the change came through the same.
    pub frames: Vec<Frame>,
    pub change: i64,
    pub estimated: bool,
}

/// The lines whose `figure` moved in the direction of `sign`, most first. What one of a line's stacks gained
/// and another lost is no change.
pub fn lines(diff: &Diff, figure: fn(&SiteChange) -> i64, sign: i64) -> Vec<LineChange<'_>> {
    let changed: Vec<_> = diff.sites.iter().filter(|site| figure(site) != 0).collect();
    // The rows of a diff are grouped by the same rules as those of a report, so it is made into one.
    let mut report = Report::default();
    for change in &changed {
        let first = report.frames.len() as u32;
        report.frames.extend(change.frames.iter().take(FRAMES).cloned());
        let (domain, scope, stack) =
            (change.domain.clone(), change.scope.clone(), first..report.frames.len() as u32);
        let (role, estimated) = (change.role, change.estimated);
        report.sites.push(Site {
            domain,
            scope,
            role,
            estimated,
            stack: stack.collect(),
            ..Site::default()
        });
    }
    let change_of = |site: &Site| changed[report.sites.element_offset(site).unwrap_or(0)];
    let entries = report.sites.iter().map(|site| Entry {
        // Any label makes a row of a site that has no stack.
        label: site.stack.is_empty().then_some(""),
        ..Entry::new(Some(site), figure(change_of(site)).saturating_mul(sign).max(0) as u64, 0)
    });
    let listing = Findings::new(&report).list(entries);
    let rows = listing.rows.iter().map(|row| {
        let changes =
            row.entries.iter().filter_map(|it| it.site).map(|site| figure(change_of(site)));
        let callers =
            row.context(&report, 1).into_iter().take(row.frames.len().max(2) - 1).map(|it| it.1);
        LineChange {
            site: change_of(row.site),
            frames: row.frames.first().copied().into_iter().chain(callers).cloned().collect(),
            change: changes.fold(0, i64::saturating_add),
            estimated: row.estimated,
        }
    });
    let mut rows: Vec<_> = rows.filter(|row| row.change.signum() == sign).collect();
    rows.order_by(|row| Reverse(row.change.unsigned_abs()));
    rows
}
