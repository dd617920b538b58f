//! The lines that allocate most, and what would help where the figures show it.

use super::Findings;
use super::rows::{Entry, Row};
use crate::order::{OrderBy, grouped, sum};
use crate::report::lines::{self, Place};
use crate::report::{Report, Site, SiteRole};
use std::cmp::Reverse;

/// With fewer allocations than this, a line gets no advice but for a copy.
const MIN_ADVISED_BLOCKS: u64 = 8;
/// One buffer could serve a line that makes at least this many blocks for each that is live at a time.
const REUSES: u64 = 20;
/// A line with more blocks live at a time than this builds a structure.
const MAX_LIVE_TO_REUSE: u64 = 64;

/// What would make a line allocate less.
pub enum Advice {
    /// Its buffers grow step by step, to this many bytes on average, and this many items if that is known.
    Reserve { bytes: u64, items: Option<u64> },
    /// It shrinks buffers that had room to spare.
    Shrinks,
    /// It makes a hash table grow.
    GrowsTable,
    /// It clones a value, or copies a slice or a string.
    Copies,
    /// It formats a new string each time, which soon goes.
    Formats,
    /// Its blocks are temporary, and few are live at once.
    Reuse,
}

/// What one line allocated, in every scope. A line that calls a dependency has a row for each place there.
pub struct Churn<'a> {
    /// Its entries' weights are their allocations.
    pub row: Row<'a>,
    pub blocks: u64,
    pub bytes: u64,
    /// Blocks that were freed or resized within 10 ms. Absent without a clock.
    pub temporary_blocks: Option<u64>,
    pub reallocs: Option<u64>,
    /// The mean size at which the blocks that came from reallocs were left.
    pub end_bytes: Option<u64>,
    /// The type of most of its blocks.
    pub type_name: Option<&'a str>,
}

impl<'a> Churn<'a> {
    fn new(report: &Report, row: Row<'a>) -> Self {
        let sites = || row.entries.iter().filter_map(|it| it.site);
        let total = |figure: fn(&Site) -> u64| sum(sites().map(figure));
        let blocks = total(|it| it.total_blocks);
        let resizing = || sites().filter(|it| it.reallocs > Some(0));
        let end_bytes = sum(resizing().map(|it| it.total_bytes.saturating_sub(it.resized_bytes)));
        let end_blocks =
            sum(resizing().map(|it| it.total_blocks.saturating_sub(it.resized_blocks)));
        let types = grouped(sites().map(|it| (it.type_name.as_deref(), it.total_blocks)).collect());
        let main_type =
            types.into_iter().find(|(_, counts)| sum(counts.iter().copied()) > blocks / 2);
        // After a reset, blocks from before it are counted as they are freed.
        let temporary_blocks = total(|it| it.short_lived_blocks).min(blocks);
        Self {
            blocks,
            bytes: total(|it| it.total_bytes),
            temporary_blocks: report.process.has_clock().then_some(temporary_blocks),
            reallocs: sites().try_fold(0, |all, it| Some(sum([all, it.reallocs?]))),
            end_bytes: end_bytes.checked_div(end_blocks),
            type_name: main_type.and_then(|(name, _)| name),
            row,
        }
    }

    fn sites(&self) -> impl Iterator<Item = &'a Site> {
        self.row.entries.iter().filter_map(|it| it.site)
    }

    /// Whether most of its allocations were made under `count` functions with one of these words in their names.
    fn is_mostly_by(&self, report: &Report, count: usize, words: &[&str]) -> bool {
        let has_word = |name: &&str| words.iter().any(|word| name.contains(word));
        let is_by = |site: &&Site| {
            lines::functions_in_allocation(report, site).filter(has_word).count() >= count
        };
        sum(self.sites().filter(is_by).map(|it| it.total_blocks)) > self.blocks / 2
    }

    /// Whether its blocks come and go one after the other. The mean number that are live is the sum of their
    /// lives over the length of the run.
    fn is_one_at_a_time(&self, report: &Report) -> bool {
        let freed = |site: &Site| site.total_blocks.saturating_sub(site.current_blocks);
        let lives_ns =
            sum(self.sites().map(|it| it.mean_lifetime_ns.unwrap_or(0).saturating_mul(freed(it))));
        let live = [
            lives_ns / report.process.elapsed_ns.max(1),
            sum(self.sites().map(|it| it.at_peak_blocks)),
            sum(self.sites().map(|it| it.current_blocks)),
        ];
        let buffers = self.blocks.saturating_sub(self.reallocs.unwrap_or(0));
        let live = live.into_iter().fold(1, u64::max);
        self.temporary_blocks >= Some(self.blocks - self.blocks / 10)
            && live <= MAX_LIVE_TO_REUSE * report.members.len().max(1) as u64
            && buffers / REUSES >= live
    }

    /// The most helpful first.
    pub fn advice(&self, report: &Report) -> Vec<Advice> {
        if self.row.frames.is_empty() {
            return Vec::new();
        }
        let is_by = |words| self.is_mostly_by(report, 1, words);
        // A number's `to_string` ends in that of its digits, which is a copy that nobody could borrow.
        let is_number = self.is_mostly_by(report, 2, &["spec_to_string"]);
        if is_by(&["::clone", "to_owned", "to_vec", "ToOwned"]) && !is_number {
            return vec![Advice::Copies];
        }
        if self.blocks < MIN_ADVISED_BLOCKS {
            return Vec::new();
        }
        let (is_reusable, is_formatted) =
            (self.is_one_at_a_time(report), is_by(&["fmt::format", "::to_string", "ToString"]));
        let is_resized = self.reallocs >= Some(self.blocks.div_ceil(3));
        let growth = match self.end_bytes {
            _ if is_resized && is_by(&["shrink"]) => Some(Advice::Shrinks),
            Some(bytes) if is_resized => {
                let items = self.type_name.and_then(item_bytes).map(|size| bytes.div_ceil(size));
                Some(Advice::Reserve { bytes, items })
            }
            _ => is_by(&["reserve_rehash"]).then_some(Advice::GrowsTable),
        };
        match (is_reusable, is_formatted) {
            (true, true) => vec![Advice::Formats],
            _ => growth.into_iter().chain(is_reusable.then_some(Advice::Reuse)).collect(),
        }
    }
}

/// The size of a collection's item, where the type's name alone gives it.
fn item_bytes(collection: &str) -> Option<u64> {
    let item = collection
        .strip_prefix("Vec<")
        .or(collection.strip_prefix("VecDeque<"))?
        .strip_suffix('>')?;
    match item {
        "bool" => Some(1),
        "char" => Some(4),
        _ => item
            .strip_prefix(['u', 'i', 'f'])?
            .parse::<u64>()
            .ok()
            .map(|bits| bits / 8)
            .filter(|&it| it > 0),
    }
}

impl<'a> Findings<'a> {
    /// By allocations, most first.
    pub fn churn(&self) -> Vec<Churn<'a>> {
        let report = self.report;
        let sites =
            report.sites.iter().filter(|it| it.total_blocks > 0 && it.role != SiteRole::Segments);
        let rows = self.rows_by_key(sites.map(|site| {
            let key =
                (self.lines.number(site), lines::inside_dependency(report, site).map(Place::of));
            let entry = Entry::new(Some(site), site.total_blocks, site.total_blocks);
            (key, Entry { label: None, spans_scopes: true, ..entry })
        }));
        let mut rows: Vec<_> = rows.into_iter().map(|row| Churn::new(report, row)).collect();
        rows.order_by(|it| Reverse((it.blocks, it.bytes)));
        rows
    }
}
