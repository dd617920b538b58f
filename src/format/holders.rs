//! What holders are called, and the sentences about them.

use super::names::{self, site_text};
use super::words::{bytes, duration, marked, number, width};
use crate::findings::holders::{self, Holding, Keeper, Link, Roots};
use crate::order::OrderBy;
use crate::report::{HEAP, Moment, Report, Root, RootKind, Shared, paths};

/// `static app::AUDIT`
pub(super) fn title_of(kind: RootKind, name: &str) -> String {
    match kind {
        RootKind::Static => format!("static {name}"),
        RootKind::ThreadLocal => format!("thread-local {name}"),
        RootKind::Stack => format!("locals of {name}"),
        RootKind::Interpreter | RootKind::Foreign => name.into(),
    }
}

pub(super) fn title(report: &Report, keeper: &Keeper) -> String {
    match keeper.roots {
        Roots::One(root) => {
            let thread = root.thread.as_ref().map(|thread| format!(" on thread {thread}"));
            title_of(root.kind, &root.name) + &thread.unwrap_or_default()
        }
        Roots::Several(shared) => shared_title(report, shared),
    }
}

/// Variables come first, and have more to tell than the frames that happen to use them.
fn shared_title(report: &Report, shared: &Shared) -> String {
    const NAMED: usize = 2;
    const NAME_WIDTH: usize = 48;
    let roots = shared.roots.iter().filter_map(|&index| report.roots.get(index as usize));
    let is_std =
        |root: &&Root| paths::crate_of(&root.name).is_some_and(|it| ["std", "core"].contains(&it));
    let mut roots: Vec<_> = roots.collect();
    roots.order_by(|root| (is_std(root), root.kind));
    let titles =
        roots.iter().take(NAMED).map(|it| title_of(it.kind, &names::shorten(&it.name, NAME_WIDTH)));
    let others = (shared.has_more_roots || roots.len() > NAMED).then(|| "others".into());
    format!("shared by {}", titles.chain(others).collect::<Vec<_>>().join(" and "))
}

/// `what kept 7.0 MiB alive after 1.2 s`
pub(super) fn moment(report: &Report, moment: Moment) -> String {
    let peak = holders::missed_peak(report, moment)
        .map(|peak| format!(", away from the peak of {}", bytes(peak)));
    format!(
        "what kept {} alive after {}{}",
        bytes(moment.live_bytes),
        duration(moment.at_ns),
        peak.unwrap_or_default()
    )
}

/// Why the holders add up to less than was live.
pub(super) const UNHELD: &str =
    "had no holder: lost by then, known only by a key, or too small to list";

/// `Vec<Arc<Session>> made by app::audit at src/main.rs:31`
#[cfg(feature = "formats")]
pub(super) fn describe(report: &Report, site: &crate::report::Site) -> String {
    format!("{} made by {}", names::contents(site), site_text(report, site, usize::MAX))
}

/// `900 Arc<Session>`
pub(super) fn counted_contents(link: &Link) -> String {
    let contents = names::contents(link.site);
    let contents = names::shorten(&contents, 64);
    match (link.blocks, &link.site.type_name) {
        (1, _) => contents.into(),
        (blocks, Some(_)) => format!("{} {contents}", marked(number(blocks), link.site.estimated)),
        (blocks, None) => format!("{} blocks", marked(number(blocks), link.site.estimated)),
    }
}

/// What a link has besides its contents and its line.
pub(super) fn tags(keeper: &Keeper, link: &Link) -> Vec<String> {
    let tags = [
        (link.site.domain != HEAP).then(|| link.site.domain.clone()),
        link.site.label.as_ref().map(|label| format!("\"{label}\"")),
        (link.retained_bytes < keeper.retained_bytes / 10 * 9)
            .then(|| marked(bytes(link.retained_bytes), link.site.estimated)),
    ];
    tags.into_iter().flatten().collect()
}

/// `held by static app::AUDIT, through Vec<Arc<Session>> made by app::audit at src/main.rs:31`
pub(super) fn held_by(report: &Report, holding: &Holding) -> String {
    const ROOM: usize = 100;
    let through = holding.through.map(|link| {
        let contents = counted_contents(&link);
        let made = site_text(report, link.site, ROOM.saturating_sub(width(&contents)));
        format!(", through {contents} made by {made}")
    });
    let by = if matches!(holding.keeper.roots, Roots::Several(_)) { "" } else { "held by " };
    format!("{by}{}{}", title(report, &holding.keeper), through.unwrap_or_default())
}
