//! The heap of a program that the launcher has started.
//!
//! All of its blocks come from `malloc`, Rust's too, and the launcher's own `heap` is of no interest. In a
//! Rust program they are called `heap`, as they would be with the line.

use crate::debuginfo::{self, survey};
use crate::modules;
use crate::report::{HEAP, MALLOC, Part, Report};

pub fn keep_one_heap(report: &mut Report) {
    report.domains.retain(|it| it.name != HEAP);
    report.scopes.retain(|it| it.domain != HEAP);
    report.timeline.series.retain(|it| it.domain != HEAP);
    report.timeline.readings.iter_mut().for_each(|it| it.sites.retain(|it| it.domain != HEAP));
    if !(debuginfo::can_read_names()
        && modules::users(&modules::loaded()).is_some_and(|it| survey::is_rust(it)))
    {
        return;
    }
    let timeline = &mut report.timeline;
    let events =
        report.events.iter_mut().flat_map(|log| &mut log.events).chain(&mut timeline.failures);
    let names = (report.domains.iter_mut().map(|it| &mut it.name))
        .chain(report.sites.iter_mut().map(|it| &mut it.domain))
        .chain(report.scopes.iter_mut().map(|it| &mut it.domain))
        .chain(report.blocks.iter_mut().map(|it| &mut it.domain))
        .chain(report.domain_growth.iter_mut().map(|it| &mut it.domain))
        .chain(timeline.series.iter_mut().map(|it| &mut it.domain))
        .chain(timeline.readings.iter_mut().flat_map(|it| &mut it.sites).map(|it| &mut it.domain))
        .chain(events.map(|it| &mut it.domain));
    names.filter(|name| *name == MALLOC).for_each(|name| *name = HEAP.into());
    report.fields.iter_mut().for_each(|field| field.domains.retain(|it| it.domain != MALLOC));
    let parts = &mut report.process.resident;
    let moved = parts
        .iter_mut()
        .find(|it| it.part == Part::Malloc)
        .map_or(0, |it| std::mem::take(&mut it.bytes));
    parts.iter_mut().filter(|it| it.part == Part::Heap).for_each(|it| it.bytes += moved);
}
