//! The data embedded in the HTML page. `script/data.d.ts` declares its TypeScript types.
//!
//! Sites and frames are arrays, as field names would be most of a large page. Sentences come from
//! the summary, so that the two cannot differ.

use super::findings::PageFindings;
use super::rows::List;
use crate::findings::Findings;
use crate::findings::peaks::Peak;
use crate::findings::usage::FAILURE_HOLDERS;
use crate::format::export::retained::{self, Retained};
use crate::format::export::stacks::{self, Numbering};
use crate::format::text::{self, domains, failure};
use crate::format::{names, words};
use crate::report::{
    Block, DomainFigures, Leaks, Member, Origin, Process, Report, ScopeFigures, Site, TestFigures,
    ThreadFigures, Timeline, Usage, lines,
};
use serde::Serialize;

/// (function, source location, origin). The first two are indices into the string table.
type FrameRow = (usize, usize, Origin);

/// ([domain, scope, type, label], stack, positions in it of the lead and of a dependency,
/// [bytes live, at peak, in all and leaked; blocks in all and short-lived], mean lifetime, estimated, cut).
/// The four names are indices into the string table.
type SiteRow = ([usize; 4], Vec<usize>, usize, Option<usize>, [u64; 6], Option<u64>, bool, bool);

/// A row with its peak in the summary's words.
#[derive(Serialize)]
struct WithPeak<T> {
    #[serde(flatten)]
    row: T,
    peak: Option<String>,
}

impl<T> WithPeak<T> {
    fn new(row: T, peak: Option<Peak>) -> Self {
        Self { row, peak: peak.map(words::peak) }
    }
}

#[derive(Serialize)]
pub(super) struct Data<'a> {
    subject: String,
    process: &'a Process,
    members: Vec<WithPeak<&'a Member>>,
    notes: &'a [String],
    domains: Vec<DomainData<'a>>,
    total: Option<WithPeak<Usage>>,
    /// Without its groups, which `findings` has by line.
    leaks: Leaks,
    findings: PageFindings<'a>,
    retained: Vec<Retained>,
    scopes: Vec<WithPeak<&'a ScopeFigures>>,
    tests: &'a [TestFigures],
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
    peak: String,
    remarks: Vec<String>,
    answers: Option<[(&'static str, String); 5]>,
    held_at_failure: Option<List>,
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

        let (found, counted) = (Findings::new(report), stacks::counted_heap(report));
        let mut leaked = vec![0_u64; report.sites.len() + 1];
        for group in report
            .leaks
            .groups
            .iter()
            .filter(|it| it.class.is_leak() && found.site(it.site).is_some())
        {
            leaked[group.site as usize] = leaked[group.site as usize].saturating_add(group.bytes);
        }
        let sites = report.sites.iter().chain(&counted).zip(leaked).map(|(site, leaked)| {
            let mut stack = stacks::mapped(site, &indices);
            let position = |frame: Option<&_>| {
                report.stack(site).position(|it| frame.is_some_and(|frame| std::ptr::eq(frame, it)))
            };
            let lead = position(lines::lead(report, site)).unwrap_or(0);
            let inside = position(lines::inside_dependency(report, site));
            if stack.is_empty() {
                stack.push(frames.len());
                frames.push((strings.of(names::stand_in(site.role)), nothing, Origin::Unknown));
            }
            let &Site { current_bytes, at_peak_bytes, total_bytes, total_blocks, .. } = site;
            let figures = [
                current_bytes,
                at_peak_bytes,
                total_bytes,
                leaked,
                total_blocks,
                site.short_lived_blocks,
            ];
            let type_name = site.type_name.as_ref().map(|_| names::contents(site));
            let (scope, label) = (site.scope.as_ref(), site.label.as_ref());
            let texts = [Some(&site.domain), scope, type_name.as_ref(), label];
            let texts = texts.map(|text| text.map_or(nothing, |text| strings.of(text.as_str())));
            let life =
                if site.total_blocks > site.current_blocks { site.mean_lifetime_ns } else { None };
            (texts, stack, lead, inside, figures, life, site.estimated, site.cut)
        });
        let sites = sites.collect();

        let domain = |figures: &'a DomainFigures| DomainData {
            figures,
            remarks: domains::facts(figures).into_iter().chain(domains::misuse(figures)).collect(),
            peak: words::peak(Peak::of_domain(report, figures)),
            answers: figures
                .first_failure
                .as_ref()
                .map(|it| failure::questions(&found, figures, it)),
            held_at_failure: (figures.first_failure.as_ref())
                .map(|it| List::new(&found, &found.at_failure(it), FAILURE_HOLDERS, 0)),
        };
        Self {
            subject: text::subject(report),
            process: &report.process,
            members: report
                .members
                .iter()
                .map(|it| WithPeak::new(it, it.total.map(Peak::of_usage)))
                .collect(),
            notes: &report.notes,
            domains: report.domains.iter().map(domain).collect(),
            total: report.total.map(|it| WithPeak::new(it, Peak::of_total(report))),
            leaks: Leaks { groups: Vec::new(), ..report.leaks.clone() },
            findings: PageFindings::new(&found),
            retained: retained::tree(report, &mut strings),
            scopes: report
                .scopes
                .iter()
                .map(|it| WithPeak::new(it, Peak::of_scope(report, it)))
                .collect(),
            tests: &report.tests,
            threads: &report.threads,
            blocks: &report.blocks,
            timeline: &report.timeline,
            strings: strings.values,
            frames,
            sites,
        }
    }
}
