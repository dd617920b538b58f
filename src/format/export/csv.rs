//! The timeline and the event log as tables.

use crate::format::names;
use crate::format::words::printable;
use crate::order::sum;
use crate::report::Report;
use std::io::{self, Write};

pub(in crate::format) fn timeline(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let mut table = CsvTable::new(out);
    let figures = ["least_bytes", "greatest_bytes", "last_bytes", "error_bytes", "estimated"];
    table.row(["domain", "start_ns", "end_ns"].iter().chain(&figures))?;
    for series in &report.timeline.series {
        let domain = cell(&series.domain);
        let estimated = report.domain(&series.domain).is_some_and(|it| it.has_estimated_past());
        for it in &series.points {
            let figures = [it.least_bytes, it.greatest_bytes, it.last_bytes, series.error_bytes];
            let numbers = [it.start_ns, it.end_ns].into_iter().chain(figures);
            let cells = [domain.clone()].into_iter().chain(numbers.map(|it| it.to_string()));
            table.row(cells.chain([estimated.to_string()]))?;
        }
    }
    Ok(())
}

pub(in crate::format) fn events(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let Some(log) = &report.events else {
        return Err(io::Error::other(
            "the report has no event log, which MEMLEDGER_EVENT_LOG turns on",
        ));
    };
    let mut table = CsvTable::new(out);
    let header = ["number", "at_ns", "event", "domain", "key", "size_bytes", "thread_number"];
    table.row(header.iter().chain(&["scope", "function", "place"]))?;
    for (event, index) in log.events.iter().zip(0..) {
        let site = event.site.and_then(|index| report.sites.get(index as usize));
        let lead = site.and_then(|site| crate::report::lines::lead(report, site));
        let cells = [
            Some(sum([log.dropped, index]).to_string()),
            Some(event.at_ns.to_string()),
            Some(format!("{:?}", event.kind).to_lowercase()),
            Some(cell(&event.domain)),
            event.key.map(|key| key.to_string()),
            Some(event.size_bytes.to_string()),
            Some(event.thread_number.to_string()),
            site.and_then(|site| site.scope.as_deref()).map(cell),
            lead.map(|frame| cell(&names::function(report, frame))),
            lead.and_then(names::place).as_deref().map(cell),
        ];
        table.row(cells.map(Option::unwrap_or_default))?;
    }
    Ok(())
}

/// Prefixes an apostrophe where a spreadsheet would otherwise run the name as a formula.
fn cell(name: &str) -> String {
    let guard = if name.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    format!("{guard}{}", printable(name))
}

struct CsvTable<'a> {
    out: &'a mut dyn Write,
    quoting: csv_core::Writer,
}

impl<'a> CsvTable<'a> {
    fn new(out: &'a mut dyn Write) -> Self {
        Self { out, quoting: csv_core::Writer::new() }
    }

    fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<[u8]>>) -> io::Result<()> {
        let mut cells = cells.into_iter().peekable();
        while let Some(cell) = cells.next() {
            // Room for every byte to be doubled, the quotes, and what follows the cell.
            let mut text = vec![0; 2 * cell.as_ref().len() + 4];
            let (_, _, length) = self.quoting.field(cell.as_ref(), &mut text);
            let (_, more) = match cells.peek() {
                Some(_) => self.quoting.delimiter(&mut text[length..]),
                None => self.quoting.terminator(&mut text[length..]),
            };
            self.out.write_all(&text[..length + more])?;
        }
        Ok(())
    }
}
