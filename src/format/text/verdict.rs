//! The leak verdict, and the sites behind it.

use super::headline;
use super::listing::{self, Layout};
use super::page::{self, Page};
use super::tests;
use crate::findings::Findings;
use crate::findings::topics::{self, Topic};
use crate::format::rows;
use crate::format::words::{bytes, counted};
use crate::order::OrderBy;
use crate::report::{LeakClass, LeakStatus, Report};

const LIVE_SITES: usize = 5;
const REACHABLE_SITES: usize = 20;
const SUPPRESSIONS: usize = 10;

pub(super) fn write(page: &mut Page, found: &Findings, topics: &[Topic]) {
    let (report, leaks) = (found.report, &found.report.leaks);
    page.gap();
    first_line(page, found, topics);
    if report.is_of_tests() {
        tests::leaking(page, found);
    } else {
        leak_listing(page, found);
    }
    if leaks.unjudged_bytes > 0 || leaks.status != LeakStatus::Complete {
        unjudged(page, found);
    }
    if let Some(reachable) = leaks
        .reachable_bytes
        .filter(|&reachable| reachable > 0 && (page.show.reachable || !report.is_of_tests()))
    {
        let rest = format!("{}, which the program can still get to: not a leak", bytes(reachable));
        page.heading(page::STRONG, "Reachable:", &rest);
        if page.show.reachable {
            listing::write(
                page,
                found,
                &found.of_class(LeakClass::Reachable),
                Layout::of(REACHABLE_SITES),
            );
        }
    }
    suppressions(page, report);
    // An incomplete check has named them in its reason.
    if leaks.unstopped_threads > 0 && leaks.status == LeakStatus::Complete {
        let threads = counted(leaks.unstopped_threads.into(), "thread");
        page.paragraph(&format!("{threads} could not be stopped for the scan."));
    }
}

fn first_line(page: &mut Page, found: &Findings, topics: &[Topic]) {
    let report = found.report;
    if topics.contains(&Topic::Leaks) {
        let (title, rest) = headline::words(report, Topic::Leaks);
        let share = tests::share(found).map(|share| format!(", {share}"));
        page.heading(page::BAD, &title, &(rest + &share.unwrap_or_default()));
    } else if let Some(but) = headline::all_clear(report, topics) {
        let style = if topics::are_harmless(topics) { page::GOOD } else { page::STRONG };
        page.heading(style, "Leak check: no leaks", &but);
    }
}

pub(super) fn leak_listing(page: &mut Page, found: &Findings) {
    for leaks in found.leaks() {
        let (title, meaning) = rows::class(leaks.class);
        let style = if leaks.class.is_leak() { page::BAD } else { page::WARN };
        page.heading(style, title, &format!("{} {meaning}", bytes(leaks.bytes)));
        listing::write(
            page,
            found,
            &leaks.listing,
            Layout { callers: leaks.callers, ..Layout::of(leaks.limit) },
        );
    }
}

fn unjudged(page: &mut Page, found: &Findings) {
    let leaks = &found.report.leaks;
    let title = match leaks.status {
        LeakStatus::NotRun => "Leak check not run:",
        _ => "Leak check incomplete:",
    };
    let reason = leaks.reason.as_deref().unwrap_or("no reason was recorded");
    page.heading(page::WARN, title, reason);
    if leaks.unjudged_bytes == 0 {
        return;
    }
    let rest =
        format!("{} still live, which may or may not be leaked", bytes(leaks.unjudged_bytes));
    page.heading(page::STRONG, "Unjudged:", &rest);
    let lines = found.unjudged();
    if !lines.rows.is_empty() {
        listing::write(page, found, &lines, Layout::of(LIVE_SITES));
    }
}

fn suppressions(page: &mut Page, report: &Report) {
    let leaks = &report.leaks;
    if leaks.suppressed_bytes == 0 && leaks.suppressions.is_empty() {
        return;
    }
    let mut used: Vec<_> = leaks.suppressions.iter().filter(|one| one.blocks > 0).collect();
    used.order_by(|one| std::cmp::Reverse(one.bytes));
    let mut rest = bytes(leaks.suppressed_bytes);
    let unused = leaks.suppressions.len() - used.len();
    if unused > 0 {
        rest += &format!("; {} matched nothing", counted(unused as u64, "pattern"));
    }
    page.heading(page::STRONG, "Suppressed:", &rest);
    for one in used.iter().take(SUPPRESSIONS) {
        page.put_right(12, page::STRONG, &bytes(one.bytes));
        page.put(page::PLAIN, &format!("  {}  leak:{}", counted(one.blocks, "block"), one.pattern));
        page.end_line();
    }
    page.left_out(used.len(), SUPPRESSIONS, "pattern");
}
