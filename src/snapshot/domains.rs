//! The rows for domains and kinds.

use super::mentions::Mentions;
use super::site_list::SiteList;
use crate::config;
use crate::ledger::aggregate;
use crate::ledger::domains::{self, DomainState, KINDS, Rollup};
use crate::ledger::hook_blocks::{self, HookBlocks};
use crate::ledger::ids::DomainId;
use crate::ledger::threads::local_heap::SIZE_RANGES;
use crate::report::{DomainFigures, HEAP, KindUsage, Mode, Usage};
use crate::sync::clamp_to_u64;

pub fn all() -> Vec<DomainFigures> {
    domains::all().map(describe).collect()
}

fn describe(domain: &DomainState) -> DomainFigures {
    let thresholds = domain.budget.thresholds();
    let hooked = hook_blocks::of(domain).map(|hooked| hooked.lock());
    let usage = aggregate::of_domain(domain);
    let mut row = DomainFigures {
        name: domain.name.to_string(),
        kind: domain.kind,
        parent: domain.parent().map(|parent| parent.name.to_string()),
        device_index: std::iter::successors(Some(domain), |inner| inner.parent())
            .find_map(|owner| owner.device_index.get().try_into().ok()),
        counts_in_total: domain.rollup == Rollup::Whole,
        current_bytes: usage.current_bytes,
        peak_bytes: usage.peak_bytes,
        peak_error_bytes: usage.peak_error_bytes,
        peak_at_ns: (usage.peak_bytes > 0).then(|| clamp_to_u64(domain.epoch_at_ns.get())),
        budget_bytes: thresholds.map(|thresholds| thresholds.budget),
        pressure: thresholds.map(|thresholds| thresholds.level(usage.current_bytes)),
        failures: hooked.as_ref().map_or(0, |hooked| hooked.totals.failures),
        ..DomainFigures::default()
    };
    match hooked {
        _ if domain.id.is_heap() => add_heap(&mut row, domain.id),
        Some(hooked) => add_hook_blocks(&mut row, &hooked),
        None => {}
    }
    row
}

fn add_heap(row: &mut DomainFigures, heap: DomainId) {
    let sums = aggregate::heap_sums(heap);
    (row.total_bytes, row.total_blocks) = (clamp_to_u64(sums.bytes), clamp_to_u64(sums.blocks));
    (row.frees, row.reallocs, row.current_blocks) =
        (clamp_to_u64(sums.frees), clamp_to_u64(sums.reallocs), clamp_to_u64(sums.live_blocks));
    // The true peak is at least what is live now, and at most all that was ever allocated.
    let at_reset = aggregate::SharedCounts::of(heap).bytes_at_reset();
    let above = row.total_bytes.saturating_add(at_reset).saturating_sub(row.peak_bytes);
    row.peak_error_bytes =
        row.peak_error_bytes.min(above.max(row.peak_bytes.saturating_sub(row.current_bytes)));
    if config::get().mode() == Mode::Full {
        let range = &SIZE_RANGES[heap.0 as usize];
        row.sizes = aggregate::heap_sizes(heap).to_report(range, row.total_bytes);
    }
}

fn add_hook_blocks(row: &mut DomainFigures, hooked: &HookBlocks) {
    let totals = &hooked.totals;
    (row.total_bytes, row.total_blocks, row.current_blocks) =
        (totals.bytes, totals.blocks, hooked.blocks.len() as u64);
    (row.frees, row.reallocs, row.misuse, row.driver) =
        (totals.frees, totals.reallocs, totals.misuse.clone(), hooked.driver.clone());
    (row.estimated_bytes, row.permanent_bytes, row.pending_bytes) =
        (hooked.estimated_bytes, hooked.permanent_bytes, hooked.pending_bytes);
    row.ever_estimated = hooked.ever_estimated;
    if let Some(in_use) = hooked.only_gauge() {
        let peak = hooked.driver.as_ref().and_then(|driver| driver.peak_in_use_bytes);
        (row.current_bytes, row.peak_bytes) = (in_use, peak.unwrap_or(in_use));
        (row.from_gauges, row.counts_in_total, row.peak_at_ns) =
            (true, false, Some(hooked.gauge_peak_at_ns));
    }
    row.sizes = totals.sizes.to_report(&totals.size_range, totals.bytes);
    if row.parent.is_some() {
        (row.reserved_bytes, row.peak_reserved_bytes) =
            (Some(hooked.reserved.current), Some(hooked.reserved.peak));
        if !hooked.is_captured_pool {
            (row.requested_bytes, row.peak_requested_bytes) =
                (Some(hooked.requested.current), Some(hooked.requested.peak));
        }
    }
}

/// A note for a pool that has handed out more than it reserved. Pools in the heap are exempt: the
/// shim counts their bytes whether or not they were reserved.
pub fn beyond_segments(pool: &DomainFigures) -> Option<String> {
    let excess = pool.current_bytes.saturating_sub(pool.reserved_bytes?);
    let is_captured = |domain: &DomainState| {
        domain.name == pool.name
            && hook_blocks::of(domain).is_some_and(|it| it.lock().is_captured_pool)
    };
    (excess > 0 && !domains::hooked().any(is_captured) && pool.name.split('/').next() != Some(HEAP))
        .then(|| {
            format!(
                "{:?} has {excess} more bytes in use than reserved, and those are in no total: \
             call `reserve` for each of its segments",
                pool.name
            )
        })
}

/// Adds the fields that require a pass over blocks or sites.
pub fn add_details(rows: &mut [DomainFigures], sites: &SiteList, mentions: &mut Mentions) {
    let peak_blocks = sites.peak_blocks();
    for domain in domains::all() {
        let Some(index) = rows.iter().position(|row| row.name == domain.name) else { continue };
        rows[index].at_peak_blocks = peak_blocks.get(&domain.id).copied();
        if let Some(hooked) = hook_blocks::of(domain).map(|hooked| hooked.lock()) {
            let failure = hooked.totals.first_failure.clone();
            mentions.domains.push((index, hooked.fragmentation(), failure));
        }
    }
}

/// A sum's peak is no lower than that of any of its parts, though each has an error of its own.
pub fn covering<'a>(sum: Usage, parts: impl Iterator<Item = &'a DomainFigures>) -> Usage {
    let highest = parts.filter(|it| it.counts_in_total).map(|it| it.peak_bytes).max();
    let rise = highest.unwrap_or(0).saturating_sub(sum.peak_bytes);
    Usage {
        peak_bytes: sum.peak_bytes + rise,
        peak_error_bytes: sum.peak_error_bytes + rise,
        ..sum
    }
}

pub fn kinds(domains: &[DomainFigures]) -> Vec<KindUsage> {
    let describe = |kind| {
        let parts = domains.iter().filter(|domain| domain.kind == kind);
        let Usage { current_bytes, peak_bytes, peak_error_bytes } =
            covering(aggregate::of_kind(kind), parts);
        KindUsage { kind, current_bytes, peak_bytes, peak_error_bytes }
    };
    let is_used = |kind: &_| domains.iter().any(|domain| domain.kind == *kind);
    KINDS.into_iter().filter(is_used).map(describe).collect()
}
