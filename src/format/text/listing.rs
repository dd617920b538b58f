//! Lists of sites, each named by its lead frame. Sites that would print the same are merged.

use super::page::{self, Page, WIDTH};
use crate::format::names::{self, frame_text, reading, site_text};
use crate::format::words::{bytes, counted, marked, sum, width};
use crate::report::{Frame, HEAP, Origin, Report, Site, SiteRole};
use std::cmp::Reverse;
use std::collections::HashMap;

/// How many callers are tried to tell apart sites that all allocate through one function.
const MAX_CALLERS: usize = 3;

/// A row is summed up with the rest if it is under both this share of the largest and this size.
const SMALL_SHARE: u64 = 200;
const SMALL_BYTES: u64 = 64 << 10;
/// Up to this many leaks are listed however small.
const FEW_ROWS: usize = 5;
/// Places in dependencies that one row names.
const PLACES: usize = 2;

/// Bytes attributed to one site, before merging into a [`Row`].
#[derive(Clone, Default)]
pub(super) struct Entry<'a> {
    pub(super) site: Option<&'a Site>,
    pub(super) bytes: u64,
    pub(super) blocks: Option<u64>,
    pub(super) retained_bytes: u64,
    pub(super) cycle: bool,
    pub(super) is_leak: bool,
    /// Why the blocks are only possibly lost.
    pub(super) reason: Option<&'a str>,
    pub(super) label: Option<&'a str>,
    pub(super) held_by: Option<&'a Site>,
    /// For growth: the live bytes at the last step, and whether they are of several scopes.
    pub(super) grown_bytes: Option<u64>,
    pub(super) spans_scopes: bool,
    /// A line under the row.
    pub(super) remark: Option<String>,
}

impl<'a> Entry<'a> {
    /// Its site's scope, unless it stands for that stack in several.
    fn scope(&self) -> Option<&'a String> {
        if self.spans_scopes { None } else { self.site?.scope.as_ref() }
    }

    pub(super) fn new(site: Option<&'a Site>, bytes: u64, blocks: u64) -> Self {
        let label = site.and_then(|site| site.label.as_deref());
        Self { site, bytes, blocks: Some(blocks), label, ..Self::default() }
    }

    pub(super) fn weight(&self) -> u64 {
        self.bytes.saturating_add(self.retained_bytes)
    }
}

/// The sum of entries that would print the same.
pub(super) struct Row<'a> {
    pub(super) entry: Entry<'a>,
    pub(super) site: &'a Site,
    frames: Vec<&'a Frame>,
    /// Bytes and the largest site for each place in a dependency, or in none, that allocated them.
    places: Vec<(Option<&'a Frame>, u64, &'a Site)>,
    estimated: bool,
}

pub(super) struct Listing<'a> {
    report: &'a Report,
    /// Largest first.
    pub(super) rows: Vec<Row<'a>>,
    /// Entries with no name to show.
    nameless: Vec<Entry<'a>>,
}

impl<'a> Listing<'a> {
    /// Shows callers only if all sites have the same lead frame, such as a backend's `alloc`.
    pub(super) fn new(report: &'a Report, entries: &[Entry<'a>]) -> Self {
        let plain = Self::with_callers(report, entries, 0);
        if plain.has_variety() {
            return plain;
        }
        (1..=MAX_CALLERS)
            .map(|callers| Self::with_callers(report, entries, callers))
            .find(Self::has_variety)
            .unwrap_or(plain)
    }

    pub(super) fn with_callers(report: &'a Report, entries: &[Entry<'a>], callers: usize) -> Self {
        let mut listing = Self { report, rows: Vec::new(), nameless: Vec::new() };
        let mut seen = HashMap::new();
        for entry in entries {
            let named = |site: &&Site| {
                site.role != SiteRole::Stack
                    || entry.label.is_some()
                    || names::lead(report, site).is_some()
            };
            let Some(site) = entry.site.filter(named) else {
                listing.nameless.push(entry.clone());
                continue;
            };
            let frames = leading_frames(report, site, entry, callers);
            let holder = entry.held_by.and_then(|site| names::lead(report, site)).map(reading);
            let readings: Vec<_> = frames.iter().copied().map(reading).collect();
            let scope = entry.scope();
            let key = (&site.domain, scope, site.role, entry.label, entry.reason, holder, readings);
            let index = *seen.entry(key).or_insert(listing.rows.len());
            let place = (names::inside_dependency(report, site), entry.weight(), site);
            let Some(row) = listing.rows.get_mut(index) else {
                let (entry, places) = (entry.clone(), vec![place]);
                listing.rows.push(Row { entry, site, frames, places, estimated: site.estimated });
                continue;
            };
            row.places.push(place);
            row.entry.grown_bytes =
                row.entry.grown_bytes.map(|it| sum([it, entry.grown_bytes.unwrap_or(0)]));
            row.entry.bytes = sum([row.entry.bytes, entry.bytes]);
            row.entry.blocks = row.entry.blocks.zip(entry.blocks).map(|(a, b)| sum([a, b]));
            row.entry.retained_bytes = sum([row.entry.retained_bytes, entry.retained_bytes]);
            row.entry.cycle |= entry.cycle;
            row.estimated |= site.estimated;
        }
        listing.rows.sort_by_cached_key(|row| Reverse(row.entry.weight()));
        listing
    }

    fn has_variety(&self) -> bool {
        let last_frames =
            || self.rows.iter().filter_map(|row| row.frames.last().copied().map(reading));
        last_frames().zip(last_frames().skip(1)).any(|(one, next)| one != next)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.nameless.is_empty()
    }

    /// Writes the first `limit` rows and a total for the rest. Rows in `domain` omit its name.
    pub(super) fn write(&self, page: &mut Page, limit: usize, domain: &str) {
        // A single extra row is printed, since the line summarising it would take as much space.
        let limit = limit + usize::from(self.rows.len() == limit + 1 && self.nameless.is_empty());
        let largest = self.rows.first().map_or(0, |row| row.entry.weight());
        let is_notable = |row: &&Row| {
            let weight = row.entry.weight();
            row.entry.is_leak
                && row.entry.held_by.is_none()
                && self.rows.len() <= limit.min(FEW_ROWS)
                || weight >= (largest / SMALL_SHARE).min(SMALL_BYTES)
        };
        let (shown, rest) =
            self.rows.split_at(self.rows.iter().take(limit).take_while(is_notable).count());
        let blocks = |row: &Row| {
            let count = row.entry.blocks.map(|blocks| counted(blocks, "block"));
            count.map_or_else(|| names::rate(self.report), |count| marked(count, row.estimated))
        };
        let indent = 16 + shown.iter().map(|row| width(&blocks(row))).max().unwrap_or(0);
        for row in shown {
            page.put_right(12, page::STRONG, &marked(bytes(row.entry.bytes), row.estimated));
            page.pad_to(14);
            page.put(page::PLAIN, &blocks(row));
            page.pad_to(indent);
            self.write_names(page, row, indent, domain);
        }
        let rest: Vec<_> = rest.iter().map(|row| &row.entry).chain(&self.nameless).collect();
        let estimated = rest.iter().any(|entry| entry.site.is_some_and(|site| site.estimated));
        let noun = if shown.is_empty() { "unnamed site" } else { "more site" };
        page.rest(sum(rest.iter().map(|entry| entry.bytes)), estimated, rest.len(), noun);
    }

    fn write_names(&self, page: &mut Page, row: &Row, indent: usize, domain: &str) {
        let (report, entry) = (self.report, &row.entry);
        let room = WIDTH.saturating_sub(indent);
        let largest = row.places.iter().max_by_key(|it| it.1).map(|it| it.2);
        let whole = if page.show.stacks { largest } else { None };
        page.shows_frames |= !row.frames.is_empty();
        match row.frames.first() {
            Some(lead) => page.put(page::PLAIN, &frame_text(report, lead, room)),
            None => page.put(page::PLAIN, names::stand_in(row.site.role)),
        }
        let indent = indent + 2;
        let tags = [
            (row.site.domain != domain).then(|| row.site.domain.clone()),
            entry.label.map(|label| format!("\"{label}\"")),
            entry.scope().map(|scope| format!("scope {scope}")),
            entry.grown_bytes.map(|last| format!("up to {}", marked(bytes(last), row.estimated))),
        ];
        page.tags(indent, tags);
        let facts = [
            (entry.retained_bytes > 0)
                .then(|| format!("keeps {} alive", bytes(entry.retained_bytes))),
            entry.cycle.then(|| "in a cycle (Rc or Arc?)".into()),
            entry.reason.map(str::to_owned),
        ];
        let facts: Vec<_> = facts.into_iter().flatten().collect();
        if !facts.is_empty() {
            page.flow(indent, "  ", page::WARN, &facts.join(", "));
        }
        let room = room.saturating_sub(2);
        if let Some(holder) = entry.held_by {
            let lead = if holder.domain == HEAP { "held by a heap block from" } else { "held by" };
            let holder = site_text(report, holder, room.saturating_sub(lead.len() + 1));
            page.flow(indent, "  ", page::PLAIN, &format!("{lead} {holder}"));
        }
        page.end_line();
        let mut line = |style, lead: &str, frame| {
            let text = frame_text(report, frame, room.saturating_sub(lead.len()));
            page.flow(indent, "", style, &format!("{lead}{text}"));
            page.end_line();
        };
        if let Some(site) = whole {
            let frames = report.stack(site).filter(|frame| frame.origin != Origin::Runtime);
            frames.for_each(|frame| line(page::FAINT, "| ", frame));
        } else {
            row.main_places().for_each(|place| line(page::PLAIN, "in ", place));
            row.frames.iter().skip(1).for_each(|caller| line(page::FAINT, "called by ", caller));
        }
        let earlier = self.rows.iter().take_while(|other| !std::ptr::eq(*other, row)).last();
        let is_new =
            |_: &&String| earlier.is_none_or(|earlier| earlier.entry.remark != entry.remark);
        if let Some(remark) = entry.remark.as_ref().filter(is_new) {
            page.pad_to(indent);
            page.wrap(indent, remark);
        }
    }
}

impl<'a> Row<'a> {
    /// The places in dependencies that made at least a fifth of it.
    fn main_places(&self) -> impl Iterator<Item = &'a Frame> {
        let mut sums = HashMap::new();
        for (order, &(place, bytes, _)) in self.places.iter().enumerate() {
            let (Some(place), false) = (place, self.frames.is_empty()) else { continue };
            let known = sums.entry(reading(place)).or_insert((0, order, place));
            known.0 = sum([known.0, bytes]);
        }
        let mut sums: Vec<_> = sums.into_values().collect();
        sums.sort_by_cached_key(|&(bytes, order, _)| (Reverse(bytes), order));
        let least = self.entry.weight() / 5;
        sums.into_iter().take(PLACES).filter(move |it| it.0 >= least).map(|it| it.2)
    }
}

/// The lead frame, and up to `callers` of its callers that have the same [`Origin`].
fn leading_frames<'a>(
    report: &'a Report,
    site: &'a Site,
    entry: &Entry,
    callers: usize,
) -> Vec<&'a Frame> {
    let has_frames = site.role != SiteRole::Segments || entry.is_leak;
    let (Some(lead), true) = (names::lead(report, site), has_frames) else { return Vec::new() };
    if lead.origin == Origin::Runtime {
        return vec![lead];
    }
    // A closure and its enclosing function often share a source line; show that line once.
    let mut last_line = None;
    let is_new = |frame: &&'a Frame| {
        frame.line.is_none()
            || last_line.replace((&frame.file, frame.line)) != Some((&frame.file, frame.line))
    };
    let alike = report.stack(site).filter(|frame| frame.origin == lead.origin);
    alike.filter(is_new).take(1 + callers).collect()
}
