//! Memory by crate and by type.

use super::page::{self, Page};
use crate::findings::Findings;
use crate::findings::usage::Grouping;
use crate::format::names;
use crate::format::words::{bytes, marked, number};

const ROWS: usize = 15;

pub(super) fn write(page: &mut Page, found: &Findings, by: Grouping) {
    let (groups, title) = (found.groups(by), if by == Grouping::Crate { "Crate" } else { "Type" });
    let header = [title, "domain", "live", "at the peak", "allocated", "allocations"];
    let mut rows = vec![header.map(String::from).to_vec()];
    for group in groups.iter().take(ROWS) {
        let figures = [
            bytes(group.sum(|it| it.current_bytes)),
            bytes(group.sum(|it| it.at_peak_bytes)),
            bytes(group.sum(|it| it.total_bytes)),
            number(group.sum(|it| it.total_blocks)),
        ];
        let estimated = group.sites.iter().any(|site| site.estimated);
        let names = [names::shorten(&group.name, 40).into_owned(), group.domain.into()];
        rows.push(names.into_iter().chain(figures.map(|it| marked(it, estimated))).collect());
    }
    page.gap();
    if groups.is_empty() {
        page.heading(page::STRONG, &format!("{title}:"), "the report has no sites to group.");
    }
    page.table(2, &rows);
    page.left_out(groups.len(), ROWS, "row");
}
