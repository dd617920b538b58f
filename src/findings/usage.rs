//! Who uses the memory: now, at each peak, at a failure, and by crate or type.

use super::Findings;
use super::rows::{Entry, Listing};
use crate::order::{OrderBy, grouped, sum};
use crate::report::{
    DomainFigures, Failure, Frame, MALLOC, MIN_NOTABLE_CAPTURED_BYTES, MMAP, Origin, Report, Site,
    SiteRole, paths,
};
use std::cmp::Reverse;
use std::collections::HashSet;

/// With more holders than this at a failure, those of one line in several scopes are one row.
pub const FAILURE_HOLDERS: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Grouping {
    Crate,
    Type,
}

/// The sites of one crate or type in one domain.
pub struct Group<'a> {
    pub name: String,
    pub domain: &'a str,
    pub sites: Vec<&'a Site>,
}

impl Group<'_> {
    pub fn sum(&self, figure: fn(&Site) -> u64) -> u64 {
        sum(self.sites.iter().map(|site| figure(site)))
    }
}

impl<'a> Findings<'a> {
    /// The live blocks of one domain, or of all. A pool's blocks stand for its segments.
    pub fn live(&self, domain: Option<&str>) -> Listing<'a> {
        let is_wanted =
            |site: &Site| domain.map_or(site.role != SiteRole::Segments, |it| site.domain == it);
        let sites =
            self.report.sites.iter().filter(|site| is_wanted(site) && site.current_bytes > 0);
        self.list(sites.map(|it| Entry::new(Some(it), it.current_bytes, it.current_blocks)))
    }

    /// The bytes that each of these sites had at its domain's peak.
    pub fn at_peak(&self, is_wanted: impl Fn(&Site) -> bool) -> Listing<'a> {
        let sites = self.report.sites.iter().filter(|site| is_wanted(site));
        self.list(sites.map(|it| Entry::new(Some(it), it.at_peak_bytes, it.at_peak_blocks)))
    }

    /// The domains whose sites at the peak tell something: those that failed, and then by peak. One with
    /// only segments is left to its pools.
    pub fn peak_domains(&self) -> Vec<&'a DomainFigures> {
        let telling: HashSet<_> = (self.report.sites.iter())
            .filter(|site| site.at_peak_bytes > 0 && site.role != SiteRole::Segments)
            .filter(|site| site.role != SiteRole::Stack || !site.stack.is_empty())
            .map(|site| &site.domain)
            .collect();
        let is_notable = |it: &&DomainFigures| {
            telling.contains(&it.name)
                && (![MALLOC, MMAP].contains(&&*it.name)
                    || it.peak_bytes >= MIN_NOTABLE_CAPTURED_BYTES)
        };
        let mut domains: Vec<_> = self.report.domains.iter().filter(is_notable).collect();
        domains.order_by(|it| Reverse((it.first_failure.is_some(), it.peak_bytes)));
        domains
    }

    pub fn at_failure(&self, failure: &'a Failure) -> Listing<'a> {
        self.list(failure.holders.iter().map(|holder| Entry {
            label: holder.label.as_deref(),
            spans_scopes: failure.holders.len() > FAILURE_HOLDERS,
            ..Entry::new(self.site(holder.site), holder.bytes, holder.blocks)
        }))
    }

    /// Most at the peak first. Segments are in no group: the blocks inside them are.
    pub fn groups(&self, by: Grouping) -> Vec<Group<'a>> {
        let name_of = |site: &Site| match (by, &site.type_name) {
            (Grouping::Crate, _) => owner_of(self.report, site),
            (Grouping::Type, Some(name)) => paths::without_modules(name, |_| true),
            (Grouping::Type, None) => "(unknown)".into(),
        };
        let sites = self.report.sites.iter().filter(|site| site.role != SiteRole::Segments);
        let groups = grouped(sites.map(|site| ((name_of(site), &*site.domain), site)).collect());
        let mut groups: Vec<_> = groups
            .into_iter()
            .map(|((name, domain), sites)| Group { name, domain, sites })
            .collect();
        groups.order_by(|group| {
            let figures: [fn(&Site) -> u64; 3] =
                [|it| it.at_peak_bytes, |it| it.current_bytes, |it| it.total_bytes];
            Reverse(figures.map(|figure| group.sum(figure)))
        });
        groups
    }
}

/// The crate or library whose code asked for the memory: the innermost that is not the runtime.
fn owner_of(report: &Report, site: &Site) -> String {
    let Some(frame) = report.stack(site).find(|frame| frame.origin != Origin::Runtime) else {
        return match site.role {
            _ if !site.stack.is_empty() => "(the runtime)",
            SiteRole::Overflow => "(sites past the limit)",
            SiteRole::Paused => "(allocated while paused)",
            _ => "(unknown)",
        }
        .into();
    };
    let named = if frame.symbol.is_some() {
        None
    } else {
        frame.function.as_deref().and_then(paths::crate_of)
    };
    // A crate's `impl` for one of std's types, or for its own generic parameter, is named after that type.
    let named = named.filter(|name| !paths::STD.contains(name)).map(str::to_owned);
    let module = frame.module.and_then(|index| report.modules.get(index as usize));
    let file_name = || Some(module?.path.rsplit(['/', '\\']).next()?.into());
    package_of(frame).or(named).or_else(file_name).unwrap_or("(unknown)".into())
}

/// `serde_json`, for a file in a registry's folder `serde_json-1.0.1`.
fn package_of(frame: &Frame) -> Option<String> {
    let file = frame.file.as_deref()?.replace('\\', "/");
    let folder = file.split_once("/registry/src/")?.1.split('/').nth(1)?;
    let is_version = |at: &usize| {
        folder[at + 1..].split_once('.').is_some_and(|(major, _)| major.parse::<u64>().is_ok())
    };
    Some(folder[..folder.match_indices('-').map(|it| it.0).find(is_version)?].replace('-', "_"))
}
