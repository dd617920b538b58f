//! Writing lists of lines.

use super::page::{self, Page, WIDTH};
use crate::findings::Findings;
use crate::findings::rows::{Listing, Relation, Row};
use crate::format::names::{self, frame_text, site_text};
use crate::format::rows;
use crate::format::words::{bytes, counted, marked, width};
use crate::order::sum;
use crate::report::{HEAP, MALLOC, Origin, Report};

/// How a list is written.
#[derive(Clone, Copy)]
pub(super) struct Layout<'a> {
    pub(super) limit: usize,
    pub(super) callers: usize,
    /// Rows in this domain do not name it.
    pub(super) domain: &'a str,
}

impl Layout<'_> {
    pub(super) fn of(limit: usize) -> Self {
        Self { limit, callers: 0, domain: HEAP }
    }
}

/// Writes the first rows, and a total for the rest.
pub(super) fn write<'a>(
    page: &mut Page,
    found: &Findings<'a>,
    listing: &Listing<'a>,
    layout: Layout,
) {
    let report = found.report;
    let (shown, rest) = listing.rows.split_at(listing.notable(layout.limit));
    let blocks = |row: &Row| {
        let count = row.sum.blocks.map(|blocks| counted(blocks, "block"));
        count.map_or_else(|| names::rate(report), |count| marked(count, row.estimated))
    };
    let indent = 16 + shown.iter().map(|row| width(&blocks(row))).max().unwrap_or(0);
    let mut last_cause = None;
    for row in shown {
        page.put_right(12, page::STRONG, &marked(bytes(row.sum.bytes), row.estimated));
        page.pad_to(14);
        page.put(page::PLAIN, &blocks(row));
        page.pad_to(indent);
        write_line(page, report, row, indent, layout);
        let cause = rows::cause(found, row);
        if let (Some(text), true) = (&cause, cause != last_cause) {
            page.pad_to(indent + 2);
            page.wrap(indent + 2, text);
        }
        last_cause = cause;
    }
    let estimated =
        rest.iter().any(|row| row.estimated) || listing.nameless.iter().any(|it| it.is_estimated());
    let rest: Vec<_> = rest.iter().map(|row| &row.sum).chain(&listing.nameless).collect();
    let noun = if shown.is_empty() { "unnamed site" } else { "more site" };
    page.rest(sum(rest.iter().map(|entry| entry.bytes)), estimated, rest.len(), noun);
}

/// Writes a row's line from the current column, which is `indent`, and the frames that go with it below.
pub(super) fn write_line<'a>(
    page: &mut Page,
    report: &'a Report,
    row: &Row<'a>,
    indent: usize,
    layout: Layout,
) {
    page.shows_frames |= !row.frames.is_empty();
    match row.frames.first() {
        Some(lead) => {
            page.put(page::PLAIN, &frame_text(report, lead, WIDTH.saturating_sub(indent)))
        }
        None => page.put(page::PLAIN, names::stand_in(row.site.role)),
    }
    let indent = indent + 2;
    let room = WIDTH.saturating_sub(indent);
    // Where all blocks are C's, no row needs to say so.
    let is_only_heap = row.site.domain == MALLOC && report.domain(HEAP).is_none();
    let domain =
        (row.site.domain != layout.domain && !is_only_heap).then(|| row.site.domain.clone());
    let last =
        row.sum.grown_bytes.map(|last| format!("up to {}", marked(bytes(last), row.estimated)));
    page.tags(indent, domain.into_iter().chain(rows::tags(report, row)).chain(last));
    if let Some(warnings) = rows::warnings(report, row) {
        page.flow(indent, "  ", page::WARN, &warnings);
    }
    if let Some(holder) = row.sum.held_by {
        let words = rows::holder_words(row);
        let holder = site_text(report, holder, room.saturating_sub(words.len() + 1));
        page.flow(indent, "  ", page::PLAIN, &format!("{words} {holder}"));
    }
    page.end_line();
    let shows_stacks = page.show.stacks;
    let mut line = |style, words: &str, frame| {
        let text = frame_text(report, frame, room.saturating_sub(words.len() + 1));
        page.flow(indent, "", style, &format!("{words} {text}"));
        page.end_line();
    };
    if shows_stacks {
        let frames = report.stack(row.site).filter(|frame| frame.origin != Origin::Runtime);
        return frames.for_each(|frame| line(page::FAINT, "|", frame));
    }
    for (relation, frame) in row.context(report, layout.callers) {
        let is_inner = matches!(relation, Relation::Through | Relation::In);
        line(if is_inner { page::PLAIN } else { page::FAINT }, rows::relation(relation), frame);
    }
}
