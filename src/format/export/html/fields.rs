//! A report's fields as the page gets them.

use super::rows::lead_index;
use crate::findings::Findings;
use crate::findings::fields::{self, View};
use crate::format;
use serde::Serialize;

/// The rest are only in the tree.
const MAX_LEADING: usize = 50;

#[derive(Serialize)]
pub(super) struct PageFields<'a> {
    /// Whether they stand in for the roots.
    lead: bool,
    /// In the report's order.
    rows: Vec<Row<'a>>,
    views: Vec<PageView>,
    excess_title: &'static str,
    excess_meaning: &'static str,
    /// Each with the frame that made it.
    excess: Vec<(String, Option<usize>)>,
    advice: Option<&'a str>,
}

#[derive(Serialize)]
struct Row<'a> {
    parent: Option<usize>,
    step: &'a str,
    type_name: Option<&'a str>,
    bytes: u64,
    spare_bytes: u64,
}

#[derive(Serialize)]
struct PageView {
    title: &'static str,
    moment: String,
    /// The rows that start a path.
    tops: Vec<usize>,
    leading: Vec<Leading>,
    waste: Vec<(u64, String)>,
}

#[derive(Serialize)]
struct Leading {
    row: usize,
    path: String,
    made: Option<usize>,
    tags: Vec<String>,
}

fn view(found: &Findings, view: View) -> PageView {
    let (report, all) = (found.report, &found.report.fields);
    let (title, moment) = format::fields::heading(report, view);
    let leading =
        found.leading_fields(view.when).into_iter().take(MAX_LEADING).map(|row| Leading {
            row,
            path: all[row].path.clone(),
            made: found.maker_of(row).and_then(|site| lead_index(report, site)),
            tags: format::fields::tags(found, row),
        });
    PageView {
        title,
        moment,
        tops: (0..all.len())
            .filter(|&it| all[it].moment == view.when && fields::parent_of(report, it).is_none())
            .collect(),
        leading: leading.collect(),
        waste: found
            .waste(view)
            .into_iter()
            .map(|(field, it)| (it.bytes, format::fields::waste(field, it)))
            .collect(),
    }
}

impl<'a> PageFields<'a> {
    pub(super) fn new(found: &Findings<'a>) -> Self {
        let report = found.report;
        let rows = report.fields.iter().enumerate().map(|(index, it)| Row {
            parent: fields::parent_of(report, index),
            step: fields::last_step(report, index),
            type_name: it.type_name.as_deref(),
            bytes: it.retained_bytes,
            spare_bytes: it.spare_bytes,
        });
        let excess = report.excess_counts.iter().map(|it| {
            (format::fields::excess(it), it.site.and_then(|it| lead_index(report, found.site(it)?)))
        });
        Self {
            lead: fields::in_place_of_roots(report).is_some(),
            rows: rows.collect(),
            views: fields::views(report).into_iter().map(|it| view(found, it)).collect(),
            excess_title: format::fields::EXCESS_TITLE,
            excess_meaning: format::fields::EXCESS_MEANING,
            excess: excess.collect(),
            advice: report.why_no_fields.as_deref(),
        }
    }
}
