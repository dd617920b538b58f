//! Per-thread heap counters for recently used scopes, direct-mapped by scope id.

use super::local_heap;
use crate::config;
use crate::internal::zeroable;
use crate::ledger::ids::ScopeId;
use crate::ledger::scopes::{self, Scope, ScopeSums};
use crate::ledger::stats::peak_meter::{Change, ErrorBound};
use crate::ledger::stats::site_stats::Weight;
use crate::sync::Count;

zeroable! {
    pub struct LocalScopeStats {
        row: Count,
        delta: Count,
        high: Count,
        pub sums: ScopeSums,
    }
}

zeroable! {
    /// Only its thread writes it.
    pub struct LocalScopes {
        in_use: Count,
        drift_bytes: Count,
        cached: [LocalScopeStats; 128],
    }
}

/// Zero for a scope that only one thread has used: no other has unpublished counts in it.
pub fn error_bound_of(scope: &Scope) -> ErrorBound {
    if scope.user.get() == -1 { local_heap::error_bound(true, true) } else { ErrorBound::default() }
}

impl LocalScopeStats {
    /// The unpublished bytes, and their maximum since the last publish.
    pub fn unpublished(&self) -> (i64, i64) {
        (self.delta.get(), self.high.get())
    }

    #[cold]
    #[inline(never)]
    fn publish(&self) {
        if let Some(scope) = scopes::get(ScopeId(self.row.get() as u32)) {
            let (delta, earlier_high) = (self.delta.take(), self.high.take());
            scope.meter.apply(Change { delta, earlier_high, error_bound: error_bound_of(scope) });
        }
    }
}

impl LocalScopes {
    #[inline(always)]
    fn place_of(&self, row: ScopeId) -> &LocalScopeStats {
        &self.cached[row.0 as usize % self.cached.len()]
    }

    #[inline(always)]
    fn share(&self, row: ScopeId) -> &LocalScopeStats {
        let share = self.place_of(row);
        if share.row.get() != i64::from(row.0) {
            self.reassign(share, row);
        }
        share
    }

    #[inline(never)]
    fn reassign(&self, share: &LocalScopeStats, row: ScopeId) {
        if let Some(old) = scopes::get(ScopeId(share.row.get() as u32)) {
            share.publish();
            for (sum, own) in old.sums.fields().into_iter().zip(share.sums.fields()) {
                sum.add_shared(own.take());
            }
        }
        share.row.set(row.0.into());
        self.in_use.set(1);
        self.drift_bytes.set(config::get().drift_bytes);
        let key = std::ptr::from_ref(self).addr() as i64;
        if let Some(scope) = scopes::get(row)
            && ![key, -1].contains(&scope.user.get())
            && scope.user.swap(key) != 0
        {
            scope.user.set(-1);
        }
    }

    /// Counts a block of `size` in `scope` and its ancestors, and adds `live_bytes` to their usage.
    #[inline(never)]
    pub fn allocated(&self, scope: ScopeId, size: i64, live_bytes: i64) {
        for share in scopes::rows_of(scope).map(|row| self.share(row)) {
            share.sums.bytes.add(size);
            share.sums.blocks.add(1);
            let delta = share.delta.add(live_bytes);
            if delta > self.drift_bytes.get() {
                share.publish();
            } else if delta > share.high.get() {
                share.high.set(delta);
            }
        }
    }

    #[inline(never)]
    pub fn freed(&self, scope: ScopeId, weight: Weight) {
        for share in scopes::rows_of(scope).map(|row| self.share(row)) {
            share.sums.freed_bytes.add(weight.bytes);
            share.sums.freed_blocks.add(weight.blocks);
            if share.delta.add(weight.bytes.wrapping_neg()) < -self.drift_bytes.get() {
                share.publish();
            }
        }
    }

    #[inline]
    pub fn called(&self, scope: ScopeId, duration_ns: u64) {
        if let Some(row) = scopes::rows_of(scope).next() {
            let share = self.share(row);
            share.sums.calls.add(1);
            share.sums.duration_ns.add(duration_ns as i64);
            if let Some(scope) = scopes::get(row) {
                scope.durations.include(duration_ns);
            }
        }
    }

    pub fn publish(&self) {
        if self.in_use.get() != 0 {
            self.cached
                .iter()
                .filter(|share| share.unpublished() != (0, 0))
                .for_each(LocalScopeStats::publish);
        }
    }

    /// This thread's counters for `row`, if cached. Any thread may read them.
    pub fn stats_of(&self, row: ScopeId) -> Option<&LocalScopeStats> {
        Some(self.place_of(row)).filter(|share| share.row.get() == i64::from(row.0))
    }
}
