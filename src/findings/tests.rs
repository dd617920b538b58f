//! The tests that leak, and those that allocate most.

use super::Findings;
use super::rows::{Entry, Listing};
use crate::order::{OrderBy, grouped, sum};
use crate::report::{LeakClass, Report, TestFigures};
use std::cmp::Reverse;

/// What one test has leaked, or may have.
pub struct Leaking<'a> {
    /// `None` stands for the code outside all tests.
    pub test: Option<&'a TestFigures>,
    pub bytes: u64,
    /// The lines to fix, without those whose blocks are only held by others.
    pub lines: Listing<'a>,
}

/// The tests that have figures, by their allocations, most first. Empty unless the report is of a run of tests.
pub fn by_allocations(report: &Report) -> Vec<&TestFigures> {
    let mut tests: Vec<_> = report.tests.iter().filter(|it| it.total_blocks.is_some()).collect();
    tests.order_by(|it| (Reverse((it.total_blocks, it.total_bytes)), &it.target, &it.name));
    tests
}

impl<'a> Findings<'a> {
    /// Largest first.
    pub fn leaking_tests(&self) -> Vec<Leaking<'a>> {
        let report = self.report;
        let leaks = report.leaks.groups.iter().filter(|it| it.class.may_be_leak());
        let by_test =
            grouped(leaks.map(|it| (it.test, it)).collect()).into_iter().map(|(index, leaks)| {
                let test = index.and_then(|index| report.tests.get(index as usize));
                // A test's row names it, and so its program, already.
                let entries =
                    leaks.iter().filter(|it| it.class != LeakClass::Indirect).map(|it| Entry {
                        test: None,
                        members: if test.is_some() { &[] } else { &it.members },
                        ..self.entry_of(it)
                    });
                Leaking {
                    test,
                    bytes: sum(leaks.iter().map(|it| it.bytes)),
                    lines: self.list(entries),
                }
            });
        let mut all: Vec<_> = by_test.collect();
        all.order_by(|it| (Reverse(it.bytes), it.test.map(|test| (&test.target, &test.name))));
        all
    }
}
