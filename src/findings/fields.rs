//! Reading a report's fields: the few that say where the memory is, and where it is wasted.

use super::Findings;
use crate::order::{OrderBy, grouped, sum};
use crate::report::{Field, Moment, Origin, Report, Site, Waste, When};
use std::cmp::Reverse;

/// Less than this is not worth a line, whatever its share.
const MIN_NOTABLE_BYTES: u64 = 64 << 10;

/// The fields of one moment.
#[derive(Clone, Copy)]
pub struct View {
    pub when: When,
    pub moment: Moment,
    /// What all of its fields keep alive.
    pub named_bytes: u64,
}

/// What [`leading`] needs to know of a row.
pub struct Step<'a> {
    pub path: &'a str,
    pub parent: Option<u32>,
    pub origin: Origin,
    pub weight: u64,
}

/// For each row, the nearest one at or above it that has a name in the user's source, or starts a path.
fn nearest_names(rows: &[Step]) -> Vec<usize> {
    let mut nearest = Vec::new();
    for (index, row) in rows.iter().enumerate() {
        let last = row.path.rsplit('.').next().unwrap_or_default();
        let is_name = row.origin == Origin::User
            && !last.ends_with([']', ')'])
            && last.parse::<u32>().is_err();
        let above = row.parent.and_then(|it| nearest.get(it as usize).copied());
        nearest.push(if is_name { index } else { above.unwrap_or(index) });
    }
    nearest
}

/// The deepest of the user's fields that account for the weight, heaviest first. None is under another.
pub fn leading(rows: &[Step]) -> Vec<usize> {
    let nearest = nearest_names(rows);
    let (mut below, mut pending) = (vec![Vec::new(); rows.len()], Vec::new());
    for (index, row) in
        rows.iter().enumerate().filter(|it| nearest[it.0] == it.0 && it.1.weight > 0)
    {
        match row.parent.filter(|&it| (it as usize) < index) {
            Some(parent) => below[nearest[parent as usize]].push(index),
            None => pending.push(index),
        }
    }
    let (least, mut found) = (sum(pending.iter().map(|&it| rows[it].weight)) / 50, Vec::new());
    while let Some(index) = pending.pop() {
        let large = below[index].iter().map(|&it| rows[it].weight).filter(|&it| it >= least);
        if sum(large) > rows[index].weight / 2 {
            pending.extend(&below[index]);
        } else {
            found.push(index);
        }
    }
    found.order_by(|&it| (Reverse(rows[it].weight), it));
    found
}

/// A row's parent, if it is an earlier row. A loaded report may have any index there.
pub fn parent_of(report: &Report, index: usize) -> Option<usize> {
    report.fields[index].parent.map(|it| it as usize).filter(|&it| it < index)
}

/// What a field's path adds to its parent's.
#[cfg(feature = "formats")]
pub fn last_step(report: &Report, index: usize) -> &str {
    let (path, above) = (&report.fields[index].path, parent_of(report, index));
    above.and_then(|it| path.strip_prefix(&report.fields[it].path)).unwrap_or(path)
}

fn steps(report: &Report, when: When) -> Vec<Step<'_>> {
    let step = |it| {
        let Field { path, parent, origin, moment, retained_bytes, .. }: &Field = it;
        Step {
            path,
            parent: *parent,
            origin: *origin,
            weight: if *moment == when { *retained_bytes } else { 0 },
        }
    };
    report.fields.iter().map(step).collect()
}

/// The moment of the report's roots, and then the other one if its fields keep much alive.
pub fn views(report: &Report) -> Vec<View> {
    let moments = [(When::Peak, report.fields_peak), (When::Now, report.fields_now)];
    let views = moments.into_iter().filter_map(|(when, moment)| {
        let tops = report.fields.iter().filter(|it| it.moment == when && it.parent.is_none());
        Some(View { when, moment: moment?, named_bytes: sum(tops.map(|it| it.retained_bytes)) })
    });
    let mut views: Vec<_> = views.collect();
    let least = MIN_NOTABLE_BYTES.max(report.roots_moment.map_or(0, |it| it.live_bytes / 100));
    views.order_by(|it| Some(it.moment) != report.roots_moment);
    views.retain(|it| Some(it.moment) == report.roots_moment || it.named_bytes >= least);
    views.dedup_by_key(|it| it.moment);
    views
}

/// The fields of the roots' moment, if they have most of what the roots have and so stand in for those.
pub fn in_place_of_roots(report: &Report) -> Option<View> {
    let held = super::holders::held_bytes(report);
    views(report).into_iter().next().filter(|it| it.named_bytes > held / 2)
}

impl<'a> Findings<'a> {
    pub fn leading_fields(&self, when: When) -> Vec<usize> {
        leading(&steps(self.report, when))
    }

    /// The field with that index, and those above it.
    pub fn fields_up_from(&self, index: usize) -> impl Iterator<Item = &'a Field> + use<'a> {
        let report = self.report;
        std::iter::successors(Some(index), move |&it| parent_of(report, it))
            .map(|it| &report.fields[it])
    }

    /// A site of the line that made the most of what a field keeps alive.
    pub fn maker_of(&self, index: usize) -> Option<&'a Site> {
        let (fields, mut sites) = (&self.report.fields, Vec::new());
        let mut is_under = vec![false; fields.len()];
        for row in index..fields.len() {
            is_under[row] =
                row == index || parent_of(self.report, row).is_some_and(|it| is_under[it]);
            for blocks in fields[row].sites.iter().filter(|_| is_under[row]) {
                let site = blocks.site.and_then(|it| self.site(it));
                sites.extend(site.map(|site| (self.lines.number(site), (site, blocks.bytes))));
            }
        }
        let heaviest =
            grouped(sites).into_iter().max_by_key(|it| sum(it.1.iter().map(|it| it.1)))?;
        Some(heaviest.1[0].0)
    }

    /// The waste that is worth a line, most first.
    pub fn waste(&self, view: View) -> Vec<(&'a Field, Waste)> {
        let fields = self.report.fields.iter().filter(|it| it.moment == view.when);
        let all = fields.flat_map(|field| field.waste.iter().map(move |&waste| (field, waste)));
        let least = MIN_NOTABLE_BYTES.max(view.named_bytes / 20);
        let mut notable: Vec<_> = all.filter(|it| it.1.bytes >= least).collect();
        notable.order_by(|it| Reverse(it.1.bytes));
        notable
    }

    /// The field that has most of the blocks that `site`'s line made, with their bytes. Growth goes on, so
    /// the later moment wins a tie.
    pub fn field_holding(&self, site: &Site) -> Option<(&'a Field, u64)> {
        let (line, fields) = (self.lines.number(site), &self.report.fields);
        let (nearest, mut weights) =
            (nearest_names(&steps(self.report, When::Now)), vec![0; fields.len()]);
        for (field, named) in fields.iter().zip(nearest) {
            let of_line = field.sites.iter().filter(|it| self.is_of_line(it.site, line));
            weights[named] = sum(of_line.map(|it| it.bytes).chain([weights[named]]));
        }
        fields.iter().zip(weights).filter(|it| it.1 > 0).max_by_key(|it| it.1)
    }
}
