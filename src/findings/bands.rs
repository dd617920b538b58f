//! One domain's readings over time, by line.

use super::Findings;
use super::rows::{Entry, Row};
use crate::order::{OrderBy, sum};
use std::collections::HashMap;

const MAX_BANDS: usize = 7;
/// This many are kept for the lines that grow fastest.
const GROWING_BANDS: usize = 4;

pub struct Band<'a> {
    /// Absent for the rest of the domain.
    pub row: Option<Row<'a>>,
    /// At each of the report's readings.
    pub bytes: Vec<u64>,
    pub at_peak_bytes: u64,
}

impl<'a> Findings<'a> {
    /// The lines that grow, in the order of that list, then those that ever held the most, then the rest.
    pub fn bands(&self, domain: &str) -> Vec<Band<'a>> {
        let readings = &self.report.timeline.readings;
        let mut by_line = HashMap::<Option<u32>, Vec<u64>>::new();
        for (at, reading) in readings.iter().enumerate() {
            for read in reading.sites.iter().filter(|it| it.domain == domain) {
                let site = read.site.and_then(|it| self.site(it)).filter(|it| it.domain == domain);
                let line = site.and_then(|site| self.lines.number(site));
                let bytes = &mut by_line.entry(line).or_insert_with(|| vec![0; readings.len()])[at];
                *bytes = sum([*bytes, read.bytes]);
            }
        }
        let sites = || self.report.sites.iter().filter(|site| site.domain == domain);
        let entries =
            sites().filter(|site| by_line.contains_key(&self.lines.number(site))).map(|site| {
                Entry {
                    label: None,
                    spans_scopes: true,
                    ..Entry::new(Some(site), site.at_peak_bytes, site.at_peak_blocks)
                }
            });
        let growing = self
            .growth()
            .rows
            .into_iter()
            .filter(|row| row.site.domain == domain)
            .take(GROWING_BANDS);
        let growing: Vec<_> = growing.map(|row| self.lines.number(row.site)).collect();
        let mut rows = self.list(entries).rows;
        rows.order_by(|row| {
            let line = self.lines.number(row.site);
            let rank = growing.iter().position(|&it| it == line).unwrap_or(usize::MAX);
            (rank, std::cmp::Reverse(by_line[&line].iter().copied().max()))
        });
        let named = rows.into_iter().take(MAX_BANDS).filter_map(|row| {
            let bytes = by_line.remove(&self.lines.number(row.site))?;
            Some(Band { bytes, at_peak_bytes: row.sum.bytes, row: Some(row) })
        });
        let mut bands: Vec<_> = named.collect();
        if !bands.is_empty() {
            let bytes =
                (0..readings.len()).map(|at| sum(by_line.values().map(|line| line[at]))).collect();
            let named_at_peak = sum(bands.iter().map(|it| it.at_peak_bytes));
            let at_peak_bytes =
                sum(sites().map(|it| it.at_peak_bytes)).saturating_sub(named_at_peak);
            bands.push(Band { row: None, bytes, at_peak_bytes });
        }
        bands
    }
}
