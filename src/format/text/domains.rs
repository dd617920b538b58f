//! The table of domains, and the notes under it.

use super::page::{self, Page};
use crate::findings::peaks::Peak;
use crate::format::words::{self, bytes, counted, joined, marked, number};
use crate::order::OrderBy;
use crate::report::{DomainFigures, DriverFigures, Report};
use std::cmp::Reverse;

const DOMAINS: usize = 16;
const MEMBERS: usize = 8;

pub(super) fn write(page: &mut Page, report: &Report) {
    page.gap();
    let shown = largest(report);
    if !shown.is_empty() {
        table(page, report, &shown);
    }
    if !report.process.shim_installed {
        let advice = "the shim is not installed. Add `memledger::install!();` to main.rs.";
        page.heading(page::WARN, "The heap is not tracked:", advice);
    }
    for domain in &shown {
        let name = format!("{}:", domain.name);
        for (style, remark) in [(page::STRONG, facts(domain)), (page::WARN, misuse(domain))] {
            if let Some(remark) = remark {
                page.heading(style, &name, &remark);
            }
        }
    }
    members(page, report);
}

/// The domains with the highest peaks, in the report's order, each pool under its parent.
fn largest(report: &Report) -> Vec<&DomainFigures> {
    let mut shown: Vec<_> = report.domains.iter().enumerate().collect();
    shown.order_by(|(_, domain)| Reverse((domain.failures > 0, domain.peak_bytes)));
    shown.truncate(DOMAINS);
    shown.order_by(|&(index, domain)| {
        let parent =
            report.domains.iter().position(|other| Some(&other.name) == domain.parent.as_ref());
        (parent.unwrap_or(index), parent.is_some(), index)
    });
    shown.into_iter().map(|(_, domain)| domain).collect()
}

fn table(page: &mut Page, report: &Report, shown: &[&DomainFigures]) {
    let peak = if report.members.is_empty() { "peak" } else { "highest peak" };
    let row = |cells: &[&str]| {
        let mut row: Vec<_> = cells.iter().map(|&cell| cell.to_owned()).collect();
        row.resize(7, String::new());
        row
    };
    let known = |figure: Option<u64>| figure.map(bytes).unwrap_or_default();
    let mut rows =
        vec![row(&["Domain", "kind", "live", peak, "allocated", "allocations", "failed"])];
    for domain in shown {
        let estimated = domain.estimated_bytes > 0;
        rows.push(row(&[
            &domain.name,
            if domain.parent.is_some() { "in use".into() } else { domain.kind.to_string() }
                .as_str(),
            &marked(bytes(domain.current_bytes), estimated),
            &words::peak(Peak::of_domain(report, domain)),
            &bytes(domain.total_bytes),
            &number(domain.total_blocks),
            &if domain.failures > 0 { number(domain.failures) } else { String::new() },
        ]));
        for (what, now, peak) in [
            ("reserved", domain.reserved_bytes, domain.peak_reserved_bytes),
            ("requested", domain.requested_bytes, domain.peak_requested_bytes),
        ] {
            if now.is_some() {
                rows.push(row(&["", what, &known(now), &known(peak)]));
            }
        }
    }
    if let (Some(total), 2..) = (report.total, report.domains.len()) {
        let estimated = report.domains.iter().any(|domain| domain.estimated_bytes > 0);
        let peak = Peak::of_total(report).map(words::peak).unwrap_or_default();
        rows.push(row(&["total", "", &marked(bytes(total.current_bytes), estimated), &peak]));
    }
    page.table(2, &rows);
    page.left_out(report.domains.len(), DOMAINS, "domain");
}

/// A note on the domain's budget, special kinds of bytes and driver figures, if it has any.
pub(in crate::format) fn facts(domain: &DomainFigures) -> Option<String> {
    let part = |figure: u64, what: &str| (figure > 0).then(|| format!("{} {what}", bytes(figure)));
    let facts = [
        domain
            .from_gauges
            .then(|| "its figures are the driver's readings, and not in the total".into()),
        (!domain.counts_in_total && domain.parent.is_none() && !domain.from_gauges)
            .then(|| "counted elsewhere, so not added to the total".into()),
        domain.budget_bytes.map(|budget| {
            let level = domain.pressure.map(|level| format!(", pressure {level}"));
            format!("budget {}{}", bytes(budget), level.unwrap_or_default())
        }),
        part(domain.estimated_bytes, "of estimated size"),
        part(domain.permanent_bytes, "permanent"),
        part(domain.pending_bytes, "released but not yet reusable"),
        domain.driver.as_ref().map(driver),
    ];
    joined(facts.into_iter().flatten(), "; ")
}

/// A note on invalid hook calls, if there were any.
pub(in crate::format) fn misuse(domain: &DomainFigures) -> Option<String> {
    let misuse = [
        (domain.misuse.unknown_frees, "unknown or double free", ""),
        (domain.misuse.missed_frees, "missed free", " (a duplicate key was still live)"),
    ];
    let misuse = (misuse.into_iter().filter(|&(count, ..)| count > 0))
        .map(|(count, noun, why)| counted(count, noun) + why);
    Some(format!("hook misuse: {}", joined(misuse, ", ")?))
}

/// `the driver reports 7.0 GiB in use, 8.0 GiB capacity; 1.0 GiB is unattributed`
pub(super) fn driver(driver: &DriverFigures) -> String {
    let figures = [
        (driver.in_use_bytes, "in use"),
        (driver.reserved_bytes, "reserved"),
        (driver.capacity_bytes, "capacity"),
    ];
    let figures =
        figures.into_iter().filter_map(|(figure, what)| Some(format!("{} {what}", bytes(figure?))));
    let figures = joined(figures, ", ").unwrap_or("no figures".into());
    let difference = match driver.unattributed_bytes {
        None => String::new(),
        Some(0) => "; nothing is unattributed".into(),
        Some(more @ 1..) => format!("; {} is unattributed", bytes(more.unsigned_abs())),
        Some(less) => format!("; {} more than that is tracked", bytes(less.unsigned_abs())),
    };
    format!("the driver reports {figures}{difference}")
}

fn members(page: &mut Page, report: &Report) {
    if report.members.is_empty() {
        return;
    }
    let mut members: Vec<_> = report.members.iter().collect();
    members
        .order_by(|it| Reverse((it.leaked_bytes.unwrap_or(0), it.total.map(|it| it.peak_bytes))));
    let mut rows = vec![["Process", "pid", "live", "peak", "leaked"].map(String::from).to_vec()];
    rows.extend(members.iter().take(MEMBERS).map(|member| {
        let cells = [
            member.label.clone(),
            member.pid.map(|pid| pid.to_string()),
            member.total.map(|total| bytes(total.current_bytes)),
            member.total.map(Peak::of_usage).map(words::peak),
            member.leaked_bytes.map(bytes),
        ];
        cells.map(Option::unwrap_or_default).to_vec()
    }));
    page.gap();
    page.table(1, &rows);
    page.left_out(members.len(), MEMBERS, "report");
}
