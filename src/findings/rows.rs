//! Lists of sites, in one row for each line.

use super::Findings;
use crate::order::{OrderBy, sum};
use crate::report::lines::{self, Place};
use crate::report::{Frame, Report, Site, SiteRole};
use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::hash::Hash;

/// A row is summed up with the rest if it is under both this share of the largest and this size.
const SMALL_SHARE: u64 = 200;
const SMALL_BYTES: u64 = 64 << 10;
/// Up to this many leaks are listed however small.
const FEW_LEAKS: usize = 5;
/// A row names this many of the frames at which its stacks part, if each has a fifth of it.
const BRANCHES: usize = 2;

/// What a list has of one site, or of all sites of a row.
#[derive(Clone, Default)]
pub struct Entry<'a> {
    pub site: Option<&'a Site>,
    pub bytes: u64,
    /// Absent if `bytes` is a rate.
    pub blocks: Option<u64>,
    pub retained_bytes: u64,
    pub cycle: bool,
    pub is_leak: bool,
    /// Why the blocks are only possibly lost.
    pub reason: Option<&'a str>,
    pub label: Option<&'a str>,
    pub held_by: Option<&'a Site>,
    /// For growth: the live bytes at the last step, and when it ended, if it has.
    pub grown_bytes: Option<u64>,
    pub until_ns: Option<u64>,
    /// Whether it stands for its stack in several scopes.
    pub spans_scopes: bool,
    /// The processes of a merged report that it is of.
    pub members: &'a [u32],
    /// The test that leaked it.
    pub test: Option<u32>,
}

impl<'a> Entry<'a> {
    pub fn new(site: Option<&'a Site>, bytes: u64, blocks: u64) -> Self {
        let label = site.and_then(|site| site.label.as_deref());
        Self { site, bytes, blocks: Some(blocks), label, ..Self::default() }
    }

    pub fn scope(&self) -> Option<&'a str> {
        if self.spans_scopes { None } else { self.site?.scope.as_deref() }
    }

    pub fn weight(&self) -> u64 {
        self.bytes.saturating_add(self.retained_bytes)
    }

    pub fn is_estimated(&self) -> bool {
        self.site.is_some_and(|site| site.estimated)
    }

    fn plus(self, other: &Self) -> Self {
        let both = |a: Option<u64>, b: Option<u64>| Some(sum([a?, b?]));
        Self {
            bytes: sum([self.bytes, other.bytes]),
            blocks: both(self.blocks, other.blocks),
            retained_bytes: sum([self.retained_bytes, other.retained_bytes]),
            cycle: self.cycle || other.cycle,
            grown_bytes: both(self.grown_bytes, other.grown_bytes),
            until_ns: self.until_ns.zip(other.until_ns).map(|(one, other)| one.max(other)),
            ..self
        }
    }
}

/// How a frame stands to a row's line.
#[derive(Clone, Copy)]
pub enum Relation {
    /// The function of a dependency's that the line called.
    Through,
    /// Where a dependency made the allocation.
    In,
    CalledBy,
    /// Another caller of the frame that the one before called.
    OrBy,
}

/// The entries of one line.
pub struct Row<'a> {
    pub sum: Entry<'a>,
    /// Largest first.
    pub entries: Vec<Entry<'a>>,
    /// That of the largest entry.
    pub site: &'a Site,
    /// The frames that name the line. A row may have none, as one of a pool's segments.
    pub frames: Vec<&'a Frame>,
    pub estimated: bool,
}

/// Sites with the weight that each has in a row.
type Weighed<'a> = Vec<(&'a Site, u64)>;

/// The frames that `pick` gives for the most weight, each with its sites.
fn branches<'a>(
    sites: &Weighed<'a>,
    pick: impl Fn(&'a Site) -> Option<&'a Frame>,
) -> Vec<(&'a Frame, Weighed<'a>)> {
    let (mut found, mut index_of) = (Vec::<(&Frame, Weighed)>::new(), HashMap::new());
    for &(site, weight) in sites {
        let Some(frame) = pick(site) else { continue };
        let index = *index_of.entry(Place::of(frame)).or_insert(found.len());
        found.resize_with(found.len().max(index + 1), || (frame, Vec::new()));
        found[index].1.push((site, weight));
    }
    let weight = |sites: &Weighed| sum(sites.iter().map(|it| it.1));
    let least = weight(sites) / 5;
    found.retain(|it| weight(&it.1) >= least);
    found.order_by(|it| Reverse(weight(&it.1)));
    found.truncate(BRANCHES);
    found
}

impl<'a> Row<'a> {
    /// `entries` all have a site.
    fn new(found: &Findings<'a>, mut entries: Vec<Entry<'a>>) -> Option<Self> {
        entries.order_by(|entry| Reverse(entry.weight()));
        let (first, others) = entries.split_first()?;
        let (site, sum) = (first.site?, others.iter().fold(first.clone(), Entry::plus));
        let has_frames = site.role != SiteRole::Segments || first.is_leak;
        let frames = if has_frames { found.lines.frames(site).collect() } else { Vec::new() };
        Some(Self {
            sum,
            site,
            frames,
            estimated: entries.iter().any(Entry::is_estimated),
            entries,
        })
    }

    /// The frames that say most of the row beside its lead, innermost last in a dependency and then
    /// outwards, with up to `callers` callers. Callers end where the row's stacks part.
    pub fn context(&self, report: &'a Report, callers: usize) -> Vec<(Relation, &'a Frame)> {
        let Some((_, named_callers)) = self.frames.split_first() else { return Vec::new() };
        let mut sites: Weighed =
            self.entries.iter().filter_map(|it| Some((it.site?, it.weight().max(1)))).collect();
        let mut context = Vec::new();
        let called = branches(&sites, |site| lines::called_in_dependency(report, site));
        for (frame, sites) in &called {
            let inside = branches(sites, |site| lines::inside_dependency(report, site));
            let inside = inside.into_iter().map(|it| it.0).take(BRANCHES / called.len());
            let deeper: Vec<_> = inside.filter(|it| it.function != frame.function).collect();
            context
                .push((if deeper.is_empty() { Relation::In } else { Relation::Through }, *frame));
            context.extend(deeper.into_iter().map(|frame| (Relation::In, frame)));
        }
        context.extend(named_callers.iter().map(|&frame| (Relation::CalledBy, frame)));
        for depth in self.frames.len()..=callers {
            let mut found =
                branches(&sites, |site| lines::lead_and_callers(report, site).nth(depth));
            context.extend(
                [Relation::CalledBy, Relation::OrBy].into_iter().zip(found.iter().map(|it| it.0)),
            );
            match found.pop() {
                Some((_, all)) if all.len() == sites.len() => sites = all,
                _ => break,
            }
        }
        context
    }

    /// The tests that have a part in it, largest first.
    pub fn tests(&self) -> Vec<u32> {
        let mut seen = HashSet::new();
        self.entries.iter().filter_map(|it| it.test).filter(|&test| seen.insert(test)).collect()
    }

    /// The processes of a merged report that have a part in it.
    pub fn members(&self) -> Vec<u32> {
        let mut members: Vec<_> = self.entries.iter().flat_map(|it| it.members).copied().collect();
        members.sort_unstable();
        members.dedup();
        members
    }
}

pub struct Listing<'a> {
    /// Largest first.
    pub rows: Vec<Row<'a>>,
    /// Entries with no name to show.
    pub nameless: Vec<Entry<'a>>,
}

impl<'a> Findings<'a> {
    /// One line has several rows only where a scope, a label, a doubt or a holder tells its blocks apart.
    pub fn list(&self, entries: impl IntoIterator<Item = Entry<'a>>) -> Listing<'a> {
        let (mut nameless, mut keyed) = (Vec::new(), Vec::new());
        for entry in entries {
            let is_named = |site: &&Site| {
                site.role != SiteRole::Stack
                    || entry.label.is_some()
                    || self.report.stack(site).next().is_some()
            };
            let Some(site) = entry.site.filter(is_named) else {
                nameless.push(entry);
                continue;
            };
            let is_segments = site.role == SiteRole::Segments && !entry.is_leak;
            let line = if is_segments { None } else { self.lines.number(site) };
            let holder = entry.held_by.and_then(|site| self.lines.number(site));
            let key = (&site.domain, line, entry.scope(), entry.label, entry.reason, holder);
            keyed.push((key, entry));
        }
        let mut rows = self.rows_by_key(keyed);
        rows.order_by(|row| Reverse(row.sum.weight()));
        Listing { rows, nameless }
    }

    /// A row for each key, in the order that the keys first come.
    pub(super) fn rows_by_key<K: Eq + Hash>(
        &self,
        keyed: impl IntoIterator<Item = (K, Entry<'a>)>,
    ) -> Vec<Row<'a>> {
        let (mut groups, mut index_of) = (Vec::<Vec<_>>::new(), HashMap::new());
        for (key, entry) in keyed {
            let index = *index_of.entry(key).or_insert(groups.len());
            groups.resize_with(groups.len().max(index + 1), Vec::new);
            groups[index].push(entry);
        }
        groups.into_iter().filter_map(|entries| Row::new(self, entries)).collect()
    }
}

impl Listing<'_> {
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.nameless.is_empty()
    }

    /// How many rows to show of about `limit`. Crumbs are left out, unless they are among few leaks.
    pub fn notable(&self, limit: usize) -> usize {
        // A single further row is shown, since the line that sums it up would take as much room.
        let limit = limit + usize::from(self.rows.len() == limit + 1 && self.nameless.is_empty());
        let largest = self.rows.first().map_or(0, |row| row.sum.weight());
        let is_notable = |row: &&Row| {
            row.sum.is_leak && row.sum.held_by.is_none() && self.rows.len() <= limit.min(FEW_LEAKS)
                || row.sum.weight() >= (largest / SMALL_SHARE).min(SMALL_BYTES)
        };
        self.rows.iter().take(limit).take_while(is_notable).count()
    }
}
