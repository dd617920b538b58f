//! The tree of retained bytes: each keeper, and under it the blocks that only it keeps alive. If fields
//! stand in for the roots, it is their tree.

use crate::findings::fields::{self, View};
use crate::findings::holders::{held_bytes, keepers, parent_of, site_of};
use crate::format::export::stacks::Numbering;
use crate::format::{self, holders};
use crate::order::sum;
use crate::report::Report;
use serde::Serialize;
use std::collections::HashMap;

/// A keeper, or its blocks at one depth that read the same.
#[derive(Serialize)]
pub(super) struct Retained {
    /// An earlier row. Absent for a keeper.
    pub parent: Option<usize>,
    /// An index into the string table.
    pub text: usize,
    site: Option<u32>,
    blocks: u64,
    pub bytes: u64,
}

/// The rows of the tree, parents first.
pub(super) fn tree(report: &Report, strings: &mut Numbering<String>) -> Vec<Retained> {
    match fields::in_place_of_roots(report) {
        Some(view) => of_fields(report, view, strings),
        None => of_roots(report, strings),
    }
}

fn of_fields(report: &Report, view: View, strings: &mut Numbering<String>) -> Vec<Retained> {
    let (mut rows, mut places) = (Vec::new(), Vec::new());
    for (index, field) in report.fields.iter().enumerate() {
        places.push((field.moment == view.when).then_some(rows.len()));
        if field.moment == view.when {
            let (parent, text) = (
                fields::parent_of(report, index).and_then(|it| places[it]),
                strings.of(fields::last_step(report, index)),
            );
            rows.push(Retained {
                parent,
                text,
                site: None,
                blocks: 0,
                bytes: field.retained_bytes,
            });
        }
    }
    let text = strings.of(format!("what {}", format::fields::UNNAMED).as_str());
    let bytes = held_bytes(report).saturating_sub(view.named_bytes);
    rows.push(Retained { parent: None, text, site: None, blocks: 0, bytes });
    rows
}

fn of_roots(report: &Report, strings: &mut Numbering<String>) -> Vec<Retained> {
    let mut rows = Vec::new();
    let mut merged = HashMap::new();
    for keeper in keepers(report) {
        let (top, text) = (rows.len(), strings.of(holders::title(report, &keeper).as_str()));
        let bytes = keeper.retained_bytes;
        rows.push(Retained { parent: None, text, site: None, blocks: 0, bytes });
        let mut row_of = Vec::with_capacity(keeper.holds.len());
        for (index, held) in keeper.holds.iter().enumerate() {
            let parent = parent_of(index, held).map_or(top, |parent| row_of[parent]);
            let site = site_of(report, held);
            let text = site.map_or("(unknown site)".into(), |site| holders::describe(report, site));
            let text = strings.of(text.as_str());
            let key = (parent, text, site.map(|site| (&site.domain, &site.label)));
            let at = *merged.entry(key).or_insert_with(|| {
                let site = site.and(held.site);
                rows.push(Retained { parent: Some(parent), text, site, blocks: 0, bytes: 0 });
                rows.len() - 1
            });
            let row = &mut rows[at];
            row.blocks = sum([row.blocks, held.blocks]);
            row.bytes = sum([row.bytes, held.retained_bytes]);
            row_of.push(at);
        }
    }
    rows
}
