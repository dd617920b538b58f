//! The rows for scopes.

use crate::config;
use crate::hash::Map;
use crate::ledger::hook_blocks::{self, ScopeUsage};
use crate::ledger::ids::ScopeId;
use crate::ledger::scopes::{self, Scope, ScopeSums};
use crate::ledger::stats::site_stats::Weight;
use crate::ledger::{aggregate, domains};
use crate::report::{HEAP, Mode, ScopeFigures};
use crate::sync::clamp_to_u64;

pub fn all() -> Vec<ScopeFigures> {
    let mut by_row: Map<ScopeId, Vec<(&str, ScopeUsage)>> = Map::default();
    for domain in domains::all() {
        if let Some(hooked) = hook_blocks::of(domain).map(|hooked| hooked.lock()) {
            hooked.scopes.iter().for_each(|(&row, &figures)| {
                by_row.entry(row).or_default().push((&domain.name, figures))
            });
        }
    }
    let mut rows = Vec::new();
    for (row, scope, path) in scopes::rows() {
        let sums = aggregate::scope_sums(row, scope);
        let calls = timing(scope, path, &sums);
        if config::get().tracks_heap() {
            rows.push(of_heap(row, scope, &sums, calls.clone()));
        }
        rows.extend(by_row.remove(&row).into_iter().flatten().map(|(domain, figures)| {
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
    let (calls, total_duration_ns) =
        (clamp_to_u64(sums.calls.get()), clamp_to_u64(sums.duration_ns.get()));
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

fn of_heap(row: ScopeId, scope: &Scope, sums: &ScopeSums, timing: ScopeFigures) -> ScopeFigures {
    let mode = config::get().mode();
    let (known, estimated) = (mode != Mode::Counters, mode == Mode::Sampled);
    let usage = scope.meter.read(aggregate::unpublished_scope(row, scope));
    ScopeFigures {
        domain: HEAP.into(),
        total_bytes: clamp_to_u64(sums.bytes.get()),
        total_blocks: clamp_to_u64(sums.blocks.get()),
        freed_bytes: known.then(|| clamp_to_u64(sums.freed_bytes.get())),
        freed_blocks: known.then(|| Weight::count_of(sums.freed_blocks.get(), estimated)),
        current_bytes: known.then_some(usage.current_bytes),
        peak_bytes: known.then_some(usage.peak_bytes),
        peak_error_bytes: (mode == Mode::Full).then_some(usage.peak_error_bytes),
        estimated,
        ..timing
    }
}
