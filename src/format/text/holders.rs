//! What holds the memory: the largest roots, each with its chain.

use super::page::{self, Page, WIDTH};
use crate::findings::{self, Findings};
use crate::format::holders;
use crate::format::names::site_text;
use crate::format::words::bytes;
use crate::order::sum;

const KEEPERS: usize = 4;
const LINKS: usize = 4;
const INDENT: usize = 14;

pub(super) fn write(page: &mut Page, found: &Findings) {
    let (report, keepers) = (found.report, findings::holders::keepers(found.report));
    let (Some(moment), Some(largest)) = (holders::moment(report), keepers.first()) else { return };
    let largest = largest.retained_bytes;
    page.gap();
    page.heading(page::STRONG, "Holders:", &moment);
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
    if let unheld @ 1.. = findings::holders::unheld_bytes(report) {
        page.put_right(INDENT - 2, page::FAINT, &bytes(unheld));
        page.put(page::FAINT, &format!("  {}", holders::UNHELD));
        page.end_line();
    }
}
