//! The summary: what matters most in a report, on one screen.

pub(super) mod churn;
mod diff;
pub(super) mod domains;
pub(super) mod failure;
pub(super) mod fields;
pub(super) mod footer;
pub(super) mod growth;
pub(super) mod headline;
mod holders;
mod listing;
mod options;
mod page;
pub(super) mod resident;
mod tests;
mod usage;
mod verdict;

pub use options::Show;

use super::names;
use super::words::{counted, duration, printable};
use crate::findings::Findings;
use crate::findings::topics::{self, Topic};
use crate::findings::usage::Grouping;
use crate::report::{HEAP, Mode, Origin, Report, Site};
use page::Page;
use std::fmt;

/// The summary. `{:#}` also lists the sites of reachable memory.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary(Show::new().reachable(f.alternate())))
    }
}

impl Report {
    /// The summary, ending in a newline. See [`Show`] for an example.
    pub fn summary(&self, show: Show) -> String {
        let mut page = Page::new(show);
        page.heading(page::STRONG, "memledger:", &subject(self));
        if self.process.mode == Mode::Off && self.domains.is_empty() {
            page.paragraph("Tracking is off: nothing was recorded.");
        } else {
            let found = Findings::new(self);
            findings(&mut page, &found);
            if show.churn {
                churn::write(&mut page, &found);
            }
            holders::write(&mut page, &found);
            if self.is_of_tests() {
                tests::busiest(&mut page, self);
            } else {
                domains::write(&mut page, self);
                usage::peaks(&mut page, &found);
            }
            if show.crates {
                usage::groups(&mut page, &found, Grouping::Crate);
            }
            if show.types {
                usage::groups(&mut page, &found, Grouping::Type);
            }
            usage::scopes(&mut page, self);
        }
        footer::write(&mut page, self);
        page.finish()
    }

    /// One screen on a program that is running: its domains and resident size, what has grown
    /// since an `earlier` report, and the sites with the most live bytes.
    pub fn status(&self, earlier: Option<&Report>) -> String {
        let (mut page, found) = (Page::new(Show::new()), Findings::new(self));
        page.heading(page::STRONG, "memledger:", &subject(self));
        domains::write(&mut page, self);
        footer::memory(&mut page, self);
        if topics::of(self).contains(&Topic::Resident) {
            headline::write(&mut page, self, Topic::Resident);
        }
        growth::write(&mut page, &found);
        if let Some(earlier) = earlier {
            diff::rises(&mut page, &self.diff(earlier), &duration(earlier.process.elapsed_ns));
        }
        page.gap();
        page.heading(page::STRONG, "Live now:", "");
        usage::live(&mut page, &found, None);
        page.finish()
    }
}

/// The findings, largest first, and the leak verdict if it is not among them.
fn findings(page: &mut Page, found: &Findings) {
    let topics = topics::of(found.report);
    for &topic in &topics {
        match topic {
            Topic::OutOfMemory => failure::write(page, found),
            Topic::Leaks => verdict::write(page, found, &topics),
            Topic::Growth => growth::write(page, found),
            Topic::Untracked | Topic::Resident => headline::write(page, found.report, topic),
            Topic::Incomplete if topics.contains(&Topic::Leaks) => {}
            Topic::Incomplete => verdict::write(page, found, &topics),
        }
    }
    if !topics.iter().any(|it| matches!(it, Topic::Leaks | Topic::Incomplete)) {
        verdict::write(page, found, &topics);
    }
}

/// The note at a failed heap allocation, without colour. A `limit` of 0 is none.
pub(crate) fn out_of_memory(report: &Report, limit: u64) -> String {
    let mut page = Page::new(Show::new());
    let failure = report.domain(HEAP).and_then(|heap| heap.first_failure.as_ref());
    let size = failure.map_or(String::new(), |it| format!("of {} bytes ", it.size_bytes));
    let limit =
        if limit > 0 { format!(" (the heap limit is {limit} bytes)") } else { String::new() };
    page.paragraph(&format!("memledger: an allocation {size}failed{limit}"));
    let found = Findings::new(report);
    failure::write(&mut page, &found);
    usage::live(&mut page, &found, Some(HEAP));
    growth::write(&mut page, &found);
    holders::write(&mut page, &found);
    domains::write(&mut page, report);
    page.finish()
}

/// Only the leaks, without colour. Empty if there are none.
pub(crate) fn leaks(report: &Report) -> String {
    let mut page = Page::new(Show::new());
    verdict::leak_listing(&mut page, &Findings::new(report));
    page.finish()
}

/// A site's frames, innermost first, one on each indented line, without the runtime's.
pub(crate) fn stack(report: &Report, site: &Site) -> String {
    let only_runtime = report.stack(site).all(|frame| frame.origin == Origin::Runtime);
    let mut lines: Vec<_> = (report.stack(site))
        .filter(|frame| only_runtime || frame.origin != Origin::Runtime)
        .map(|frame| names::frame_text(report, frame, page::WIDTH - 4))
        .collect();
    if lines.is_empty() {
        lines.push(names::stand_in(site.role).into());
    } else if site.cut {
        lines.push("(outer frames cut off)".into());
    }
    lines.extend(site.folded.then(|| "(recursion folded)".into()));
    lines.iter().flat_map(|line| ["    ".into(), printable(line), "\n".into()]).collect()
}

/// `app "after load", pid 7, full mode, at exit after 1.2 s`
pub(super) fn subject(report: &Report) -> String {
    let process = &report.process;
    let moment = if process.at_exit { "at exit after" } else { "after" };
    let parts = [
        process.program.clone().filter(|_| !report.is_of_tests()),
        report.label.as_ref().map(|label| format!("\"{label}\"")),
        process.pid.map(|pid| format!("pid {pid}")),
        report.is_of_tests().then(|| counted(report.tests.len() as u64, "test")),
        (report.members.len() > usize::from(report.is_of_tests()))
            .then(|| format!("{} merged", counted(report.members.len() as u64, "report"))),
        Some(format!("{} mode", process.mode)),
        process.has_clock().then(|| format!("{moment} {}", duration(process.elapsed_ns))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod unit_tests {
    use super::*;

    fn report() -> Report {
        Report::read(&include_bytes!("../../../tests/fixtures/report-v1.json")[..]).unwrap()
    }

    #[test]
    fn colour_changes_nothing_else() {
        let coloured = report().summary(Show { color: true, ..Show::new() });
        assert!(coloured.contains("\x1b[31mLost:"));
        let after_each_code =
            coloured.split("\x1b[").skip(1).map(|it| it.split_once('m').unwrap().1);
        let plain: String = coloured.split("\x1b[").take(1).chain(after_each_code).collect();
        assert_eq!(plain, report().to_string());
    }

    #[test]
    fn a_stack_leaves_out_the_runtime() {
        let report = report();
        let expected =
            "    trainer::graph::link at src/graph.rs:41\n    trainer::main at src/main.rs:12\n";
        assert_eq!(stack(&report, &report.sites[0]), expected);
    }

    #[test]
    fn the_leak_listing_holds_only_leaks() {
        let listing = leaks(&report());
        assert!(
            listing.starts_with("Lost:")
                && listing.contains("Unfreed:")
                && !listing.contains("Reachable"),
            "{listing}"
        );
        assert_eq!(leaks(&Report::default()), "");
    }
}
