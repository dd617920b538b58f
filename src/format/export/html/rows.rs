//! Rows of findings as the page gets them. They have the summary's words, and refer to sites and frames by index.

use crate::findings::Findings;
use crate::findings::churn::Churn;
use crate::findings::rows::{Entry, Listing, Row};
use crate::format::{names, rows};
use crate::report::{Report, Site, lines};
use serde::Serialize;

/// Finding why a line's blocks stay reads all the roots, so it is done only for the fastest growers.
const MAX_CAUSES: usize = 50;

/// A line, and the frames that go with it.
#[derive(Default, Serialize)]
pub(super) struct Line {
    /// The lead frame or, if there is none, what stands in for it.
    lead: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stand_in: Option<&'static str>,
    context: Vec<(&'static str, usize)>,
    tags: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    remark: Option<String>,
    /// Each with its part of the row's figure, largest first.
    sites: Vec<(usize, u64)>,
}

#[derive(Serialize)]
pub(super) struct Listed {
    #[serde(flatten)]
    line: Line,
    bytes: u64,
    blocks: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    grown_bytes: Option<u64>,
    estimated: bool,
}

#[derive(Serialize)]
pub(super) struct List {
    rows: Vec<Listed>,
    /// How many of them the summary shows.
    shown: usize,
}

#[derive(Serialize)]
pub(super) struct ChurnRow {
    #[serde(flatten)]
    line: Line,
    blocks: u64,
    bytes: u64,
    temporary_blocks: Option<u64>,
    temporary: Option<String>,
    reallocs: Option<u64>,
    end_bytes: Option<u64>,
    estimated: bool,
}

pub(super) fn lead_index(report: &Report, site: &Site) -> Option<usize> {
    report.frames.element_offset(lines::lead(report, site)?)
}

fn part(report: &Report, entry: &Entry) -> Option<(usize, u64)> {
    Some((report.sites.element_offset(entry.site?)?, entry.bytes))
}

impl Line {
    pub(super) fn new<'a>(report: &'a Report, row: &Row<'a>, callers: usize) -> Self {
        let holder = row
            .sum
            .held_by
            .and_then(|site| Some((rows::holder_words(row), lead_index(report, site)?)));
        let context = row.context(report, callers).into_iter();
        let context = context.filter_map(|(how, frame)| {
            Some((rows::relation(how), report.frames.element_offset(frame)?))
        });
        let lead = row.frames.first().and_then(|&frame| report.frames.element_offset(frame));
        Self {
            lead,
            stand_in: lead.is_none().then(|| names::stand_in(row.site.role)),
            context: holder.into_iter().chain(context).collect(),
            tags: rows::tags(report, row),
            warning: rows::warnings(report, row),
            remark: None,
            sites: row.entries.iter().filter_map(|it| part(report, it)).collect(),
        }
    }
}

impl List {
    pub(super) fn new<'a>(
        found: &Findings<'a>,
        listing: &Listing<'a>,
        limit: usize,
        callers: usize,
    ) -> Self {
        let named = listing.rows.iter().enumerate().map(|(rank, row)| {
            let remark = if rank < MAX_CAUSES { rows::cause(found, row) } else { None };
            let Entry { bytes, blocks, grown_bytes, .. } = row.sum;
            let line = Line { remark, ..Line::new(found.report, row, callers) };
            Listed { line, bytes, blocks, grown_bytes, estimated: row.estimated }
        });
        let nameless = listing.nameless.iter().map(|entry| {
            let Entry { bytes, blocks, grown_bytes, .. } = *entry;
            let sites = Vec::from_iter(part(found.report, entry));
            let line = Line { stand_in: Some("(unknown site)"), sites, ..Line::default() };
            Listed { line, bytes, blocks, grown_bytes, estimated: entry.is_estimated() }
        });
        Self { rows: named.chain(nameless).collect(), shown: listing.notable(limit) }
    }
}

impl ChurnRow {
    pub(super) fn new<'a>(report: &'a Report, churn: &Churn<'a>) -> Self {
        let mut line =
            Line { remark: rows::advice(report, churn), ..Line::new(report, &churn.row, 0) };
        line.tags.extend(rows::churn_type(churn));
        let &Churn { blocks, bytes, temporary_blocks, reallocs, end_bytes, .. } = churn;
        let (temporary, estimated) = (rows::temporary(churn), churn.row.estimated);
        Self { line, blocks, bytes, temporary_blocks, temporary, reallocs, end_bytes, estimated }
    }
}
