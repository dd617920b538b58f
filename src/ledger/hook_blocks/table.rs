//! One domain's hook blocks, and what each hook call does to them.

use super::block::{BlockId, Flags, HookBlock};
use super::figures::{Gauge, ScopeUsage, SegmentPlace, Totals};
use crate::hash::Map;
use crate::internal::allowance;
use crate::ledger::domains::DomainState;
use crate::ledger::ids::{ScopeId, SiteId, ThreadTag};
use crate::ledger::stats::peak_meter::{Change, ErrorBound};
use crate::ledger::stats::site_stats::Weight;
use crate::ledger::stats::time_series::TimeSeries;
use crate::ledger::threads::local_heap;
use crate::ledger::{logs, scopes, sites};
use crate::report::{DriverFigures, EventKind, Key};
use crate::sync::Count;
use crate::{config, sys};

/// 1 once there has been a block that counts as unfreed if it is still live at exit.
pub static HAS_KEYED: Count = Count::new(0);

/// The thread that makes a hook call.
#[derive(Clone, Copy)]
pub struct CallingThread {
    pub thread_tag: ThreadTag,
    pub error_bound: ErrorBound,
}

impl CallingThread {
    /// For a change that the tracker makes by itself.
    pub fn of_no_thread() -> Self {
        Self {
            thread_tag: ThreadTag::default(),
            error_bound: local_heap::error_bound(false, false),
        }
    }
}

#[derive(Default)]
pub struct HookBlocks {
    pub blocks: Map<BlockId, HookBlock>,
    empties: Map<Key, u64>,
    /// Keys that were live when the whole domain was released. One late free of each is expected.
    released: Map<BlockId, u64>,
    /// A pool's segments by key. Each is also a block in the parent's `HookBlocks`.
    pub segments: Map<Key, SegmentPlace>,
    pub reserved: Gauge,
    pub requested: Gauge,
    pub estimated_bytes: u64,
    pub ever_estimated: bool,
    pub permanent_bytes: u64,
    pub pending_bytes: u64,
    pub scopes: Map<ScopeId, ScopeUsage>,
    pub driver: Option<DriverFigures>,
    /// The driver's bytes in use over time, and when they were highest.
    pub gauge_series: Option<Box<TimeSeries>>,
    pub gauge_peak_at_ns: u64,
    /// For each site that gives labels, the size and label of its largest such block.
    pub(super) labels: Map<SiteId, (u64, Box<str>)>,
    pub totals: Totals,
    pub last_token: u64,
    /// Whether it is a pool that capture feeds. Its blocks may overlap.
    pub is_captured_pool: bool,
}

impl HookBlocks {
    /// The driver's bytes in use, if the domain has that gauge and has never had a block.
    pub fn only_gauge(&self) -> Option<u64> {
        let has_had_blocks = self.totals.blocks > 0 || !self.blocks.is_empty();
        if has_had_blocks { None } else { self.driver.as_ref()?.in_use_bytes }
    }

    /// Records the driver's bytes in use and reserved, and its capacity. `None` keeps the last reading.
    pub fn note_gauges(
        &mut self,
        domain: &DomainState,
        [in_use, reserved, capacity]: [Option<u64>; 3],
    ) -> &DriverFigures {
        let driver = self.driver.get_or_insert_default();
        driver.at_ns = config::now_ns();
        if let Some(in_use) = in_use {
            let tracked = domain.meter.published();
            driver.in_use_bytes = Some(in_use);
            if driver.in_use_bytes > driver.peak_in_use_bytes {
                (driver.peak_in_use_bytes, self.gauge_peak_at_ns) = (Some(in_use), driver.at_ns);
            }
            driver.unattributed_bytes =
                Some(i64::try_from(in_use).unwrap_or(i64::MAX).saturating_sub(tracked));
        }
        driver.reserved_bytes = reserved.or(driver.reserved_bytes);
        driver.capacity_bytes = capacity.or(driver.capacity_bytes);
        driver
    }

    /// Changes something of a live block other than its size.
    #[cfg(can_capture)]
    pub fn update(&mut self, id: BlockId, change: impl FnOnce(&mut HookBlock)) {
        let Some(block) = self.blocks.get_mut(&id) else { return };
        change(block);
        if let (site, size, Some(label)) = (block.site, block.size, block.label.clone()) {
            self.note_label(site, size, &label);
        }
    }

    fn note_label(&mut self, site: SiteId, size: u64, label: &str) {
        if self.labels.get(&site).is_none_or(|(largest, _)| size > *largest) {
            self.labels.insert(site, (size, label.into()));
        }
    }

    /// Adds a block to, or subtracts it from, every statistic except the domain's meter.
    fn count_block(&mut self, domain: &DomainState, block: &HookBlock, adding: bool) {
        let signed = |bytes: u64| if adding { bytes as i64 } else { -(bytes as i64) };
        self.count_flags(block, signed(block.size));
        self.requested.add(signed(block.requested));
        let (epoch, weight) = (domain.epoch.get(), Weight::whole(block.size));
        if adding {
            self.totals.bytes = self.totals.bytes.saturating_add(block.size);
            self.totals.blocks += 1;
            self.totals.sizes.count(block.size);
            if let Some(label) = &block.label {
                self.note_label(block.site, block.size, label);
            }
            self.totals.size_range.include(block.size);
            sites::with_stats(block.site, |stats| stats.allocated(epoch, weight));
        } else {
            let age_ms = sys::coarse_ms().wrapping_sub(block.born_ms);
            sites::with_stats(block.site, |stats| stats.freed(epoch, weight, age_ms));
        }
        self.count_in_scopes(block.scope, block.size, adding);
    }

    /// Adds a block to a scope and those around it, or takes it out.
    pub fn count_in_scopes(&mut self, scope: ScopeId, size: u64, adding: bool) {
        for row in scopes::rows_of(scope) {
            let scope = self.scopes.entry(row).or_default();
            scope.live.add(if adding { size as i64 } else { -(size as i64) });
            let (bytes, blocks) = if adding {
                (&mut scope.bytes, &mut scope.blocks)
            } else {
                (&mut scope.freed_bytes, &mut scope.freed_blocks)
            };
            (*bytes, *blocks) = (bytes.saturating_add(size), *blocks + 1);
        }
    }

    /// Makes a captured block's bytes from `offset` on a block of their own. No bytes move.
    pub fn split(&mut self, domain: &DomainState, serial: u64, offset: u64, new_serial: u64) {
        let Some(head) = self.blocks.get_mut(&BlockId::Token(serial)) else { return };
        debug_assert!((1..head.size).contains(&offset));
        let mut tail = head.clone();
        (head.size, head.requested) = (offset, offset);
        (tail.size, tail.requested) = (tail.size - offset, tail.size - offset);
        tail.address = tail.address.map(|start| Key::new(start.get() + offset));
        tail.captured.iter_mut().for_each(|captured| captured.serial = new_serial);
        self.totals.blocks += 1;
        self.count_in_scopes(tail.scope, 0, true);
        sites::with_stats(tail.site, |stats| stats.allocated(domain.epoch.get(), Weight::whole(0)));
        self.blocks.insert(BlockId::Token(new_serial), tail);
    }

    /// Makes one block of two that lie side by side, if they count in the same rows. No bytes move.
    pub fn join(&mut self, domain: &DomainState, head: u64, tail: u64) -> bool {
        let [head, tail] = [head, tail].map(BlockId::Token);
        let rows = |id| self.blocks.get(&id).map(|it| (it.site, it.scope, it.fork_generation));
        if rows(head).is_none() || rows(head) != rows(tail) {
            return false;
        }
        let (Some(tail), Some(head)) = (self.take(tail), self.blocks.get_mut(&head)) else {
            return false;
        };
        (head.size, head.requested) = (head.size + tail.size, head.requested + tail.requested);
        self.totals.frees += 1;
        self.count_block(domain, &HookBlock { size: 0, requested: 0, ..tail }, false);
        true
    }

    fn count_flags(&mut self, block: &HookBlock, delta: i64) {
        let Flags { estimated, permanent, pending } = block.flags;
        self.ever_estimated |= estimated;
        for (set, bytes) in [
            (estimated, &mut self.estimated_bytes),
            (permanent, &mut self.permanent_bytes),
            (pending, &mut self.pending_bytes),
        ] {
            *bytes = bytes.wrapping_add_signed(if set { delta } else { 0 });
        }
    }

    fn apply_and_log(
        domain: &DomainState,
        kind: EventKind,
        id: BlockId,
        block: &HookBlock,
        delta: i64,
        caller: CallingThread,
    ) {
        domain.apply(Change { delta, earlier_high: 0, error_bound: caller.error_bound });
        let key = id.key().or(block.address);
        logs::event(kind, domain.id, key, block.size, block.site, caller.thread_tag);
    }

    pub fn add(
        &mut self,
        domain: &DomainState,
        mut id: BlockId,
        block: HookBlock,
        caller: CallingThread,
    ) {
        if self.blocks.try_reserve(1).is_err() {
            return allowance::set_exhausted();
        }
        if block.captured.is_none() && !matches!(id, BlockId::Token(_)) {
            HAS_KEYED.set(1);
        }
        if let (BlockId::Keyed(key), 0) = (id, block.size) {
            let count = self.empties.entry(key).or_default();
            *count += 1;
            id = BlockId::Empty(key, *count);
        } else if !matches!(id, BlockId::Token(_)) && self.drop_block(domain, id, caller).is_some()
        {
            self.totals.misuse.missed_frees += 1;
        }
        if self.totals.may_be_retried {
            self.totals.settle_failure(block.size);
        }
        self.count_block(domain, &block, true);
        Self::apply_and_log(domain, EventKind::Alloc, id, &block, block.size as i64, caller);
        let replaced = self.blocks.insert(id, block);
        debug_assert!(replaced.is_none(), "a block was counted twice");
    }

    fn drop_block(
        &mut self,
        domain: &DomainState,
        id: BlockId,
        caller: CallingThread,
    ) -> Option<()> {
        let block = self.take(id)?;
        self.count_block(domain, &block, false);
        Self::apply_and_log(domain, EventKind::Free, id, &block, -(block.size as i64), caller);
        Some(())
    }

    /// Resolves a key to its non-empty block or, if there is none, its latest zero-size block.
    fn resolve(&self, id: BlockId) -> BlockId {
        match id {
            BlockId::Keyed(key) if !self.empties.is_empty() && !self.blocks.contains_key(&id) => {
                self.empties.get(&key).map_or(id, |&count| BlockId::Empty(key, count))
            }
            _ => id,
        }
    }

    fn take(&mut self, id: BlockId) -> Option<HookBlock> {
        match id {
            BlockId::Empty(key, 1) => drop(self.empties.remove(&key)),
            BlockId::Empty(key, count) => drop(self.empties.insert(key, count - 1)),
            _ => {}
        }
        let block = self.blocks.remove(&id);
        if self.blocks.capacity() > 1024 && self.blocks.len() < self.blocks.capacity() / 16 {
            self.blocks.shrink_to(self.blocks.len() * 2);
        }
        block
    }

    /// Counts a call on an unknown key as misuse, unless [`Self::release`] freed its block.
    fn miss(&mut self, id: BlockId, is_free: bool) {
        match self.released.get_mut(&id) {
            Some(1) if is_free => drop(self.released.remove(&id)),
            Some(count) => *count -= u64::from(is_free),
            None => self.totals.misuse.unknown_frees += u64::from(!matches!(id, BlockId::Token(_))),
        }
    }

    pub fn free(&mut self, domain: &DomainState, id: BlockId, caller: CallingThread) {
        match self.drop_block(domain, self.resolve(id), caller) {
            Some(()) => self.totals.frees += 1,
            None => self.miss(id, true),
        }
    }

    /// Gives a block the size, site and scope of `new`, as one event.
    pub fn resize(
        &mut self,
        domain: &DomainState,
        id: BlockId,
        new: HookBlock,
        caller: CallingThread,
    ) {
        let Some(old) = self.take(self.resolve(id)) else { return self.miss(id, false) };
        self.count_block(domain, &old, false);
        sites::with_stats(old.site, |stats| stats.resized(Weight::whole(old.size)));
        sites::with_stats(new.site, |stats| stats.reallocated(Weight::whole(new.size)));
        let block = HookBlock { address: old.address, flags: old.flags, label: old.label, ..new };
        self.count_block(domain, &block, true);
        self.totals.reallocs += 1;
        let delta = block.size as i64 - old.size as i64;
        Self::apply_and_log(domain, EventKind::Realloc, id, &block, delta, caller);
        self.blocks.insert(id, block);
    }

    pub fn flag(&mut self, id: BlockId, change: impl FnOnce(&mut Flags)) {
        let found = self.resolve(id);
        let Some(mut block) = self.blocks.remove(&found) else { return self.miss(id, false) };
        self.count_flags(&block, -(block.size as i64));
        change(&mut block.flags);
        self.count_flags(&block, block.size as i64);
        self.blocks.insert(found, block);
    }

    /// Frees the blocks that `chosen` picks, and expects a late free of each.
    pub fn release(
        &mut self,
        domain: &DomainState,
        chosen: impl Fn(BlockId) -> bool,
        caller: CallingThread,
    ) {
        /// Bounds `released`, since the late frees may never come.
        const MAX_AWAITED: usize = 1 << 16;
        if self.released.len() > MAX_AWAITED {
            self.released = Map::default();
        }
        let ids: Vec<_> = self.blocks.keys().copied().filter(|&id| chosen(id)).collect();
        for id in ids {
            let id = if let BlockId::Empty(key, _) = id { BlockId::Keyed(key) } else { id };
            self.free(domain, id, caller);
            if id.key().is_some() {
                *self.released.entry(id).or_default() += 1;
            }
        }
    }

    /// Sets or, with `None`, removes one of a pool's segments.
    pub fn set_segment(&mut self, key: Key, extent: Option<SegmentPlace>) {
        let old = match extent {
            Some(extent) => self.segments.insert(key, extent),
            None => self.segments.remove(&key),
        };
        let [new, old] = [extent, old].map(|extent| extent.map_or(0, |extent| extent.size as i64));
        self.reserved.add(new - old);
    }

    pub fn reset_peaks(&mut self) {
        let scopes = self.scopes.values_mut().map(|scope| &mut scope.live);
        scopes
            .chain([&mut self.reserved, &mut self.requested])
            .for_each(|gauge| gauge.peak = gauge.current);
        if let Some(driver) = &mut self.driver {
            driver.peak_in_use_bytes = driver.in_use_bytes;
            self.gauge_peak_at_ns = config::now_ns();
        }
    }

    pub fn reset_totals(&mut self) {
        (self.totals, self.gauge_series) = (Totals::default(), None);
        self.scopes
            .values_mut()
            .for_each(|scope| *scope = ScopeUsage { live: scope.live, ..ScopeUsage::default() });
    }
}
