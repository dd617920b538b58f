//! Resetting statistics, to exclude a warm-up. Live blocks are unaffected.

use super::domains::{self, KINDS, TOTAL};
use super::ids::SiteId;
use super::stats::time_series::TimeSeries;
use super::{aggregate, growth, hook_blocks, locks, logs, scopes, sites, threads};
use crate::config;
use crate::report::Kind;
use crate::sync::Count;

/// When everything was last reset.
pub static AT_NS: Count = Count::new(0);

/// Resets every peak to the current value.
pub fn peaks() {
    let _alone = locks::WORLD.lock();
    reset_peaks();
}

fn reset_peaks() {
    for domain in domains::all() {
        let mut hooked = hook_blocks::of(domain).map(|hooked| hooked.lock());
        domain.meter.reset_peak(aggregate::unpublished(domain.id));
        domain.start_epoch(aggregate::of_domain(domain).current_bytes as i64, config::now_ns());
        hooked.as_deref_mut().map(hook_blocks::HookBlocks::reset_peaks);
    }
    for kind in KINDS {
        domains::kind_meter(kind).reset_peak(aggregate::unpublished_of_kind(kind));
    }
    TOTAL.reset_peak(aggregate::unpublished_of_kind(Kind::Host));
    for (row, scope, _) in scopes::rows() {
        let unpublished = aggregate::unpublished_scope(row, scope);
        // Another thread's unpublished maximum cannot be cleared, so mark the peak as inexact.
        if unpublished.earlier_high > unpublished.delta.max(0) {
            scope.user.set(-1);
        }
        scope.meter.reset_peak(unpublished);
    }
    threads::all().for_each(|thread| thread.heaps().iter().for_each(|heap| heap.tighten()));
}

/// Resets the peaks, zeroes the totals, and restarts the timeline and growth detection.
pub fn all() {
    // Concurrent resets would subtract the totals twice.
    let _alone = locks::WORLD.lock();
    reset_peaks();
    let now_ns = config::now_ns();
    AT_NS.set(now_ns as i64);
    for domain in domains::all() {
        if let Some(hooked) = hook_blocks::of(domain) {
            hooked.lock().reset_totals();
        }
        let level = aggregate::of_domain(domain).current_bytes;
        let mut series = TimeSeries::new(now_ns, level);
        if level > 0 {
            series.record(now_ns, level, level);
        }
        *domain.series.lock() = series;
        domain.unseen_high.set(0);
    }
    domains::heaps().for_each(|heap| aggregate::reset_heap(heap.id));
    threads::reset_names();
    for (id, figures) in (0..).map(SiteId::from_index).zip(threads::site_totals()) {
        sites::with_stats(id, |stats| stats.add_totals(figures, -1));
    }
    for (row, scope, _) in scopes::rows() {
        scope.sums.add(&aggregate::scope_sums(row, scope), -1);
        scope.durations.clear();
    }
    logs::reset();
    growth::reset();
}
