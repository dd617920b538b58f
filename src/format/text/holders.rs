//! What holds the memory: the largest fields, or the largest roots, each with its chain.

use super::fields;
use super::page::{self, Page, WIDTH};
use crate::findings::{self, Findings};
use crate::format::names::site_text;
use crate::format::words::bytes;
use crate::format::{self, holders};
use crate::order::sum;

const KEEPERS: usize = 4;
const LINKS: usize = 4;
const INDENT: usize = 14;

pub(super) fn write(page: &mut Page, found: &Findings) {
    let report = found.report;
    fields::excess_counts(page, found);
    let leading = findings::fields::in_place_of_roots(report);
    if leading.is_none() {
        roots(page, found);
    }
    for view in findings::fields::views(report) {
        let ((mut title, mut moment), is_of_roots) =
            (format::fields::heading(report, view), Some(view.moment) == report.roots_moment);
        if is_of_roots && leading.is_none() {
            if view.named_bytes <= view.moment.live_bytes / 20 {
                continue;
            }
            (title, moment) = ("By field:", format!("{} of that", bytes(view.named_bytes)));
        }
        page.gap();
        page.heading(page::STRONG, title, &moment);
        fields::rows(page, found, view);
        if is_of_roots && leading.is_some() {
            let unheld = findings::holders::unheld_bytes(report);
            page.faint_figure(
                view.moment.live_bytes.saturating_sub(sum([view.named_bytes, unheld])),
                format::fields::UNNAMED,
            );
            page.faint_figure(unheld, holders::UNHELD);
        } else if !is_of_roots {
            page.faint_figure(
                view.moment.live_bytes.saturating_sub(view.named_bytes),
                format::fields::UNNAMED,
            );
        }
        fields::waste(page, found, view);
    }
}

fn roots(page: &mut Page, found: &Findings) {
    let (report, keepers) = (found.report, findings::holders::keepers(found.report));
    let (Some(moment), Some(largest)) = (report.roots_moment, keepers.first()) else { return };
    let largest = largest.retained_bytes;
    page.gap();
    page.heading(page::STRONG, "Holders:", &holders::moment(report, moment));
    let shown = keepers.iter().take(KEEPERS).take_while(|it| it.retained_bytes >= largest / 100);
    let (shown, rest) = keepers.split_at(shown.count());
    for keeper in shown {
        page.put_right(INDENT - 2, page::STRONG, &bytes(keeper.retained_bytes));
        page.pad_to(INDENT);
        page.wrap(INDENT, &holders::title(report, keeper));
        let links = if keeper.retained_bytes >= largest / 4 { LINKS } else { LINKS / 2 };
        for link in found.telling_links(keeper, links) {
            page.flow(
                INDENT + 2,
                "",
                page::PLAIN,
                &format!("through {}", holders::counted_contents(&link)),
            );
            let made = site_text(report, link.site, WIDTH - INDENT - 12);
            page.flow(INDENT + 4, " ", page::PLAIN, &format!("made by {made}"));
            page.tags(INDENT + 4, holders::tags(keeper, &link));
            page.end_line();
            page.shows_frames = true;
        }
    }
    page.rest(sum(rest.iter().map(|it| it.retained_bytes)), false, rest.len(), "more holder");
    page.faint_figure(findings::holders::unheld_bytes(report), holders::UNHELD);
    if let Some(advice) = &report.why_no_fields {
        page.flow(2, "", page::FAINT, advice);
        page.end_line();
    }
}
