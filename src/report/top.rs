//! The sites and scopes that use the most.

use super::{Report, ScopeFigures, Site};
use crate::order::OrderBy;
use std::cmp::Reverse;

/// What to rank sites or scopes by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Measure {
    /// Live bytes.
    Live,
    /// For a site, its bytes at the domain's peak. For a scope, its own peak.
    Peak,
    /// Bytes ever allocated.
    Total,
    /// Blocks ever allocated.
    Count,
}

impl Report {
    /// The sites of `domain`, greatest first, without those whose figure is 0.
    ///
    /// ```
    /// use memledger::report::Measure;
    /// # let report = memledger::Report::default();
    /// for site in report.top_sites("heap", Measure::Peak).into_iter().take(5) {
    ///     println!("{} bytes from {:?}", site.at_peak_bytes, report.lead_frame(site));
    /// }
    /// ```
    pub fn top_sites(&self, domain: &str, by: Measure) -> Vec<&Site> {
        ranked(self.sites.iter().filter(|site| site.domain == domain), |site| match by {
            Measure::Live => site.current_bytes,
            Measure::Peak => site.at_peak_bytes,
            Measure::Total => site.total_bytes,
            Measure::Count => site.total_blocks,
        })
    }

    /// The scopes that used `domain`, greatest first, without those whose figure is 0 or unknown.
    ///
    /// ```
    /// use memledger::report::Measure;
    /// # let report = memledger::Report::default();
    /// if let Some(scope) = report.top_scopes("heap", Measure::Count).first() {
    ///     println!("{} allocated {} times", scope.path, scope.total_blocks);
    /// }
    /// ```
    pub fn top_scopes(&self, domain: &str, by: Measure) -> Vec<&ScopeFigures> {
        ranked(self.scopes.iter().filter(|scope| scope.domain == domain), |scope| match by {
            Measure::Live => scope.current_bytes.unwrap_or(0),
            Measure::Peak => scope.peak_bytes.unwrap_or(0),
            Measure::Total => scope.total_bytes,
            Measure::Count => scope.total_blocks,
        })
    }
}

fn ranked<'a, T>(rows: impl Iterator<Item = &'a T>, figure: impl Fn(&T) -> u64) -> Vec<&'a T> {
    let mut rows: Vec<_> = rows.filter(|row| figure(row) > 0).collect();
    rows.order_by(|row| Reverse(figure(row)));
    rows
}
