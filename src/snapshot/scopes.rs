//! The rows for scopes.

use crate::hash::Map;
use crate::ledger::book::{self, ScopeBook};
use crate::ledger::scopes::{self, Scope, ScopeSums};
use crate::ledger::tally::Weight;
use crate::ledger::{accounts, config, totals};
use crate::report::{HEAP, Mode, ScopeFigures};
use crate::sync::figure;

pub fn all() -> Vec<ScopeFigures> {
    let mut hooked: Map<u32, Vec<(&str, ScopeBook)>> = Map::default();
    for account in accounts::hooked() {
        if let Some(book) = book::of(account).map(|book| book.lock()) {
            book.scopes.iter().for_each(|(&row, &figures)| {
                hooked.entry(row).or_default().push((&account.name, figures))
            });
        }
    }
    let mut rows = Vec::new();
    for (row, scope, path) in scopes::rows() {
        let sums = totals::scope_sums(row, scope);
        let calls = timing(scope, path, &sums);
        if config::get().tracks_heap() {
            rows.push(of_heap(row, scope, &sums, calls.clone()));
        }
        rows.extend(hooked.remove(&row).into_iter().flatten().map(|(domain, figures)| {
            ScopeFigures {
                domain: domain.into(),
                total_bytes: figures.bytes,
                total_blocks: figures.blocks,
                freed_bytes: Some(figures.freed_bytes),
                freed_blocks: Some(figures.freed_blocks),
                current_bytes: Some(figures.live.current),
                peak_bytes: Some(figures.live.peak),
                peak_error_bytes: Some(0),
                ..calls.clone()
            }
        }));
    }
    rows.sort_by(|a, b| a.path.split('/').cmp(b.path.split('/')));
    rows
}

fn timing(scope: &Scope, path: &str, sums: &ScopeSums) -> ScopeFigures {
    let (calls, total_duration_ns) = (figure(sums.calls.get()), figure(sums.duration_ns.get()));
    let (least_duration_ns, longest_duration_ns) = scope.durations.get().unzip();
    ScopeFigures {
        path: path.into(),
        calls,
        total_duration_ns,
        least_duration_ns,
        mean_duration_ns: total_duration_ns.checked_div(calls),
        longest_duration_ns,
        ..ScopeFigures::default()
    }
}

fn of_heap(row: u32, scope: &Scope, sums: &ScopeSums, timing: ScopeFigures) -> ScopeFigures {
    let mode = config::get().mode();
    let (known, estimated) = (mode != Mode::Counters, mode == Mode::Sampled);
    let usage = scope.meter.read(totals::unpublished_scope(row, scope));
    ScopeFigures {
        domain: HEAP.into(),
        total_bytes: figure(sums.bytes.get()),
        total_blocks: figure(sums.blocks.get()),
        freed_bytes: known.then(|| figure(sums.freed_bytes.get())),
        freed_blocks: known.then(|| Weight::count_of(sums.freed_blocks.get(), estimated)),
        current_bytes: known.then_some(usage.current_bytes),
        peak_bytes: known.then_some(usage.peak_bytes),
        peak_error_bytes: (mode == Mode::Full).then_some(usage.peak_error_bytes),
        estimated,
        ..timing
    }
}
