//! What a [`Report`] means: its findings, ranked by size, in rows by the line that a user would change.
//!
//! The summary, the page, `watch`, `diff` and `check` only present what is here, so they cannot disagree.
//! A report may come from a file that anyone wrote: nothing here trusts its indices or sums.

#[cfg(feature = "formats")]
pub mod bands;
pub mod changes;
pub mod churn;
pub mod fields;
pub mod growth;
pub mod holders;
pub mod leaks;
pub mod peaks;
pub mod rows;
pub mod tests;
pub mod topics;
pub mod usage;

use crate::report::lines::Lines;
use crate::report::{Report, Site};

/// A report, with the line of each site. The modules beside this add a method for each kind of finding.
pub struct Findings<'a> {
    pub report: &'a Report,
    pub lines: Lines<'a>,
}

impl<'a> Findings<'a> {
    pub fn new(report: &'a Report) -> Self {
        Self { report, lines: Lines::new(report) }
    }

    pub fn site(&self, index: u32) -> Option<&'a Site> {
        self.report.sites.get(index as usize)
    }

    fn is_of_line(&self, site: Option<u32>, line: Option<u32>) -> bool {
        site.and_then(|it| self.site(it)).is_some_and(|it| self.lines.number(it) == line)
    }
}
