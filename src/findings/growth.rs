//! What keeps growing, and what holds it.

use super::Findings;
use super::holders::Holding;
use super::rows::{Entry, Listing, Row};
use crate::order::{grouped, sum};
use crate::report::{Field, Report, Site};

/// Everything that grows, with each byte counted once.
#[derive(Clone, Copy)]
pub struct Total {
    pub bytes_per_step: u64,
    pub current_bytes: u64,
    pub estimated: bool,
    /// When all of it stopped, as the program went idle.
    pub until_ns: Option<u64>,
}

impl Total {
    fn plus(self, other: Self) -> Self {
        Self {
            bytes_per_step: sum([self.bytes_per_step, other.bytes_per_step]),
            current_bytes: sum([self.current_bytes, other.current_bytes]),
            estimated: self.estimated || other.estimated,
            until_ns: self.until_ns.zip(other.until_ns).map(|(one, other)| one.max(other)),
        }
    }
}

/// A domain's sites, its tracked bytes, its driver's gauge and its pools can all be the same memory. So
/// the one of those that grows fastest stands for the domain.
pub fn total(report: &Report) -> Option<Total> {
    let sites = report.growth.iter().map(|it| {
        let site = report.sites.get(it.site as usize);
        let (bytes_per_step, current_bytes, until_ns) =
            (it.bytes_per_step, it.current_bytes, it.until_ns);
        let estimated = site.is_some_and(|site| site.estimated);
        (
            (site.map_or("", |site| &site.domain), None),
            Total { bytes_per_step, current_bytes, estimated, until_ns },
        )
    });
    let whole = report.domain_growth.iter().map(|it| {
        let (bytes_per_step, current_bytes, until_ns) =
            (it.bytes_per_step, it.current_bytes, it.until_ns);
        (
            (&*it.domain, Some(it.from_gauges)),
            Total { bytes_per_step, current_bytes, estimated: false, until_ns },
        )
    });
    let added = |parts: Vec<Total>| parts.into_iter().reduce(Total::plus);
    let fastest = |views: Vec<Total>| views.into_iter().max_by_key(|it| it.bytes_per_step);
    let views = merge(sites.chain(whole), added).map(|((domain, _), total)| (domain, total));
    let domains = merge(views, fastest).map(|(name, total)| {
        let parent = report.domain(name).and_then(|it| it.parent.as_deref());
        ((parent.unwrap_or(name), parent.is_some()), total)
    });
    let views = merge(domains, added).map(|((domain, _), total)| (domain, total));
    added(merge(views, fastest).map(|(_, total)| total).collect())
}

fn merge<K: Ord>(
    totals: impl Iterator<Item = (K, Total)>,
    join: fn(Vec<Total>) -> Option<Total>,
) -> impl Iterator<Item = (K, Total)> {
    grouped(totals.collect())
        .into_iter()
        .filter_map(move |(key, totals)| Some((key, join(totals)?)))
}

/// Why a line's blocks are still there.
pub enum Cause<'a> {
    /// The leak check found most of them leaked.
    Leaked,
    Held(Holding<'a>),
    /// A field has that many bytes of them.
    InField(&'a Field, u64),
}

impl<'a> Findings<'a> {
    /// A row's bytes are its rise in a step.
    pub fn growth(&self) -> Listing<'a> {
        self.list(self.report.growth.iter().map(|growth| Entry {
            bytes: growth.bytes_per_step,
            blocks: None,
            grown_bytes: Some(growth.current_bytes),
            until_ns: growth.until_ns,
            spans_scopes: growth.spans_scopes,
            members: &growth.members,
            ..Entry::new(self.site(growth.site), 0, 0)
        }))
    }

    /// Leaks come first, since a block that was lost later may have had a holder when those were found.
    pub fn cause_of(&self, row: &Row<'a>) -> Option<Cause<'a>> {
        let line = self.lines.number(row.site);
        let leaks = self.report.leaks.groups.iter().filter(|it| it.class.is_leak());
        let of_line = leaks.filter(|it| self.is_of_line(Some(it.site), line));
        if sum(of_line.map(|it| it.bytes)) > row.sum.grown_bytes? / 2 {
            return Some(Cause::Leaked);
        }
        self.keeper_of(row.site)
    }

    /// The field that holds a line's blocks or, if most of them are in none, the root.
    pub fn keeper_of(&self, site: &Site) -> Option<Cause<'a>> {
        let (holding, field) = (self.holding(site), self.field_holding(site));
        let field = field.filter(|field| holding.as_ref().is_none_or(|it| field.1 >= it.bytes / 2));
        field.map(|(field, bytes)| Cause::InField(field, bytes)).or(holding.map(Cause::Held))
    }
}
