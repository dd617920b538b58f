//! Reading a report's roots: what each is called, and the chain of blocks from it to its bytes.

use super::names;
use super::words::sum;
use crate::report::{Held, Report, Root, RootKind, Shared, Site, paths};
use std::cmp::Reverse;
use std::collections::HashMap;

/// A root, or the roots that share some memory.
pub(super) struct Keeper<'a> {
    pub(super) title: String,
    pub(super) retained_bytes: u64,
    pub(super) holds: &'a [Held],
}

/// The blocks at one depth of a chain, of sites that read the same.
pub(super) struct Link<'a> {
    pub(super) site: &'a Site,
    pub(super) blocks: u64,
    pub(super) retained_bytes: u64,
}

/// `static app::AUDIT`
pub(super) fn title_of(kind: RootKind, name: &str) -> String {
    match kind {
        RootKind::Static => format!("static {name}"),
        RootKind::ThreadLocal => format!("thread-local {name}"),
        RootKind::Stack => format!("locals of {name}"),
        RootKind::Foreign => name.into(),
    }
}

fn title(root: &Root) -> String {
    let thread = root.thread.as_ref().map(|thread| format!(" on thread {thread}"));
    title_of(root.kind, &root.name) + &thread.unwrap_or_default()
}

/// Variables come first, and have more to tell than the frames that happen to use them.
fn shared_title(report: &Report, shared: &Shared) -> String {
    const NAMED: usize = 2;
    const NAME_WIDTH: usize = 48;
    let roots = shared.roots.iter().filter_map(|&index| report.roots.get(index as usize));
    let is_std =
        |root: &&Root| paths::crate_of(&root.name).is_some_and(|it| ["std", "core"].contains(&it));
    let mut roots: Vec<_> = roots.collect();
    roots.sort_by_cached_key(|root| (is_std(root), root.kind));
    let titles =
        roots.iter().take(NAMED).map(|it| title_of(it.kind, &names::shorten(&it.name, NAME_WIDTH)));
    let others = (shared.has_more_roots || roots.len() > NAMED).then(|| "others".into());
    format!("shared by {}", titles.chain(others).collect::<Vec<_>>().join(" and "))
}

/// Those that keep anything alive, most first.
pub(super) fn keepers(report: &Report) -> Vec<Keeper<'_>> {
    let alone = report.roots.iter().map(|root| (title(root), root.retained_bytes, &root.holds));
    let shared =
        report.shared.iter().map(|it| (shared_title(report, it), it.retained_bytes, &it.holds));
    let mut keepers: Vec<_> = (alone.chain(shared).filter(|it| it.1 > 0))
        .map(|(title, retained_bytes, holds)| Keeper { title, retained_bytes, holds })
        .collect();
    keepers.sort_by_cached_key(|keeper| Reverse(keeper.retained_bytes));
    keepers
}

/// A row's parent, if it is an earlier row. A loaded report may have any index there.
pub(super) fn parent_of(index: usize, held: &Held) -> Option<usize> {
    held.parent.map(|parent| parent as usize).filter(|&parent| parent < index)
}

pub(super) fn site_of<'a>(report: &'a Report, held: &Held) -> Option<&'a Site> {
    report.sites.get(held.site? as usize)
}

/// `Vec<Arc<Session>> made by app::audit at src/main.rs:31`
#[cfg(feature = "formats")]
pub(super) fn describe(report: &Report, site: &Site) -> String {
    let made = names::site_text(report, site, usize::MAX);
    format!("{} made by {made}", names::contents(site))
}

impl<'a> Keeper<'a> {
    /// The chain to the bulk of its bytes.
    pub(super) fn chain(&self, report: &'a Report) -> Vec<Link<'a>> {
        self.chain_by(report, &self.holds.iter().map(|it| it.retained_bytes).collect::<Vec<_>>())
    }

    /// Follows the heaviest rows, until most of the weight lies in the last link or is scattered.
    fn chain_by(&self, report: &'a Report, weights: &[u64]) -> Vec<Link<'a>> {
        const MAX_LINKS: usize = 64;
        let mut children = HashMap::<_, Vec<usize>>::new();
        for (index, held) in self.holds.iter().enumerate() {
            children.entry(parent_of(index, held)).or_default().push(index);
        }
        let (mut chain, mut parents, mut least) = (Vec::new(), vec![None], 1);
        while chain.len() < MAX_LINKS {
            let mut groups = HashMap::<_, (&Site, Vec<usize>)>::new();
            for &index in parents.iter().filter_map(|parent| children.get(parent)).flatten() {
                let Some(site) = site_of(report, &self.holds[index]) else { continue };
                let key =
                    (&site.domain, &site.type_name, names::lead(report, site).map(names::reading));
                groups.entry(key).or_insert((site, Vec::new())).1.push(index);
            }
            let weight = |rows: &[usize]| sum(rows.iter().map(|&index| weights[index]));
            let heaviest =
                groups.into_values().max_by_key(|(_, rows)| (weight(rows), Reverse(rows[0])));
            let Some((site, rows)) = heaviest.filter(|(_, rows)| weight(rows) >= least) else {
                break;
            };
            let total =
                |figure: fn(&Held) -> u64| sum(rows.iter().map(|&it| figure(&self.holds[it])));
            let (blocks, retained_bytes) = (total(|it| it.blocks), total(|it| it.retained_bytes));
            chain.push(Link { site, blocks, retained_bytes });
            (least, parents) = (weight(&rows).div_ceil(4), rows.into_iter().map(Some).collect());
        }
        chain
    }
}

/// What holds most of the blocks that `site`'s stack made, and the chain to them.
pub(super) fn holder_of<'a>(
    report: &'a Report,
    site: &Site,
) -> Option<(Keeper<'a>, Vec<Link<'a>>)> {
    // A block that grows takes the stack of whichever caller last made it do so.
    let lead = |site| names::lead(report, site).map(names::reading);
    let is_it = |other| {
        lead(other) == lead(site)
            && other.domain == site.domain
            && other.type_name == site.type_name
    };
    let weighed = keepers(report).into_iter().map(|keeper| {
        let own =
            |held: &Held| if site_of(report, held).is_some_and(is_it) { held.bytes } else { 0 };
        let mut weights: Vec<_> = keeper.holds.iter().map(own).collect();
        let total = sum(weights.iter().copied());
        for (index, held) in keeper.holds.iter().enumerate().rev() {
            if let Some(parent) = parent_of(index, held) {
                weights[parent] = sum([weights[parent], weights[index]]);
            }
        }
        (total, keeper, weights)
    });
    let (_, keeper, weights) = weighed.filter(|it| it.0 > 0).max_by_key(|it| it.0)?;
    let chain = keeper.chain_by(report, &weights);
    Some((keeper, chain))
}

/// The link at which a chain widens most: the collection that the many blocks are in.
pub(super) fn container(chain: &[Link]) -> Option<usize> {
    let widening = |index: &usize| chain[index + 1].blocks / chain[*index].blocks.max(1);
    (0..chain.len().saturating_sub(1)).max_by_key(widening).filter(|index| widening(index) > 1)
}
