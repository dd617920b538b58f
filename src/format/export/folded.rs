//! Folded stacks: `domain;outermost;…;innermost bytes`, at each domain's peak.

use super::retained;
use super::stacks::{self, Numbering};
use crate::format::names;
use crate::format::words::{marked, printable};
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
        stack.extend(stacks::placeholder(site, &stack).map(&mut number));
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

/// `root;blocks;…;blocks bytes`, or `variable;field;…;field bytes`. A row's bytes include those of the rows under it that are not listed.
pub(in crate::format) fn holders(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    /// No report is made with longer chains, and a line for each would take quadratic space.
    const MAX_DEPTH: usize = 64;
    if report.roots_moment.is_none() {
        return Err(io::Error::other("the report has no holders: run with MEMLEDGER_HOLDERS=on"));
    }
    let mut names = Numbering::new();
    let rows = retained::tree(report, &mut names);
    let mut own: Vec<_> = rows.iter().map(|row| row.bytes).collect();
    for row in &rows {
        row.parent.into_iter().for_each(|it| own[it] = own[it].saturating_sub(row.bytes));
    }
    for (row, bytes) in rows.iter().zip(own).filter(|it| it.1 > 0) {
        let chain =
            std::iter::successors(Some(row), |row| Some(&rows[row.parent?])).take(MAX_DEPTH);
        let mut chain: Vec<_> =
            chain.map(|row| printable(&names.values[row.text]).replace(';', ",")).collect();
        chain.reverse();
        writeln!(out, "{} {bytes}", chain.join(";"))?;
    }
    Ok(())
}
