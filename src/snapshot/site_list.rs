//! Turning the ledger's sites into the report's: choosing, naming, merging and renumbering them.

use super::mentions::{Mentions, domain_name};
use super::symbols::Symbols;
use crate::config;
use crate::hash::Map;
use crate::leak::Finding;
use crate::ledger::domains::{self, DomainState};
use crate::ledger::ids::{DomainId, NO_SITE, ScopeId, SiteId};
use crate::ledger::sites::{self, Place};
use crate::ledger::stats::site_stats::{SiteTotals, Weight};
use crate::ledger::{hook_blocks, scopes};
use crate::order::OrderBy;
use crate::report::{HEAP, LeakClass, MALLOC, MMAP, Mode, Report, Site, SiteRole};
use crate::sync::clamp_to_u64;
use std::cmp::Reverse;

/// If the heap's peak is below this, a summary symbolises no site just for its heap usage: std's
/// own start-up is not worth reading debug info for.
const MIN_NAMED_HEAP_BYTES: u64 = 2048;

/// Which sites have their stacks symbolised.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Naming {
    All,
    /// Those that a summary may show.
    ForSummary,
    /// The same, but none if the summary has nothing to report.
    ForFindings,
    LeaksOnly,
}

/// How one site appears in the report.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Inclusion {
    Named,
    WithoutStack,
    /// Only as a part of its line's overflow site.
    LeftOut,
}

/// What tells the report's sites apart. The flags say whether the stack is cut, and whether it is folded.
type Identity = (DomainId, ScopeId, SiteRole, [bool; 2], Vec<u32>);

/// The few frames that name the line of each site which is left out.
struct Outlines {
    by_site: Map<SiteId, u32>,
    frames: Vec<Vec<u32>>,
}

impl Outlines {
    fn of(&self, id: SiteId) -> Option<&[u32]> {
        Some(&self.frames[*self.by_site.get(&id)? as usize])
    }
}

pub struct SiteList {
    /// Indexed by `SiteId`.
    figures: Vec<SiteTotals>,
    heap_is_sampled: bool,
    /// False in `counters` mode, where the heap's sites have no figures, or stale ones.
    heap_has_figures: bool,
}

pub fn place_of(id: SiteId) -> Option<Place> {
    sites::get(id)?.place()
}

impl SiteList {
    pub fn new(figures: Vec<SiteTotals>) -> Self {
        let mode = config::get().mode();
        let (heap_is_sampled, heap_has_figures) = (mode == Mode::Sampled, mode != Mode::Counters);
        Self { figures, heap_is_sampled, heap_has_figures }
    }

    pub fn of_totals(totals: impl Iterator<Item = (SiteId, (u64, u64))>) -> Self {
        let mut figures = vec![SiteTotals::default(); sites::count() + 1];
        for (id, (bytes, blocks)) in totals {
            figures[id.index()].total = Weight { bytes: bytes as i64, blocks: blocks as i64 };
        }
        Self { figures, heap_is_sampled: false, heap_has_figures: true }
    }

    pub fn is_listed(&self, id: SiteId) -> bool {
        place_of(id).is_some_and(|place| !place.domain.is_heap() || self.heap_has_figures)
    }

    fn is_sampled(&self, place: Place) -> bool {
        self.heap_is_sampled && place.domain.is_heap()
    }

    fn listed(&self) -> impl Iterator<Item = (SiteId, Place, &SiteTotals)> {
        let known =
            (0..).map(SiteId::from_index).zip(&self.figures).filter(|&(id, _)| self.is_listed(id));
        known.filter_map(|(id, figures)| Some((id, place_of(id)?, figures)))
    }

    /// Each heap site with live blocks, as (site, live bytes, live blocks).
    pub fn live_on_heap(&self) -> impl Iterator<Item = (SiteId, u64, u64)> {
        let live = self
            .listed()
            .filter(|(_, place, figures)| place.domain.is_heap() && figures.live.bytes > 0);
        live.map(|(id, _, figures)| {
            let blocks = Weight::count_of(figures.live.blocks, self.heap_is_sampled);
            (id, clamp_to_u64(figures.live.bytes), blocks)
        })
    }

    /// Blocks live at each domain's peak. Omits a sampled heap, whose counts are estimates.
    pub fn peak_blocks(&self) -> Map<DomainId, u64> {
        let mut blocks = Map::default();
        for (_, place, figures) in self.listed().filter(|&(_, place, _)| !self.is_sampled(place)) {
            *blocks.entry(place.domain).or_default() += clamp_to_u64(figures.at_peak.blocks);
        }
        blocks
    }

    /// Fills in the report's sites, frames and modules, and writes the rows that mention sites.
    /// Returns the index of each site.
    pub fn add_to(
        self,
        report: &mut Report,
        mentions: &Mentions,
        findings: &[Finding],
        naming: Naming,
        keeps_leaks_apart: bool,
    ) -> Map<SiteId, u32> {
        // For each site that a row mentions, whether a summary may show such a row.
        let mut mentioned = Map::<SiteId, bool>::default();
        mentions.write(report, &mut |id, is_shown| {
            *mentioned.entry(id).or_default() |= is_shown;
            None
        });
        let mut wanted = self.wanted(report, &mentioned, findings, naming);
        self.leave_out_smallest(report, &mut wanted, mentioned, findings, keeps_leaks_apart);
        let named = wanted.iter().filter(|(_, listing)| *listing != Inclusion::WithoutStack);
        let stacks = named.filter_map(|&(id, _)| Some(sites::get(id)?.stack()));
        let (symbols, labels) =
            (Symbols::new(report.process.program.as_deref(), stacks), hook_blocks::labels());
        let outlines = self.outlines(&wanted, &symbols);
        let mut index_of: Map<SiteId, u32> = Map::default();
        let mut merged: Map<Identity, u32> = Map::default();
        let mut sums: Vec<(Place, SiteTotals, Site)> = Vec::new();
        for (id, listing) in wanted {
            let (Some(site), Some(mut place)) = (sites::get(id), place_of(id)) else { continue };
            if listing == Inclusion::LeftOut {
                place.role = SiteRole::Overflow;
            }
            let (stack, cut) = match listing {
                Inclusion::Named => (symbols.frames(site.stack()), site.stack().cut),
                Inclusion::WithoutStack => (Vec::new(), false),
                Inclusion::LeftOut => {
                    outlines.of(id).map_or((Vec::new(), false), |it| (it.into(), true))
                }
            };
            // The frames outside std's cache of debug info are dropped, and not missing.
            let cut = cut && !symbols.is_backtrace_cache(&stack);
            let folded = site.stack().folded && listing == Inclusion::Named;
            // Stacks that differ only inside the tracker are one site.
            let index = *merged
                .entry((place.domain, place.scope, place.role, [cut, folded], stack))
                .or_insert(sums.len() as u32);
            if index as usize == sums.len() {
                let label =
                    if listing == Inclusion::LeftOut { None } else { labels.get(&id).cloned() };
                sums.push((place, SiteTotals::default(), Site { label, ..Site::default() }));
            }
            if let Some(figures) = self.figures.get(id.index())
                && self.is_listed(id)
            {
                sums[index as usize].1.add(figures);
            }
            index_of.insert(id, index);
        }
        report.sites = sums
            .into_iter()
            .map(|(place, figures, names)| self.describe(place, &figures, names))
            .collect();
        report.sites.shrink_to_fit();
        for ((.., [cut, folded], mut stack), index) in merged {
            stack.shrink_to_fit();
            let site = &mut report.sites[index as usize];
            site.folded = folded;
            (site.type_name, site.cut, site.stack) = (symbols.type_name(&stack), cut, stack);
        }
        symbols.finish(report);

        mentions.write(report, &mut |id, _| index_of.get(&id).copied());
        index_of
    }

    /// Outlines the sites that are left out. Past as many outlines as sites may be listed, only the
    /// frame of the line is kept.
    fn outlines(&self, wanted: &[(SiteId, Inclusion)], symbols: &Symbols) -> Outlines {
        let (mut numbers, mut measures) =
            (Map::<Vec<u32>, usize>::default(), Vec::<[i64; 4]>::new());
        let mut by_site = Map::default();
        for &(id, _) in wanted.iter().filter(|it| it.1 == Inclusion::LeftOut) {
            let Some(site) = sites::get(id) else { continue };
            let number = *numbers.entry(symbols.outline(site.stack())).or_insert(measures.len());
            measures.resize(measures.len().max(number + 1), [0; 4]);
            let it = self.figures.get(id.index()).copied().unwrap_or_default();
            let own = [it.live.bytes, it.at_peak.bytes, it.total.bytes, it.total.blocks];
            measures[number] =
                std::array::from_fn(|at| measures[number][at].saturating_add(own[at]));
            by_site.insert(id, number as u32);
        }
        let is_kept = keep_largest(&measures, config::get().settings.max_sites as usize);
        let mut frames = vec![Vec::new(); measures.len()];
        for (outline, at) in numbers {
            frames[at] = if is_kept[at] { outline } else { symbols.line_of(&outline) };
        }
        Outlines { by_site, frames }
    }

    /// The sites to list, sorted by id.
    fn wanted(
        &self,
        report: &Report,
        mentioned: &Map<SiteId, bool>,
        findings: &[Finding],
        naming: Naming,
    ) -> Vec<(SiteId, Inclusion)> {
        let is_tiny = |domain: &DomainState| {
            let least = match &*domain.name {
                HEAP => MIN_NAMED_HEAP_BYTES,
                MALLOC | MMAP => crate::report::MIN_NOTABLE_CAPTURED_BYTES,
                _ => 0,
            };
            report.domain(&domain.name).is_some_and(|row| row.peak_bytes < least)
        };
        let tiny: Vec<_> = domains::all().filter(|it| is_tiny(it)).map(|it| it.id).collect();
        let mut wanted: Map<SiteId, bool> = Map::default();
        let mut want = |id: SiteId, is_shown: bool| {
            *wanted.entry(id).or_default() |= is_shown || naming == Naming::All
        };
        for (id, place, figures) in self.listed() {
            let holds_bytes = figures.live.bytes > 0 || figures.at_peak.bytes > 0;
            if holds_bytes || figures.live.blocks > 0 || figures.total.blocks > 0 {
                want(
                    id,
                    holds_bytes && naming == Naming::ForSummary && !tiny.contains(&place.domain),
                );
            }
        }
        mentioned.iter().for_each(|(&id, &is_shown)| want(id, is_shown));
        for finding in findings {
            let is_shown = finding.classification.class.may_be_leak()
                || config::get().settings.show_reachable
                    && finding.classification.class == LeakClass::Reachable;
            [finding.site, finding.classification.root_site, finding.classification.holder_site]
                .into_iter()
                .for_each(|id| want(id, is_shown));
        }
        let listing = |is_named| if is_named { Inclusion::Named } else { Inclusion::WithoutStack };
        let wanted = wanted.into_iter().filter(|&(id, _)| id != NO_SITE);
        let mut wanted: Vec<_> = wanted.map(|(id, is_named)| (id, listing(is_named))).collect();
        wanted.sort_unstable();
        wanted
    }

    /// Applies the limit on sites. Those that another part of the report mentions are kept as well.
    fn leave_out_smallest(
        &self,
        report: &mut Report,
        wanted: &mut [(SiteId, Inclusion)],
        mut needed: Map<SiteId, bool>,
        findings: &[Finding],
        keeps_leaks_apart: bool,
    ) {
        let limit = config::get().settings.max_sites as usize;
        if limit == 0 || wanted.iter().filter(|it| it.1 == Inclusion::Named).count() <= limit {
            return;
        }
        let mut leaked = Map::<SiteId, i64>::default();
        for finding in findings.iter().filter(|it| it.classification.class.may_be_leak()) {
            for id in [finding.site, finding.classification.root_site] {
                let bytes = leaked.entry(id).or_default();
                *bytes = bytes.saturating_add_unsigned(finding.bytes.max(1));
                needed.extend(keeps_leaks_apart.then_some((id, true)));
            }
        }
        let is_stack = |id| {
            place_of(id).is_some_and(|it| matches!(it.role, SiteRole::Stack | SiteRole::Overflow))
        };
        let mut named: Vec<_> =
            wanted.iter_mut().filter(|it| it.1 == Inclusion::Named && is_stack(it.0)).collect();
        let measures = named.iter().map(|&&mut (id, _)| {
            let it = self.figures.get(id.index()).copied().unwrap_or_default();
            let leaked = leaked.get(&id).copied().unwrap_or(0);
            [leaked, it.live.bytes, it.at_peak.bytes, it.total.bytes, it.total.blocks]
        });
        let (is_kept, mut count) = (keep_largest(&measures.collect::<Vec<_>>(), limit), 0);
        for ((id, listing), is_kept) in named.drain(..).zip(is_kept) {
            if !is_kept && !needed.contains_key(id) {
                (*listing, count) = (Inclusion::LeftOut, count + 1);
            }
        }
        report.notes.extend((count > 0).then(|| {
            format!(
                "the {count} smallest sites are added up by line, without their whole stacks; \
                 MEMLEDGER_MAX_SITES=0 lists them all"
            )
        }));
    }

    fn describe(&self, place: Place, figures: &SiteTotals, names: Site) -> Site {
        let estimated = self.is_sampled(place);
        let count = |blocks| Weight::count_of(blocks, estimated);
        let lifetime_ns = (figures.freed_blocks > 0)
            .then(|| figures.lifetime_ms as f64 * 1e6 / figures.freed_blocks as f64);
        Site {
            domain: domain_name(place.domain),
            scope: scopes::path_of(place.scope).map(str::to_owned),
            role: place.role,
            estimated,
            current_bytes: clamp_to_u64(figures.live.bytes),
            current_blocks: count(figures.live.blocks),
            at_peak_bytes: clamp_to_u64(figures.at_peak.bytes),
            at_peak_blocks: count(figures.at_peak.blocks),
            total_bytes: clamp_to_u64(figures.total.bytes),
            total_blocks: count(figures.total.blocks),
            mean_lifetime_ns: lifetime_ns.map(|ns| ns as u64),
            short_lived_blocks: count(figures.freed_blocks - figures.long_lived_blocks),
            reallocs: Some(count(figures.reallocs)),
            resized_blocks: count(figures.resized.blocks),
            resized_bytes: clamp_to_u64(figures.resized.bytes),
            ..names
        }
    }
}

/// Whether each row is among the `limit` that are kept. Each measure picks its largest in turn.
fn keep_largest<const MEASURES: usize>(rows: &[[i64; MEASURES]], limit: usize) -> Vec<bool> {
    let mut rankings: [_; MEASURES] = std::array::from_fn(|measure| {
        let mut order: Vec<_> = (0..rows.len()).filter(|&row| rows[row][measure] > 0).collect();
        let key = |&row: &usize| (Reverse(rows[row][measure]), row);
        if order.len() > limit {
            order.select_nth_unstable_by_key(limit, key);
            order.truncate(limit);
        }
        order.order_by(key);
        order.into_iter()
    });
    let (mut is_kept, mut room) = (vec![false; rows.len()], limit);
    for turn in 0..limit * MEASURES {
        if room > 0
            && let Some(row) = rankings[turn % MEASURES].find(|&row| !is_kept[row])
        {
            (is_kept[row], room) = (true, room - 1);
        }
    }
    is_kept
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_measure_keeps_its_largest() {
        let rows = [[9, 0], [8, 0], [7, 0], [1, 5], [2, 0]];
        assert_eq!(super::keep_largest(&rows, 3), [true, true, false, true, false]);
        assert_eq!(super::keep_largest(&rows, 4), [true, true, true, true, false]);
    }
}
