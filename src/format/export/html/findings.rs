//! A report's findings as the page gets them, in the summary's rows and words.

use super::fields::PageFields;
use super::rows::{ChurnRow, Line, List, lead_index};
use crate::findings::topics::{self, Topic};
use crate::findings::usage::Grouping;
use crate::findings::{self, Findings};
use crate::format::text::{churn, footer, growth, headline, resident};
use crate::format::words::bytes;
use crate::format::{holders, names, rows};
use crate::order::OrderBy;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeSet;

/// The rest of the holders are only in the flame graph, and the rest of the churn is added up.
const MAX_KEEPERS: usize = 50;
const MAX_CHURN_ROWS: usize = 1000;
const LINKS: usize = 4;

#[derive(Serialize)]
pub(super) struct PageFindings<'a> {
    /// Largest first.
    headlines: Vec<Headline>,
    /// If the verdict is clean, what has to be said after "no leaks".
    all_clear: Option<String>,
    estimates: Option<String>,
    domains_by_trouble: Vec<&'a str>,
    leaks: Vec<Class>,
    growth_rate: String,
    growing_lines: List,
    growing_domains: Vec<String>,
    growth_advice: Option<&'static str>,
    holders: Option<Holders>,
    fields: PageFields<'a>,
    /// Every line, by its bytes at the peak.
    lines: List,
    crates: Vec<Group>,
    types: Vec<Group>,
    churn_overall: String,
    churn: Vec<ChurnRow>,
    /// How many lines `churn` leaves out.
    more_churn: usize,
    /// For each domain that has readings by line.
    bands: Vec<(&'a str, Vec<Band>)>,
    /// (name, bytes, estimated), largest first.
    resident_parts: Vec<(&'static str, u64, bool)>,
    resident_advice: Option<String>,
}

#[derive(Serialize)]
struct Headline {
    topic: Topic,
    title: String,
    rest: String,
}

#[derive(Serialize)]
struct Class {
    title: &'static str,
    rest: String,
    list: List,
}

#[derive(Serialize)]
struct Holders {
    moment: String,
    keepers: Vec<Keeper>,
    unheld_bytes: u64,
    why_unheld: &'static str,
}

#[derive(Serialize)]
struct Keeper {
    title: String,
    bytes: u64,
    /// (contents, the frame that made them, tags)
    links: Vec<(String, Option<usize>, Vec<String>)>,
}

/// A crate or a type, with its sites.
type Group = (String, Vec<usize>);

#[derive(Serialize)]
struct Band {
    line: Option<Line>,
    bytes: Vec<u64>,
    at_peak_bytes: u64,
    estimated: bool,
}

impl<'a> PageFindings<'a> {
    pub(super) fn new(found: &Findings<'a>) -> Self {
        let (report, topics) = (found.report, topics::of(found.report));
        let headlines = topics.iter().map(|&topic| {
            let (title, rest) = headline::words(report, topic);
            Headline { topic, title, rest }
        });
        let leaks = found.leaks().into_iter().map(|it| {
            let (title, meaning) = rows::class(it.class);
            let list = List::new(found, &it.listing, it.limit, it.callers);
            Class { title, rest: format!("{} {meaning}", bytes(it.bytes)), list }
        });
        let groups = |by| {
            let indices = |sites: Vec<_>| {
                sites.into_iter().filter_map(|it| report.sites.element_offset(it)).collect()
            };
            found.groups(by).into_iter().map(|it| (it.name, indices(it.sites))).collect()
        };
        let mut resident_parts: Vec<_> = (report.process.resident.iter())
            .filter(|it| it.bytes > 0)
            .map(|it| (resident::name(it.part), it.bytes, it.estimated))
            .collect();
        resident_parts.order_by(|&(_, bytes, _)| Reverse(bytes));
        let all_churn = found.churn();
        let churn = most_churn(found, &all_churn);
        Self {
            headlines: headlines.collect(),
            all_clear: headline::all_clear(report, &topics),
            estimates: footer::estimates(report),
            domains_by_trouble: topics::domains_by_trouble(report),
            leaks: leaks.collect(),
            growth_rate: names::rate(report),
            growing_lines: List::new(found, &found.growth(), growth::LINES, 0),
            growing_domains: report
                .domain_growth
                .iter()
                .map(|it| growth::of_domain(report, it))
                .collect(),
            growth_advice: growth::advice(found),
            holders: holders(found),
            fields: PageFields::new(found),
            lines: List::new(found, &found.at_peak(|_| true), 0, 0),
            crates: groups(Grouping::Crate),
            types: groups(Grouping::Type),
            churn_overall: churn::overall(report, &all_churn),
            more_churn: all_churn.len() - churn.len(),
            churn,
            bands: bands(found),
            resident_parts,
            resident_advice: resident::advice(report),
        }
    }
}

/// The rows with the most allocations, and those with the most bytes, in the order of `all`.
fn most_churn<'a>(found: &Findings<'a>, all: &[findings::churn::Churn<'a>]) -> Vec<ChurnRow> {
    let mut by_bytes: Vec<_> = (0..all.len()).collect();
    by_bytes.order_by(|&index| Reverse(all[index].bytes));
    let kept: BTreeSet<_> =
        by_bytes.into_iter().zip(0..MAX_CHURN_ROWS).flat_map(<[usize; 2]>::from).collect();
    kept.into_iter().map(|index| ChurnRow::new(found.report, &all[index])).collect()
}

fn holders(found: &Findings) -> Option<Holders> {
    let report = found.report;
    let keepers = findings::holders::keepers(report).into_iter().take(MAX_KEEPERS).map(|keeper| {
        let links = found.telling_links(&keeper, LINKS).into_iter();
        let links = links.map(|it| {
            (
                holders::counted_contents(&it),
                lead_index(report, it.site),
                holders::tags(&keeper, &it),
            )
        });
        Keeper {
            title: holders::title(report, &keeper),
            bytes: keeper.retained_bytes,
            links: links.collect(),
        }
    });
    Some(Holders {
        moment: holders::moment(report, report.roots_moment?),
        keepers: keepers.collect(),
        unheld_bytes: findings::holders::unheld_bytes(report),
        why_unheld: holders::UNHELD,
    })
}

fn bands<'a>(found: &Findings<'a>) -> Vec<(&'a str, Vec<Band>)> {
    /// Each domain's bands take a pass over all the sites.
    const MAX_DOMAINS: usize = 32;
    let report = found.report;
    let rows = report.timeline.readings.iter().flat_map(|it| &it.sites);
    let read: BTreeSet<_> = rows.filter(|it| it.site.is_some()).map(|it| &*it.domain).collect();
    let domains = topics::domains_by_trouble(report)
        .into_iter()
        .filter(|it| read.contains(it))
        .take(MAX_DOMAINS);
    let of_domain = |domain| {
        let bands = found.bands(domain);
        // The rest is what the lines leave of the domain, so it is no surer than they are.
        let estimated = bands.iter().flat_map(|it| &it.row).any(|row| row.estimated);
        let bands = bands.into_iter().map(|it| {
            let line = it.row.map(|row| Line::new(report, &row, 0));
            Band { line, bytes: it.bytes, at_peak_bytes: it.at_peak_bytes, estimated }
        });
        (domain, bands.collect::<Vec<_>>())
    };
    domains.map(of_domain).filter(|(_, bands)| !bands.is_empty()).collect()
}
