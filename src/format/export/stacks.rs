//! Helpers shared by the stack-based formats.

use crate::format::names;
use crate::report::{HEAP, Mode, Report, Site};
use std::borrow::Borrow;
use std::collections::HashMap;
use std::hash::Hash;

/// The name of a frame to put outermost, if the site's `stack` is empty or was cut at the depth limit.
pub(super) fn placeholder<T>(site: &Site, stack: &[T]) -> Option<&'static str> {
    if stack.is_empty() {
        Some(names::stand_in(site.role))
    } else {
        site.cut.then_some("(outer frames cut off)")
    }
}

/// In `counters` mode, one synthetic site for the whole heap, so that profiles do not show 0.
pub(super) fn counted_heap(report: &Report) -> Option<Site> {
    if report.process.mode != Mode::Counters || report.sites.iter().any(|site| site.domain == HEAP)
    {
        return None;
    }
    let heap = report.domain(HEAP)?;
    Some(Site {
        domain: heap.name.clone(),
        current_bytes: heap.current_bytes,
        current_blocks: heap.current_blocks,
        at_peak_bytes: heap.peak_bytes,
        at_peak_blocks: heap.at_peak_blocks.unwrap_or(0),
        total_bytes: heap.total_bytes,
        total_blocks: heap.total_blocks,
        ..Site::default()
    })
}

/// The site's stack, innermost first, with each frame index looked up in `table`.
pub(super) fn mapped<T: Clone>(site: &Site, table: &[T]) -> Vec<T> {
    site.stack.iter().filter_map(|&index| table.get(index as usize).cloned()).collect()
}

/// Numbers distinct values from 0, in the order that they are first seen.
pub(super) struct Numbering<T> {
    numbers: HashMap<T, usize>,
    pub(super) values: Vec<T>,
}

impl<T: Clone + Eq + Hash> Numbering<T> {
    pub(super) fn new() -> Self {
        Self { numbers: HashMap::new(), values: Vec::new() }
    }

    pub(super) fn of<Q>(&mut self, value: &Q) -> usize
    where
        T: Borrow<Q>,
        Q: ToOwned<Owned = T> + Eq + Hash + ?Sized,
    {
        self.numbers.get(value).copied().unwrap_or_else(|| {
            self.numbers.insert(value.to_owned(), self.values.len());
            self.values.push(value.to_owned());
            self.values.len() - 1
        })
    }
}
