//! The tree of retained bytes: each keeper, and under it the blocks that only it keeps alive.

use crate::findings::holders::{keepers, parent_of, site_of};
use crate::format::export::stacks::Numbering;
use crate::format::holders;
use crate::order::sum;
use crate::report::Report;
use serde::Serialize;
use std::collections::HashMap;

/// A keeper, or its blocks at one depth that read the same.
#[derive(Serialize)]
pub(super) struct Retained {
    /// An earlier row. Absent for a keeper.
    parent: Option<usize>,
    /// An index into the string table.
    text: usize,
    site: Option<u32>,
    blocks: u64,
    bytes: u64,
}

/// The rows of the tree, parents first.
pub(super) fn tree(report: &Report, strings: &mut Numbering<String>) -> Vec<Retained> {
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
