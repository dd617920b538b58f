//! What holds the memory: the largest roots, each with its chain.

use super::page::{self, Page, WIDTH};
use crate::format::holders::{self, Link};
use crate::format::names;
use crate::format::names::site_text;
use crate::format::words::width;
use crate::format::words::{bytes, duration, number, sum};
use crate::report::{HEAP, Origin, Report, Site};

const KEEPERS: usize = 4;
const LINKS: usize = 4;
const INDENT: usize = 14;

pub(super) fn write(page: &mut Page, report: &Report) {
    let (Some(moment), keepers) = (report.roots_moment, holders::keepers(report)) else { return };
    let Some(largest) = keepers.first().map(|keeper| keeper.retained_bytes) else { return };
    page.gap();
    let (live, when) = (bytes(moment.live_bytes), duration(moment.at_ns));
    let peak =
        report.total.map(|total| total.peak_bytes).filter(|peak| moment.live_bytes < peak / 4 * 3);
    let peak =
        peak.map(|peak| format!(", away from the peak of {}", bytes(peak))).unwrap_or_default();
    page.heading(page::STRONG, "Holders:", &format!("what kept {live} alive after {when}{peak}"));
    let shown = keepers.iter().take(KEEPERS).take_while(|it| it.retained_bytes >= largest / 100);
    let (shown, rest) = keepers.split_at(shown.count());
    for keeper in shown {
        page.put_right(INDENT - 2, page::STRONG, &bytes(keeper.retained_bytes));
        page.pad_to(INDENT);
        page.wrap(INDENT, &keeper.title);
        let links = if keeper.retained_bytes >= largest / 4 { LINKS } else { LINKS / 2 };
        for link in telling_links(report, keeper.chain(report), links) {
            page.flow(INDENT + 2, "", page::PLAIN, &format!("through {}", counted_contents(&link)));
            let made = site_text(report, link.site, WIDTH - INDENT - 12);
            page.flow(INDENT + 4, " ", page::PLAIN, &format!("made by {made}"));
            page.tags(
                INDENT + 4,
                [
                    (link.site.domain != HEAP).then(|| link.site.domain.clone()),
                    link.site.label.as_ref().map(|label| format!("\"{label}\"")),
                    (link.retained_bytes < keeper.retained_bytes / 10 * 9)
                        .then(|| bytes(link.retained_bytes)),
                ],
            );
            page.end_line();
            page.shows_frames = true;
        }
    }
    page.rest(sum(rest.iter().map(|it| it.retained_bytes)), false, rest.len(), "more holder");
}

/// At most `limit` links: the container and the last, then the latest that the user's code made.
fn telling_links<'a>(report: &Report, chain: Vec<Link<'a>>, limit: usize) -> Vec<Link<'a>> {
    let (container, length) = (holders::container(&chain), chain.len());
    let mut links: Vec<_> = chain.into_iter().enumerate().collect();
    links.sort_by_cached_key(|(index, link)| {
        let is_users = names::lead(report, link.site).is_some_and(|it| it.origin == Origin::User);
        let is_contained = container.is_some_and(|container| *index == container + 1);
        let is_container = Some(*index) == container;
        std::cmp::Reverse((is_container, index + 1 == length, is_contained, is_users, *index))
    });
    links.truncate(limit);
    links.sort_by_cached_key(|(index, _)| *index);
    links.into_iter().map(|(_, link)| link).collect()
}

/// `900 Arc<Session>`
fn counted_contents(link: &Link) -> String {
    let contents = names::contents(link.site);
    let contents = names::shorten(&contents, 64);
    match (link.blocks, &link.site.type_name) {
        (1, _) => contents.into(),
        (blocks, Some(_)) => format!("{} {contents}", number(blocks)),
        (blocks, None) => format!("{} blocks", number(blocks)),
    }
}

/// `held by static app::AUDIT, through Vec<Arc<Session>> made by app::audit at src/main.rs:31`
pub(in crate::format) fn held_by(report: &Report, site: &Site) -> Option<String> {
    let (keeper, chain) = holders::holder_of(report, site)?;
    let through = holders::container(&chain).map(|index| {
        // A dependency's own collection, such as a runtime's list of tasks, says less than what is in it.
        let index =
            index + usize::from(names::inside_dependency(report, chain[index].site).is_some());
        let contents = counted_contents(&chain[index]);
        let made = site_text(report, chain[index].site, WIDTH.saturating_sub(width(&contents)));
        format!(", through {contents} made by {made}")
    });
    let by = if keeper.title.starts_with("shared by") { "" } else { "held by " };
    Some(format!("{by}{}{}", keeper.title, through.unwrap_or_default()))
}
