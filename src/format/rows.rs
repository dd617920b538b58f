//! What a row of findings says, the same in the summary and on the page.

use super::words::{bytes, counted, duration, joined, marked, number, percent};
use super::{holders, names};
use crate::findings::Findings;
use crate::findings::churn::{Advice, Churn};
use crate::findings::growth::Cause;
use crate::findings::rows::{Relation, Row};
use crate::report::{HEAP, LeakClass, Report, lines, paths};

pub(super) fn relation(relation: Relation) -> &'static str {
    match relation {
        Relation::Through => "through",
        Relation::In => "in",
        Relation::CalledBy => "called by",
        Relation::OrBy => "or by",
    }
}

/// A class's title, and what it means.
pub(super) fn class(class: LeakClass) -> (&'static str, &'static str) {
    match class {
        LeakClass::Lost => ("Lost:", "that nothing points to"),
        LeakClass::Indirect => ("Indirectly lost:", "that only lost blocks point to"),
        LeakClass::Unfreed => ("Unfreed:", "given to a hook by key and never freed"),
        _ => ("Possibly lost:", "that may or may not be leaked"),
    }
}

/// `in rank0.json and rank3.json`
pub(super) fn members(report: &Report, members: &[u32]) -> Option<String> {
    let names =
        members.iter().filter_map(|&index| report.members.get(index as usize)?.label.as_deref());
    match &names.collect::<Vec<_>>()[..] {
        [] => None,
        all @ [_, _, ..] if all.len() == report.members.len() => {
            Some(format!("in all {} processes", number(all.len() as u64)))
        }
        names => Some(format!("in {}", first_few(names))),
    }
}

/// `in the tests parses and prints`
fn tests(report: &Report, tests: &[u32]) -> Option<String> {
    let names = tests.iter().filter_map(|&index| Some(&*report.tests.get(index as usize)?.name));
    match &names.collect::<Vec<_>>()[..] {
        [] => None,
        [name] => Some(format!("in the test {name}")),
        names => Some(format!("in the tests {}", first_few(names))),
    }
}

/// `a, b and 5 others`
fn first_few(names: &[&str]) -> String {
    match names {
        [first, second, _, _, ..] => {
            format!("{first}, {second} and {}", counted(names.len() as u64 - 2, "other"))
        }
        _ => names.join(" and "),
    }
}

/// What tells the row from others of its line.
pub(super) fn tags(report: &Report, row: &Row) -> Vec<String> {
    let tags = [
        row.sum.label.map(|label| format!("\"{label}\"")),
        row.sum.scope().map(|scope| format!("scope {scope}")),
        tests(report, &row.tests()).or_else(|| members(report, &row.members())),
        row.site.folded.then(|| "recursion folded".into()),
        row.sum.until_ns.map(|until| format!("until {}", duration(until))),
    ];
    tags.into_iter().flatten().collect()
}

/// What the leak check knows of the row's blocks.
pub(super) fn warnings(report: &Report, row: &Row) -> Option<String> {
    let lead = lines::lead(report, row.site);
    let cycle = match lead.and_then(|lead| lead.line) {
        None if row.site.domain != HEAP => "perhaps in a cycle",
        None => "perhaps in a cycle (Rc or Arc?)",
        Some(_)
            if row.site.domain == HEAP
                || lead.and_then(|it| it.file.as_ref()).is_some_and(|it| it.ends_with(".rs")) =>
        {
            "in a cycle of Rc or Arc"
        }
        Some(_) => "in a cycle of shared pointers",
    };
    let facts = [
        (row.sum.retained_bytes > 0)
            .then(|| format!("keeps {} alive", bytes(row.sum.retained_bytes))),
        row.sum.cycle.then(|| cycle.into()),
        row.sum.reason.map(str::to_owned),
    ];
    joined(facts.into_iter().flatten(), ", ")
}

/// The words before the site whose block holds the row's.
pub(super) fn holder_words(row: &Row) -> &'static str {
    if row.sum.held_by.is_some_and(|it| it.domain == HEAP) {
        "held by a heap block from"
    } else {
        "held by"
    }
}

/// Why the blocks of a growing row are still there.
pub(super) fn cause<'a>(found: &Findings<'a>, row: &Row<'a>) -> Option<String> {
    let grown_bytes = row.sum.grown_bytes?;
    Some(cause_words(found.report, &found.cause_of(row)?, grown_bytes))
}

/// It says how much is held, if that is under half of `whole_bytes`.
pub(super) fn cause_words(report: &Report, cause: &Cause, whole_bytes: u64) -> String {
    let (held, words) = match cause {
        Cause::Leaked => return "most of it has leaked, and is listed among the leaks".into(),
        Cause::Held(holding) => (holding.bytes, holders::held_by(report, holding)),
        Cause::InField(field, held) => (*held, format!("held by {}", field.path)),
    };
    if held < whole_bytes / 2 { format!("{} of it was {words}", bytes(held)) } else { words }
}

pub(super) fn churn_type(churn: &Churn) -> Option<String> {
    churn
        .type_name
        .map(|name| names::shorten(&paths::without_modules(name, |_| true), 48).into_owned())
}

/// `98%`
pub(super) fn temporary(churn: &Churn) -> Option<String> {
    Some(marked(percent(churn.temporary_blocks?, churn.blocks), churn.row.estimated))
}

/// What would help, if the figures show it.
pub(super) fn advice(report: &Report, churn: &Churn) -> Option<String> {
    let words = |advice| match advice {
        Advice::Reserve { items: Some(items), .. } => {
            format!("reserve about {} at the start", counted(items, "item"))
        }
        Advice::Reserve { bytes: size, .. } => {
            format!("reserve about {} at the start", bytes(size))
        }
        Advice::Shrinks => {
            "it shrinks buffers: make them the right size, or keep the spare room".into()
        }
        Advice::GrowsTable => "a hash table grows here: give it a capacity".into(),
        Advice::Copies => "a clone or copy: borrow, move or share the value".into(),
        Advice::Formats => "a new string each time: `write!` into one that you reuse".into(),
        Advice::Reuse => "few are live at once: reuse one buffer".into(),
    };
    joined(churn.advice(report).into_iter().map(words), "; ")
}
