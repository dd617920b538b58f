//! The data embedded in the HTML page. `script/data.d.ts` declares its TypeScript types.
//!
//! Sites and frames are arrays, as field names would be most of a large page. Sentences come from
//! the summary, so that the two cannot differ.

use super::findings::PageFindings;
use super::retained::{self, Retained};
use crate::format::export::stacks::{self, Numbering};
use crate::format::names;
use crate::format::text::{self, domains, failure, groups};
use crate::report::{
    Block, DomainFigures, Leaks, Member, Moment, Origin, Process, Report, ScopeFigures, Site,
    SiteRole, ThreadFigures, Timeline, Usage,
};
use serde::Serialize;

/// (function, source location, origin). The first two are indices into the string table.
type FrameRow = (usize, usize, Origin);

/// ([domain, scope, type, label, crate], stack, positions in it of the lead and of a dependency,
/// [bytes live, at peak and in all; blocks in all and short-lived], mean lifetime, estimated, cut).
/// The five names are indices into the string table.
type SiteRow = ([usize; 5], Vec<usize>, usize, Option<usize>, [u64; 5], Option<u64>, bool, bool);

#[derive(Serialize)]
pub(super) struct Data<'a> {
    subject: String,
    process: &'a Process,
    members: &'a [Member],
    notes: &'a [String],
    domains: Vec<DomainData<'a>>,
    total: Option<Usage>,
    leaks: &'a Leaks,
    findings: PageFindings<'a>,
    retained: Vec<Retained>,
    roots_moment: Option<Moment>,
    scopes: &'a [ScopeFigures],
    threads: &'a [ThreadFigures],
    blocks: &'a [Block],
    timeline: &'a Timeline,
    strings: Vec<String>,
    frames: Vec<FrameRow>,
    sites: Vec<SiteRow>,
}

#[derive(Serialize)]
struct DomainData<'a> {
    #[serde(flatten)]
    figures: &'a DomainFigures,
    remarks: Vec<String>,
    answers: Option<[(&'static str, String); 5]>,
}

impl<'a> Data<'a> {
    pub(super) fn new(report: &'a Report) -> Self {
        let mut strings = Numbering::<String>::new();
        let nothing = strings.of("");
        let mut frames: Vec<_> = (report.frames.iter())
            .map(|frame| {
                let place = strings.of(names::place(frame).unwrap_or_default().as_str());
                (strings.of(&*names::function(report, frame)), place, frame.origin)
            })
            .collect();
        let indices: Vec<_> = (0..frames.len()).collect();

        let counted = stacks::counted_heap(report);
        let sites = report.sites.iter().chain(&counted).map(|site| {
            let mut stack = stacks::mapped(site, &indices);
            let position = |frame| report.stack(site).position(|it| Some(it) == frame);
            let lead = position(names::lead(report, site)).unwrap_or(0);
            let inside = position(names::inside_dependency(report, site));
            if stack.is_empty() {
                stack.push(frames.len());
                frames.push((strings.of(names::stand_in(site.role)), nothing, Origin::Unknown));
            }
            let &Site { current_bytes, at_peak_bytes, total_bytes, total_blocks, .. } = site;
            let figures =
                [current_bytes, at_peak_bytes, total_bytes, total_blocks, site.short_lived_blocks];
            let type_name = site.type_name.as_ref().map(|_| groups::type_of(report, site));
            // Segments belong to no crate: the blocks inside them do.
            let owner = (site.role != SiteRole::Segments).then(|| groups::crate_of(report, site));
            let (scope, label) = (site.scope.as_ref(), site.label.as_ref());
            let texts = [Some(&site.domain), scope, type_name.as_ref(), label, owner.as_ref()];
            let texts = texts.map(|text| text.map_or(nothing, |text| strings.of(text.as_str())));
            let life =
                if site.total_blocks > site.current_blocks { site.mean_lifetime_ns } else { None };
            (texts, stack, lead, inside, figures, life, site.estimated, site.cut)
        });
        let sites = sites.collect();

        let domain = |figures: &'a DomainFigures| DomainData {
            figures,
            remarks: domains::facts(figures).into_iter().chain(domains::misuse(figures)).collect(),
            answers: figures
                .first_failure
                .as_ref()
                .map(|it| failure::questions(report, figures, it)),
        };
        Self {
            subject: text::subject(report),
            process: &report.process,
            members: &report.members,
            notes: &report.notes,
            domains: report.domains.iter().map(domain).collect(),
            total: report.total,
            leaks: &report.leaks,
            findings: PageFindings::new(report),
            retained: retained::tree(report, &mut strings),
            roots_moment: report.roots_moment,
            scopes: &report.scopes,
            threads: &report.threads,
            blocks: &report.blocks,
            timeline: &report.timeline,
            strings: strings.values,
            frames,
            sites,
        }
    }
}
