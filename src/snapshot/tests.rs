//! The rows for tests: all of them if they were counted, and else those that leak.

use crate::hash::Map;
use crate::ledger::tests;
use crate::report::{Report, TestFigures};
use crate::sync::{Count, clamp_to_u64};

/// The report's leaks have the ledger's numbers for their tests. They get the indices of the new rows.
pub fn add(report: &mut Report) {
    let mut leaked = Map::<u32, u64>::default();
    for (test, leak) in report.leaks.groups.iter().filter_map(|it| Some((it.test?, it))) {
        *leaked.entry(test).or_default() += if leak.class.is_leak() { leak.bytes } else { 0 };
    }
    let are_listed = tests::are_counted() || !leaked.is_empty() && tests::have_harness();
    let program = report.process.program.as_deref().unwrap_or_default();
    let (target, mut index_of) = (tests::target_of(program).unwrap_or(program), Map::default());
    let counted = |count: &Count| tests::are_counted().then(|| clamp_to_u64(count.get()));
    for (id, test) in tests::all()
        .filter(|(id, _)| are_listed && (tests::are_counted() || leaked.contains_key(&id.0)))
    {
        index_of.insert(id.0, report.tests.len() as u32);
        report.tests.push(TestFigures {
            name: test.name.get().cloned().unwrap_or_default(),
            target: target.into(),
            total_blocks: counted(&test.blocks),
            total_bytes: counted(&test.bytes),
            peak_bytes: counted(&test.peak_bytes),
            leaked_bytes: report
                .leaks
                .leaked_bytes()
                .map(|_| leaked.get(&id.0).copied().unwrap_or(0)),
        });
    }
    for leak in &mut report.leaks.groups {
        leak.test = leak.test.and_then(|id| index_of.get(&id).copied());
    }
}
