//! The lines and domains that keep growing.

use super::listing::{self, Layout};
use super::page::{self, Page};
use crate::findings::{Findings, growth};
use crate::format::names::rate;
use crate::format::rows;
use crate::format::words::{bytes, counted, duration, marked};
use crate::report::{DomainGrowth, Report};

pub(in crate::format) const LINES: usize = 5;

/// `Growing:` and `by 8.0 MiB a step after warm-up, in 20 steps`
pub(super) fn overall(report: &Report) -> Option<(String, String)> {
    let total = growth::total(report)?;
    let rise = format!(
        "by {} {} after warm-up",
        marked(bytes(total.bytes_per_step), total.estimated),
        rate(report)
    );
    Some(match (total.until_ns, report.step_interval_ns) {
        (Some(until), _) => (
            "Grew:".into(),
            format!("{rise}, until the program went idle after {}, and kept it", duration(until)),
        ),
        (_, Some(_)) => {
            ("Growing:".into(), format!("{rise}, in {}", duration(report.process.elapsed_ns)))
        }
        _ => ("Growing:".into(), format!("{rise}, in {}", counted(report.steps, "step"))),
    })
}

pub(in crate::format) fn of_domain(report: &Report, growth: &DomainGrowth) -> String {
    let (rise, last) = (bytes(growth.bytes_per_step), bytes(growth.current_bytes));
    let how = if growth.from_gauges {
        "by the driver's gauge"
    } else {
        "and no single line accounts for it"
    };
    let verb = if growth.until_ns.is_some() { "grew" } else { "grows" };
    let members =
        rows::members(report, &growth.members).map(|it| format!(" {it}")).unwrap_or_default();
    format!("{} {verb} by {rise} {}{members}, to {last}, {how}.", growth.domain, rate(report))
}

/// How to learn what holds the growing memory, if the report does not say.
pub(in crate::format) fn advice(found: &Findings) -> Option<&'static str> {
    let is_unexplained =
        || found.growth().rows.iter().take(LINES).any(|row| found.cause_of(row).is_none());
    (found.report.roots_moment.is_none() && is_unexplained()).then_some(
        "To see what holds it, use `memledger inspect`, or run with MEMLEDGER_HOLDERS=on.",
    )
}

pub(super) fn write(page: &mut Page, found: &Findings) {
    let report = found.report;
    let Some((title, rest)) = overall(report) else { return };
    page.gap();
    page.heading(page::WARN, &title, &rest);
    for growth in report.domain_growth.iter().take(LINES) {
        page.pad_to(2);
        page.wrap(2, &of_domain(report, growth));
    }
    listing::write(page, found, &found.growth(), Layout::of(LINES));
    if let Some(advice) = advice(found) {
        page.flow(2, "", page::FAINT, advice);
        page.end_line();
    }
}
