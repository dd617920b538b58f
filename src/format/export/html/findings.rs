//! What a report has found, in the summary's words.

use crate::format::names;
use crate::format::text::headline;
use crate::format::text::{growth, holders, resident};
use crate::report::topics::{self, Topic};
use crate::report::{Growth, Report};
use serde::Serialize;
use std::cmp::Reverse;

/// Finding a site's holder reads all the roots, so it is done only for the fastest growers.
const MAX_HELD_SITES: usize = 200;

#[derive(Serialize)]
pub(super) struct PageFindings<'a> {
    /// Worst first.
    headlines: Vec<Headline>,
    /// If the verdict is clean, what has to be said after "no leaks".
    all_clear: Option<String>,
    growth_rate: String,
    growing_sites: Vec<GrowingSite<'a>>,
    growing_domains: Vec<GrowingDomain<'a>>,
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
struct GrowingSite<'a> {
    #[serde(flatten)]
    figures: &'a Growth,
    held_by: Option<String>,
}

#[derive(Serialize)]
struct GrowingDomain<'a> {
    domain: &'a str,
    bytes_per_step: u64,
    sentence: String,
}

impl<'a> PageFindings<'a> {
    pub(super) fn new(report: &'a Report) -> Self {
        let topics = topics::of(report);
        let headlines = topics.iter().map(|&topic| {
            let (title, rest) = headline::words(report, topic);
            Headline { topic, title, rest }
        });
        let sites = report.growth.iter().enumerate().map(|(rank, figures)| {
            let site =
                if rank < MAX_HELD_SITES { report.sites.get(figures.site as usize) } else { None };
            GrowingSite { figures, held_by: site.and_then(|site| holders::held_by(report, site)) }
        });
        let domains = report.domain_growth.iter().map(|it| GrowingDomain {
            domain: &it.domain,
            bytes_per_step: it.bytes_per_step,
            sentence: growth::of_domain(report, it),
        });
        let mut resident_parts: Vec<_> = (report.process.resident.iter())
            .filter(|it| it.bytes > 0)
            .map(|it| (resident::name(it.part), it.bytes, it.estimated))
            .collect();
        resident_parts.sort_by_cached_key(|&(_, bytes, _)| Reverse(bytes));
        Self {
            headlines: headlines.collect(),
            all_clear: headline::all_clear(report, &topics),
            growth_rate: names::rate(report),
            growing_sites: sites.collect(),
            growing_domains: domains.collect(),
            resident_parts,
            resident_advice: resident::advice(report),
        }
    }
}
