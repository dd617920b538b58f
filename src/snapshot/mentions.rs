//! The parts of a report whose rows mention a site.
//!
//! A row's site can be numbered only once all the sites are known. So the rows are written twice: once to
//! learn which sites they mention, and then with the numbers.

use crate::leak::{FieldRow, Holds, Moments};
use crate::ledger::hook_blocks::{FailureRecord, PoolLayout};
use crate::ledger::ids::{DomainId, SiteId};
use crate::ledger::{domains, logs};
use crate::report::*;

#[derive(Default)]
pub struct Mentions {
    /// By the index of the domain's row.
    pub domains: Vec<(usize, Option<PoolLayout>, Option<FailureRecord>)>,
    /// The sites that grow. Their rows are written once the sites have names.
    pub growing: Vec<SiteId>,
    pub holders: Moments,
    pub blocks: Vec<(SiteId, Block)>,
    pub failures: Vec<logs::LoggedEvent>,
    pub events: Vec<logs::LoggedEvent>,
}

/// Gives a site's index in the report, if it has one. It is told whether a summary may show that row.
pub type IndexOf<'a> = &'a mut dyn FnMut(SiteId, bool) -> Option<u32>;

impl Mentions {
    /// A row that requires a site is left out if that has no index.
    pub fn write(&self, report: &mut Report, number: IndexOf<'_>) {
        for (row, layout, failure) in &self.domains {
            let domain = &mut report.domains[*row];
            domain.fragmentation = layout.as_ref().map(|it| fragmentation(it, number));
            domain.first_failure = failure.as_ref().map(|it| Failure {
                site: number(it.site, true),
                fragmentation: it.layout.as_ref().map(|it| fragmentation(it, number)),
                holders: (it.holders.iter())
                    .filter_map(|(id, row)| {
                        Some(Holder { site: number(*id, true)?, ..row.clone() })
                    })
                    .collect(),
                ..it.figures.clone()
            });
        }
        self.growing.iter().for_each(|&id| _ = number(id, true));
        roots(&self.holders, report, number);
        fields(&self.holders, report, number);
        report.timeline.failures = self.failures.iter().map(|it| event(it, number)).collect();
        report.blocks = (self.blocks.iter())
            .map(|(id, row)| Block { site: number(*id, false), ..row.clone() })
            .collect();
        if let Some(log) = &mut report.events {
            log.events = self.events.iter().map(|it| event(it, number)).collect();
        }
    }
}

fn roots(
    Moments { peak, now, leads_with_now }: &Moments,
    report: &mut Report,
    number: IndexOf<'_>,
) {
    let leading = if *leads_with_now {
        now.as_ref().or(peak.as_ref())
    } else {
        peak.as_ref().or(now.as_ref())
    };
    let Some(holders) = leading else { return };
    let mut held = |rows: &Holds| {
        rows.iter().map(|&(id, row)| Held { site: number(id, true), ..row }).collect()
    };
    report.roots = holders
        .roots
        .iter()
        .map(|(row, holds)| Root { holds: held(holds), ..row.clone() })
        .collect();
    report.shared = holders
        .shared
        .iter()
        .map(|(row, holds)| Shared { holds: held(holds), ..row.clone() })
        .collect();
    report.roots_moment = Some(holders.moment);
    report.why_no_fields = holders.why_no_fields.clone();
}

fn fields(moments: &Moments, report: &mut Report, number: IndexOf<'_>) {
    report.fields.clear();
    for (moment, holders) in [(When::Peak, &moments.peak), (When::Now, &moments.now)] {
        let Some((Some(fields), at)) = holders.as_ref().map(|it| (&it.fields, it.moment)) else {
            continue;
        };
        *if moment == When::Peak { &mut report.fields_peak } else { &mut report.fields_now } =
            Some(at);
        let first = report.fields.len() as u32;
        report.fields.extend(
            fields.rows.iter().map(|FieldRow { field, sites }| Field {
                parent: field.parent.map(|parent| first + parent),
                moment,
                sites: sites
                    .iter()
                    .map(|&(id, row)| FieldSite { site: number(id, true), ..row })
                    .collect(),
                ..field.clone()
            }),
        );
        let excess = fields
            .excess_counts
            .iter()
            .map(|(id, row)| ExcessCount { site: number(*id, true), ..row.clone() });
        report.excess_counts = excess.collect();
    }
}

fn fragmentation(layout: &PoolLayout, number: IndexOf<'_>) -> Fragmentation {
    let segments = layout.segments.iter().map(|(segment, blocks)| {
        let blocks =
            blocks.iter().map(|(id, row)| SegmentBlock { site: number(*id, true), ..*row });
        Segment { blocks: blocks.collect(), ..*segment }
    });
    Fragmentation { segments: segments.collect(), ..layout.figures }
}

fn event(event: &logs::LoggedEvent, number: IndexOf<'_>) -> Event {
    let &logs::LoggedEvent { at_ns, kind, domain, key, size, site, thread_tag } = event;
    let (domain, site) = (domain_name(domain), number(site, false));
    Event { at_ns, kind, domain, key, size_bytes: size, site, thread_number: thread_tag.number() }
}

pub fn domain_name(domain: DomainId) -> String {
    domains::get(domain).map(|domain| domain.name.to_string()).unwrap_or_default()
}
