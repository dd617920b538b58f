//! The lines that allocate most.

use super::listing::{self, Layout};
use super::page::{self, Page};
use crate::findings::Findings;
use crate::findings::churn::Churn;
use crate::format::rows;
use crate::format::words::{bytes, counted, joined, marked, number, percent};
use crate::order::{OrderBy, sum};
use crate::report::{Mode, Report, SHORT_LIFE_MS};
use std::cmp::Reverse;

const BY_ALLOCATIONS: usize = 8;
const BY_BYTES: usize = 5;
const INDENT: usize = 26;

/// `109,201 allocations of 208.3 MiB, of which 99% were temporary: freed or resized within 10 ms`
pub(in crate::format) fn overall(report: &Report, rows: &[Churn]) -> String {
    if rows.is_empty() {
        let has_stacks = matches!(report.process.mode, Mode::Full | Mode::Sampled);
        return if has_stacks {
            "no allocation has a site."
        } else {
            "it needs full or sampled mode."
        }
        .into();
    }
    let estimated = rows.iter().any(|it| it.row.estimated);
    let (blocks, size) =
        (sum(rows.iter().map(|it| it.blocks)), sum(rows.iter().map(|it| it.bytes)));
    let temporary = rows.iter().try_fold(0, |all, it| Some(sum([all, it.temporary_blocks?])));
    let temporary = temporary.map(|count| {
        let share = marked(percent(count, blocks), estimated);
        format!("; {share} were temporary: freed or resized within {SHORT_LIFE_MS} ms")
    });
    let [blocks, size] =
        [counted(blocks, "allocation"), bytes(size)].map(|it| marked(it, estimated));
    format!("{blocks} of {size} in all{}", temporary.unwrap_or_default())
}

pub(super) fn write(page: &mut Page, found: &Findings) {
    let all = found.churn();
    page.gap();
    page.heading(page::STRONG, "Churn:", &overall(found.report, &all));
    let mut ranked: Vec<_> = all.iter().collect();
    let detailed =
        list(page, found.report, "Most allocations:", &ranked, BY_ALLOCATIONS, |it| it.blocks, &[]);
    let detailed = ranked[..detailed].to_vec();
    ranked.order_by(|it| Reverse(it.bytes));
    list(page, found.report, "Most bytes:", &ranked, BY_BYTES, |it| it.bytes, &detailed);
}

/// Lists the rows that have a thousandth of the first one's `figure`, and returns how many. Those in `known`
/// get no details again.
fn list<'a>(
    page: &mut Page,
    report: &'a Report,
    title: &str,
    ranked: &[&Churn<'a>],
    limit: usize,
    figure: fn(&Churn) -> u64,
    known: &[&Churn<'a>],
) -> usize {
    let Some(first) = ranked.first() else { return 0 };
    let count =
        ranked.iter().take(limit).take_while(|it| figure(it) >= figure(first) / 1000).count();
    let (shown, rest) = ranked.split_at(count);
    let figures = |page: &mut Page, style, rows: &[&Churn]| {
        let estimated = rows.iter().any(|it| it.row.estimated);
        page.put_right(12, style, &marked(number(sum(rows.iter().map(|it| it.blocks))), estimated));
        page.put_right(
            INDENT - 2,
            style,
            &marked(bytes(sum(rows.iter().map(|it| it.bytes))), estimated),
        );
        page.pad_to(INDENT);
    };
    page.heading(page::STRONG, title, "");
    for &churn in shown {
        figures(page, page::STRONG, &[churn]);
        listing::write_line(page, report, &churn.row, INDENT, Layout::of(0));
        if !known.iter().any(|&it| std::ptr::eq(it, churn)) {
            details(page, report, churn);
        }
    }
    if !rest.is_empty() {
        figures(page, page::FAINT, rest);
        page.put(page::FAINT, &format!("in {}", counted(rest.len() as u64, "more line")));
        page.end_line();
    }
    count
}

fn details(page: &mut Page, report: &Report, churn: &Churn) {
    let mark = |text| marked(text, churn.row.estimated);
    let reallocs = churn.reallocs.filter(|&count| count > 0).map(|count| {
        let end =
            churn.end_bytes.map(|size| format!(" that end at {} on average", mark(bytes(size))));
        mark(counted(count, "realloc")) + &end.unwrap_or_default()
    });
    let facts = [
        rows::churn_type(churn),
        rows::temporary(churn).map(|share| share + " temporary"),
        reallocs,
    ];
    if let Some(facts) = joined(facts.into_iter().flatten(), ", ") {
        page.pad_to(INDENT + 2);
        page.wrap(INDENT + 2, &facts);
    }
    if let Some(advice) = rows::advice(report, churn) {
        for part in advice.split_inclusive("; ") {
            page.flow(INDENT + 2, " ", page::WARN, part.trim_end());
        }
        page.end_line();
    }
}
