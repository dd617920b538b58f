//! Reading a report's roots: which keep the most, and the chain of blocks from each to its bytes.

use super::Findings;
use crate::order::{OrderBy, sum};
use crate::report::lines;
use crate::report::{Held, Moment, Origin, Report, Root, Shared, Site};
use std::cmp::Reverse;
use std::collections::HashMap;

#[derive(Clone, Copy)]
pub enum Roots<'a> {
    One(&'a Root),
    Several(&'a Shared),
}

/// A root, or the roots that share some memory.
pub struct Keeper<'a> {
    pub roots: Roots<'a>,
    pub retained_bytes: u64,
    pub holds: &'a [Held],
}

/// The blocks of one line and type at one depth of a chain.
#[derive(Clone, Copy)]
pub struct Link<'a> {
    pub site: &'a Site,
    pub blocks: u64,
    pub retained_bytes: u64,
}

/// What holds the most of one line's blocks.
pub struct Holding<'a> {
    pub keeper: Keeper<'a>,
    /// How many bytes of them it holds.
    pub bytes: u64,
    /// The collection that they are in.
    pub through: Option<Link<'a>>,
}

/// Those that keep anything alive, most first.
pub fn keepers(report: &Report) -> Vec<Keeper<'_>> {
    let alone = report.roots.iter().map(|it| (Roots::One(it), it.retained_bytes, &it.holds));
    let shared = report.shared.iter().map(|it| (Roots::Several(it), it.retained_bytes, &it.holds));
    let mut keepers: Vec<_> = (alone.chain(shared).filter(|it| it.1 > 0))
        .map(|(roots, retained_bytes, holds)| Keeper { roots, retained_bytes, holds })
        .collect();
    keepers.order_by(|keeper| Reverse(keeper.retained_bytes));
    keepers
}

pub fn held_bytes(report: &Report) -> u64 {
    sum(keepers(report).iter().map(|it| it.retained_bytes))
}

/// The bytes that were live when the roots were found, and that no listed root kept alive.
pub fn unheld_bytes(report: &Report) -> u64 {
    report.roots_moment.map_or(0, |moment| moment.live_bytes.saturating_sub(held_bytes(report)))
}

/// The total peak, if much less than that was live at `moment`.
pub fn missed_peak(report: &Report, moment: Moment) -> Option<u64> {
    let peak = report.total?.peak_bytes;
    (moment.live_bytes < peak / 4 * 3).then_some(peak)
}

/// A row's parent, if it is an earlier row. A loaded report may have any index there.
pub fn parent_of(index: usize, held: &Held) -> Option<usize> {
    held.parent.map(|parent| parent as usize).filter(|&parent| parent < index)
}

pub fn site_of<'a>(report: &'a Report, held: &Held) -> Option<&'a Site> {
    report.sites.get(held.site? as usize)
}

/// The link at which a chain widens most: the collection that the many blocks are in.
fn container(chain: &[Link]) -> Option<usize> {
    let widening = |index: &usize| chain[index + 1].blocks / chain[*index].blocks.max(1);
    (0..chain.len().saturating_sub(1)).max_by_key(widening).filter(|index| widening(index) > 1)
}

impl<'a> Findings<'a> {
    /// At most `limit` links of the chain to the bulk of a keeper's bytes: the container and the last, then
    /// the latest that the user's code made.
    pub fn telling_links(&self, keeper: &Keeper<'a>, limit: usize) -> Vec<Link<'a>> {
        let chain =
            self.chain(keeper, &Vec::from_iter(keeper.holds.iter().map(|it| it.retained_bytes)));
        let (container, length) = (container(&chain), chain.len());
        let mut links: Vec<_> = chain.into_iter().enumerate().collect();
        links.order_by(|(index, link)| {
            let is_users =
                lines::lead(self.report, link.site).is_some_and(|it| it.origin == Origin::User);
            let is_contained = container.is_some_and(|container| *index == container + 1);
            let is_container = Some(*index) == container;
            Reverse((is_container, index + 1 == length, is_contained, is_users, *index))
        });
        links.truncate(limit);
        links.order_by(|(index, _)| *index);
        links.into_iter().map(|(_, link)| link).collect()
    }

    /// Follows the heaviest rows, until most of the weight lies in the last link or is scattered.
    fn chain(&self, keeper: &Keeper<'a>, weights: &[u64]) -> Vec<Link<'a>> {
        const MAX_LINKS: usize = 64;
        let mut children = HashMap::<_, Vec<usize>>::new();
        for (index, held) in keeper.holds.iter().enumerate() {
            children.entry(parent_of(index, held)).or_default().push(index);
        }
        let (mut chain, mut parents, mut least) = (Vec::new(), vec![None], 1);
        while chain.len() < MAX_LINKS {
            let mut groups = HashMap::<_, (&Site, Vec<usize>)>::new();
            for &index in parents.iter().filter_map(|parent| children.get(parent)).flatten() {
                let Some(site) = site_of(self.report, &keeper.holds[index]) else { continue };
                let key = (self.lines.number(site), &site.type_name);
                groups.entry(key).or_insert((site, Vec::new())).1.push(index);
            }
            let weight = |rows: &[usize]| sum(rows.iter().map(|&index| weights[index]));
            let heaviest =
                groups.into_values().max_by_key(|(_, rows)| (weight(rows), Reverse(rows[0])));
            let Some((site, rows)) = heaviest.filter(|(_, rows)| weight(rows) >= least) else {
                break;
            };
            let total =
                |figure: fn(&Held) -> u64| sum(rows.iter().map(|&it| figure(&keeper.holds[it])));
            let (blocks, retained_bytes) = (total(|it| it.blocks), total(|it| it.retained_bytes));
            chain.push(Link { site, blocks, retained_bytes });
            (least, parents) = (weight(&rows).div_ceil(4), rows.into_iter().map(Some).collect());
        }
        chain
    }

    /// What holds most of the blocks that `site`'s line made.
    pub fn holding(&self, site: &Site) -> Option<Holding<'a>> {
        let line = self.lines.number(site);
        let is_of_line = |held: &Held| self.is_of_line(held.site, line);
        let weighed = keepers(self.report).into_iter().map(|keeper| {
            let own = keeper.holds.iter().map(|held| if is_of_line(held) { held.bytes } else { 0 });
            let mut weights: Vec<_> = own.collect();
            let total = sum(weights.iter().copied());
            for (index, held) in keeper.holds.iter().enumerate().rev() {
                if let Some(parent) = parent_of(index, held) {
                    weights[parent] = sum([weights[parent], weights[index]]);
                }
            }
            (total, keeper, weights)
        });
        let (bytes, keeper, weights) = weighed.filter(|it| it.0 > 0).max_by_key(|it| it.0)?;
        let chain = self.chain(&keeper, &weights);
        // A dependency's own collection, such as a runtime's list of tasks, says less than what is in it.
        let is_dependencys =
            |index: usize| lines::inside_dependency(self.report, chain[index].site).is_some();
        let through =
            container(&chain).map(|index| chain[index + usize::from(is_dependencys(index))]);
        Some(Holding { keeper, bytes, through })
    }
}
