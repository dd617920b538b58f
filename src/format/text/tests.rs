//! The tests that leak, and those that allocate most.

use super::listing::{self, Layout};
use super::page::{self, Page};
use crate::findings::{Findings, tests};
use crate::format::names::shorten;
use crate::format::words::{bytes, counted, number};
use crate::order::sum;
use crate::report::Report;

const LEAKING: usize = 30;
const LINES_OF_A_TEST: usize = 2;
const BUSIEST: usize = 10;
const INDENT: usize = 14;

/// One row for each test that leaks, with its lines below it.
pub(super) fn leaking(page: &mut Page, found: &Findings) {
    let all = found.leaking_tests();
    let (shown, rest) = all.split_at(all.len().min(LEAKING));
    for leaking in shown {
        page.put_right(INDENT - 2, page::BAD, &bytes(leaking.bytes));
        page.pad_to(INDENT);
        page.put(page::STRONG, leaking.test.map_or("(outside the tests)", |test| &test.name));
        page.tags(INDENT, leaking.test.map(|test| test.target.clone()));
        page.end_line();
        for row in leaking.lines.rows.iter().take(LINES_OF_A_TEST) {
            page.pad_to(INDENT + 2);
            listing::write_line(page, found.report, row, INDENT + 2, Layout::of(0));
        }
        if leaking.lines.rows.len() > LINES_OF_A_TEST {
            page.pad_to(INDENT);
            page.left_out(leaking.lines.rows.len(), LINES_OF_A_TEST, "line");
        }
    }
    page.rest(sum(rest.iter().map(|it| it.bytes)), false, rest.len(), "more test");
}

pub(super) fn busiest(page: &mut Page, report: &Report) {
    let all = tests::by_allocations(report);
    let header = ["Tests that allocate most", "target", "allocations", "allocated", "peak"];
    let mut rows = vec![header.map(String::from).to_vec()];
    rows.extend(all.iter().take(BUSIEST).map(|test| {
        let figures = [
            test.total_blocks.map(number),
            test.total_bytes.map(bytes),
            test.peak_bytes.map(bytes),
        ];
        let names = [shorten(&test.name, 60).into_owned(), test.target.clone()];
        names.into_iter().chain(figures.map(Option::unwrap_or_default)).collect()
    }));
    page.gap();
    page.table(2, &rows);
    page.left_out(all.len(), BUSIEST, "test");
}

/// `in 2 of 40 tests`
pub(super) fn share(found: &Findings) -> Option<String> {
    let leaking = found.leaking_tests().iter().filter(|it| it.test.is_some()).count();
    let all = tests::by_allocations(found.report).len();
    (leaking > 0 && all > 0)
        .then(|| format!("in {} of {}", number(leaking as u64), counted(all as u64, "test")))
}
