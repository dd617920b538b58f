//! What holds the memory, by field: the largest, the waste, and the forgotten clones.

use super::page::{self, Page, WIDTH};
use crate::findings::Findings;
use crate::findings::fields::View;
use crate::format::fields;
use crate::format::names::{shorten, site_text};
use crate::format::words::bytes;
use crate::order::sum;
use crate::report::Site;

const FIELDS: usize = 5;
const WASTE: usize = 3;
const EXCESS: usize = 3;
const INDENT: usize = 14;

fn made_by(page: &mut Page, found: &Findings, indent: usize, site: Option<&Site>) {
    if let Some(site) = site {
        let made = site_text(found.report, site, WIDTH - indent - 8);
        page.flow(indent, ", ", page::PLAIN, &format!("made by {made}"));
        page.shows_frames = true;
    }
}

pub(super) fn excess_counts(page: &mut Page, found: &Findings) {
    let all = &found.report.excess_counts;
    if !all.is_empty() {
        page.gap();
        page.heading(page::WARN, fields::EXCESS_TITLE, fields::EXCESS_MEANING);
    }
    for count in all.iter().take(EXCESS) {
        page.pad_to(2);
        page.wrap(2, &fields::excess(count));
        made_by(page, found, 4, count.site.and_then(|it| found.site(it)));
        page.end_line();
    }
    page.left_out(all.len(), EXCESS, "line");
}

/// The largest fields of a view, and the sum of the others.
pub(super) fn rows(page: &mut Page, found: &Findings, view: View) {
    let (all, leading) = (&found.report.fields, found.leading_fields(view.when));
    let least = leading.first().map_or(0, |&it| all[it].retained_bytes / 100);
    let shown = Vec::from_iter(
        leading.into_iter().take(FIELDS).take_while(|&it| all[it].retained_bytes >= least),
    );
    for &index in &shown {
        page.put_right(INDENT - 2, page::STRONG, &bytes(all[index].retained_bytes));
        page.flow(INDENT, "", page::STRONG, &all[index].path);
        page.end_line();
        if let Some(name) = &all[index].type_name {
            page.flow(INDENT + 2, "", page::PLAIN, &shorten(name, WIDTH - INDENT - 2));
        }
        made_by(page, found, INDENT + 2, found.maker_of(index));
        page.tags(INDENT + 2, fields::tags(found, index));
        page.end_line();
    }
    let rest = view.named_bytes.saturating_sub(sum(shown.iter().map(|&it| all[it].retained_bytes)));
    page.faint_figure(rest, "in other fields");
}

pub(super) fn waste(page: &mut Page, found: &Findings, view: View) {
    let all = found.waste(view);
    if !all.is_empty() {
        page.heading(page::STRONG, "Wasted in those:", "");
    }
    for &(field, waste) in all.iter().take(WASTE) {
        page.put_right(INDENT - 2, page::STRONG, &bytes(waste.bytes));
        page.pad_to(INDENT);
        page.wrap(INDENT, &fields::waste(field, waste));
    }
    page.left_out(all.len(), WASTE, "field");
}
