//! The sites and domains that keep growing.

use super::holders::held_by;
use super::listing::{Entry, Listing};
use super::page::{self, Page};
use crate::format::names::rate;
use crate::format::words::{bytes, counted, duration, marked};
use crate::report::{DomainGrowth, HEAP, Report};

const SITES: usize = 5;

/// `by 8.0 MiB a step, over 20 steps`
pub(super) fn overall(report: &Report) -> Option<String> {
    let estimated = |site: u32| report.sites.get(site as usize).is_some_and(|it| it.estimated);
    let rise = marked(
        bytes(crate::report::topics::growth_totals(report)?.0),
        report.growth.iter().any(|it| estimated(it.site)),
    );
    let span = match report.step_interval_ns {
        Some(_) => duration(report.process.elapsed_ns),
        None => counted(report.steps, "step"),
    };
    Some(format!("by {rise} {} after warm-up, in {span}", rate(report)))
}

pub(in crate::format) fn of_domain(report: &Report, growth: &DomainGrowth) -> String {
    let (rise, last) = (bytes(growth.bytes_per_step), bytes(growth.current_bytes));
    let how = if growth.from_gauges {
        "by the driver's gauge"
    } else {
        "and no single site accounts for it"
    };
    format!("{} grows by {rise} {}, to {last}, {how}.", growth.domain, rate(report))
}

pub(super) fn write(page: &mut Page, report: &Report) {
    let Some(overall) = overall(report) else { return };
    page.gap();
    page.heading(page::WARN, "Growing:", &overall);
    for growth in report.domain_growth.iter().take(SITES) {
        page.pad_to(2);
        page.wrap(2, &of_domain(report, growth));
    }
    let entries = report.growth.iter().enumerate().map(|(rank, growth)| {
        let site = report.sites.get(growth.site as usize);
        Entry {
            bytes: growth.bytes_per_step,
            grown_bytes: Some(growth.current_bytes),
            spans_scopes: growth.spans_scopes,
            remark: if rank < 2 * SITES { site.and_then(|it| held_by(report, it)) } else { None },
            blocks: None,
            ..Entry::new(site, 0, 0)
        }
    });
    Listing::new(report, &entries.collect::<Vec<_>>()).write(page, SITES, HEAP);
    if report.roots_moment.is_none() && !report.growth.is_empty() {
        let advice = "To see what holds it, run in full mode with MEMLEDGER_HOLDERS=on.";
        page.flow(2, "", page::FAINT, advice);
        page.end_line();
    }
}
