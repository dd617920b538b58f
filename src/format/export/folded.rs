//! Folded stacks: `domain;outermost;…;innermost bytes`, at each domain's peak.

use super::stacks::{self, Numbering};
use crate::findings::holders::{keepers, parent_of, site_of};
use crate::format::words::{marked, printable};
use crate::format::{holders, names};
use crate::order::{grouped, sum};
use crate::report::Report;
use std::io::{self, Write};

pub(in crate::format) fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let mut table = Numbering::<String>::new();
    // The format cannot escape `;`, which occurs in type names such as `[u8; 4]`.
    let mut number = |name: &str| table.of(printable(name).replace(';', ",").as_str());
    let frames: Vec<_> =
        report.frames.iter().map(|it| number(&names::function(report, it))).collect();

    let mut lines = Vec::new();
    let counted = stacks::counted_heap(report);
    for site in report.sites.iter().chain(&counted).filter(|site| site.at_peak_bytes > 0) {
        let mut stack = stacks::mapped(site, &frames);
        if stack.is_empty() {
            stack.push(number(names::stand_in(site.role)));
        } else if site.cut {
            stack.push(number(stacks::CUT));
        }
        stack.push(number(&marked(site.domain.clone(), site.estimated)));
        stack.reverse();
        lines.push((stack, site.at_peak_bytes));
    }
    for (stack, bytes) in grouped(lines) {
        let stack: Vec<_> = stack.iter().map(|&name| table.values[name].as_str()).collect();
        writeln!(out, "{} {}", stack.join(";"), sum(bytes))?;
    }
    Ok(())
}

/// `root;blocks;…;blocks bytes`. A row's bytes include those of the rows under it that are not listed.
pub(in crate::format) fn holders(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    /// No report is made with longer chains, and a line for each would take quadratic space.
    const MAX_DEPTH: usize = 64;
    if report.roots_moment.is_none() {
        return Err(io::Error::other("the report has no holders: run with MEMLEDGER_HOLDERS=on"));
    }
    let clean = |name: &str| printable(name).replace(';', ",");
    for keeper in keepers(report) {
        // Row 0 is the root.
        let mut rows = vec![(None, clean(&holders::title(report, &keeper)), keeper.retained_bytes)];
        for (index, held) in keeper.holds.iter().enumerate() {
            let parent = parent_of(index, held).map_or(0, |parent| parent + 1);
            rows[parent].2 = rows[parent].2.saturating_sub(held.retained_bytes);
            let name = site_of(report, held).map(|site| holders::describe(report, site));
            let name = clean(name.as_deref().unwrap_or("blocks"));
            rows.push((Some(parent), name, held.retained_bytes));
        }
        for row in rows.iter().filter(|row| row.2 > 0) {
            let chain = std::iter::successors(Some(row), |row| Some(&rows[row.0?])).take(MAX_DEPTH);
            let mut names: Vec<_> = chain.map(|row| row.1.as_str()).collect();
            names.reverse();
            writeln!(out, "{} {}", names.join(";"), row.2)?;
        }
    }
    Ok(())
}
